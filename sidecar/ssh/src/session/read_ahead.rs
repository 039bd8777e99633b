//! Keeps one channel of a shared SSH connection from holding up the others.
//!
//! russh tells the node to send more as soon as data arrives, whether or not anyone has read it, and then stalls the
//! whole connection while one channel's queue is full. So a channel that shares its connection is always read at
//! once, and what its consumer is not ready for waits in memory, and then in temporary files.

use davit_runtime::Stream;
use futures_util::stream::poll_fn;
use hyper::body::Bytes;
use russh::client::Msg;
use russh::{Channel, ChannelMsg, ChannelReadHalf};
use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::pin::Pin;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;
use tokio::io::AsyncWrite;
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tokio_util::io::StreamReader;
use tokio_util::sync::CancellationToken;

const MEMORY_BYTES: usize = 512 * 1024;
/// The size of a block, which is read from a file in one call.
const BLOCK_BYTES: usize = 128 * 1024;
const FILE_BYTES: u64 = 8 * 1024 * 1024;
/// A consumer may fall 256 MiB behind, and all of a process's consumers together 2 GiB.
const FILES_A_CHANNEL: usize = 32;
static FILES: Semaphore = Semaphore::const_new(256);
/// The backlogs that have had files. Each file holds a reference to its backlog's token, so the token's reference count
/// counts the files.
static SPILLERS: Mutex<Vec<Weak<CancellationToken>>> = Mutex::new(Vec::new());
const EVICTION_DEADLINE: Duration = Duration::from_secs(1);

type Consumer = mpsc::Sender<io::Result<Bytes>>;

/// A consumer that falls too far behind gets an error, and the channel is closed.
pub fn stream(channel: Channel<Msg>) -> impl Stream {
    let ((incoming, outgoing), (consumer, mut pieces)) = (channel.split(), mpsc::channel(2));
    let writer: Pin<Box<dyn AsyncWrite + Send + Sync>> = Box::pin(outgoing.make_writer());
    tokio::spawn(async move {
        let result = pump(incoming, &consumer).await;
        if result.is_ok() {
            // The consumer may go on writing after the node's side has ended, which an empty piece tells it.
            let _ = consumer.send(Ok(Bytes::new())).await;
            consumer.closed().await;
        }
        let _ = outgoing.close().await;
        if let Err(error) = result {
            tracing::warn!(%error, "closed a stream that shares an SSH connection");
            let _ = consumer.send(Err(error)).await;
        }
    });
    let mut has_ended = false;
    let pieces = poll_fn(move |context| match has_ended {
        true => None.into(),
        false => pieces.poll_recv(context).map(|piece| {
            has_ended = matches!(&piece, Some(Ok(bytes)) if bytes.is_empty());
            piece
        }),
    });
    tokio::io::join(StreamReader::new(pieces), writer)
}

/// Returns when the consumer has everything, or has gone.
async fn pump(incoming: ChannelReadHalf, consumer: &Consumer) -> io::Result<()> {
    let (mut incoming, mut backlog) = (Some(incoming), Backlog::default());
    let evicted = CancellationToken::clone(&backlog.eviction);
    while incoming.is_some() || !backlog.is_empty() {
        tokio::select! {
            biased;
            () = evicted.cancelled() => return Err(too_far_behind()),
            Ok(permit) = consumer.reserve(), if !backlog.is_empty() => permit.send(Ok(backlog.pop().await?)),
            () = consumer.closed() => break,
            Some(message) = async { Some(incoming.as_mut()?.wait().await) } => match message {
                Some(ChannelMsg::Data { data }) if !data.is_empty() => backlog.push(data).await?,
                // Dropping the queue keeps later messages from filling it.
                Some(ChannelMsg::Eof | ChannelMsg::Close) | None => incoming = None,
                Some(_) => {}
            },
        }
    }
    Ok(())
}

/// Unread data: the oldest is in `files`, and the newest in `memory`.
#[derive(Default)]
struct Backlog {
    files: VecDeque<Spill>,
    memory: VecDeque<Bytes>,
    memory_bytes: usize,
    /// Cancelled when another backlog needs this one's files.
    eviction: Arc<CancellationToken>,
}

fn too_far_behind() -> io::Error {
    io::Error::other("its reader has fallen too far behind")
}

