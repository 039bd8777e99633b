//! Describes files, and lists folders a page at a time.

use super::{failed_at, not_found, require_folder, timestamp};
use crate::server::Outcome;
use davit_guest_protocol::{Code, FileInfo, FileKind, Folder, MAX_MESSAGE_BYTES};
use std::collections::BinaryHeap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, FileType};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// JSON writes some bytes as six, so an answer with this many bytes of names fits its limit.
pub const MAX_NAMES_BYTES: usize = MAX_MESSAGE_BYTES / 8;

pub fn kind_of(kind: FileType) -> FileKind {
    match () {
        () if kind.is_file() => FileKind::File,
        () if kind.is_dir() => FileKind::Directory,
        () if kind.is_symlink() => FileKind::Symlink,
        () => FileKind::Other,
    }
}

pub fn describe(path: &Path) -> io::Result<FileInfo> {
    let (found, name) = (path.symlink_metadata()?, path.file_name().unwrap_or(OsStr::new("/")));
    let target = found.is_symlink().then(|| fs::read_link(path)).transpose()?;
    Ok(FileInfo {
        name: name.to_string_lossy().into(),
        kind: kind_of(found.file_type()),
        size: found.len(),
        mode: format!("{:o}", found.mode() & 0o7777),
        uid: found.uid(),
        gid: found.gid(),
        modified_at: timestamp(found.modified()?),
        lossy: name.to_str().is_none() || target.as_ref().is_some_and(|target| target.to_str().is_none()),
        target: target.map(|target| target.to_string_lossy().into()),
    })
}

pub fn stat(path: &str) -> Outcome<FileInfo> {
    describe(path.as_ref()).map_err(not_found(path.as_ref()))
}

/// The first `count` names after `after`. The whole folder is read, and only that many names are held.
fn first_names(folder: &Path, after: &OsStr, count: usize) -> io::Result<Vec<OsString>> {
    let mut names = BinaryHeap::new();
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name();
        if *name > *after && (names.len() < count || names.peek().is_some_and(|last| name < *last)) {
            names.push(name);
        }
        if names.len() > count {
            names.pop();
        }
    }
    Ok(names.into_sorted_vec())
}

/// A cursor is the last name of the page before, in hex.
pub fn list(path: &str, cursor: Option<&str>, limit: usize) -> Outcome<Folder> {
    let (folder, after) = (Path::new(path), hex::decode(cursor.unwrap_or_default()));
    let after =
        OsString::from_vec(after.map_err(|_| Code::InvalidParameter.because("`cursor`: is not from this API"))?);
    require_folder(folder)?;
    let names = first_names(folder, &after, limit + 1).map_err(failed_at(folder))?;
    let (mut page, mut bytes) = (Folder { items: Vec::new(), next_cursor: None }, 0);
    for (index, name) in names.iter().enumerate() {
        if index == limit || bytes > MAX_NAMES_BYTES {
            page.next_cursor = names[..index].last().map(|last| hex::encode(last.as_encoded_bytes()));
            break;
        }
        match describe(&folder.join(name)) {
            // The file has been removed since its name was read.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            found => {
                let found = found.map_err(failed_at(&folder.join(name)))?;
                bytes += found.name.len() + found.target.as_ref().map_or(0, String::len);
                page.items.push(found);
            }
        }
    }
    Ok(page)
}
