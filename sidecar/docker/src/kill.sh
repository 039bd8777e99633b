#!/bin/sh
# Runs inside a container, and kills every process that has the variable $1, with all that descend from such a process
# or share its session. Each process is stopped as it is found, so that none can fork or be orphaned meanwhile. The
# script uses only what is built into sh: the image may have nothing else, and no room for another process.
mark=$1 caught=' ' found=yes

is_marked() {
  # `read` drops the NUL bytes between variables.
  while IFS= read -r line || [ -n "$line" ]; do
    case $line in *"$mark"*) return 0 ;; esac
  done <"$1/environ"
  return 1
}

is_kin() {
  # A process chooses its own name, line ends and all, so the fields are counted from the end of the name.
  fields=
  while IFS= read -r line; do fields=$line; done <"$1/stat"
  # shellcheck disable=SC2086
  set -- ${fields##*) }
  case $caught in *" $2 "* | *" $4 "*) return 0 ;; esac
  return 1
}

while [ "$found" ]; do
  found=
  for process in /proc/[0-9]*; do
    pid=${process#/proc/} line=
    case "$caught 1 $$ " in *" $pid "*) continue ;; esac
    if is_kin "$process" || is_marked "$process"; then
      kill -STOP "$pid"
      caught="$caught$pid " found=yes
    fi
  done
done 2>/dev/null

for pid in $caught; do kill -KILL "$pid"; done 2>/dev/null
exit 0
