#!/usr/bin/env bash
# The first process of a lab node, already in namespaces of its own. Killing it is a power cut.
set -eu
folder=$1 address=$2 registries=$3 cgroup=$4

mount -t tmpfs tmpfs /run
mkdir /run/sshd
ip link set lo up
until ip link show eth0 >/dev/null 2>&1; do sleep 0.01; done
ip address add "$address/24" dev eth0
ip link set eth0 up

"$(command -v sshd)" -D -e -f "$folder/sshd_config" &
# Each container start runs several short Go programs, which spend a quarter of their time collecting garbage.
export GOGC=off GOMEMLIMIT=96MiB
echo '{}' >/run/daemon.json
rm -f "$folder/docker.sock"
dockerd --config-file /run/daemon.json --data-root "$folder/docker" --cgroup-parent "/$cgroup" \
  --insecure-registry "$registries" --log-level warn \
  -H unix:///var/run/docker.sock -H "unix://$folder/docker.sock" &

# As init, it reaps whatever is orphaned, and outlives the daemons.
sleep infinity &
wait
