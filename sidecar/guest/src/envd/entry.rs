//! Describes files with their owners' names and their metadata, and lists folders to a depth.

use crate::account::Names;
use crate::fs::{self, MAX_DEPTH, timestamp};
use crate::server::Outcome;
use davit_guest_protocol::envd::{Entry, EntryKind, METADATA_PREFIX, Metadata};
use davit_guest_protocol::{Code, MAX_MESSAGE_BYTES};
use rustix::buffer::spare_capacity;
use rustix::fs::{FileType, lgetxattr, llistxattr};
use serde::Serialize;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use walkdir::WalkDir;

/// Linux's limit for a file's list of extended attributes, and for the value of one.
const ATTRIBUTE_BYTES: usize = 64 * 1024;

pub struct Describer(Names);

fn permissions(mode: u32) -> String {
    let kind = match FileType::from_raw_mode(mode) {
        FileType::Directory => 'd',
        FileType::Symlink => 'L',
        FileType::Fifo => 'p',
        FileType::Socket => 'S',
        FileType::CharacterDevice | FileType::BlockDevice => 'D',
        FileType::RegularFile | FileType::Unknown => '-',
    };
    let rights =
        "rwxrwxrwx".chars().zip((0..9).rev()).map(|(right, bit)| if mode >> bit & 1 == 1 { right } else { '-' });
    [kind].into_iter().chain(rights).collect()
}

/// A filesystem that has no extended attributes gives none.
fn metadata(path: &Path) -> Metadata {
    let mut names = Vec::with_capacity(ATTRIBUTE_BYTES);
    let _ = llistxattr(path, spare_capacity(&mut names));
    let read = |name: &[u8]| {
        let (key, mut value) =
            (str::from_utf8(name).ok()?.strip_prefix(METADATA_PREFIX)?, Vec::with_capacity(ATTRIBUTE_BYTES));
        lgetxattr(path, name, spare_capacity(&mut value)).ok()?;
        Some((key.into(), String::from_utf8_lossy(&value).into()))
    };
    names.split(|byte| *byte == 0).filter_map(read).collect()
}

impl Describer {
    pub fn new() -> Self {
        Self(Names::read())
    }

    pub fn describe(&self, path: &Path) -> io::Result<Entry> {
        let own = path.symlink_metadata()?;
        let followed = if own.is_symlink() { path.metadata().ok() } else { Some(own.clone()) };
        let target = own.is_symlink().then(|| path.canonicalize().or_else(|_| path.read_link())).transpose()?;
        Ok(Entry {
            name: path.file_name().unwrap_or("/".as_ref()).to_string_lossy().into(),
            kind: match &followed {
                Some(found) if found.is_file() => EntryKind::File,
                Some(found) if found.is_dir() => EntryKind::Directory,
                _ => EntryKind::Other,
            },
            path: path.to_string_lossy().into(),
            size: own.len(),
            mode: followed.map_or(0, |found| found.mode() & 0o777),
            permissions: permissions(own.mode()),
            owner: self.0.user(own.uid()),
            group: self.0.group(own.gid()),
            modified_time: timestamp(own.modified()?),
            symlink_target: target.map(|target| target.to_string_lossy().into()),
            metadata: metadata(path),
        })
    }
}

/// How much of an answer an item of a list takes.
pub fn size_in_list(item: &impl Serialize) -> usize {
    serde_json::to_vec(item).map_or(0, |json| json.len() + 1)
}

pub fn list(top: &Path, depth: u32) -> Outcome<Vec<Entry>> {
    fs::require_folder(top)?;
    let walk = WalkDir::new(top).min_depth(1).max_depth((depth as usize).min(MAX_DEPTH)).max_open(MAX_DEPTH + 2);
    let (describer, mut entries, mut bytes) = (Describer::new(), Vec::new(), 0);
    for found in walk {
        let entry = match found.map_err(io::Error::from).and_then(|found| describer.describe(found.path())) {
            // The file has been removed since its name was read.
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            entry => entry.map_err(fs::failed_at(top))?,
        };
        bytes += size_in_list(&entry);
        if bytes > MAX_MESSAGE_BYTES * 15 / 16 {
            let why = format!("{} holds more than fits in an answer of 4 MiB; list less of it", top.display());
            return Err(Code::LimitReached.because(why));
        }
        entries.push(entry);
    }
    entries.sort_by(|a, b| Path::new(&a.path).cmp(Path::new(&b.path)));
    Ok(entries)
}
