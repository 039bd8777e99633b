#!/usr/bin/env bash
# What `davit up` does on the host, as root: `SSH_CONNECTION FOLDER FUNCTION [ARGUMENT…]`. Each function can be run again.
# Keys come on standard input, or from the folder, and are never arguments.
set -euo pipefail
export PATH=$PATH:/usr/sbin:/sbin:/usr/local/bin DEBIAN_FRONTEND=noninteractive
connection=$1 login=${SUDO_USER:-root}
[[ $2 == /* ]] && folder=$2 || folder=$(getent passwd "$login" | cut -d: -f6)/$2
shift 2
program=/usr/local/bin/davit

fail() {
  echo "$*" >&2
  exit 1
}

compose() {
  cd "$folder"
  if docker compose version &>/dev/null; then docker compose "$@"; else docker-compose "$@"; fi
}

# Takes a flag of `docker ps`, a service, and `True` for its standby or else `False`. Prints that container's id.
container() {
  local label=label=com.docker.compose
  docker ps -q "$1" -f "$label.project.working_dir=$folder" -f "$label.service=$2" -f "$label.oneoff=$3" 2>/dev/null || true
}

running() {
  container --filter=status=running "$1" "${2:-False}"
}

is_healthy() {
  curl -fs --noproxy '*' -m 10 -o /dev/null "http://127.0.0.1:$1/healthz"
}

redis() (
  # shellcheck source=/dev/null
  source "$folder/admin.env"
  password=${REDIS_ADMIN_URL#redis://admin:}
  REDISCLI_AUTH=${password%@*} redis-cli --user admin "$@"
)

# Prints a name, and in base64 what a command prints. A command that fails prints nothing.
fact() {
  local name=$1
  shift
  echo "$name $({ "$@" 2>/dev/null || true; } | base64 -w0)"
}

# The arguments are the files to read.
facts() {
  local redis gateway
  redis=$(running redis) gateway=$(running gateway)
  fact login echo "$login"
  fact folder echo "$folder"
  fact connection echo "$connection"
  fact name uname -n
  fact arch uname -m
  fact memory sed -n 's/^MemTotal: *\([0-9]*\) kB/\1/p' /proc/meminfo
  fact host_key cut -d' ' -f1,2 /etc/ssh/ssh_host_ed25519_key.pub
  fact apt command -v apt-get
  fact addresses ip -o address
  fact listeners ss -Hltnp
  fact program sha256sum "$program"
  fact images docker images --format '{{.Repository}}:{{.Tag}}'
  fact docker docker version -f '{{.Server.Version}}'
  fact containers docker ps -aq
  fact sidecar_image docker inspect -f '{{.Config.Image}}' "$(container -a sidecar False)"
  fact bridge ip -o -4 address show docker0
  fact redis_network docker inspect -f '{{.HostConfig.NetworkMode}}' "$redis"
  fact gateway_command docker inspect -f '{{.Args}}' "$gateway"
  fact certificate ls "$folder/tls/cert.pem"
  fact snapshots find "$(docker volume inspect -f '{{.Mountpoint}}' "${folder##*/}_store" 2>/dev/null || true)" -path '*/manifests/*' -type f -print -quit
  for service in sidecar:7482 gateway:7483; do
    fact "running_${service%:*}" running "${service%:*}"
    fact "standby_${service%:*}" running "${service%:*}" True
    if is_healthy "${service#*:}"; then fact "healthy_${service%:*}" echo yes; fi
  done
  for file; do [[ ! -e $folder/$file ]] || fact "file:$file" cat "$folder/$file"; done
}

# Standard input has the node's bootstrap, which installs Docker.
bootstrap() {
  sh
}

# The arguments are packages, of which the first that the system has is installed.
install_one_of() {
  apt-get update -qq
  for package; do
    apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=120 "$package" && return
  done
  fail "none of these packages could be installed: $*"
}

install_tools() {
  docker info &>/dev/null || systemctl restart docker
  command -v curl &>/dev/null || install_one_of curl
  # Debian's `redis-tools` has Redis's server too, under another name, and starts no service.
  command -v redis-check-rdb &>/dev/null || install_one_of redis-tools
  docker compose version &>/dev/null && return
  # The first compose, which Debian 12 has, cannot replace a container of Docker 25 or later.
  local engine
  engine=$(docker version -f '{{.Server.Version}}')
  if command -v docker-compose &>/dev/null && [[ ${engine%%.*} -lt 25 ]]; then return; fi
  install_one_of docker-compose-plugin docker-compose-v2 docker-compose
}

copy_redis() {
  redis --rdb "$folder/before-upgrade.new"
  chmod 600 "$folder/before-upgrade.new"
  mv "$folder/before-upgrade.new" "$folder/before-upgrade-$(date -u +%Y%m%dT%H%M%SZ).rdb"
}

# Takes the program's digest. Standard input has the program.
install_program() {
  install -D -m 755 /dev/stdin "$program.new"
  [[ $(sha256sum <"$program.new") == "$1 "* ]] || fail 'the program was cut short on its way'
  "$program.new" --version || fail 'the program does not run on this host. Build it on a system like this one, and name it with --binary'
  mv "$program.new" "$program"
}

# These take the image's name. Standard input has infra/image.sh.
make_image() {
  bash -s "$program" "$1"
}

