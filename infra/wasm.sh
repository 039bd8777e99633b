#!/usr/bin/env bash
# Runs a command with the Wasm toolchain that `setup.sh worker` chose.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=infra/tools.sh
source "$here/tools.sh"

if [[ -d $DAVIT_TOOLS/wasm-rust ]]; then export PATH="$DAVIT_TOOLS/wasm-rust/bin:$PATH"; fi
# worker-build downloads any of these tools that it is not given from GitHub, which not every machine can reach.
export WASM_BINDGEN_BIN="$DAVIT_TOOLS/cargo/bin/wasm-bindgen"
export ESBUILD_BIN="$DAVIT_TOOLS/npm/node_modules/.bin/esbuild"
# The Wasm build is kept apart from the native build, which may use another compiler.
export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-$here/../target}/wasm"
exec "$@"
