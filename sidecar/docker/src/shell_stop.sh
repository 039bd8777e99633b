#!/bin/sh
# Runs inside a container that is about to be stopped with the signal numbered $1. $2 is `true` if it has an init.
#
# A shell passes no signal on: it dies, and the container with it. So each shell above the app is frozen, which holds
# the engine's signal back, and the app is signalled from here. The shells are let go when the app has ended.
# A shell that traps the signal is taken to be the app.
signal=$1 has_init=$2 shells='' apps='' filters=''

# Sets name, state, ignored and caught. A process chooses its own name, so the fields are counted from the end of the
# name.
describe() {
  read -r line <"/proc/$1/stat" || return 1
  name=${line#*\(}
  name=${name%\)*}
  # shellcheck disable=SC2086
  set -- ${line##*) }
  state=$1 ignored=${31} caught=${32}
}

has_signal() { [ $((($1 >> ($2 - 1)) & 1)) = 1 ]; }

is_shell() {
  case $name in sh | ash | dash | bash) return 0 ;; esac
  # A script has its own name, which follows its shell's on the command line.
  read -r line <"/proc/$1/cmdline"
  case ${line#/usr} in /bin/sh*"$name"* | /bin/ash*"$name"* | /bin/dash*"$name"* | /bin/bash*"$name"*) return 0 ;; esac
  return 1
}

has_trap() {
  # Shells handle SIGINT and SIGQUIT unasked. Bash with a trap on EXIT catches every signal, SIGABRT (6) included.
  [ "$signal" != 2 ] && [ "$signal" != 3 ] && ! has_signal "$caught" 6 && has_signal $((ignored | caught)) "$signal"
}

# A filter passes the app's output on, and ends by itself when that output ends.
is_filter() {
  [ -p "/proc/$1/fd/0" ] || return 1
  case $name in tee | cat | grep | sed | awk | ts | logger | gzip) return 0 ;; esac
  is_shell "$1"
}

is_alive() { describe "$1" && [ "$state" != Z ]; }

visit() {
  is_alive "$1" || return 0
  if is_filter "$1"; then
    filters="$filters $1"
  elif is_shell "$1" && ! has_trap; then
    freeze "$1"
  # A shell's background jobs ignore SIGINT and SIGQUIT, so waiting for them would be in vain.
  elif ! { has_signal "$ignored" "$signal" && { [ "$signal" = 2 ] || [ "$signal" = 3 ]; }; }; then
    apps="$apps $1"
  fi
}

freeze() {
  kill -STOP "$1"
  # PID 1 cannot be frozen from here, but neither does a signal kill it.
  tries=0
  while [ "$1" != 1 ] && [ $((tries += 1)) -lt 1000 ] && is_alive "$1" && [ "$state" != T ]; do :; done
  [ "$1" = "$main" ] || shells="$1 $shells"
  children=
  read -r children <"/proc/$1/task/$1/children"
  for child in $children; do visit "$child"; done
}

release() { for pid; do kill "-$signal" "$pid" && kill -CONT "$pid"; done; }

pause() { sleep 0.05 || sleep 1; }

exec </dev/null >/dev/null 2>&1
main=1
[ "$has_init" = false ] || read -r main _ </proc/1/task/1/children
# If the main process is frozen, an earlier try at this stop has done the rest.
if ! is_alive "$main" || [ "$state" = T ] || ! is_shell "$main" || has_trap; then exit 0; fi
freeze "$main"
for pid in $apps; do kill "-$signal" "$pid"; done
{
  for pid in $apps; do while is_alive "$pid"; do pause; done; done
  # shellcheck disable=SC2086
  release $shells
  # One of them may have a trap to run: gVisor shows none in /proc. SIGINT and SIGQUIT need not end a shell at all.
  [ "$signal" = 2 ] || [ "$signal" = 3 ] || for pid in $shells; do while is_alive "$pid"; do pause; done; done
  tries=0
  for pid in $filters; do while is_alive "$pid" && [ $((tries += 1)) -le 40 ]; do pause; done; done
  release "$main"
} &
