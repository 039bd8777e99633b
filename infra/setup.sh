#!/usr/bin/env bash
# Installs what is missing for one or more of:
#   native  building `davit`, and `davit dev`
#   guests  the Rust targets that the guest is built for, on amd64 and on arm64
#   lab     real nodes on this machine, with Docker 26
#   lab-extras  nodes with Docker 20.10, and a real Debian image
#   cloud   the tools that the `fleet` suite checks against: Hetzner's CLI, and cloud-init
#   acme    Pebble, which is an ACME server
#   cloudflare  Cloudflare's SDK for Python, which checks the stand-in for its DNS
#   store   an S3 server
#   forks   Redis 8 and Valkey
#   peers   what the benchmark measures beside, and with
#   demo    `make demo`: the lab, unless there is a Docker engine to use
#   worker  building and running the Cloudflare Worker
#   web     the client's and the dashboard's tools, Chromium and docker-compose
#   e2b     E2B's SDK for Python, in the oldest and the newest release that is tested, and MCP's client
#   interpreter  the libraries of the code interpreter's template
#   python  the Python client's tools
#   schemathesis  the fuzzer of the API
#   lint    the linters
# System packages come from apt. The rest goes under $DAVIT_TOOLS.
set -euo pipefail
# shellcheck source=infra/tools.sh
source "$(dirname "$0")/tools.sh"

WORKER_BUILD=0.8.7
# Must match the wasm-bindgen in edge/Cargo.toml.
WASM_BINDGEN=0.2.130
WRANGLER=4.173.1
SCHEMATHESIS=4.32.5
E2B_OLDEST=2.31.0
E2B_NEWEST=2.68.0
E2B_INTERPRETER=2.11.16
MCP=2.4.1
CLOUDFLARE=5.11.0
PYTHON_TOOLS=(build datamodel-code-generator==0.118.0 hatchling==1.33.0 mypy==2.5.0 ruff==0.17.8 unasync==0.6.0)
# What the Python client needs, and the code interpreter for its type check.
PYTHON_LIBRARIES=(httpx==0.29.0 standardwebhooks==1.4.2 websockets==17.4 httpx-sse==0.4.3 aiohttp==3.14.5)
CONDA_RUST=1.96.0

have() { command -v "$1" >/dev/null; }
fail() { echo "setup: $*" >&2; exit 1; }
as_root() { if [[ $EUID == 0 ]]; then "$@"; else sudo "$@"; fi; }
conda_forge() { micromamba create -y -q -p "$DAVIT_TOOLS/$1" -c conda-forge "${@:2}"; }

