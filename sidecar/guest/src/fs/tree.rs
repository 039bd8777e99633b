//! Removes and copies whole trees. Each folder is held open, so a link that is put in its place is never followed.

use super::place::{Folder, open_itself};
use super::{MAX_DEPTH, set_modified, too_deep};
use rustix::fs::{CWD, FileType, OFlags};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, lchown, symlink};
use std::path::Path;

fn for_each_name(folder: &Folder, depth: usize, mut visit: impl FnMut(&Path) -> io::Result<()>) -> io::Result<()> {
    if depth >= MAX_DEPTH {
        return Err(too_deep());
    }
    fs::read_dir(folder.join(""))?.try_for_each(|entry| visit(entry?.file_name().as_ref()))
}

pub fn remove(path: &Path, depth: usize) -> io::Result<()> {
    let removed = match Folder::open(path) {
        Err(error) if error.kind() == ErrorKind::NotADirectory => fs::remove_file(path),
        folder => folder.and_then(|folder| {
            for_each_name(&folder, depth, |name| remove(&folder.join(name), depth + 1))?;
            fs::remove_dir(path)
        }),
    };
    // Something else may have removed a file since its name was read.
    removed.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Copies as `cp -a` does. No other user may be able to reach `to`. Every folder must be on `device`.
pub fn copy(from: &Path, to: &Path, device: u64, depth: usize) -> io::Result<()> {
    let mut found = from.symlink_metadata()?;
    match FileType::from_raw_mode(found.mode()) {
        FileType::Directory => {
            let folder = Folder::open(from)?;
            found = folder.0.metadata()?;
            if found.dev() != device {
                return Err(io::Error::other("it is a volume, or has one in it; move what is in the volume instead"));
            }
            fs::create_dir(to)?;
            let copied = Folder::open(to)?;
            for_each_name(&folder, depth, |name| copy(&folder.join(name), &copied.join(name), device, depth + 1))?;
        }
        FileType::RegularFile => {
            let mut file = open_itself(from, OFlags::RDONLY)?;
            found = file.metadata()?;
            io::copy(&mut file, &mut File::create_new(to)?)?;
        }
        FileType::Symlink => symlink(fs::read_link(from)?, to)?,
        kind => rustix::fs::mknodat(CWD, to, kind, 0o600.into(), found.rdev())?,
    }
    lchown(to, Some(found.uid()), Some(found.gid()))?;
    if !found.is_symlink() {
        fs::set_permissions(to, found.permissions())?;
    }
    set_modified(to, found.mtime(), found.mtime_nsec())
}
