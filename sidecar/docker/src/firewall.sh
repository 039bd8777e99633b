#!/bin/sh
# Runs on a node, as `ACTION BRIDGE PREFIX PORTS RANGES`. BRIDGE is the sandboxes' bridge, and the names of the other
# bridges and of all chains but one begin with PREFIX. PORTS is the first of the proxy's, and RANGES are those that are not public.
#
# - `install` replaces every chain but those of containers' own policies, and prints what policies.rs has to know of those.
# - `apply` makes the changes on its input. `remove` undoes everything.
#
# A container's policy marks its packets, in the mangle table, where they still have the address that was dialled. By the
# mark, the nat table sends a packet to the proxy, and the filter table passes or rejects it. A packet with no mark may go
# to any public address but the node's own.
set -eu
action=$1 sandboxes=$2 prefix=$3 traffic_port=$4 ranges=$5
dns_port=$((traffic_port + 1))
PATH=$PATH:/usr/sbin:/sbin

user=$(id -u) hooks='INPUT DOCKER-USER'
# firewall.rs looks for this word.
unreached=DOCKER_USER_UNREACHED
# The marks for the proxy have the bit of `refuse` too, so that a packet which is not redirected is rejected.
mask=0xf000000 allow=0x1000000 refuse=0x2000000 proxy=0x6000000 resolve=0xe000000 for_proxy=0x4000000
is_answer='-m conntrack --ctstate RELATED,ESTABLISHED --ctdir REPLY'
to_proxy="--dport $traffic_port:$dns_port -m conntrack --ctstate DNAT -m addrtype --dst-type LOCAL"
groups=10.213.0.0/16

as_root() {
  if [ "$user" = 0 ]; then "$@"; else sudo -n "$@"; fi
}

# The resolvers that Docker is set to give containers, or else the node's own, apart from those on loopback.
find_resolvers() {
  tr -d '\n' 2>/dev/null </etc/docker/daemon.json | sed -n 's/.*"dns"[^[]*\[\([^]]*\)\].*/\1/p' | grep -oE '[0-9]+(\.[0-9]+){3}' ||
    cat /etc/resolv.conf /run/systemd/resolve/resolv.conf 2>/dev/null |
    awk '$1 == "nameserver" && $2 ~ /^[0-9]+\.[0-9]+\.[0-9]+\.[0-9]+$/ && $2 !~ /^127\./ && !seen[$2]++ { print $2 }'
}

# Takes a chain and its rules, and prints what replaces the chain.
chain() {
  name=$1
  shift
  echo ":$name - [0:0]"
  for rule; do echo "-A $name $rule"; done
}

# Takes a table's rules, a hook and a rule. Prints what puts the rule ahead of whatever has been added since.
attach() {
  case $1 in
    *"-A $2 $3"*) echo "-D $2 $3" ;;
  esac
  echo "-I $2 $3"
}

# Takes a chain, and how many connections each container may have open. The rules hold the counts, so they are made only once.
limits_chain() {
  case $filter in
    *"-A $1 "*) return ;;
  esac
  too_often="-m hashlimit --hashlimit-name ${prefix}proxy --hashlimit-mode srcip --hashlimit-above 1000/second --hashlimit-burst 2000 -j DROP"
  chain "$1" "-m conntrack --ctstate NEW -m connlimit --connlimit-above $2 --connlimit-saddr -j ${prefix}reject" \
    "-p tcp --syn $to_proxy $too_often" "-p udp $to_proxy $too_often"
}

# Takes a chain, the interfaces that enter it, and how many connections each container may have open.
bridge_chain() {
  reject="-j ${prefix}reject"
  limits_chain "${prefix}limit-$3" "$3"
  chain "$1" "$is_answer -j RETURN" "-m conntrack --ctstate INVALID -j DROP" "-j ${prefix}limit-$3" \
    "-p tcp $to_proxy -j ACCEPT" "-p udp $to_proxy -j ACCEPT" "-m mark --mark $allow/$mask -j RETURN"
  # What stays on a group's own bridge passes.
  [ "$1" = "$sandboxes" ] || echo "-A $1 -d $groups -m physdev --physdev-is-bridged -j RETURN"
  for resolver in $resolvers; do
    for protocol in udp tcp; do echo "-A $1 -d $resolver -p $protocol --dport 53 -m mark --mark 0/$for_proxy -j RETURN"; done
  done
  echo "-A $1 -m mark --mark $refuse/$refuse $reject"
  echo "-A $1 -m addrtype --dst-type LOCAL,BROADCAST $reject"
  for range in $ranges; do echo "-A $1 -d $range $reject"; done
  for hook in $hooks; do attach "$filter" "$hook" "-i $2 -j $1"; done
}

