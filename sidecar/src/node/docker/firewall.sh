#!/bin/sh
# Runs on a node. `install BRIDGE` bars that bridge from the node itself and from every address that is not
# public, and `remove BRIDGE` undoes it. One chain, named after the bridge, is replaced whole.
set -eu
action=$1 bridge=$2 chain=$2
PATH=$PATH:/usr/sbin:/sbin

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo -n "$@"; fi
}

rules() {
  echo "-m conntrack --ctstate RELATED,ESTABLISHED -j RETURN"
  # Docker passes a container's lookups to the node's resolvers from inside that container's network.
  cat /etc/resolv.conf /run/systemd/resolve/resolv.conf 2>/dev/null |
    awk '$1 == "nameserver" && $2 ~ /^[0-9]+\.[0-9]+\.[0-9]+\.[0-9]+$/ && $2 !~ /^127\./ && !seen[$2]++ {
      print "-d " $2 " -p udp --dport 53 -j RETURN"
      print "-d " $2 " -p tcp --dport 53 -j RETURN"
    }'
  echo "-m addrtype --dst-type LOCAL,BROADCAST -j REJECT"
  for range in 0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 \
    192.168.0.0/16 198.18.0.0/15 224.0.0.0/3; do
    echo "-d $range -j REJECT"
  done
}

if [ "$action" = install ]; then
  {
    printf '*filter\n:%s - [0:0]\n' "$chain"
    rules | sed "s/^/-A $chain /"
    echo COMMIT
  } | as_root iptables-restore -w --noflush
  for hook in INPUT DOCKER-USER; do
    as_root iptables -w -C "$hook" -i "$bridge" -j "$chain" 2>/dev/null ||
      as_root iptables -w -I "$hook" -i "$bridge" -j "$chain"
  done
else
  for hook in INPUT DOCKER-USER; do
    while as_root iptables -w -D "$hook" -i "$bridge" -j "$chain" 2>/dev/null; do :; done
  done
  as_root iptables -w -F "$chain"
  as_root iptables -w -X "$chain"
fi
