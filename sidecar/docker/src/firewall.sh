#!/bin/sh
# Runs on a node. `install BRIDGE PREFIX` bars the sandboxes' bridge from the node itself and from every address that is
# not public, and the services' bridges, whose names begin with PREFIX, from link-local addresses and from the ports
# that containers are published on. `remove BRIDGE PREFIX` undoes it. BRIDGE and PREFIX each have one chain of the same
# name, which is replaced whole.
set -eu
action=$1 sandboxes=$2 services=$3
PATH=$PATH:/usr/sbin:/sbin

user=$(id -u) hooks='INPUT DOCKER-USER'
# firewall.rs looks for this word.
unreached=DOCKER_USER_UNREACHED

as_root() {
  if [ "$user" = 0 ]; then "$@"; else sudo -n "$@"; fi
}

let_through() {
  echo "-m conntrack --ctstate RELATED,ESTABLISHED -j RETURN"
  # Docker passes a container's lookups to the node's resolvers from inside that container's network.
  cat /etc/resolv.conf /run/systemd/resolve/resolv.conf 2>/dev/null |
    awk '$1 == "nameserver" && $2 ~ /^[0-9]+\.[0-9]+\.[0-9]+\.[0-9]+$/ && $2 !~ /^127\./ && !seen[$2]++ {
      print "-d " $2 " -p udp --dport 53 -j RETURN"
      print "-d " $2 " -p tcp --dport 53 -j RETURN"
    }'
}

sandbox_rules() {
  let_through
  echo "-m addrtype --dst-type LOCAL,BROADCAST -j REJECT"
  for range in 0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 \
    192.168.0.0/16 198.18.0.0/15 224.0.0.0/3; do
    echo "-d $range -j REJECT"
  done
}

# The rules for published ports match the address that was dialled, which Docker may since have changed to a container's
# own.
service_rules() {
  let_through
  echo "-d 169.254.0.0/16 -j REJECT"
  echo "-m conntrack --ctorigdst 10.213.0.0/16 -j RETURN"
  for range in 10.0.0.0/8 100.64.0.0/10 172.16.0.0/12 192.168.0.0/16; do
    echo "-p tcp -m conntrack --ctorigdst $range --ctorigdstport 20000:32767 -j REJECT"
  done
}

# Takes a chain, and the interfaces that enter it. Prints the rules that put the chain ahead of whatever has been added
# since.
attach() {
  for hook in $hooks; do
    case $present in
      *"-A $hook -i $2 -j $1"*) echo "-D $hook -i $2 -j $1" ;;
    esac
    echo "-I $hook -i $2 -j $1"
  done
}

# Succeeds if FORWARD jumps to DOCKER-USER before any rule accepts everything, or all from one of the bridges.
reaches_docker_user() {
  as_root iptables -w -S FORWARD | awk -v sandboxes="$sandboxes" -v services="$services" '
    $0 == "-A FORWARD -j DOCKER-USER" { found = 1; exit }
    $NF == "ACCEPT" && $1 == "-A" && (NF == 4 || $3 == "-i" && ($4 == sandboxes || index($4, services) == 1)) { exit }
    END { exit !found }'
}

# Docker takes the jump to DOCKER-USER out for a moment whenever it makes a network.
require_docker_user() {
  for _ in 1 2 3 4; do
    if reaches_docker_user; then return; fi
    sleep 0.3
  done
  echo "$unreached"
  exit 1
}

detach() {
  for hook in INPUT DOCKER-USER; do
    while as_root iptables -w -D "$hook" -i "$2" -j "$1" 2>/dev/null; do :; done
  done
  as_root iptables -w -F "$1"
  as_root iptables -w -X "$1"
}

if [ "$action" = install ]; then
  present=$(as_root iptables -w -S INPUT)
  # Without Docker's chain, Davit's chains still guard the node itself.
  if more=$(as_root iptables -w -S DOCKER-USER 2>/dev/null); then present="$present $more"; else hooks=INPUT; fi
  {
    printf '*filter\n:%s - [0:0]\n:%s - [0:0]\n' "$sandboxes" "$services"
    sandbox_rules | sed "s/^/-A $sandboxes /"
    service_rules | sed "s/^/-A $services /"
    attach "$sandboxes" "$sandboxes"
    attach "$services" "$services+"
    echo COMMIT
  } | as_root iptables-restore -w --noflush
  require_docker_user
else
  detach "$sandboxes" "$sandboxes"
  detach "$services" "$services+"
fi