# The first release's chain for services let them all reach the private network. It stays until each has its policy.
awaits_policies() {
  case $mangle in
    *"-A ${prefix}policies -m comment"*) return 1 ;;
  esac
  echo "$filter" | grep -q -e "^-A $prefix .*ctorigdstport"
}

tables() {
  echo '*mangle'
  case $mangle in
    *"-N ${prefix}policies"*) ;;
    *) echo "-N ${prefix}policies" ;;
  esac
  chain "${prefix}allow" "-j MARK --set-xmark $allow/$mask"
  chain "${prefix}refuse" "-j MARK --set-xmark $refuse/$mask"
  chain "${prefix}proxy" "-j MARK --set-xmark $proxy/$mask"
  chain "${prefix}resolve" "-j MARK --set-xmark $resolve/$mask"
  chain "${prefix}enter" "$is_answer -j RETURN" "-i $prefix+ -d $groups -m addrtype ! --dst-type LOCAL -j RETURN" \
    "-g ${prefix}policies"
  for bridge in "$sandboxes" "$prefix+"; do attach "$mangle" PREROUTING "-i $bridge -j ${prefix}enter"; done
  printf 'COMMIT\n*nat\n'
  chain "${prefix}proxy"
  for protocol in tcp udp; do
    echo "-A ${prefix}proxy -p $protocol -m mark --mark $proxy/$mask -j REDIRECT --to-ports $traffic_port"
    echo "-A ${prefix}proxy -p $protocol -m mark --mark $resolve/$mask -j REDIRECT --to-ports $dns_port"
  done
  for bridge in "$sandboxes" "$prefix+"; do attach "$nat" PREROUTING "-i $bridge -j ${prefix}proxy"; done
  printf 'COMMIT\n*filter\n'
  chain "${prefix}reject" "-p tcp -j REJECT --reject-with tcp-reset" "-j REJECT"
  is_new="--dport $traffic_port:$dns_port -m conntrack --ctstate NEW -j DROP"
  chain "${prefix}outside" "-p tcp $is_new" "-p udp $is_new"
  attach "$filter" INPUT "! -i lo -j ${prefix}outside"
  bridge_chain "$sandboxes" "$sandboxes" 4096
  awaits_policies || bridge_chain "$prefix" "$prefix+" 32768
  echo COMMIT
}

restore() {
  filter=$(as_root iptables -w -S) && nat=$(as_root iptables -w -t nat -S PREROUTING) &&
    mangle=$(as_root iptables -w -t mangle -S) || return
  # Without Docker's chain, Davit's chains still guard the node itself.
  case $filter in
    *'-N DOCKER-USER'*) ;;
    *) hooks=INPUT ;;
  esac
  tables | as_root iptables-restore -w --noflush
}

# Succeeds if FORWARD jumps to DOCKER-USER before any rule accepts everything, or all from one of the bridges.
reaches_docker_user() {
  as_root iptables -w -S FORWARD | awk -v sandboxes="$sandboxes" -v services="$prefix" '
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

# Prints what takes all of Davit's chains out of a table, and the rules that lead to them.
removal() {
  echo "*$1"
  as_root iptables -w -t "$1" -S | awk -v sandboxes="$sandboxes" -v prefix="$prefix" '
    function is_ours(name) { return name == sandboxes || index(name, prefix) == 1 }
    $1 == "-N" && is_ours($2) { flush = flush "-F " $2 "\n"; erase = erase "-X " $2 "\n" }
    $1 == "-A" && !is_ours($2) && $(NF - 1) == "-j" && is_ours($NF) { $1 = "-D"; print }
    END { printf "%s%s", flush, erase }'
  echo COMMIT
}

case $action in
  install)
    resolvers=$(find_resolvers)
    for resolver in $resolvers; do echo "resolver $resolver"; done
    # neighbours.rs needs these programs.
    as_root ip -Version >/dev/null
    as_root nsenter --version >/dev/null
    # Another sidecar may make the same chain at the same moment.
    restore 2>/dev/null || restore
    require_docker_user
    echo "$mangle" | grep -e "^-N $prefix" -e "^-A ${prefix}policies " || true
    ;;
  apply) as_root iptables-restore -w --noflush ;;
  remove) for table in filter nat mangle; do removal $table; done | as_root iptables-restore -w --noflush ;;
esac
