//! What Davit asks of the inside of a container.
//!
//! A stream must be read without pause unless its connection is the caller's own: SSH stalls every channel
//! of a connection while one is full.

use crate::Fault;
use davit_shared::model::api::Stats;
use davit_shared::model::id::Id;
use davit_shared::model::spec::{ContainerPath, Exec};
use davit_shared::store::{Frame, LogQuery};
use futures_util::stream::BoxStream;
use hyper::body::Bytes;
use std::io;
use std::path::PathBuf;
use std::pin::Pin;
use tokio::io::AsyncWrite;

/// Pieces of stdout and stderr.
pub type Printed = BoxStream<'static, Result<Frame, Fault>>;

/// An exec that has been started.
pub struct Process {
    /// The engine's id for the exec.
    pub id: String,
    pub output: Printed,
    pub input: Pin<Box<dyn AsyncWrite + Send>>,
}

/// An exec to kill.
pub struct KillTarget<'a> {
    pub container: &'a str,
    pub mark: &'a Id,
    pub user: Option<&'a str>,
    /// The engine's id for the exec, if that is known.
    pub process: Option<&'a str>,
}

/// A file, a folder, a link or a pipe from a user's archive.
pub struct Member {
    pub kind: tar::EntryType,
    /// The member's path from the archive's top, with no `..`. It is empty for the top itself.
    pub path: PathBuf,
    /// A link's target. A hard link's target is another member's path.
    pub target: Option<PathBuf>,
    pub mode: u32,
    /// When the member was last modified, in seconds since 1970.
    pub modified: u64,
    pub size: u64,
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
pub trait ExecAndFiles: Send + Sync {
    /// The process and its children carry `mark`, by which they can be killed.
    async fn exec(&self, container: &str, mark: &Id, exec: &Exec, has_input: bool) -> Result<Process, Fault>;

    /// Waits for the process to exit. The caller sets the deadline.
    async fn exit_code(&self, process: &str) -> Result<i64, Fault>;

    /// False if the engine could not start the process.
    async fn has_started(&self, process: &str) -> Result<bool, Fault>;

    /// Whether the kernel killed a process in the container for lack of memory as this exec ended. The exec must have
    /// only just ended.
    async fn ran_out_of_memory(&self, container: &str, process: &str) -> Result<bool, Fault>;

    /// Succeeds if the exec has ended, or its container has.
    async fn kill(&self, target: &KillTarget<'_>) -> Result<(), Fault>;

    fn logs(&self, container: &str, query: &LogQuery) -> Printed;

    async fn stats(&self, container: &str) -> Result<Stats, Fault>;

    /// Writes the entries into the container, whether or not it is running.
    async fn write(&self, container: &str, entries: Vec<Entry>) -> Result<(), Fault>;

    /// Writes the members below `folder`, for the container's user. A folder that is there is left as it is.
    async fn unpack(&self, container: &str, folder: &ContainerPath, members: Vec<Member>) -> Result<(), Fault>;

    /// `None` if there is nothing at that path. A link is followed.
    async fn read(&self, container: &str, path: &ContainerPath) -> Result<Option<Archive>, Fault>;
}
