//! What a sidecar asks of the *archiver*, and what it answers. The archiver is a static program that runs in a helper
//! container on a node, where it reads and writes volumes and containers' root filesystems. Its source is in `program`.
//!
//! It describes a tree of files as an *index* and *chunks*. The index lists names and attributes, and names each file's
//! chunks by their hashes. A sidecar never reads an index: it only passes it on, or stores it.
//!
//! Each message is its length, as four bytes, and then its postcard encoding.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// The name of the part that holds a sandbox's changes to its image. No volume can have this name.
pub const ROOT: &str = ".root";
/// The file that Davit writes a sandbox's variables and secrets to. It is never copied.
pub const SECRETS_FILE: &str = "/run/davit/env";
/// Where the helper container mounts the node's own root.
pub const HOST: &str = "/host";
pub const MAX_MESSAGE_BYTES: usize = 4 << 20;
/// How many chunk ids one message holds.
pub const IDS_AT_ONCE: usize = 16_384;
/// An archiver exits when it has had nothing open for this long.
pub const LINGERS: Duration = Duration::from_secs(60);

/// The first half of a chunk's BLAKE3 hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ChunkId([u8; 16]);

impl ChunkId {
    pub fn of(bytes: &[u8]) -> Self {
        Self(*blake3::hash(bytes).as_bytes().first_chunk().expect("a hash is longer"))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Chunk {
    pub id: ChunkId,
    pub bytes: Bytes,
}

/// Where a tree is on a node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Location {
    /// A volume's files. The archiver keeps notes of its own in the folder above. `secrets_file` is where the volume has
    /// [`SECRETS_FILE`], if it is mounted above that.
    Volume { folder: String, mounts: Vec<Mount>, secrets_file: Option<String> },
    /// A container's changes to its image. `image` tells one image from another.
    Root { layers: Layers, image: String, mounts: Vec<Mount> },
    /// One of the trees that a volume holds as indexes and chunks.
    Packed { folder: String, part: String },
}

/// A folder of the node's that stands in for a folder of the tree.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mount {
    pub path: String,
    pub folder: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Layers {
    /// The folders of an overlay mount, with the topmost lower folder first.
    Overlay { upper: String, lower: Vec<String> },
    /// A snapshot of containerd's, which listens on one of these sockets.
    Containerd { sockets: Vec<String>, namespace: String, key: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Pass {
    /// Reads ahead while the files may be changing, so that the final pass has only to read what has changed since.
    Ahead,
    /// Makes the indexes.
    Final,
}

/// Where a scan puts the chunks that are not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Sink {
    Nowhere,
    /// In replies.
    Sidecar,
    /// In a file on the node.
    Spool,
}

/// Whose file is kept where both a sandbox and a new image have changed a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Precedence {
    Image,
    Sandbox,
}

/// A request is answered with [`Reply::Done`], unless it says otherwise. `L` says where a tree is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request<L = Location> {
    /// Chooses the trees to read. With `spool`, the spool is that volume, and can be kept.
    Open {
        trees: Vec<L>,
        spool: Option<L>,
    },
    /// These chunks need not be sent. It has no reply.
    Known(Vec<ChunkId>),
    Scan(Pass, Sink),
    /// Answered with the index of the tree at this position, then the ids of its chunks, then [`Reply::Tree`].
    SendIndex(usize),
    /// Answered with each of the trees' chunks that is not known and has not been sent.
    SendChunks,
    /// Adds the indexes to the spool, under these names, which makes it a [`Location::Packed`].
    KeepSpool(Vec<String>),
    /// A piece of the index to write. It has no reply.
    Index(Bytes),
    /// Begins to write the tree of that index, in place of what `target` holds.
    Prepare {
        target: L,
        precedence: Precedence,
    },
    /// One of that tree's chunks, in any order. It has no reply.
    Chunk(Chunk),
    /// Answered with [`Reply::Written`], once the tree is on the disk.
    Finish,
    /// Writes the first open tree to a target on the same node. Answered with [`Reply::Written`].
    Copy {
        target: L,
        precedence: Precedence,
    },
    /// Notes that a volume has just been filled from the tree with this checksum. `None` removes the note.
    Mark(L, Option<String>),
    /// Answered with [`Reply::Mark`].
    ReadMark(L),
    /// Forgets all that is open. It has no reply.
    Close,
}

impl<L> Request<L> {
    /// The trees that the request names.
    pub fn places(&self) -> Vec<&L> {
        match self {
            Self::Open { trees, spool } => trees.iter().chain(spool).collect(),
            Self::Prepare { target, .. } | Self::Copy { target, .. } => vec![target],
            Self::Mark(volume, _) | Self::ReadMark(volume) => vec![volume],
            _ => Vec::new(),
        }
    }

    /// The same request, with a location in place of each of its [places](Self::places).
    pub fn at(self, mut locations: Vec<Location>) -> Request {
        let mut last = || locations.pop().expect("each place has a location");
        match self {
            Self::Open { spool, .. } => Request::Open { spool: spool.map(|_| last()), trees: locations },
            Self::Prepare { precedence, .. } => Request::Prepare { target: last(), precedence },
            Self::Copy { precedence, .. } => Request::Copy { target: last(), precedence },
            Self::Mark(_, origin) => Request::Mark(last(), origin),
            Self::ReadMark(_) => Request::ReadMark(last()),
            Self::Known(ids) => Request::Known(ids),
            Self::Scan(pass, sink) => Request::Scan(pass, sink),
            Self::SendIndex(tree) => Request::SendIndex(tree),
            Self::SendChunks => Request::SendChunks,
            Self::KeepSpool(names) => Request::KeepSpool(names),
            Self::Index(bytes) => Request::Index(bytes),
            Self::Chunk(chunk) => Request::Chunk(chunk),
            Self::Finish => Request::Finish,
            Self::Close => Request::Close,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reply {
    Done,
    /// Sent every few seconds during a long request.
    Working,
    Chunk(Chunk),
    Index(Bytes),
    Ids(Vec<ChunkId>),
    Tree(Tree),
    Written(Written),
    Mark(Option<Mark>),
    /// The archiver exits after this reply.
    Failed(Failure),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tree {
    pub entries: u64,
    /// The sum of the files' lengths.
    pub bytes: u64,
    /// A hash of the whole index but its access times.
    pub checksum: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Written {
    /// Its checksum means nothing after a [`Request::Copy`] between two containers of one image.
    pub tree: Tree,
    /// Whether the changes were made to another image than the one that they have been laid over.
    pub has_new_image: bool,
    /// The first of the paths where the new image's file was kept in place of the sandbox's.
    pub conflicts: Vec<String>,
    pub conflict_count: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mark {
    /// The checksum of the tree that the volume was filled from.
    pub origin: String,
    /// Whether anything in the volume has changed since.
    pub has_changed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FailureKind {
    /// The tree is past a limit, or the node has no space for it.
    TooLarge,
    /// An index or a chunk is not what it should be.
    Damaged,
    Other,
}

pub fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut bytes = postcard::to_extend(message, vec![0; 4]).expect("a message is plain data");
    let length = bytes.len() as u32 - 4;
    bytes[..4].copy_from_slice(&length.to_be_bytes());
    bytes
}

/// Decodes a message whose length has been taken off.
pub fn decode<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> std::io::Result<T> {
    postcard::from_bytes(bytes).map_err(|error| std::io::Error::new(std::io::ErrorKind::InvalidData, error))
}
