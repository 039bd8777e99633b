#!/bin/sh
# Runs on a node as root, as `ACTION ROOT [ARGUMENTS]`, where ROOT is Docker's folder.
#
# A volume with a hard limit is an ext4 file system in a sparse file, ROOT/davit-volumes/NAME.img. That is mounted over the
# volume's folder, which is otherwise empty. So while it is not mounted Docker finds no `_data`, and starts no container
# with it. The file system is a little larger than the limit, and the rest of it is kept back each time that it is mounted.
#
# - `mount` mounts every volume, and prints each one's name and limit.
# - `make NAME MIB` moves a volume into a file system, if it can. `limit NAME MIB` sets the limit of one that has been.
# - `unmount NAME` comes before Docker's removal of a volume. `remove NAME` follows that, or `remount NAME` if it failed.
# - `quota FOLDER MIB` changes the XFS quota that Docker has put on a container's folder.
set -eu
action=$1 root=$2
shift 2
PATH=$PATH:/usr/sbin:/sbin
images=$root/davit-volumes
# A container waits while its volume is copied, so a larger volume stays as it is.
most_copied_mib=1024
# These are ext4's usual features, listed so that no distribution's defaults take more of a small volume.
features=none,64bit,dir_index,dir_nlink,ext_attr,extent,extra_isize,filetype,flex_bg,has_journal,huge_file,large_file
features=$features,meta_bg,metadata_csum,sparse_super

# While the file `going` is there, the volume is being removed, and `mount` leaves it alone.
choose() {
  folder=$root/volumes/$1 image=$images/$1.img new=$images/$1.new limit_file=$images/$1.limit
  lock=$images/$1.lock going=$images/$1.going
}

# Waits until no other run of this script is at work on the volume. The arguments are flock's.
take_lock() {
  exec 8>"$lock"
  flock "$@" 8
}

# The file system's size for a limit: an inode for each block takes a sixteenth, and the journal takes some.
with_overhead() {
  echo $(($1 + $1 / 8 + 16))
}

# A root that lacks CAP_SYS_RESOURCE cannot grow a file system, so there each is made as large as it could ever need to be.
first_size() {
  least=0
  [ $((0x$(sed -n 's/^CapEff:\t//p' /proc/self/status) >> 24 & 1)) = 1 ] || least=$(df -m --output=size "$root" | tail -1)
  with_overhead $(($1 > least ? $1 : least))
}

is_mounted() {
  [ -d "$folder/lost+found" ]
}

device() {
  findmnt -n -o SOURCE --mountpoint "$folder"
}

keep_back() {
  [ -s "$limit_file" ] || return 0
  spare=$(($(stat -f -c %b "$folder") - $(cat "$limit_file") * 256))
  echo $((spare > 0 ? spare : 0)) >"/sys/fs/ext4/$(basename "$(device)")/reserved_clusters"
}

# The move of a volume's files counts once `_data` has been renamed. One that had not come so far is dropped.
end_move() {
  if [ -e "$new" ] && [ -e "$folder/_moved" ]; then
    mv "$new" "$image"
    sync -f "$images"
  fi
  rm -f "$new"
  if [ -e "$image" ] && [ -e "$folder/_moved" ]; then rm -rf "$folder/_moved"; fi
}

mount_image() {
  is_mounted && return
  end_move
  [ -e "$image" ] || return 0
  mount -t ext4 -o loop,discard,noinit_itable,errors=remount-ro "$image" "$folder"
  # Without this, the node caches each block twice.
  losetup --direct-io=on "$(device)" 2>/dev/null || true
  keep_back
}

# A write that the node's own disk had no space for leaves the file system read-only until it has been checked.
mend_image() {
  is_mounted && ! touch "$folder/lost+found" 2>/dev/null || return 0
  umount "$folder"
  e2fsck -f -y "$image" >/dev/null || [ $? -lt 4 ]
}

# Succeeds if the node's disk can take this many MiB, and still have a twentieth free.
has_space() {
  df -m --output=size,avail "$root" | awk -v mib="$1" 'END { exit !($2 - mib > $1 / 20) }'
}

