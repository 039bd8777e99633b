//! Goes through a tree of files that a hostile container may be changing. No link is followed, and no path is used.

use rustix::fd::BorrowedFd;
use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags, Stat, openat, statat};
use rustix::path::Arg;
use std::ffi::{CStr, CString};

/// Each level holds a file descriptor. No path is long enough to name a file that is this deep.
const MAX_DEPTH: usize = 2048;

pub struct Entry<'a> {
    pub folder: BorrowedFd<'a>,
    pub name: &'a CStr,
    pub stat: &'a Stat,
}

pub fn bytes_on_disk(stat: &Stat) -> u64 {
    stat.st_blocks as u64 * 512
}

fn open(parent: BorrowedFd<'_>, name: impl Arg) -> Option<Dir> {
    Dir::new(openat(parent, name, OFlags::DIRECTORY | OFlags::NOFOLLOW, Mode::empty()).ok()?).ok()
}

/// Visits `top` and all that is under it, and passes over what has gone meanwhile. Answers with false if something was too deep.
pub fn walk(top: &str, mut visit: impl FnMut(Entry<'_>)) -> bool {
    let name = CString::new(top).unwrap_or_default();
    statat(CWD, &name, AtFlags::SYMLINK_NOFOLLOW)
        .iter()
        .for_each(|stat| visit(Entry { folder: CWD, name: &name, stat }));
    let (mut folders, mut is_whole) = (Vec::from_iter(open(CWD, top)), true);
    while let Some(last) = folders.last_mut() {
        let (Some(Ok(entry)), Ok(folder)) = (last.next(), last.fd()) else {
            folders.pop();
            continue;
        };
        let name = entry.file_name();
        let stat = (name != c"." && name != c"..").then(|| statat(folder, name, AtFlags::SYMLINK_NOFOLLOW));
        let Some(Ok(stat)) = stat else { continue };
        visit(Entry { folder, name, stat: &stat });
        let inner = FileType::from_raw_mode(stat.st_mode).is_dir().then(|| open(folder, name)).flatten();
        match folders.len() < MAX_DEPTH {
            true => folders.extend(inner),
            false => is_whole &= inner.is_none(),
        }
    }
    is_whole
}
