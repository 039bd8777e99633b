//! The list of what a tree holds. Its postcard encoding is part of snapshot format 2, so no field may change or move.

use davit_archiver::{ChunkId, Tree};
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::ffi::CString;
use std::io;

pub const MAX_ENTRIES: usize = 4_000_000;
pub const MAX_DEPTH: u16 = 2000;
/// The most memory that an index may take. Hard links to a large file could otherwise take all of a node's.
pub const MAX_INDEX_BYTES: usize = 1 << 30;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Index {
    /// For a root filesystem: the image that these are the changes to.
    pub image: Option<String>,
    /// The top folder comes first. Each folder is followed by what it holds, in the order of names.
    pub entries: Vec<Entry>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub depth: u16,
    pub name: CString,
    pub kind: Kind,
    pub attributes: Attributes,
    pub modified: Time,
    pub accessed: Time,
    /// Entries with the same number are hard links to one file.
    pub link: Option<u32>,
    /// What the image has at this path, if it has anything.
    pub base: Option<Fingerprint>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Folder,
    /// A regular file. Any range of it that no extent covers is a hole.
    File {
        length: u64,
        extents: Vec<Extent>,
    },
    Symlink(CString),
    Fifo,
    Device {
        is_block: bool,
        number: u64,
    },
    /// The image has something here, and the sandbox has removed it.
    Deleted,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Extent {
    pub offset: u64,
    pub length: u32,
    pub chunk: ChunkId,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Attributes {
    /// The permission bits.
    pub mode: u32,
    pub user: u32,
    pub group: u32,
    /// Extended attributes, which include ACLs and capabilities, in the order of their names.
    pub extended: Vec<(CString, Vec<u8>)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time {
    pub seconds: i64,
    pub nanoseconds: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint(pub ChunkId);

pub fn damaged(why: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.to_string())
}

pub fn too_large(why: String) -> io::Error {
    io::Error::new(io::ErrorKind::FileTooLarge, why)
}

pub fn to_bytes(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("it is plain data")
}

impl Entry {
    pub fn extents(&self) -> &[Extent] {
        if let Kind::File { extents, .. } = &self.kind { extents } else { &[] }
    }

    /// About how much memory the entry takes.
    pub fn weight(&self) -> usize {
        // An attribute's two buffers and their headers outweigh a short one's bytes.
        const ATTRIBUTE_OVERHEAD: usize = 96;
        let extended = self.attributes.extended.iter();
        let extended = extended.map(|(key, value)| ATTRIBUTE_OVERHEAD + key.count_bytes() + value.len());
        let target = if let Kind::Symlink(target) = &self.kind { target.count_bytes() } else { 0 };
        size_of::<Self>() + self.name.count_bytes() + size_of_val(self.extents()) + target + extended.sum::<usize>()
    }

    /// Whether the entry can follow one whose contents would be at `deepest`, and names nothing outside its folder.
    fn fits_below(&self, deepest: u16) -> bool {
        let name = self.name.as_bytes();
        (1..=deepest).contains(&self.depth) && !matches!(name, b"" | b"." | b"..") && !name.contains(&b'/')
    }
}

impl Index {
    pub fn parse(bytes: &[u8]) -> io::Result<Self> {
        let index: Self = postcard::from_bytes(bytes).map_err(|_| damaged("its index cannot be read"))?;
        let has_top = index.entries.first().is_some_and(|top| top.depth == 0 && top.kind == Kind::Folder);
        let follows = |pair: &[Entry]| pair[1].fits_below(pair[0].depth + u16::from(pair[0].kind == Kind::Folder));
        if has_top && index.entries.windows(2).all(follows) {
            Ok(index)
        } else {
            Err(damaged("its index is not a tree"))
        }
    }

    /// Each of the files' chunks, once, in the order of the files.
    pub fn chunks(&self) -> impl Iterator<Item = &Extent> {
        let mut seen = HashSet::new();
        self.entries.iter().flat_map(Entry::extents).filter(move |extent| seen.insert(extent.chunk))
    }

    /// The entries, without any that is a hard link to an earlier one.
    fn inodes(&self) -> impl Iterator<Item = &Entry> {
        let mut seen = HashSet::new();
        self.entries.iter().filter(move |entry| entry.link.is_none_or(|link| seen.insert(link)))
    }

    /// About how much disk the tree takes.
    pub fn disk_bytes(&self) -> u64 {
        let data = |entry: &Entry| entry.extents().iter().map(|extent| u64::from(extent.length)).sum::<u64>();
        self.inodes().map(|entry| data(entry).next_multiple_of(4096)).sum()
    }

    pub fn tree(&self) -> Tree {
        let mut hasher = blake3::Hasher::new();
        for Entry { depth, name, kind, attributes, modified, link, .. } in &self.entries {
            hasher.update(&to_bytes(&(depth, name, kind, attributes, modified, link)));
        }
        let length = |entry: &Entry| if let Kind::File { length, .. } = entry.kind { length } else { 0 };
        Tree {
            entries: self.entries.len() as u64,
            bytes: self.inodes().map(length).fold(0, u64::saturating_add),
            checksum: hasher.finalize().to_string(),
        }
    }
}