make_redis_image() {
  bash -s "$(command -v redis-check-rdb)" "$1" redis
}

# Standard input has a line for each file: its name, its mode, and its text in base64. A new folder appears whole.
write_files() {
  local target=$folder name mode text
  [[ -d $folder ]] || target=$folder.new
  [[ -d $folder ]] || install -d -m 700 -o "$login" "$target"
  [[ -d $target/tls ]] || install -d -m 755 -o "$login" "$target/tls"
  while read -r name mode text; do
    base64 -d <<<"$text" | install -m "$mode" -o "$login" /dev/stdin "$target/$name.new"
    sync "$target/$name.new"
    mv "$target/$name.new" "$target/$name"
  done
  [[ -d $folder ]] || mv -T "$target" "$folder"
}

# Takes compose's flag for a Redis that is there. Standard input has the commands that complete its users.
start_redis() {
  compose up -d --no-deps "$1" redis </dev/null
  for _ in {1..3000}; do
    if [[ $(redis ping 2>&1 </dev/null) == PONG ]]; then
      ! redis | grep -v '^OK$' >&2 || fail 'Redis refused a change of its users'
      return
    fi
    [[ -n $(running redis) ]] || break
    sleep 0.2
  done
  compose logs --tail 20 redis >&2
  fail 'Redis has not started'
}

# Takes the installation's id, if it is known.
restore() {
  compose run --rm -T --no-deps sidecar restore "$@"
}

# Takes a container, and its health's port. A sidecar that migrates a large Redis takes minutes.
await() {
  local until=$((SECONDS + 900))
  while ! is_healthy "$2"; do
    if [[ $(docker inspect -f '{{.State.Status}} {{.RestartCount}}' "$1") != 'running 0' || $SECONDS -gt $until ]] ||
      docker logs --tail 20 "$1" 2>&1 | grep 'a later release' >/dev/null; then
      docker logs --tail 20 "$1" >&2
      return 1
    fi
    sleep 0.2
  done
}

# Takes a service, and its health's port.
start() {
  compose up -d --no-deps --force-recreate "$1"
  await "$(container -a "$1" False)" "$2" || fail "the $1 has not started"
}

# Takes a service, its standby's health's port, and the standby's command. A standby that an earlier run left may be all
# that serves, so it is kept if it is well.
start_standby() {
  local service=$1 port=$2
  shift 2
  # This has the kernel pass a closing listener's waiting connections on to the other.
  sysctl -qw net.ipv4.tcp_migrate_req=1 || true
  is_healthy "$port" && return
  docker rm -f "davit-standby-$service" &>/dev/null || true
  compose run -d --no-deps --name "davit-standby-$service" "$service" "$@"
  await "davit-standby-$service" "$port" && return
  docker rm -f "davit-standby-$service" >/dev/null
  fail "the new $service does not start, so the one that was running has been left"
}

stop_standby() {
  docker stop -t 40 "davit-standby-$1" &>/dev/null || true
  docker rm "davit-standby-$1" &>/dev/null || true
}

# Takes `on` or `off`, a port on loopback, and the port that new connections to it are to go to.
redirect() {
  local rule=(OUTPUT -t nat -w -d 127.0.0.1 -p tcp --dport "$2" -j REDIRECT --to-ports "$3")
  while iptables -D "${rule[@]}" &>/dev/null; do :; done
  [[ $1 == off ]] || iptables -I "${rule[@]}"
}

# Takes `-I` or `-D`, and a user's id. Holds or frees what that user sends beyond loopback. TCP sends it again afterwards.
hold_traffic() {
  local rule=(OUTPUT -w -p tcp -m owner --uid-owner "$2" -j DROP)
  iptables "$1" "${rule[@]}" ! -d 127.0.0.0/8 || true
  ip6tables "$1" "${rule[@]}" ! -d ::1 || true
}

# The first release's gateway closes an idle connection with no notice, which loses a request that is on its way. It does
# give notice in an answer, so its calls to the nodes are held until each busy connection waits for one.
stop_first_gateway() (
  gateway=$(running gateway)
  [[ -n $gateway ]] || return 0
  pid=$(docker inspect -f '{{.State.Pid}}' "$gateway")
  user=$(stat -c %u "/proc/$pid")
  docker update --restart no "$gateway" >/dev/null
  # The standby has the same user. So the hold must end before TCP's first retry at 1 s, and `docker stop` is too slow.
  trap 'hold_traffic -D "$user"' EXIT
  hold_traffic -I "$user"
  sleep 0.4
  kill -TERM "$pid"
  sleep 0.3
  trap - EXIT
  hold_traffic -D "$user"
  # A second signal, as from compose, would end its last requests.
  timeout 40 docker wait "$gateway" >/dev/null || true
)

gateway_log() {
  compose logs --tail 200 gateway 2>&1 | grep -E 'WARN|ERROR' | tail -5 || true
}

# Takes the image that is in use. Docker keeps any other that a container has.
remove_old_images() {
  for image in $(docker images --format '{{.Repository}}:{{.Tag}}' | grep -E '^davit:[0-9a-f]{12}$'); do
    [[ $image == "$1" ]] || docker rmi "$image" &>/dev/null || true
  done
}

# A function runs on after Ctrl-C has closed its connection, and the next run waits for it.
trap '' PIPE
exec 9>/run/davit-up.lock
flock 9
"$@" 9>&-
