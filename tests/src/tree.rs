//! Random changes to a running container's files, and a listing to compare them by. Both go through the container's
//! own mounts, and share no code with the archiver.

use fastrand::Rng;
use rustix::fs::{self as sys, AtFlags, CWD, FileType, Mode, Timespec, Timestamps, XattrFlags};
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

/// What the engine or Davit puts in each container.
const NOT_ITS_OWN: [&str; 10] =
    ["proc", "sys", "dev", "etc/hosts", "etc/hostname", "etc/resolv.conf", "etc/mtab", ".dockerenv", "sbin", "run"];
/// The folders that those are put in, which changes their times.
const TOUCHED: [&str; 2] = ["", "etc"];
const NAMES: [&[u8]; 9] = [b"a", b"b", b"c", b"d", b"with space", b"new\nline", b"\xff\xfe", b".wh.a", b".wh..wh..opq"];

/// Each path's description.
pub type Listing = BTreeMap<PathBuf, String>;

/// The paths below `folder`, in order. No link is followed.
fn walk(root: &Path, folder: &Path, found: &mut Vec<PathBuf>) {
    found.push(folder.into());
    if root.join(folder).symlink_metadata().unwrap().is_dir() {
        let mut names: Vec<_> = fs::read_dir(root.join(folder)).unwrap().map(|it| it.unwrap().file_name()).collect();
        names.sort();
        for path in names.iter().map(|name| folder.join(name)) {
            if !NOT_ITS_OWN.iter().any(|it| path == Path::new(it)) && !path.to_string_lossy().starts_with(".davit") {
                walk(root, &path, found);
            }
        }
    }
}

fn attributes(path: &Path) -> BTreeMap<String, String> {
    let (mut names, mut value) = (vec![0; 4096], vec![0; 4096]);
    let length = sys::llistxattr(path, &mut names[..]).unwrap();
    let read = |name: &[u8]| {
        let length = sys::lgetxattr(path, name, &mut value[..]).unwrap();
        (String::from_utf8_lossy(name).into(), hex::encode(&value[..length]))
    };
    names[..length].split(|byte| *byte == 0).filter(|name| !name.is_empty()).map(read).collect()
}

pub fn list(root: &Path) -> Listing {
    let (mut paths, mut first_names) = (Vec::new(), BTreeMap::new());
    walk(root, Path::new(""), &mut paths);
    let describe = |path: PathBuf| {
        let (whole, is_touched) = (root.join(&path), TOUCHED.iter().any(|it| path == Path::new(it)));
        let it = whole.symlink_metadata().unwrap();
        let time = (!is_touched).then(|| (it.mtime(), it.mtime_nsec()));
        let mut text = format!("{:o} {}:{} {time:?} {:?}", it.mode(), it.uid(), it.gid(), attributes(&whole));
        if it.is_file() {
            let has_holes = it.len() > 1 << 20 && it.blocks() * 512 < it.len() / 2;
            text += &format!(" {} {has_holes} {}", it.len(), hex::encode(Sha256::digest(fs::read(&whole).unwrap())));
        } else if it.is_symlink() {
            text += &format!(" {:?}", fs::read_link(&whole).unwrap());
        }
        if !it.is_dir() && it.nlink() > 1 {
            text += &format!(" = {:?}", first_names.entry((it.dev(), it.ino())).or_insert(path.clone()));
        }
        (path, text)
    };
    paths.into_iter().map(describe).collect()
}

/// Each path that differs, with both of its descriptions.
pub fn differences(before: &Listing, after: &Listing) -> Vec<String> {
    let paths = before.keys().chain(after.keys().filter(|path| !before.contains_key(*path)));
    let differing = paths.filter(|path| before.get(*path) != after.get(*path));
    differing.map(|path| format!("{path:?}: {:?} became {:?}", before.get(path), after.get(path))).collect()
}

fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(it) if it.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}

