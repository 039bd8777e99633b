#!/usr/bin/env bash
# Runs inside a lab until its standard input closes, which happens however the lab's owner ends.
# Then it ends what is left in the lab's network namespace, and removes the lab's cgroups. Nodes
# die with their `unshare`, and the namespaces take the addresses, mounts and files with them.
owner=$1 cgroup=$2
trap '' INT TERM HUP
read -r _

for process in /proc/[0-9]*; do
  pid=${process#/proc/}
  if [[ $pid != "$$" && $pid != "$owner" && $process/ns/net -ef /proc/$$/ns/net ]]; then
    kill -KILL "$pid"
  fi
done 2>/dev/null

shopt -s nullglob
for _ in {1..100}; do
  left=(/sys/fs/cgroup/"$cgroup"-* /sys/fs/cgroup/*/"$cgroup"-*)
  [[ ${#left[@]} == 0 ]] && break
  # Under cgroup v1, a paused container cannot die until it is thawed.
  for state in /sys/fs/cgroup/freezer/"$cgroup"-*/*/freezer.state; do echo THAWED >"$state"; done 2>/dev/null
  find "${left[@]}" -depth -type d -delete 2>/dev/null || sleep 0.1
done
