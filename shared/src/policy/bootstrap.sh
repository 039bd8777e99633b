#!/bin/sh
# Makes a Debian or Ubuntu machine a Davit node. Run it as root. After a failure, it can be run again.
set -eu
name='' login='' keys='' setup='' setup_seconds='' join_url='' token='' gvisor='' disk_quota=''
PATH=$PATH:/usr/sbin:/sbin
state=/var/lib/davit data=/var/lib/docker image=/var/lib/docker.xfs
# cloud-init sets no HOME.
export DEBIAN_FRONTEND=noninteractive HOME="${HOME:-/root}"

authorize_keys() {
  home=$(getent passwd "$login" | cut -d: -f6)
  install -d -m 700 -o "$login" "${home:?there is no user $login}/.ssh"
  file=$home/.ssh/authorized_keys
  [ -f "$file" ] || install -m 600 -o "$login" /dev/null "$file"
  echo "$keys" | while read -r key; do
    grep -qF "$key" "$file" || printf '\n%s\n' "$key" >>"$file"
  done
}

# Docker's own pools hold only 31 networks, and its logs grow without bound. Its containerd store has no quotas.
configure_docker() {
  if [ -e /etc/docker/daemon.json ]; then
    echo "davit: /etc/docker/daemon.json exists, and is left as it is"
    return
  fi
  mkdir -p /etc/docker
  features=${disk_quota:+'"containerd-snapshotter": false'}
  # A default bridge that exists keeps its address, which would otherwise come from the new pools.
  bridge=$(ip -o -4 address show docker0 2>/dev/null | awk '{ print "\"bip\": \"" $4 "\","; exit }')
  cat >/etc/docker/daemon.json <<END
{$bridge
  "features": {$features},
  "log-driver": "json-file",
  "log-opts": { "max-size": "10m", "max-file": "3" },
  "default-address-pools": [{ "base": "172.20.0.0/14", "size": 22 }]
}
END
}

# On a first boot the system's own update may hold apt's locks, and `update` does not wait for them.
install_unless_there() {
  command -v "$1" >/dev/null && return
  shift
  for pause in 5 10 20 40 0; do
    apt-get update -qq && apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=120 "$@" && return
    sleep "$pause"
  done
  return 1
}

install_packages() {
  install_unless_there curl curl ca-certificates
  install_unless_there dockerd docker.io apparmor iptables
  install_unless_there iptables iptables
  install_unless_there ip iproute2
  install_unless_there resize2fs e2fsprogs
  # From Debian 13 on, docker.io only recommends docker-cli.
  install_unless_there docker docker-cli
}

free_mib() {
  df -m --output=avail /var/lib | tail -1
}

# Docker limits a container's files only on XFS with project quotas, so its folder gets such a file system.
make_docker_disk() {
  [ -n "$disk_quota" ] || return 0
  mkdir -p $data
  findmnt -no OPTIONS -T $data | grep -q prjquota && return
  [ -z "$(docker ps -q 2>/dev/null)" ] || { echo "davit: stop Docker's containers first" >&2 && return 1; }
  systemctl restart docker
  if [ "$(docker info -f '{{.Driver}} {{.DockerRootDir}}')" != "overlay2 $data" ] || grep -qE " $data( |/volumes/)" /proc/mounts; then
    echo "davit: Docker's storage has been set up by hand, and gets no quotas"
    return
  fi
  install_unless_there mkfs.xfs xfsprogs
  systemctl stop docker.socket docker
  if ! grep -q "^$image " /etc/fstab; then
    rm -f $image
    install -m 600 /dev/null $image
    truncate -s $(($(free_mib) / 2))M $image
    mkfs.xfs -q $image
    unshare -m sh -ec "mount -o loop,prjquota $image /mnt; cp -a $data/. /mnt; umount /mnt"
    echo "$image $data xfs loop,prjquota,nofail,X-fstrim.notrim 0 0" >>/etc/fstab
    sync
  fi
  find $data -xdev -mindepth 1 -delete
  mount $data
}

