#!/usr/bin/env bash
# Installs both clients into a new folder, as an app would. The arguments are the folder, what npm is given, and what pip is.
set -euo pipefail
# shellcheck source=infra/tools.sh
source "$(dirname "$0")/tools.sh"

rm -rf "$1"
mkdir -p "$1"
npm install --silent --no-audit --no-fund --prefix "$1" "$2"
python3 -m venv "$1/python"
"$1/python/bin/pip" install --quiet --disable-pip-version-check "$3"
