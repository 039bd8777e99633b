//! The optional part for a container's files when it is not running. While it runs, its guest reads and writes them.

use crate::Fault;
use davit_guest_protocol::archive;
use davit_shared::model::spec::ContainerPath;
use futures_util::stream::BoxStream;
use hyper::body::Bytes;
use std::io;

/// A member of a user's archive, with its bytes.
pub struct Member {
    pub header: archive::Member,
    pub content: BoxStream<'static, io::Result<Bytes>>,
}

/// A file or a folder to write into a container. A new file, and any folder, will belong to the container's user. An
/// existing file keeps its owner, and a link is followed.
pub struct Entry {
    /// The entry's path from the container's root.
    pub path: String,
    /// By default a file keeps its mode, a new one has 644, and a folder 755.
    pub mode: Option<u32>,
    /// The file's size and bytes; `None` for a folder.
    pub content: Option<(u64, BoxStream<'static, io::Result<Bytes>>)>,
}

pub struct Archive {
    /// The file's size. `None` unless the archive is of an ordinary file.
    pub file_size: Option<u64>,
    pub mode: u32,
    /// Nothing is read until this stream is polled. From then until the stream ends, the engine lets nothing else touch
    /// the container.
    pub tar: BoxStream<'static, Result<Bytes, Fault>>,
}

#[async_trait::async_trait]
pub trait Files: Send + Sync {
    /// Writes the entries into the container, whether or not it is running.
    async fn write(&self, container: &str, entries: Vec<Entry>) -> Result<(), Fault>;

    /// Writes the members below `folder`, for the container's user. A folder that is there is left as it is.
    async fn unpack(&self, container: &str, folder: &ContainerPath, members: Vec<Member>) -> Result<(), Fault>;

    /// `None` if there is nothing at that path. A link is followed.
    async fn read(&self, container: &str, path: &ContainerPath) -> Result<Option<Archive>, Fault>;
}
