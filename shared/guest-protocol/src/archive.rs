//! Reads the list of what is in a user's tar archive, and refuses it whole if any of it cannot be written.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufReader, Seek};
use std::path::{Component, Path, PathBuf};
use tar::EntryType;

const MAX_MEMBERS: usize = 20_000;
const MAX_PATH_BYTES: usize = 4095;
const MAX_NAME_BYTES: usize = 255;

/// A file, a folder, a link or a pipe from a user's archive.
pub struct Member {
    pub kind: EntryType,
    /// The member's path from the archive's top, with no `..`. It is empty for the top itself.
    pub path: PathBuf,
    /// A link's target. A hard link's target is another member's path.
    pub target: Option<PathBuf>,
    pub mode: u32,
    /// When the member was last modified, in seconds since 1970.
    pub modified: u64,
    /// Where the member's content is in the archive.
    pub start: u64,
    pub size: u64,
}

fn invalid(path: &Path, why: &str) -> io::Error {
    io::Error::other(format!("`{:.200}` {why}", path.to_string_lossy()))
}

fn from_top(path: &Path) -> io::Result<PathBuf> {
    let name = |component| match component {
        Component::Normal(name) if name.len() <= MAX_NAME_BYTES => Ok(name),
        Component::Normal(_) => Err(invalid(path, "has a name of more than 255 bytes")),
        _ => Err(invalid(path, "must be a relative path, with no `..` in it")),
    };
    path.components().filter(|component| *component != Component::CurDir).map(name).collect()
}

/// Lists the archive's members, and blocks while doing so.
pub fn members(mut file: &File) -> io::Result<Vec<Member>> {
    file.rewind()?;
    let (length, mut members) = (file.metadata()?.len(), Vec::new());
    let mut names = HashSet::new();
    let mut archive = tar::Archive::new(BufReader::new(file));
    for entry in archive.entries_with_seek()? {
        let entry = entry?;
        let (kind, given, link) = (entry.header().entry_type(), entry.path()?, entry.link_name()?);
        if kind.is_pax_global_extensions() {
            continue;
        }
        if [Some(&given), link.as_ref()].into_iter().flatten().any(|path| path.as_os_str().len() > MAX_PATH_BYTES) {
            return Err(invalid(&given, "or its target is longer than 4095 bytes"));
        }
        let path = from_top(&given)?;
        let target = match (kind, link) {
            _ if kind != EntryType::Directory && path.as_os_str().is_empty() => {
                return Err(invalid(&given, "is the top of the archive, and so must be a folder"));
            }
            (EntryType::Regular | EntryType::Directory | EntryType::Fifo, _) => None,
            (EntryType::Symlink, Some(target)) => Some(target.into()),
            (EntryType::Link, Some(target)) => Some(from_top(&target)?),
            _ => return Err(invalid(&given, "is not a plain file, a folder, a link or a pipe")),
        };
        let (start, size) = (entry.raw_file_position(), if kind.is_file() { entry.size() } else { 0 });
        if size > length.saturating_sub(start) {
            return Err(invalid(&given, "is cut short"));
        }
        // The folders that a path only implies have to be made too, so they count.
        for name in path.ancestors() {
            if !names.insert(name.to_owned()) {
                break;
            }
        }
        if members.len().max(names.len()) >= MAX_MEMBERS {
            return Err(io::Error::other("the limit is 20,000 files and folders"));
        }
        let (mode, modified) = (entry.header().mode()? & 0o7777, entry.header().mtime()?);
        members.push(Member { kind, path, target, mode, modified, start, size });
    }
    Ok(members)
}
