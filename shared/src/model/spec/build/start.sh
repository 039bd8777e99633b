# shellcheck shell=sh
# Starts the command $1, and waits until the command $2 exits with 0. Both run in the folder $3, or else in the user's
# home. Then it does $4.
cd "${3:-$(/bin/bash -c 'unset HOME; echo ~' 2>/dev/null)}" || exit
/bin/bash -lc "$1" &
start=$!
check_start() {
  if [ -n "$start" ] && ! kill -0 "$start" 2>/dev/null; then
    wait "$start" || { code=$?; echo "The start command exited with code $code." >&2; exit "$code"; }
    start=
  fi
}
until /bin/bash -lc "$2"; do check_start; sleep 0.2; done
check_start
eval "$4"
