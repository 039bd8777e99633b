//! A file on its way in or out, in a nameless temporary file.
//!
//! Docker locks a container for as long as it is copying, so it must never be left waiting on a slow client.
//! And an upload that is cut short must write nothing.

use super::Trouble;
use std::io::{self, SeekFrom};
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt, Take};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_util::io::ReaderStream;

const PIECE_BYTES: usize = 120 * 1024;
/// 2 GiB for all transfers together, counted in KiB.
static DISK: Semaphore = Semaphore::const_new(2 * 1024 * 1024);

pub struct Spool {
    file: File,
    pub size: u64,
    held: SemaphorePermit<'static>,
}

fn take_disk(kib: u64) -> Result<SemaphorePermit<'static>, Trouble> {
    let full = |_| Trouble::new(429, "stream_budget", "the sidecar is holding 2 GiB of files in transit; try again");
    DISK.try_acquire_many(kib as u32).map_err(full)
}

impl Spool {
    pub fn new() -> Result<Self, Trouble> {
        Ok(Self { file: File::from_std(tempfile::tempfile()?), size: 0, held: take_disk(0)? })
    }

    pub async fn append(&mut self, bytes: &[u8]) -> Result<(), Trouble> {
        self.size += bytes.len() as u64;
        self.held.merge(take_disk(self.size.div_ceil(1024) - self.held.num_permits() as u64)?);
        Ok(self.file.write_all(bytes).await?)
    }

    /// Where the bytes of the first file are, if it holds a tar archive: their start, and how many.
    pub async fn first_entry(&mut self) -> io::Result<(u64, u64)> {
        self.file.flush().await?;
        self.file.rewind().await?;
        let mut archive = tar::Archive::new(self.file.try_clone().await?.into_std().await);
        let locate = move || {
            let entry = archive.entries()?.next().ok_or(io::ErrorKind::UnexpectedEof)??;
            Ok((entry.raw_file_position(), entry.size()))
        };
        tokio::task::spawn_blocking(locate).await?
    }

    pub async fn read(&mut self, start: u64, length: u64) -> io::Result<ReaderStream<Take<File>>> {
        self.file.flush().await?;
        self.file.seek(SeekFrom::Start(start)).await?;
        Ok(ReaderStream::with_capacity(self.file.try_clone().await?.take(length), PIECE_BYTES))
    }
}
