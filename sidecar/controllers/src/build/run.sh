# shellcheck shell=sh
# Runs the command $2 in the folder $1, or else in the user's home, which an image's HOME need not be.
exec 2>&1
cd "${1:-$(/bin/bash -c 'unset HOME; echo ~' 2>/dev/null)}" && exec /bin/bash -lc "$2"