# That file system takes what the setup script has left of the disk, but for 3 GiB.
grow_docker_disk() {
  [ -e $image ] || return 0
  fallocate -l $(($(du -m $image | cut -f1) + $(free_mib) - 3072))M $image
  losetup -c "$(findmnt -no SOURCE $data)"
  xfs_growfs $data >/dev/null
}

# The runtime has a name of its own, so that one that is already set up for gVisor stays as it is.
install_gvisor() {
  [ -n "$gvisor" ] || return 0
  install_unless_there runsc runsc
  # shellcheck disable=SC2086
  runsc install --runtime=davit-runsc -- $gvisor
}

# The metadata service hands this script to whoever asks. At some providers its address is also the resolver.
# The rule that blocks the service for containers is added each time that Docker starts.
start_docker() {
  cat >"$state/block-metadata" <<'END'
#!/bin/sh
iptables -w -N DOCKER-USER 2>/dev/null
iptables -w -C DOCKER-USER -d 169.254.169.254 -p tcp ! --dport 53 -j REJECT 2>/dev/null ||
  iptables -w -I DOCKER-USER -d 169.254.169.254 -p tcp ! --dport 53 -j REJECT
END
  mkdir -p /etc/systemd/system/docker.service.d
  printf '[Service]\nExecStartPost=/bin/sh %s\n' "$state/block-metadata" >/etc/systemd/system/docker.service.d/davit.conf
  # shellcheck disable=SC2016
  [ ! -e $image ] || printf '[Unit]\nRequiresMountsFor=%s\n[Service]\nExecStartPre=-/bin/sh -c %s\n' $data \
    '"losetup --direct-io=on $$(findmnt -no SOURCE /var/lib/docker)"' >/etc/systemd/system/docker.service.d/davit-disk.conf
  systemctl daemon-reload
  systemctl enable docker
  if [ -z "$(docker ps -q 2>/dev/null)" ]; then
    systemctl restart docker
  else
    [ -z "$gvisor" ] || systemctl reload docker
    echo "davit: Docker has containers running, so new settings wait for its next restart"
  fi
  sh "$state/block-metadata"
  [ "$login" = root ] || usermod -aG docker "$login"
}

run_setup_script() {
  [ -n "$setup" ] || return 0
  echo "$setup" | base64 -d >"$state/setup"
  chmod 700 "$state/setup"
  timeout -k 10 "$setup_seconds" "$state/setup"
}

# The report is also left in a file, for a sidecar that looks for it over SSH.
report() {
  printf '%s' "$1" >"$state/report.new"
  mv "$state/report.new" "$state/report-$name"
  [ -n "$join_url" ] || return 0
  for pause in 1 2 4 8 15 30 30 30 60 60 60 60 60 60 60 60 0; do
    status=$(printf 'header = "Authorization: Bearer %s"' "$token" |
      curl -sS -m 20 -K - -o "$state/answer" -w '%{http_code}' --data-binary "@$state/report-$name" \
        -H 'Content-Type: application/json' "$join_url") || status=000
    case $status in
      200) return 0 ;;
      000 | 429 | 5??) echo "davit: $join_url is not answering; trying again" >&2 && sleep "$pause" ;;
      *) break ;;
    esac
  done
  echo "davit: $join_url did not take the report: $status $(cat "$state/answer" 2>/dev/null)" >&2
  return 1
}

report_failure() {
  code=$?
  [ "$code" = 124 ] && why="timed out" || why="exited with $code"
  echo "davit: the step $step $why" >&2
  report "{\"error\": \"the step $step $why\"}"
  exit 1
}

main() {
  [ "$(id -u)" = 0 ] || { echo "davit: run this as root" >&2 && exit 1; }
  install -d -m 700 "$state"
  trap report_failure EXIT
  for step in authorize_keys configure_docker install_packages make_docker_disk install_gvisor start_docker \
    run_setup_script grow_docker_disk; do
    "$step"
  done
  step=read_host_key
  host_key=$(cut -d' ' -f1,2 /etc/ssh/ssh_host_ed25519_key.pub)
  trap - EXIT
  report "{\"host_key\": \"$host_key\", \"address\": \"$(hostname -I | cut -d' ' -f1)\"}"
  echo "davit: node $name is ready"
}

# The script itself may be on standard input.
main </dev/null