struct Spill {
    file: Arc<File>,
    written: u64,
    read: u64,
    _budget: SemaphorePermit<'static>,
    _counted: Arc<CancellationToken>,
}

impl Backlog {
    fn is_empty(&self) -> bool {
        self.files.is_empty() && self.memory.is_empty()
    }

    async fn push(&mut self, data: Bytes) -> io::Result<()> {
        // The size of the handle is counted too, since a piece can be a single byte.
        self.memory_bytes += data.len() + size_of::<Bytes>();
        self.memory.push_back(data);
        if self.memory_bytes > MEMORY_BYTES { self.spill().await } else { Ok(()) }
    }

    /// When no file is left in the budget, the backlog that has the most files gives them up, so that a slow reader
    /// cuts off only itself.
    async fn reserve_file(&self) -> Option<SemaphorePermit<'static>> {
        if self.files.len() >= FILES_A_CHANNEL {
            return None;
        }
        {
            let (mut spillers, own) = (SPILLERS.lock().expect("no holder panics"), Arc::downgrade(&self.eviction));
            spillers.retain(|other| other.strong_count() > 1 && !other.ptr_eq(&own));
            if FILES.available_permits() == 0 {
                let largest = spillers.iter().rev().max_by_key(|other| other.strong_count())?;
                (largest.strong_count() > own.strong_count()).then(|| largest.upgrade())??.cancel();
            }
            spillers.push(own);
        }
        timeout(EVICTION_DEADLINE, FILES.acquire()).await.ok()?.ok()
    }

    async fn spill(&mut self) -> io::Result<()> {
        if self.files.back().is_none_or(|last| last.written >= FILE_BYTES) {
            let budget = self.reserve_file().await.ok_or_else(too_far_behind)?;
            let file = Arc::new(spawn_blocking(tempfile::tempfile).await??);
            self.files.push_back(Spill { file, written: 0, read: 0, _budget: budget, _counted: self.eviction.clone() });
        }
        let last = self.files.back_mut().expect("the last file is not full");
        let (file, offset, data) = (last.file.clone(), last.written, self.memory.make_contiguous().concat());
        self.memory.clear();
        self.memory_bytes = 0;
        last.written += data.len() as u64;
        spawn_blocking(move || file.write_all_at(&data, offset)).await?
    }

    /// The backlog must not be empty.
    async fn pop(&mut self) -> io::Result<Bytes> {
        let Some(first) = self.files.front_mut() else {
            let data = self.memory.pop_front().expect("the backlog is not empty");
            self.memory_bytes -= data.len() + size_of::<Bytes>();
            return Ok(data);
        };
        let (file, offset) = (first.file.clone(), first.read);
        let mut block = vec![0; BLOCK_BYTES.min((first.written - offset) as usize)];
        first.read += block.len() as u64;
        if first.read == first.written {
            self.files.pop_front();
        }
        spawn_blocking(move || file.read_exact_at(&mut block, offset).map(|()| block.into())).await?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_backlog_keeps_its_order_across_memory_and_files_and_has_a_limit_that_the_largest_pays_for() {
        let (mut backlog, mut sent, mut received) = (Backlog::default(), Vec::new(), Vec::new());
        for number in 0..700_usize {
            let piece = vec![number as u8; 30_000];
            sent.extend_from_slice(&piece);
            backlog.push(piece.into()).await.unwrap();
            if number % 11 == 0 {
                received.extend_from_slice(&backlog.pop().await.unwrap());
            }
        }
        while !backlog.is_empty() {
            received.extend_from_slice(&backlog.pop().await.unwrap());
        }
        assert!(received == sent);

        let (mib, mut kept) = (Bytes::from(vec![0; 1 << 20]), 0);
        while kept < 300 && backlog.push(mib.clone()).await.is_ok() {
            kept += 1;
        }
        assert_eq!(kept, 256);

        let _rest = FILES.try_acquire_many(FILES.available_permits() as u32).unwrap();
        let (mut newcomer, evicted) = (Backlog::default(), CancellationToken::clone(&backlog.eviction));
        let give_up = async {
            evicted.cancelled().await;
            drop(backlog);
        };
        tokio::join!(newcomer.push(mib), give_up).0.unwrap();
    }
}
