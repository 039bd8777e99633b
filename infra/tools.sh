# shellcheck shell=bash
# Sourced by the other scripts: where `setup.sh` keeps the tools that it installs.

export DAVIT_TOOLS="${DAVIT_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/davit}"
export PATH="$DAVIT_TOOLS/bin:$DAVIT_TOOLS/node/bin:$DAVIT_TOOLS/npm/node_modules/.bin:$DAVIT_TOOLS/cargo/bin:$DAVIT_TOOLS/cloud-init/bin:$DAVIT_TOOLS/rclone/bin:$PATH:/usr/sbin:/sbin"
