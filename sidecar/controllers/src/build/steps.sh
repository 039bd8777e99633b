# shellcheck shell=sh
# What a build does in its sandbox, as root. $1 has a function's name and its arguments, each quoted for the shell.
exec 2>&1
# The arguments may name the build's variables, so they are read before this script sets any.
eval "set --; set -- $1" || exit
set -eu
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
# A snapshot leaves out the names at the top that begin with `.davit-`.
staging=/.davit-build

has() { command -v "$1" >/dev/null; }

fail() { echo "$*"; exit 1; }

# Prints the package for each thing that programs written for E2B take for granted, if the image lacks that thing.
# The arguments are this distribution's packages for `useradd`, `ss` and `pgrep`.
missing_packages() {
  [ -x /bin/bash ] || echo bash
  for pair in sudo:sudo tar:tar gzip:gzip find:findutils git:git curl:curl "useradd:$1" "ss:$2" "pgrep:$3"; do
    has "${pair%:*}" || echo "${pair#*:}"
  done
  [ -s /etc/ssl/certs/ca-certificates.crt ] || [ -d /etc/pki/ca-trust ] || echo ca-certificates
}

install_packages() {
  if has apt-get; then
    names="passwd iproute2 procps" install="apt-get install -qy -o Dpkg::Use-Pty=0 --no-install-recommends"
  elif has apk; then
    names="shadow iproute2 procps" install="apk add --no-cache"
  elif has pacman; then
    names="shadow iproute2 procps-ng" install="pacman -Syu --noconfirm --needed"
  elif manager=$(command -v dnf || command -v microdnf || command -v yum); then
    names="shadow-utils iproute procps-ng" install="$manager install -y"
  else
    names="useradd ss pgrep" install=false
  fi
  # shellcheck disable=SC2046,SC2086
  set -- $(missing_packages $names)
  [ $# -gt 0 ] || return 0
  echo "Installing $*"
  # A source that is down need not be the one that has these, so the install is tried even so.
  if has apt-get; then apt-get update -q || :; fi
  # shellcheck disable=SC2086
  DEBIAN_FRONTEND=noninteractive $install "$@" || fail "The image lacks these, and they could not be installed: $*"
}

add_user() {
  case ${1%:*} in
    *[!0-9]*) id -u "${1%:*}" >/dev/null 2>&1 || useradd --create-home --shell /bin/bash "${1%:*}" ;;
  esac
}

print_values() { printf '%s\0' '' "$@"; }

set_user() {
  add_user "$1"
  print_values "$1"
}

prepare() {
  install_packages
  add_user user
  mkdir -p /etc/sudoers.d
  echo 'user ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/user
}

# Prints USER:GROUP, given that or only USER.
with_group() {
  case $1 in
    *:*) echo "$1" ;;
    *) echo "$1:$(id -g "$1" 2>/dev/null || echo "$1")" ;;
  esac
}

# make_folder PATH OWNER gives the owner only the folders that it makes.
make_folder() {
  [ -d "$1" ] || make_folder "$(dirname "$1")" "$2"
  [ -d "$1" ] || { mkdir "$1" && chown "$(with_group "$2")" "$1"; }
}

# set_workdir PATH USER WORKDIR. As at E2B, a first relative path is from the top.
set_workdir() {
  case $1 in
    /*) folder=$1 ;;
    *) folder=${3%/}/$1 ;;
  esac
  make_folder "$folder" "$2"
  cd "$folder"
  print_values "$PWD"
}

# move FROM TO replaces a file or a link. A folder that is there keeps its owner, its mode and its other files.
move() {
  if [ -d "$1" ] && [ ! -L "$1" ] && [ -d "$2" ]; then
    for item in "$1"/* "$1"/.[!.]* "$1"/..?*; do
      if [ -e "$item" ] || [ -L "$item" ]; then move "$item" "$2/${item##*/}"; fi
    done
  elif [ -d "$2" ] && [ ! -L "$2" ]; then
    fail "$2 is a folder, and what is copied there is not."
  else
    rm -f "$2"
    mv "$1" "$2"
  fi
}

# copy SOURCE DESTINATION OWNER MODE USER WORKDIR. A relative destination is from WORKDIR, or else from USER's home.
copy() {
  rm -rf "$staging/files"
  mkdir "$staging/files"
  tar -xpf "$staging/archive" -C "$staging/files"
  from=$staging/files${1:+/$1} to=$2
  [ -e "$from" ] || [ -L "$from" ] || fail "The upload has no $1."
  case $to in
    /*) ;;
    *) to=${6:-$(home_of "${5%:*}")}/$to ;;
  esac
  chown -hR "$(with_group "$3")" "$from"
  [ -z "$4" ] || [ -L "$from" ] || chmod -R "$4" "$from"
  if [ -d "$from" ] && [ ! -L "$from" ]; then
    make_folder "$to" "$3"
  else
    if [ -d "$to" ] || [ "${to%/}" != "$to" ]; then to=$to/${from##*/}; fi
    make_folder "$(dirname "$to")" "$3"
  fi
  move "$from" "$to"
  rm -rf "$staging"
}

home_of() {
  while IFS=: read -r name _ number _ _ home _; do
    if [ "$name" = "$1" ] || [ "$number" = "$1" ]; then echo "$home"; return; fi
  done </etc/passwd
}

# As at E2B, any user may install into /usr/local and write to /code, and `user` owns all of their home.
finalize() {
  mkdir -p /code /home/user /usr/local
  find /code /usr/local -type d -exec chmod 777 {} +
  find /home/user ! -user user -exec chown -h "$(with_group user)" {} +
}

"$@"
