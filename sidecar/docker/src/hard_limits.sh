#!/bin/sh
# Runs on a node as root, as `ACTION ROOT [ARGUMENTS]`, where ROOT is Docker's folder.
#
# A volume with a hard limit is an ext4 file system in a sparse file, ROOT/davit-volumes/NAME.img. That is mounted over the
# volume's folder, which is otherwise empty. So while it is not mounted Docker finds no `_data`, and starts no container
# with it. The file system is a little larger than the limit, and the rest of it is kept back each time that it is mounted.
#
# - `mount` mounts every volume, and prints each one's name and limit.
# - `make NAME MIB` moves a volume into a file system, if it can. `limit NAME MIB` sets the limit of one that has been.
# - `unmount NAME` and `remove NAME` come before and after Docker's removal of a volume.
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

# Chooses a volume, and waits until no other run of this script is at work on it.
choose() {
  folder=$root/volumes/$1 image=$images/$1.img new=$images/$1.new limit_file=$images/$1.limit lock=$images/$1.lock
  exec 8>"$lock"
  flock 8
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
  mountpoint -q "$folder"
}

keep_back() {
  [ -s "$limit_file" ] || return 0
  spare=$(($(stat -f -c %b "$folder") - $(cat "$limit_file") * 256))
  device=$(findmnt -n -o SOURCE --mountpoint "$folder")
  echo $((spare > 0 ? spare : 0)) >"/sys/fs/ext4/${device##*/}/reserved_clusters"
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
  mount -t ext4 -o loop,discard,noinit_itable "$image" "$folder"
  # Without this, the node caches each block twice.
  losetup --direct-io=on "$(findmnt -n -o SOURCE --mountpoint "$folder")" 2>/dev/null || true
  keep_back
}

# The copy is made in a mount namespace of its own, so that nothing stays mounted if it is killed.
copy_to_new_image() {
  held=$(timeout 20 du -smx "$folder" | cut -f1)
  [ "${held:-$most_copied_mib}" -lt "$most_copied_mib" ] &&
    truncate -s "$(first_size $(($1 > held ? $1 : held)))M" "$new" && chmod 600 "$new" &&
    mkfs.ext4 -q -F -T default -b 4096 -I 256 -i 4096 -m 0 -O "$features" \
      -J size=$(($1 < 256 ? 4 : $1 < 16384 ? $1 / 64 : 256)) -E lazy_itable_init=1,lazy_journal_init=1,nodiscard "$new" &&
    unshare --mount sh -ec 'mount -t ext4 -o loop,noinit_itable "$1" /mnt; chmod 701 /mnt; cp -a "$2/." /mnt; umount /mnt' \
      sh "$new" "$folder" &&
    sync "$new"
}

make_image() {
  mount_image
  [ ! -e "$image" ] && [ -d "$folder/_data" ] || return 0
  # An archiver holds this lock while it has the volume open.
  exec 9<"$folder"
  flock -n 9 || return 0
  if copy_to_new_image "$1"; then mv "$folder/_data" "$folder/_moved"; fi
  mount_image
}

set_limit() {
  mount_image
  [ -e "$image" ] && [ "$(cat "$limit_file" 2>/dev/null)" != "$1" ] || return 0
  if [ "$(stat -f -c %b "$folder")" -lt $(($1 * 256)) ]; then
    device=$(findmnt -n -o SOURCE --mountpoint "$folder")
    truncate -s ">$(with_overhead "$1")M" "$image"
    losetup --set-capacity "$device"
    resize2fs "$device" >/dev/null
  fi
  echo "$1" >"$limit_file.part"
  sync "$limit_file.part"
  mv "$limit_file.part" "$limit_file"
  keep_back
}

remove_image() {
  rm -f "$image" "$new" "$limit_file" "$lock"
}

# Overlayfs makes a folder as it mounts, and is read-only if it cannot. So a container that is full gets a little more.
set_quota() {
  project=$(xfs_io -r -c lsproj "$1" | sed 's/.* //')
  disk=$(findmnt -n -o TARGET --target "$1")
  used_kib=$(xfs_quota -x -c "quota -p -N -n -v -b $project" "$disk" | awk 'NF > 3 { print $(NF > 6 ? 2 : 1); exit }')
  least=$((used_kib / 1024 + 2))
  mib=$(($2 == 0 || $2 > least ? $2 : least))
  xfs_quota -x -c "limit -p bsoft=${mib}m bhard=${mib}m $project" "$disk"
}

case $action in
  mount)
    for file in "$images"/*.lock; do
      [ -e "$file" ] || break
      name=$(basename "$file" .lock)
      # One volume that cannot be mounted must not keep the others from it.
      (
        choose "$name"
        if [ -d "$folder" ]; then mount_image; else remove_image; fi
        if is_mounted; then echo "volume $name $(cat "$limit_file" 2>/dev/null)"; fi
      ) &
      wait $! || true
    done
    ;;
  make)
    command -v mkfs.ext4 >/dev/null && command -v resize2fs >/dev/null || exit 0
    [ -d "$images" ] || mkdir -p -m 700 "$images"
    choose "$1"
    make_image "$2"
    ;;
  limit | unmount | remove)
    [ -e "$images/$1.lock" ] || exit 0
    choose "$1"
    case $action in
      limit) set_limit "$2" ;;
      unmount) if is_mounted; then umount --lazy "$folder"; fi ;;
      remove) if [ ! -d "$folder" ]; then remove_image; fi ;;
    esac
    ;;
  quota) set_quota "$@" ;;
esac