/// An ACL as the kernel stores it, which lets one more user read.
fn acl(user: u32) -> Vec<u8> {
    let entries = [(1u16, 7u16, u32::MAX), (2, 4, user), (4, 5, u32::MAX), (0x10, 5, u32::MAX), (0x20, 1, u32::MAX)];
    let encoded =
        entries.map(|(tag, bits, id)| [&tag.to_le_bytes()[..], &bits.to_le_bytes(), &id.to_le_bytes()].concat());
    [2u32.to_le_bytes().into(), encoded.concat()].concat()
}

fn noise(rng: &mut Rng) -> Vec<u8> {
    let mut bytes = vec![0; rng.choice([0, 1, 100, 5000, 300_000]).unwrap()];
    rng.fill(&mut bytes);
    bytes
}

/// Makes something at `new`, where there is nothing. `other` is any path that exists.
fn make(new: &Path, other: &Path, rng: &mut Rng) -> io::Result<()> {
    match rng.u8(..10) {
        0..=2 => fs::write(new, noise(rng)),
        3 | 4 => fs::create_dir(new).and_then(|()| fs::write(new.join(rng.choice(["a", "z"]).unwrap()), noise(rng))),
        5 => symlink(rng.choice(["/etc/passwd", "../a", "nowhere"]).unwrap(), new),
        6 => File::create(new).and_then(|file| file.set_len(8 << 20).and(file.write_all_at(b"x", rng.u64(..8 << 20)))),
        7 => Ok(sys::mknodat(CWD, new, FileType::Fifo, Mode::from_raw_mode(0o640), 0)?),
        8 => fs::hard_link(other, new),
        _ => fs::rename(other, new),
    }
}

fn alter(path: &Path, rng: &mut Rng) -> io::Result<()> {
    let (it, set) =
        (path.symlink_metadata()?, |name, value: &[u8]| sys::lsetxattr(path, name, value, XattrFlags::empty()));
    let time =
        Timespec { tv_sec: rng.i64(-1000..4_000_000_000), tv_nsec: rng.i64(..1_000_000_000).rem_euclid(1_000_000_000) };
    match rng.u8(..7) {
        0 if it.is_file() => File::options().append(true).open(path)?.write_all(&noise(rng)),
        1 if !it.is_symlink() => fs::set_permissions(path, Permissions::from_mode(rng.u32(..0o10000))),
        2 => lchown(path, Some(rng.u32(..100_000)), Some(rng.u32(..100_000))),
        3 if it.is_file() || it.is_dir() => Ok(set("user.note", &rng.u64(..).to_le_bytes())?),
        4 if !it.is_symlink() => Ok(set("system.posix_acl_access", &acl(rng.u32(..5000)))?),
        5 if it.is_dir() => Ok(set("system.posix_acl_default", &acl(rng.u32(..5000)))?),
        _ => {
            let times = Timestamps { last_access: time, last_modification: time };
            Ok(sys::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?)
        }
    }
}

/// Makes one change below one of `folders`. Returns false if the kernel refused it, as it does a link across mounts.
pub fn change(root: &Path, folders: &[&str], rng: &mut Rng) -> bool {
    let (top, mut paths) = (Path::new(rng.choice(folders).unwrap()), Vec::new());
    walk(root, top, &mut paths);
    let mut any = || root.join(rng.choice(&paths).unwrap());
    let (path, other) = (any(), any());
    let is_top = path == root.join(top);
    let changed = match rng.u8(..10) {
        0 if !is_top => remove(&path),
        1 | 2 if !is_top => remove(&path).and_then(|()| make(&path, &other, rng)),
        0..=5 => {
            let folder = if path.symlink_metadata().unwrap().is_dir() { &path } else { path.parent().unwrap() };
            let new = folder.join(OsStr::from_bytes(rng.choice(NAMES).unwrap()));
            remove(&new).and_then(|()| make(&new, &other, rng))
        }
        _ => alter(&path, rng),
    };
    changed.is_ok()
}
