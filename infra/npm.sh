#!/usr/bin/env bash
# Runs npm from the root of the checkout, with the Node that `setup.sh` chose.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=infra/tools.sh
source infra/tools.sh
exec npm "$@"
