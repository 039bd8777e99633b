//! Makes folders, and moves and removes files.

use super::list::{describe, stat};
use super::place::{Folder, LastLink, Place};
use super::{failed_at, not_found, temporary, tree};
use crate::account::Account;
use crate::server::Outcome;
use davit_guest_protocol::{Code, FileInfo};
use rustix::fs::{CWD, RenameFlags};
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

pub fn make_folder(path: &str, mode: Option<u32>, owner: &Account) -> Outcome<FileInfo> {
    let made = Place::find(path.as_ref(), LastLink::Follow, owner)?.make_folder(owner)?;
    if let Some((folder, mode)) = made.zip(mode) {
        folder.0.set_permissions(Permissions::from_mode(mode)).map_err(failed_at(path.as_ref()))?;
    }
    stat(path)
}

/// Finds what is to be moved or removed. A link is taken itself, and never followed.
fn find_existing(path: &Path, user: &Account) -> Outcome<(Place, PathBuf, FileInfo)> {
    if path.parent().is_none() {
        return Err(Code::FileRejected.because("the root folder cannot be moved or removed"));
    }
    path.parent().map(fs::metadata).transpose().map_err(not_found(path))?;
    let place = Place::find(path, LastLink::Keep, user)?;
    let entry = place.entry().ok_or(ErrorKind::NotFound.into()).map_err(not_found(path))?;
    let found = describe(&entry).map_err(not_found(path))?;
    Ok((place, entry, found))
}

pub fn remove(path: &str, recursive: bool, user: &Account) -> Outcome<FileInfo> {
    let (place, entry, found) = find_existing(path.as_ref(), user)?;
    let removed = match place.metadata().is_some_and(|found| found.is_dir()) {
        true if !recursive => fs::remove_dir(entry),
        _ => tree::remove(&entry, 0),
    };
    removed.map(|()| found).map_err(|error| match error.kind() {
        ErrorKind::DirectoryNotEmpty => Code::FolderNotEmpty.because(format!("{path} is not empty; add `recursive`")),
        _ => failed_at(path.as_ref())(error),
    })
}

pub fn rename(from: &str, to: &str, overwrite: bool, owner: &Account) -> Outcome<FileInfo> {
    let (source, old_entry, _) = find_existing(from.as_ref(), owner)?;
    let mut destination = Place::find(to.as_ref(), LastLink::Keep, owner)?;
    let exists = || Code::FileExists.because(format!("{to} is there; add `overwrite` to replace it"));
    if !overwrite && destination.metadata().is_some() {
        return Err(exists());
    }
    if destination.path().starts_with(source.path()) && destination.path() != source.path() {
        return Err(Code::FileRejected.because(format!("{from} cannot be moved into itself")));
    }
    let new_entry = destination.make_way(owner)?;
    let flags = if overwrite { RenameFlags::empty() } else { RenameFlags::NOREPLACE };
    let put = |path: &Path| rustix::fs::renameat_with(CWD, path, CWD, &new_entry, flags).map_err(io::Error::from);
    let not_put = |error: io::Error| match error.kind() {
        ErrorKind::AlreadyExists if !overwrite => exists(),
        _ => failed_at(to.as_ref())(error),
    };
    match put(&old_entry) {
        // A volume is another file system, and an image's own folders cannot be renamed either.
        Err(error) if error.kind() == ErrorKind::CrossesDevices => {
            let staging = Staging::make(&destination.folder).map_err(failed_at(to.as_ref()))?;
            let (copy, device) = (staging.folder.join("copy"), source.folder.0.metadata()?.dev());
            tree::copy(&old_entry, &copy, device, 0).map_err(failed_at(from.as_ref()))?;
            put(&copy).map_err(not_put)?;
            tree::remove(&old_entry, 0).map_err(failed_at(from.as_ref()))?;
        }
        moved => moved.map_err(not_put)?,
    }
    describe(&new_entry).map_err(not_found(to.as_ref()))
}

/// A folder that no other user can enter, in which a copy is made. It is removed when it is dropped.
struct Staging {
    folder: Folder,
    _path: tempfile::TempDir,
}

impl Staging {
    fn make(beside: &Folder) -> io::Result<Self> {
        let path = temporary().permissions(Permissions::from_mode(0o700)).tempdir_in(beside.join(""))?;
        let folder = Folder::open(path.path())?;
        let is_ours = folder.0.metadata()?.uid() == rustix::process::geteuid().as_raw();
        if is_ours { Ok(Self { folder, _path: path }) } else { Err(ErrorKind::PermissionDenied.into()) }
    }
}
