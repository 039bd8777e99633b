#!/usr/bin/env bash
# Runs a program that enters the lab, which needs root for its namespaces. Builds stay the user's own.
set -euo pipefail
# shellcheck source=infra/tools.sh
source "$(dirname "$0")/tools.sh"

if [[ $EUID == 0 ]]; then
  # The lab's servers hold thousands of connections.
  ulimit -Sn "$(ulimit -Hn)"
  exec "$@"
fi
exec sudo --preserve-env=DAVIT_TOOLS,DAVIT_LAB_EDGE,DAVIT_HETZNER_SPEC,DAVIT_NOSANA_JOBS,DAVIT_SCREENSHOTS,DAVIT_WRITE_FIXTURE env "PATH=$PATH" "$0" "$@"
