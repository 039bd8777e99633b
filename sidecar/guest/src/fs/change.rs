//! Makes folders, and moves and removes files.

use super::list::{describe, stat};
use super::{failed_at, not_found, refuse_virtual};
use crate::account::Account;
use crate::server::Outcome;
use davit_guest_protocol::{Code, FileInfo};
use rustix::fs::{AtFlags, CWD, FileType, Timespec, Timestamps};
use std::fs::{self, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};
use walkdir::WalkDir;

/// The path with no `/` or `.` at its end, either of which would make the kernel follow a link there.
fn plain(path: &str) -> PathBuf {
    Path::new(path).components().collect()
}

pub fn set_modified(path: &Path, seconds: i64, nanoseconds: i64) -> io::Result<()> {
    let time = Timespec { tv_sec: seconds, tv_nsec: nanoseconds };
    let times = Timestamps { last_access: time, last_modification: time };
    Ok(rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}

/// Makes the folder and those above it, where they are missing. Returns those that it made, outermost first.
pub fn make_folders<'a>(path: &'a Path, owner: &Account) -> Outcome<Vec<&'a Path>> {
    let mut missing: Vec<_> = path.ancestors().take_while(|above| !above.is_dir()).collect();
    missing.reverse();
    for folder in &missing {
        match fs::create_dir(folder).and_then(|()| lchown(folder, Some(owner.uid), Some(owner.gid))) {
            // Another request has just made it.
            Err(_) if folder.is_dir() => {}
            Err(error) if error.kind() == ErrorKind::AlreadyExists => return Err(in_the_way(folder)),
            made => made.map_err(failed_at(folder))?,
        }
    }
    Ok(missing)
}

pub fn in_the_way(path: &Path) -> davit_guest_protocol::Refusal {
    Code::FileRejected.because(format!("{path:?} is there, and is not a folder"))
}

pub fn make_folder(path: &str, mode: Option<u32>, owner: &Account) -> Outcome<FileInfo> {
    let folder = plain(path);
    if let Some(mode) = make_folders(&folder, owner)?.last().and(mode) {
        fs::set_permissions(&folder, Permissions::from_mode(mode)).map_err(failed_at(&folder))?;
    }
    stat(path)
}

fn remove_all(path: &Path) -> io::Result<()> {
    if path.symlink_metadata()?.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }
}

/// A link is removed itself, and never followed.
pub fn remove(path: &str, recursive: bool) -> Outcome<FileInfo> {
    let path = plain(path);
    let found = describe(&path).map_err(not_found(&path))?;
    let removed = match path.symlink_metadata().map_err(not_found(&path))?.is_dir() {
        _ if path.parent().is_none() => return Err(Code::FileRejected.because("the root folder cannot be removed")),
        true if !recursive => fs::remove_dir(&path),
        _ => remove_all(&path),
    };
    removed.map(|()| found).map_err(|error| match error.kind() {
        ErrorKind::DirectoryNotEmpty => {
            Code::FolderNotEmpty.because(format!("{} is not empty; add `recursive`", path.display()))
        }
        _ => failed_at(&path)(error),
    })
}

pub fn rename(from: &str, to: &str, overwrite: bool, owner: &Account) -> Outcome<FileInfo> {
    let (from, to) = (plain(from), plain(to));
    describe(&from).map_err(not_found(&from))?;
    if !overwrite && to.symlink_metadata().is_ok() {
        return Err(Code::FileExists.because(format!("{} is there; add `overwrite` to replace it", to.display())));
    }
    if to.starts_with(&from) && to != from {
        return Err(Code::FileRejected.because(format!("{} cannot be moved into itself", from.display())));
    }
    let folder = to.parent().unwrap_or(&to);
    make_folders(folder, owner)?;
    match fs::rename(&from, &to) {
        // A volume is another file system, and an image's own folders cannot be renamed either.
        Err(error) if error.kind() == ErrorKind::CrossesDevices => move_by_copying(&from, &to, folder)?,
        moved => moved.map_err(failed_at(&to))?,
    }
    describe(&to).map_err(not_found(&to))
}

/// The source is removed only once its whole copy is in place.
fn move_by_copying(from: &Path, to: &Path, folder: &Path) -> Outcome {
    let real = |path: &Path| path.canonicalize().map_err(failed_at(path));
    let source = real(from.parent().unwrap_or(from))?.join(from.file_name().unwrap_or_default());
    refuse_virtual(&source)?;
    if real(folder)?.starts_with(&source) {
        return Err(Code::FileRejected.because(format!("{} cannot be moved into itself", from.display())));
    }
    let staging = tempfile::Builder::new().prefix(".davit-").tempdir_in(folder).map_err(failed_at(folder))?;
    let copy = staging.path().join("copy");
    for entry in WalkDir::new(from).follow_root_links(false).contents_first(true) {
        let entry = entry.map_err(|error| failed_at(from)(error.into()))?;
        let place: PathBuf = copy.iter().chain(entry.path().strip_prefix(from).unwrap_or(Path::new(""))).collect();
        let found = entry.metadata().map_err(io::Error::from);
        found.and_then(|found| copy_entry(entry.path(), &place, &found)).map_err(failed_at(entry.path()))?;
    }
    fs::rename(&copy, to).map_err(failed_at(to))?;
    remove_all(from).map_err(failed_at(from))
}

fn copy_entry(from: &Path, to: &Path, found: &Metadata) -> io::Result<()> {
    fs::create_dir_all(if found.is_dir() { to } else { to.parent().unwrap_or(to) })?;
    match FileType::from_raw_mode(found.mode()) {
        FileType::Directory => {}
        FileType::RegularFile => drop(fs::copy(from, to)?),
        FileType::Symlink => symlink(fs::read_link(from)?, to)?,
        kind => rustix::fs::mknodat(CWD, to, kind, 0o600.into(), found.rdev())?,
    }
    lchown(to, Some(found.uid()), Some(found.gid()))?;
    if !found.is_symlink() {
        fs::set_permissions(to, found.permissions())?;
    }
    set_modified(to, found.mtime(), found.mtime_nsec())
}