# The copy is made in a mount namespace of its own, so that nothing stays mounted if it is killed. Only `sync -f` reports
# that the node's disk has refused it. The `chmod` keeps the archiver from taking the copy for one that has not changed.
copy_to_new_image() {
  held=$(timeout 20 du -smx "$folder" | cut -f1)
  # shellcheck disable=SC2016
  [ "${held:-$most_copied_mib}" -lt "$most_copied_mib" ] && has_space "$(with_overhead "$held")" &&
    truncate -s "$(first_size $(($1 > held ? $1 : held)))M" "$new" && chmod 600 "$new" &&
    mkfs.ext4 -q -F -T default -b 4096 -I 256 -i 4096 -m 0 -O "$features" \
      -J size=$(($1 < 256 ? 4 : $1 < 16384 ? $1 / 64 : 256)) -E lazy_itable_init=1,lazy_journal_init=1,nodiscard "$new" &&
    unshare --mount sh -ec '
      mount -t ext4 -o loop,noinit_itable "$1" /mnt
      cp -a --preserve=xattr "$2/." /mnt
      if [ -e /mnt/davit-mark ]; then sleep 0.1; chmod --reference="$2/_data" /mnt/_data; fi
      sync -f /mnt
      umount /mnt' sh "$new" "$folder" &&
    sync "$new"
}

# A container may have been started since the sidecar looked. That costs time to find out, and matters only if there are files.
is_in_use() {
  [ -n "$(find "$folder/_data" -mindepth 1 -print -quit)" ] && grep -qsF "/${folder##*/}/_data " /proc/[0-9]*/mountinfo
}

make_image() {
  mend_image
  mount_image
  [ ! -e "$image" ] && [ -d "$folder/_data" ] || return 0
  # An archiver holds this lock while it has the volume open.
  exec 9<"$folder"
  flock -n 9 || return 0
  if copy_to_new_image "$1" && ! is_in_use; then mv "$folder/_data" "$folder/_moved"; fi
  mount_image
}

set_limit() {
  mount_image
  [ -e "$image" ] || return 0
  if [ "$(stat -f -c %b "$folder")" -lt $(($1 * 256)) ]; then
    truncate -s ">$(with_overhead "$1")M" "$image"
    losetup --set-capacity "$(device)"
    resize2fs "$(device)" >/dev/null
  fi
  if [ "$(cat "$limit_file" 2>/dev/null)" != "$1" ]; then
    echo "$1" >"$limit_file.part"
    sync "$limit_file.part"
    mv "$limit_file.part" "$limit_file"
  fi
  keep_back
}

remove_image() {
  rm -f "$image" "$new" "$limit_file" "$going" "$lock"
}

# Overlayfs makes a folder as it mounts, and is read-only if it cannot. So a container that is full gets a little more.
set_quota() {
  project=$(xfs_io -r -c lsproj "$1/.." | sed 's/.* //')
  disk=$(findmnt -n -o TARGET --target "$1")
  used_kib=$(xfs_quota -x -c "quota -p -N -n -v -b $project" "$disk" | awk 'NF > 3 { print $(NF > 6 ? 2 : 1); exit }')
  least=$((used_kib / 1024 + 2))
  mib=$(($2 == 0 || $2 > least ? $2 : least))
  xfs_quota -x -c "limit -p bsoft=${mib}m bhard=${mib}m $project" "$disk"
}

# A removal that was begun minutes ago has been given up.
mount_or_drop() {
  take_lock -n || return 0
  if [ ! -d "$folder" ]; then
    remove_image
  elif [ -z "$(find "$going" -mmin -2 2>/dev/null)" ]; then
    mount_image
  fi
}

case $action in
  mount)
    for file in "$images"/*.lock; do
      [ -e "$file" ] || break
      name=${file##*/} limit=''
      choose "${name%.lock}"
      # One volume that cannot be mounted must not keep the others from it.
      if ! is_mounted; then
        mount_or_drop &
        wait $! || true
      fi
      if [ -s "$limit_file" ]; then read -r limit <"$limit_file"; fi
      if is_mounted; then echo "volume ${name%.lock} $limit"; fi
    done
    ;;
  make)
    command -v mkfs.ext4 >/dev/null && command -v resize2fs >/dev/null || exit 0
    install -d -m 700 "$images"
    choose "$1"
    take_lock
    make_image "$2"
    ;;
  limit | unmount | remount | remove)
    choose "$1"
    [ -e "$lock" ] || exit 0
    take_lock
    case $action in
      limit) set_limit "$2" ;;
      unmount)
        touch "$going" || true
        if is_mounted; then umount --lazy "$folder"; fi
        ;;
      remount)
        rm -f "$going"
        mount_image
        ;;
      remove) if [ ! -d "$folder" ]; then remove_image; fi ;;
    esac
    ;;
  quota) set_quota "$@" ;;
esac
