//! File operations. They are done as root, and what they make belongs to the container's user. All but `watch` block.
//!
//! - `list`, `search` and `watch`, with its `watcher`, only read. `change` makes, moves and removes.
//! - `download`, `upload` and `unpack` carry files' bytes, over a `connection`.
//! - `place` and `tree` keep the container's user from turning a write towards root's files.

mod change;
mod connection;
mod download;
mod list;
mod place;
mod search;
mod tree;
mod unpack;
mod upload;
mod watch;
mod watcher;

pub use change::{make_folder, remove, rename};
pub use download::{download, download_any};
pub use list::{list, stat};
pub use search::search;
pub use unpack::unpack;
pub use upload::{Properties, upload};
pub use watch::watch;
pub use watcher::{Change, ChangeKind, Watcher};

use crate::server::Outcome;
use davit_guest_protocol::{Code, Refusal};
use rustix::fs::{AtFlags, CWD, OFlags, Timespec, Timestamps};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use walkdir::{DirEntry, WalkDir};

/// The last second of the year 9999, after which RFC 3339 has no form for a time.
const LAST_TIME: Duration = Duration::from_secs(253_402_300_799);

/// A walk holds each folder above it open, so it goes no deeper than this.
pub const MAX_DEPTH: usize = 500;
const TEMPORARY_PREFIX: &str = ".davit-";
/// The start of the temporary name of an upload that is to replace a file.
const REPLACEMENT_PREFIX: &str = ".davit-replacing-";

fn too_deep() -> io::Error {
    io::Error::other(format!("it has folders over {MAX_DEPTH} deep, which only an exec can use"))
}

/// Walks a tree in bounded memory. Links are not followed, and a folder that is too deep is an error.
fn walk(top: &Path, is_wanted: impl FnMut(&DirEntry) -> bool) -> impl Iterator<Item = io::Result<DirEntry>> {
    let entries = WalkDir::new(top).max_depth(MAX_DEPTH).max_open(MAX_DEPTH + 2).into_iter().filter_entry(is_wanted);
    entries.map(|entry| match entry? {
        entry if entry.depth() == MAX_DEPTH && entry.file_type().is_dir() => Err(too_deep()),
        entry => Ok(entry),
    })
}

/// Names what is being written, until it is whole.
fn temporary() -> tempfile::Builder<'static, 'static> {
    tempfile::Builder::new().prefix(TEMPORARY_PREFIX).clone()
}

fn name_begins(path: &Path, prefix: &str) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
}

pub fn is_temporary(path: &Path) -> bool {
    name_begins(path, TEMPORARY_PREFIX)
}

pub fn is_replacement(path: &Path) -> bool {
    name_begins(path, REPLACEMENT_PREFIX)
}

fn set_modified(path: &Path, seconds: i64, nanoseconds: i64) -> io::Result<()> {
    let time = Timespec { tv_sec: seconds, tv_nsec: nanoseconds };
    let times = Timestamps { last_access: time, last_modification: time };
    Ok(rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}

pub fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time.clamp(UNIX_EPOCH, UNIX_EPOCH + LAST_TIME)).to_string()
}

/// The system's words for an error, without its number.
pub fn cause(error: &io::Error) -> String {
    error.to_string().split(" (os error").next().unwrap_or_default().to_lowercase()
}

/// Opens a file for reading. A pipe or a device is refused, since reading one may never end.
pub fn open_plain_file(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).custom_flags((OFlags::NONBLOCK | OFlags::NOCTTY).bits() as i32).open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(ErrorKind::IsADirectory.into()) }
}

/// Whether the path is under a folder that the kernel makes up, where files have no size and may have no end.
fn is_virtual(path: &Path) -> bool {
    ["/proc", "/sys", "/dev"].iter().any(|folder| path.starts_with(folder))
}

fn refuse_virtual(path: &Path) -> Outcome {
    let why = || format!("{} is under /proc, /sys or /dev, which only an exec can use", path.display());
    if is_virtual(path) { Err(Code::FileRejected.because(why())) } else { Ok(()) }
}

/// Names the path in an error from changing it.
pub fn failed_at(path: &Path) -> impl Fn(io::Error) -> Refusal {
    move |error| {
        let code = match error.kind() {
            ErrorKind::NotFound => Code::FileNotFound,
            ErrorKind::AlreadyExists => Code::FileExists,
            ErrorKind::DirectoryNotEmpty => Code::FolderNotEmpty,
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Code::DiskFull,
            _ => Code::FileRejected,
        };
        code.because(format!("{}: {}", path.display(), cause(&error)))
    }
}

/// Names the path in an error from looking for it. Nothing can be below a file.
pub fn not_found(path: &Path) -> impl Fn(io::Error) -> Refusal {
    move |error| match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => {
            Code::FileNotFound.because(format!("there is no {} in the container", path.display()))
        }
        _ => failed_at(path)(error),
    }
}

/// Checks that the path is a folder, or a link to one.
pub fn require_folder(path: &Path) -> Outcome {
    let is_folder = path.metadata().map_err(not_found(path))?.is_dir();
    if is_folder { Ok(()) } else { Err(Code::NotAFolder.because(format!("{} is not a folder", path.display()))) }
}
