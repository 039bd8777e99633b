#!/usr/bin/env bash
# Runs the pinned wrangler from the root of the checkout, as in `infra/wrangler.sh deploy`.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=infra/tools.sh
source infra/tools.sh
exec wrangler "$@"