# Each argument is `command:package`.
packages() {
  local missing=() pair
  for pair in "$@"; do
    have "${pair%%:*}" || missing+=("$pair")
  done
  [[ ${#missing[@]} == 0 ]] && return
  have apt-get || fail "install these commands (each is followed by its Debian package): ${missing[*]}"
  echo "setup: installing ${missing[*]#*:}"
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]#*:}" >/dev/null
  # Debian starts the servers that it installs, some on every interface. Davit runs its own copies.
  [[ -d /run/systemd/system ]] || return 0
  for pair in "${missing[@]}"; do
    case ${pair#*:} in
      redis-server | docker-registry | caddy | haproxy) as_root systemctl disable --now "${pair#*:}" ;;
    esac
  done
}

static_busybox() {
  [[ $(uname) == Linux ]] || fail "the demo and the tests need Linux. Elsewhere, install Docker and Redis and run \`davit dev\`."
  packages busybox:busybox-static
  if ldd "$(command -v busybox)" >/dev/null 2>&1; then
    packages a-static-busybox:busybox-static
  fi
}

native() {
  have cargo || fail "install Rust: https://rustup.rs"
  packages cc:build-essential redis-server:redis-server
}

guests() {
  local target
  for target in {x86_64,aarch64}-unknown-linux-musl; do
    [[ -d $(rustc --print target-libdir --target "$target") ]] || rustup target add "$target" || fail "install Rust's $target target"
  done
}

# Makes a minimal Debian system, from the mirror that this machine uses if it is Debian's.
# The arguments are its name under $DAVIT_TOOLS/debian (a folder, or a .tar), its release, and mmdebstrap's options.
debian_system() {
  local target=$DAVIT_TOOLS/debian/$1 unfinished=$DAVIT_TOOLS/debian/unfinished-$1 release=$2 mirror
  shift 2
  [[ $(cat "$target.recipe" 2>/dev/null) == "$release $*" ]] && return
  packages mmdebstrap:mmdebstrap
  [[ -f /usr/share/keyrings/debian-archive-keyring.gpg ]] || packages debian-keys:debian-archive-keyring
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
  echo "setup: making Debian $release for the lab"
  mkdir -p "$DAVIT_TOOLS/debian"
  as_root rm -rf --one-file-system "$target" "$unfinished"
  as_root mmdebstrap --quiet --variant=minbase --dpkgopt='path-exclude=/usr/share/doc/*' \
    --dpkgopt='path-exclude=/usr/share/locale/*' "$@" "$release" "$unfinished" "${mirror:-http://deb.debian.org/debian}"
  as_root mv "$unfinished" "$target"
  echo "$release $*" >"$target.recipe"
}

node_system() {
  local wanted=docker.io,openssh-server,iptables,nftables,iproute2,procps,ca-certificates,curl,tini,e2fsprogs
  # Docker's engine needs AppArmor's parser wherever the kernel has AppArmor.
  if [[ -d /sys/kernel/security/apparmor ]]; then wanted+=,apparmor; fi
  debian_system "$@" --include="$wanted"
}

lab() {
  native
  static_busybox
  packages ssh-keygen:openssh-client docker-registry:docker-registry ip:iproute2 unshare:util-linux \
    setpriv:util-linux openssl:openssl strip:binutils
  node_system docker-26 trixie --include=docker-cli,runsc,docker-compose,redis-tools
}

# Postgres's compiler for queries is left out, since it would be half of the image.
lab_extras() {
  node_system docker-20 bookworm
  # shellcheck disable=SC2016
  debian_system image.tar bookworm --include=python3,python3-pip,postgresql,git,curl,sudo,iproute2,procps \
    --dpkgopt='path-exclude=/usr/lib/*/libLLVM*' --dpkgopt='path-exclude=/usr/lib/*/libz3*' \
    --dpkgopt='path-exclude=/usr/lib/postgresql/*/lib/bitcode/*' --dpkgopt='path-exclude=/usr/lib/postgresql/*/lib/llvmjit*' \
    --essential-hook='mkdir "$1/etc/postgresql-common"; echo "create_main_cluster = false" >"$1/etc/postgresql-common/createcluster.conf"' \
    --dpkgopt=force-confold \
    --customize-hook='chroot "$1" useradd --create-home --uid 1000 agent; echo "agent ALL=(ALL) NOPASSWD: ALL" >"$1/etc/sudoers.d/agent"'
}

# A disk for a virtual machine, with Debian's kernel and systemd.
machine() {
  local system=$DAVIT_TOOLS/debian/machine
  local network='[Match]\nName=eth0\n[Network]\nAddress=10.88.0.200/24\nGateway=10.88.0.1\n'
  # With any other source, cloud-init would ask the addresses of clouds' metadata services.
  local cloud='datasource_list: [NoCloud, None]\nnetwork: {config: disabled}\n'
  packages qemu-system-x86_64:qemu-system-x86 mke2fs:e2fsprogs ssh:openssh-client
  node_system machine trixie --include=docker-cli,linux-image-cloud-amd64,systemd-sysv,udev,dbus,kmod,xfsprogs \
    --include=docker-compose,redis-tools,sudo,cloud-init \
    --customize-hook="printf '$cloud' >\"\$1/etc/cloud/cloud.cfg.d/99-lab.cfg\"" \
    --customize-hook="printf '$network' >\"\$1/etc/systemd/network/lab.network\"" \
    --customize-hook="chroot \"\$1\" systemctl enable systemd-networkd; : >\"\$1/etc/resolv.conf\"; : >\"\$1/etc/fstab\""
  [[ $system.img -nt $system.recipe ]] && return
  as_root rm -f "$system.new"
  as_root mke2fs -q -t ext4 -d "$system" "$system.new" 16G
  as_root mv "$system.new" "$system.img"
}

# cloud-init is only unpacked. Installed, it would try to configure this machine at its next boot.
cloud() {
  packages curl:curl hcloud:hcloud-cli
  cloud-init --version >/dev/null 2>&1 && return
  packages cloud-init-libraries:python3-{jinja2,yaml,jsonschema,jsonpatch,configobj,requests,netifaces,oauthlib}
  local home=$DAVIT_TOOLS/cloud-init
  mkdir -p "$home/bin"
  (cd "$home" && apt-get download -qq cloud-init 2>/dev/null && dpkg-deb -x cloud-init_*.deb . && rm cloud-init_*.deb)
  printf '#!/bin/sh\nPYTHONPATH=%q exec /usr/bin/python3 %q "$@"\n' \
    "$home/usr/lib/python3/dist-packages" "$home/usr/bin/cloud-init" >"$home/bin/cloud-init"
  chmod +x "$home/bin/cloud-init"
}

# Debian's rclone is too old to serve S3.
store() {
  rclone help serve 2>/dev/null | grep -qw s3 && return
  have micromamba || fail "install rclone 1.65 or later (or micromamba, to take it from conda-forge)"
  conda_forge rclone rclone
}

forks() {
  have redis-8-server && have valkey-server && return
  have micromamba || fail "put Redis 8 on the PATH as redis-8-server, and valkey-server (or install micromamba)"
  conda_forge redis-8 'redis-server=8'
  conda_forge valkey valkey-server
  ln -sf "$DAVIT_TOOLS/redis-8/bin/redis-server" "$DAVIT_TOOLS/bin/redis-8-server"
  ln -sf "$DAVIT_TOOLS/valkey/bin/valkey-server" "$DAVIT_TOOLS/bin"
}

peers() {
  web
  packages caddy:caddy haproxy:haproxy wrk:wrk zstd:zstd
  cluster
}

cluster() {
  have nomad && return
  have micromamba || fail "install Nomad (or micromamba, to take it from conda-forge)"
  conda_forge nomad nomad=1.11
  ln -sf "$DAVIT_TOOLS/nomad/bin/nomad" "$DAVIT_TOOLS/bin"
}

demo() {
  if have docker && docker info >/dev/null 2>&1; then
    native
    static_busybox
  else
    lab
  fi
}

# Unoptimised, since these tools take longer to build than they will ever run.
cargo_tool() {
  CARGO_PROFILE_RELEASE_OPT_LEVEL=0 cargo install --quiet --root "$DAVIT_TOOLS/cargo" "$@"
}

wasm_target() {
  [[ -d $DAVIT_TOOLS/wasm-rust || -d $(rustc --print sysroot)/lib/rustlib/wasm32-unknown-unknown ]] && return
  rustup target add wasm32-unknown-unknown 2>/dev/null && return
  have micromamba || fail "install Rust's wasm32-unknown-unknown target (or micromamba, to take it from conda-forge)"
  echo "setup: rustup could not add the Wasm target; taking it from conda-forge"
  conda_forge wasm-rust --no-deps "rust=$CONDA_RUST" "rust-std-$(rustc --print host-tuple)=$CONDA_RUST" \
    "rust-std-wasm32-unknown-unknown=$CONDA_RUST"
}

wrangler_and_node() {
  local wanted=("wrangler@$WRANGLER")
  if ! node -e 'process.exit(parseInt(process.versions.node) < 22 ? 1 : 0)' 2>/dev/null; then
    if have micromamba; then conda_forge node nodejs=22; else wanted+=(node@22); fi
    hash -r
  fi
  grep -qs "\"version\": \"$WRANGLER\"" "$DAVIT_TOOLS/npm/node_modules/wrangler/package.json" && return
  packages npm:npm
  echo "setup: installing ${wanted[*]}"
  npm install --silent --no-audit --no-fund --save-exact --prefix "$DAVIT_TOOLS/npm" "${wanted[@]}"
}

worker() {
  native
  wasm_target
  wrangler_and_node
  if ! grep -qs "worker-build $WORKER_BUILD " "$DAVIT_TOOLS/cargo/.crates.toml"; then
    echo "setup: building worker-build; this takes a few minutes"
    packages pkg-config:pkg-config
    pkg-config --exists openssl || packages openssl-headers:libssl-dev
    cargo_tool --locked "worker-build@$WORKER_BUILD"
  fi
  if ! grep -qs "wasm-bindgen-cli $WASM_BINDGEN " "$DAVIT_TOOLS/cargo/.crates.toml"; then
    echo "setup: building wasm-bindgen"
    cargo_tool "wasm-bindgen-cli@$WASM_BINDGEN" --no-default-features --bin wasm-bindgen
  fi
}

web() {
  wrangler_and_node
  packages chromium:chromium dockerd:docker.io docker-compose:docker-compose systemd-analyze:systemd script:bsdutils
  local root
  root=$(dirname "$0")/..
  if [[ ! $root/node_modules/.package-lock.json -nt $root/package-lock.json ]]; then
    (cd "$root" && npm ci --silent --no-audit --no-fund)
  fi
}

# Makes a virtual environment. The arguments are its name under $DAVIT_TOOLS, and what pip is to install in it.
python_environment() {
  local folder=$DAVIT_TOOLS/$1
  shift
  [[ $(cat "$folder/recipe" 2>/dev/null) == "$*" ]] && return
  packages python3:python3-venv
  echo "setup: installing $*"
  python3 -m venv --clear "$folder"
  "$folder/bin/pip" install --quiet --disable-pip-version-check "$@"
  echo "$*" >"$folder/recipe"
}

e2b() {
  python_environment e2b-oldest "e2b==$E2B_OLDEST"
  python_environment e2b-newest "e2b==$E2B_NEWEST" "e2b-code-interpreter==$E2B_INTERPRETER" "mcp==$MCP"
}

# The code interpreter's libraries for the lab's Debian, since the lab reaches no index.
interpreter() {
  local folder=$DAVIT_TOOLS/interpreter requirements
  requirements=$(dirname "$0")/../examples/e2b/code-interpreter/requirements.txt
  cmp -s "$requirements" "$folder/recipe" && return
  e2b
  rm -rf "$folder"
  "$DAVIT_TOOLS/e2b-newest/bin/pip" download --quiet --disable-pip-version-check --python-version 3.11 --only-binary :all: \
    --requirement "$requirements" --dest "$folder/wheels"
  cp "$requirements" "$folder/recipe"
}

python_tools() {
  python_environment python "${PYTHON_TOOLS[@]}" "${PYTHON_LIBRARIES[@]}"
}

api_fuzzer() {
  python_environment schemathesis "schemathesis==$SCHEMATHESIS"
  ln -sf "$DAVIT_TOOLS/schemathesis/bin/schemathesis" "$DAVIT_TOOLS/bin"
}

lint() {
  packages shellcheck:shellcheck luacheck:lua-check
  python_tools
  { cargo fmt --version && cargo clippy --version; } >/dev/null 2>&1 || rustup component add rustfmt clippy
}

[[ $# -gt 0 ]] || fail "name what to set up: native, guests, lab, lab-extras, machine, cloud, acme, cloudflare, store, forks, cluster, peers, demo, worker, web, e2b, interpreter, python, schemathesis or lint"
mkdir -p "$DAVIT_TOOLS/bin"
for part in "$@"; do
  case $part in
    native) native ;;
    guests) guests ;;
    lab) lab ;;
    lab-extras) lab_extras ;;
    machine) machine ;;
    cloud) cloud ;;
    acme) packages pebble:pebble ;;
    cloudflare) python_environment cloudflare "cloudflare==$CLOUDFLARE" ;;
    store) store ;;
    forks) forks ;;
    cluster) cluster ;;
    peers) peers ;;
    demo) demo ;;
    worker) worker ;;
    web) web ;;
    e2b) e2b ;;
    interpreter) interpreter ;;
    python) python_tools ;;
    schemathesis) api_fuzzer ;;
    lint) lint ;;
    *) fail "unknown part \`$part\`" ;;
  esac
done
