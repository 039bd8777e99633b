//! Reads the list of what is in a user's tar archive, and refuses it whole if any of it cannot be written.

use std::cell::Cell;
use std::collections::HashMap;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};
use tar::EntryType;

const MAX_MEMBERS: usize = 20_000;
const MAX_PATH_BYTES: usize = 4095;
const MAX_NAME_BYTES: usize = 255;
const MAX_ALL_PATHS_BYTES: usize = 8 * 1024 * 1024;
/// The limit for one member's headers. `tar` reads a long name or a pax record whole, however long it says it is.
const MAX_HEADER_BYTES: usize = 1024 * 1024;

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

/// A reader that fails once it has given as many bytes as it is allowed.
struct Limited<'a> {
    reader: BufReader<&'a File>,
    allowed: &'a Cell<usize>,
}

impl Read for Limited<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(buffer)?;
        let left = self.allowed.get().checked_sub(count);
        self.allowed.set(left.ok_or_else(|| io::Error::other("a member has over 1 MiB of headers"))?);
        Ok(count)
    }
}

impl Seek for Limited<'_> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.reader.seek(position)
    }
}

/// Whether each path in an archive is a folder. Paths are kept as hashes, since those that a deep path implies are long.
#[derive(Default)]
struct Names {
    hasher: RandomState,
    is_folder: HashMap<u64, bool>,
}

impl Names {
    /// Adds a path and the folders above it. Nothing may be below a link, which could lead out of the archive's top.
    fn add(&mut self, path: &Path, is_folder: bool) -> io::Result<()> {
        for (height, name) in path.ancestors().enumerate() {
            let is_folder = is_folder || height > 0;
            match self.is_folder.insert(self.hasher.hash_one(name), is_folder) {
                None => {}
                Some(was_folder) if was_folder == is_folder => break,
                Some(_) => return Err(invalid(name, "is used both as a folder and as a file or a link")),
            }
        }
        Ok(())
    }
}

/// Lists the archive's members, and blocks while doing so.
pub fn members(mut file: &File) -> io::Result<Vec<Member>> {
    file.rewind()?;
    let (length, mut members) = (file.metadata()?.len(), Vec::new());
    let (mut names, mut paths_bytes, allowed) = (Names::default(), 0, Cell::new(MAX_HEADER_BYTES));
    let mut archive = tar::Archive::new(Limited { reader: BufReader::new(file), allowed: &allowed });
    for entry in archive.entries_with_seek()? {
        let entry = entry?;
        allowed.set(MAX_HEADER_BYTES);
        let (kind, given, link) = (entry.header().entry_type(), entry.path()?, entry.link_name()?);
        if kind.is_pax_global_extensions() {
            continue;
        }
        if [Some(&given), link.as_ref()].into_iter().flatten().any(|path| path.as_os_str().len() > MAX_PATH_BYTES) {
            return Err(invalid(&given, "or its target is longer than 4095 bytes"));
        }
        let path = from_top(&given)?;
        let target: Option<PathBuf> = match (kind, link) {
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
        names.add(&path, kind.is_dir())?;
        target.iter().filter(|_| kind == EntryType::Link).try_for_each(|target| names.add(target, false))?;
        paths_bytes += path.as_os_str().len() + target.as_ref().map_or(0, |target| target.as_os_str().len());
        if paths_bytes > MAX_ALL_PATHS_BYTES {
            return Err(io::Error::other("its paths come to over 8 MiB"));
        }
        // The folders that a path only implies have to be made too, so they count.
        if members.len().max(names.is_folder.len()) >= MAX_MEMBERS {
            return Err(io::Error::other("the limit is 20,000 files and folders"));
        }
        let (mode, modified) = (entry.header().mode()? & 0o7777, entry.header().mtime()?);
        members.push(Member { kind, path, target, mode, modified, start, size });
    }
    Ok(members)
}
