//! Blocks that a file has been given by `fallocate`, and has not written. One such call can take a whole disk at once, so
//! they are freed when their container is killed. They read as zeros before and after.

use crate::walk::{Entry, bytes_on_disk, walk};
use rustix::fd::OwnedFd;
use rustix::fs::{FileType, Mode, OFlags, SeekFrom, Timespec, Timestamps, UTIME_OMIT, fstat, openat, seek};
use std::ops::Range;

/// Smaller files are not looked into.
const LEAST_BYTES: u64 = 64 << 10;

fn open(Entry { folder, name, stat }: &Entry<'_>, access: OFlags) -> Option<OwnedFd> {
    let is_worth_it = FileType::from_raw_mode(stat.st_mode).is_file() && bytes_on_disk(stat) >= LEAST_BYTES;
    let file = is_worth_it.then(|| openat(folder, *name, access | OFlags::NOFOLLOW | OFlags::NONBLOCK, Mode::empty()));
    file?.ok().filter(|file| fstat(file).is_ok_and(|opened| opened.st_ino == stat.st_ino))
}

/// The ranges of a file that hold no data. The kernel counts blocks that are only preallocated among them.
fn holes(file: &OwnedFd, length: u64) -> impl Iterator<Item = Range<u64>> {
    let from = move |offset: u64| {
        let start = seek(file, SeekFrom::Hole(offset)).ok().filter(|start| *start < length)?;
        match seek(file, SeekFrom::Data(start)) {
            Ok(end) => Some(start..end).filter(|hole| !hole.is_empty()),
            Err(error) => (error == rustix::io::Errno::NXIO).then_some(start..length),
        }
    };
    std::iter::successors(from(0), move |hole| from(hole.end))
}

fn unwritten(file: &OwnedFd, entry: &Entry<'_>) -> u64 {
    let length = entry.stat.st_size as u64;
    let data = length.saturating_sub(holes(file, length).map(|hole| hole.end - hole.start).sum());
    Some(bytes_on_disk(entry.stat).saturating_sub(data)).filter(|bytes| *bytes >= LEAST_BYTES).unwrap_or(0)
}

fn bytes(entry: &Entry<'_>) -> u64 {
    open(entry, OFlags::RDONLY).map_or(0, |file| unwritten(&file, entry))
}

#[cfg(target_os = "linux")]
fn punch(file: &OwnedFd, hole: Range<u64>) {
    use rustix::fs::{FallocateFlags, fallocate};
    _ = fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, hole.start, hole.end - hole.start);
}

/// Nodes run Linux. This only lets the workspace build elsewhere.
#[cfg(not(target_os = "linux"))]
fn punch(_: &OwnedFd, _: Range<u64>) {}

/// Nothing may be writing to the folder or file.
pub fn free(path: &str) {
    walk(path, |entry| {
        let Some(file) = (bytes(&entry) > 0).then(|| open(&entry, OFlags::RDWR)).flatten() else { return };
        let length = entry.stat.st_size as u64;
        holes(&file, length).for_each(|hole| punch(&file, hole));
        // Blocks past the file's end go only with a truncation.
        _ = rustix::fs::ftruncate(&file, length);
        let last_modification = Timespec { tv_sec: entry.stat.st_mtime as _, tv_nsec: entry.stat.st_mtime_nsec as _ };
        let last_access = Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT };
        _ = rustix::fs::futimens(&file, &Timestamps { last_access, last_modification });
    });
}
