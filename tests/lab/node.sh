#!/usr/bin/env bash
# The first process of a lab node, already in namespaces of its own. Killing it is a power cut.
# Its root is an overlay on `system`, a Debian folder that all nodes share. It sees the lab's folder and the tools.
# A `blank` node keeps the folders that a test looks at under `own`, and starts Docker only once Docker is enabled.
set -eu
folder=$1 address=$2 registries=$3 cgroup=$4 kind=$5 system=$6

root=$folder/root
mkdir -p "$folder"/{root,upper,work}
mount -t overlay overlay -o "lowerdir=$system,upperdir=$folder/upper,workdir=$folder/work" "$root"
for shared in /proc /sys /dev "$(dirname "$folder")" "$DAVIT_TOOLS"; do
  mkdir -p "$root$shared"
  mount --rbind "$shared" "$root$shared"
done
cd "$root"
pivot_root . mnt
cd /
hash -r
export PATH=/usr/sbin:/usr/bin
umount -l /mnt

mount -t tmpfs tmpfs /run
mkdir /run/sshd
echo '127.0.0.1 localhost' >/etc/hosts
ip link set lo up
until ip link show eth0 >/dev/null 2>&1; do sleep 0.01; done
ip address add "$address/24" dev eth0
ip link set eth0 up

config=/run/daemon.json
echo '{}' >$config
if [[ $kind == containerd ]]; then
  echo '{"features": {"containerd-snapshotter": true}}' >$config
elif [[ $kind == blank ]]; then
  config=/etc/docker/daemon.json
  for own in /etc/docker /etc/ssh /etc/systemd /root /var/lib; do
    mkdir -p "$own" "$folder/own$own"
    mount --bind "$folder/own$own" "$own"
  done
  ln -sf "$folder/host_key.pub" /etc/ssh/ssh_host_ed25519_key.pub
fi

# Each container start runs several short Go programs, which spend a quarter of their time collecting garbage.
cat >/run/start-docker <<END
export GOGC=off GOMEMLIMIT=96MiB
rm -f $folder/docker.sock
exec dockerd --config-file $config --data-root $folder/docker --cgroup-parent /$cgroup \
  --insecure-registry $registries --log-level warn -H unix:///var/run/docker.sock -H unix://$folder/docker.sock
END

/usr/sbin/sshd -D -e -f "$folder/sshd_config" &
if [[ $kind != blank ]]; then
  sh /run/start-docker &
elif [[ -e /var/lib/docker-enabled ]]; then
  "$folder/bin/systemctl" restart docker &
fi

# As init, this script reaps whatever is orphaned, and outlives the daemons.
sleep infinity &
wait
