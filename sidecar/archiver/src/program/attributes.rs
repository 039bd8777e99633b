//! A file's owner, mode, times and extended attributes.
//!
//! Linux reads a link's extended attributes only by path. So these functions change the working folder, and use the
//! bare name.

use crate::folder::{Node, overlay_namespace, unless_changed};
use crate::index::{Attributes, Entry, Kind, Time};
use rustix::fs::{self, AtFlags, Gid, Mode, Timespec, Timestamps, Uid, XattrFlags};
use rustix::io::Errno;
use rustix::process::fchdir;
use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::OwnedFd;

/// A label belongs to its node's policy.
const SELINUX: &[u8] = b"security.selinux";

fn time(seconds: impl Into<i64>, nanoseconds: impl TryInto<u32>) -> Time {
    Time { seconds: seconds.into(), nanoseconds: nanoseconds.try_into().unwrap_or(0) }
}

pub fn modified(stat: &fs::Stat) -> Time {
    time(stat.st_mtime, stat.st_mtime_nsec)
}

pub fn accessed(stat: &fs::Stat) -> Time {
    time(stat.st_atime, stat.st_atime_nsec)
}

/// When anything about the file last changed. No program can set this time.
pub fn changed(stat: &fs::Stat) -> Time {
    time(stat.st_ctime, stat.st_ctime_nsec)
}

/// Makes a call that fills a buffer. Nearly every answer fits the smaller one, and Linux allows none past the larger.
fn sized(call: impl Fn(&mut [u8]) -> rustix::io::Result<usize>) -> io::Result<Option<Vec<u8>>> {
    let read = |bytes| {
        let mut buffer = vec![0; bytes];
        call(&mut buffer).map(|length| buffer[..length].to_vec())
    };
    match read(1 << 10).or_else(|error| if error == Errno::RANGE { read(64 << 10) } else { Err(error) }) {
        Err(Errno::NOTSUP | Errno::NODATA) => Ok(None),
        read => unless_changed(read),
    }
}

pub fn read(Node { parent, name, stat }: &Node) -> io::Result<Attributes> {
    fchdir(parent)?;
    let (names, mut extended) = (sized(|buffer| fs::llistxattr(name, buffer))?.unwrap_or_default(), Vec::new());
    let is_kept = |key: &&[u8]| !key.is_empty() && *key != SELINUX && !key.starts_with(overlay_namespace().as_bytes());
    for key in names.split(|byte| *byte == 0).filter(is_kept) {
        let key = CString::new(key)?;
        extended.extend(sized(|buffer| fs::lgetxattr(name, &key, buffer))?.map(|value| (key, value)));
    }
    extended.sort();
    Ok(Attributes { mode: stat.st_mode & 0o7777, user: stat.st_uid, group: stat.st_gid, extended })
}

pub fn is_metacopy(Node { parent, name, .. }: &Node) -> io::Result<bool> {
    fchdir(parent)?;
    Ok(sized(|buffer| fs::lgetxattr(name, format!("{}metacopy", overlay_namespace()), buffer))?.is_some())
}

/// The owner is set first, since that clears the setuid bit and capabilities.
pub fn write(parent: &OwnedFd, name: &CStr, entry: &Entry) -> io::Result<()> {
    let Attributes { mode, user, group, extended } = &entry.attributes;
    let (user, group) = (Uid::from_raw_unchecked(*user), Gid::from_raw_unchecked(*group));
    fs::chownat(parent, name, Some(user), Some(group), AtFlags::SYMLINK_NOFOLLOW)?;
    if !matches!(entry.kind, Kind::Symlink(_)) {
        fs::chmodat(parent, name, Mode::from_raw_mode(*mode), AtFlags::empty())?;
    }
    fchdir(parent)?;
    for (key, value) in extended {
        fs::lsetxattr(name, key, value, XattrFlags::empty())?;
    }
    let timespec = |time: Time| Timespec { tv_sec: time.seconds, tv_nsec: time.nanoseconds.into() };
    let times = Timestamps { last_access: timespec(entry.accessed), last_modification: timespec(entry.modified) };
    Ok(fs::utimensat(parent, name, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}
