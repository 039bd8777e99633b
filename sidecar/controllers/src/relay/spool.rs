//! A file on its way in or out, in a nameless temporary file.
//!
//! Docker locks a container for as long as it is copying, so it must never be left waiting on a slow client.
//! And an upload that is cut short must write nothing.

use super::RelayError;
use davit_guest_protocol::archive;
use davit_runtime::Member;
use davit_shared::model::record::Project;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use hyper::body::Bytes;
use std::collections::BTreeMap;
use std::io::{self, SeekFrom};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt, Take};
use tokio::task::spawn_blocking;
use tokio_util::io::ReaderStream;

const PIECE_BYTES: usize = 120 * 1024;
/// The disk space for all transfers together. A tenant may take half.
const DISK_BYTES: u64 = 2 << 30;

/// How many bytes each project has spooled.
static HELD: Mutex<BTreeMap<String, u64>> = Mutex::new(BTreeMap::new());

pub struct Spool {
    file: File,
    project: Project,
    pub size: u64,
}

impl Drop for Spool {
    fn drop(&mut self) {
        let mut held = HELD.lock().expect("no holder panics");
        held.entry(self.project.as_str().into()).and_modify(|bytes| *bytes -= self.size);
        held.retain(|_, bytes| *bytes > 0);
    }
}

fn part(file: Arc<std::fs::File>, start: u64, size: u64) -> BoxStream<'static, io::Result<Bytes>> {
    let piece = move |offset: u64| {
        let (file, mut piece) = (file.clone(), vec![0; PIECE_BYTES.min((size - offset) as usize)]);
        async move { spawn_blocking(move || file.read_exact_at(&mut piece, start + offset).map(|()| piece.into())).await? }
    };
    stream::iter((0..size).step_by(PIECE_BYTES)).then(piece).boxed()
}

impl Spool {
    pub fn new(project: &Project) -> Result<Self, RelayError> {
        Ok(Self { file: File::from_std(tempfile::tempfile()?), project: project.clone(), size: 0 })
    }

    fn grow(&mut self, more: u64) -> Result<(), RelayError> {
        let mut held = HELD.lock().expect("no holder panics");
        let all: u64 = held.values().sum();
        let own = held.entry(self.project.as_str().into()).or_default();
        if all + more > DISK_BYTES || self.project != Project::default() && *own + more > DISK_BYTES / 2 {
            return Err(RelayError::new(
                429,
                "stream_budget",
                "the sidecar is holding too many files in transit; try again",
            ));
        }
        (*own, self.size) = (*own + more, self.size + more);
        Ok(())
    }

    pub async fn append(&mut self, bytes: &[u8]) -> Result<(), RelayError> {
        self.grow(bytes.len() as u64)?;
        Ok(self.file.write_all(bytes).await?)
    }

    /// Where the first file's bytes are in a spool that holds a tar archive: their start, and how many there are.
    pub async fn first_entry(&mut self) -> io::Result<(u64, u64)> {
        self.file.flush().await?;
        self.file.rewind().await?;
        let mut archive = tar::Archive::new(self.share().await?);
        let locate = move || {
            let entry = archive.entries()?.next().ok_or(io::ErrorKind::UnexpectedEof)??;
            Ok((entry.raw_file_position(), entry.size()))
        };
        spawn_blocking(locate).await?
    }

    /// The members of the tar archive that the spool holds. Each one's content is read when it is wanted.
    pub async fn members(&mut self) -> Result<Vec<Member>, RelayError> {
        let file = Arc::new(self.share().await?);
        let listed = file.clone();
        let headers = spawn_blocking(move || archive::members(&listed)).await.map_err(io::Error::from)?;
        let headers = headers.map_err(|why| {
            RelayError::new(422, "invalid_archive", format!("the body is not a usable tar archive: {why}"))
        })?;
        Ok(headers
            .into_iter()
            .map(|header| Member { content: part(file.clone(), header.start, header.size), header })
            .collect())
    }

    /// Another handle on the same file, with all that has been appended.
    async fn share(&mut self) -> io::Result<std::fs::File> {
        self.file.flush().await?;
        Ok(self.file.try_clone().await?.into_std().await)
    }

    pub async fn read(&mut self, start: u64, length: u64) -> io::Result<Take<File>> {
        self.file.flush().await?;
        self.file.seek(SeekFrom::Start(start)).await?;
        Ok(self.file.try_clone().await?.take(length))
    }

    /// All of the spool, a piece at a time.
    pub async fn pieces(&mut self) -> io::Result<ReaderStream<Take<File>>> {
        Ok(ReaderStream::with_capacity(self.read(0, self.size).await?, PIECE_BYTES))
    }
}
