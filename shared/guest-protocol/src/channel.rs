//! Frames both ways over one connection, with flow control.
//!
//! A side sends only as much as the other has given it *credit* for, and gives credit back as it takes frames. So each
//! side can always read its connection, and holds at most its window in memory. That lets many calls share one SSH
//! connection, which stalls whole while any one of its channels is unread.
//!
//! On the wire a frame is its tag, its length in four bytes, and its data. Credit is `+` and the amount in four bytes.

use crate::{Frame, MAX_FRAME_BYTES, MAX_MESSAGE_BYTES, Tag};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::time::{sleep, timeout};

/// The credit that each side starts with.
pub const SMALLEST_WINDOW: usize = 256 * 1024;
pub const LARGEST_WINDOW: usize = 2 * 1024 * 1024;
/// What a frame costs beside its data, so that tiny frames cannot fill memory.
const FRAME_OVERHEAD: usize = 64;
const CREDIT: u8 = b'+';
/// Credit comes in amounts of at least this much, so that a guest cannot keep its host busy with tiny ones.
const SMALLEST_CREDIT: usize = SMALLEST_WINDOW / 4;
/// A host that has nothing else to send sends a credit of zero this often.
const HEARTBEAT: Duration = Duration::from_secs(2);
/// A guest counts silences in place of timing one, since its clock runs on while its container is paused.
const HEARTBEATS_MISSED: u32 = 6;
/// How long what was sent last is given to arrive. A host waits little, since a guest could make it wait every time.
const GUEST_LINGER: Duration = Duration::from_secs(60);
const HOST_LINGER: Duration = Duration::from_secs(1);
/// A side that gives credit for what it has not read could otherwise make the other queue frames without end.
const MAX_UNWRITTEN: usize = 2 * LARGEST_WINDOW;
const SPARE_BUFFERS: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Host,
    Guest,
}

/// What the senders share with the task that writes.
#[derive(Default)]
struct Backlog {
    /// What the frames that are waiting to be written cost in all.
    cost: AtomicUsize,
    /// Buffers that have been written, for new frames. musl would map and unmap the memory of each.
    spare: Mutex<Vec<Vec<u8>>>,
}

impl Backlog {
    fn buffer(&self) -> Vec<u8> {
        self.spare.lock().expect("no holder panics").pop().unwrap_or_default()
    }

    fn recycle(&self, mut buffer: Vec<u8>) {
        let mut spare = self.spare.lock().expect("no holder panics");
        if spare.len() < SPARE_BUFFERS && buffer.len() > MAX_FRAME_BYTES {
            buffer.clear();
            spare.push(buffer);
        }
    }
}

#[derive(Clone)]
pub struct Sender {
    credit: Arc<Semaphore>,
    wire: mpsc::UnboundedSender<Vec<u8>>,
    backlog: Arc<Backlog>,
    /// The reading task holds the other end, and drops it when the connection has closed.
    open: watch::Receiver<()>,
}

pub struct Receiver {
    frames: mpsc::UnboundedReceiver<io::Result<Frame>>,
    /// How much the other side may still send.
    allowed: Arc<AtomicUsize>,
    /// What has been taken since credit was last given back.
    taken: usize,
    sender: Sender,
}

fn header(tag: u8, number: usize) -> Vec<u8> {
    [&[tag][..], &(number as u32).to_be_bytes()].concat()
}

fn violation(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("it sent {what}"))
}

fn closed() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the connection was closed")
}

/// `window` is how much the other side may send that has not been taken. The connection closes once both halves have
/// been dropped.
pub fn open(stream: impl AsyncRead + AsyncWrite + Send + 'static, side: Side, window: usize) -> (Sender, Receiver) {
    let ((wire, unsent), (deliver, frames)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
    let ((opened, open), (reader, writer)) = (watch::channel(()), tokio::io::split(stream));
    let (credit, backlog) = (Arc::new(Semaphore::new(SMALLEST_WINDOW)), Arc::<Backlog>::default());
    let sender = Sender { credit: credit.clone(), wire, backlog: backlog.clone(), open };
    let allowed = Arc::new(AtomicUsize::new(SMALLEST_WINDOW));
    let mut receiver = Receiver { frames, allowed: allowed.clone(), taken: 0, sender: sender.clone() };
    receiver.give_back(window.clamp(SMALLEST_WINDOW, LARGEST_WINDOW) - SMALLEST_WINDOW);
    let mut reading = Reading { reader: BufReader::new(reader), side, credit, allowed, backlog: backlog.clone() };
    tokio::spawn(async move {
        let read = async {
            loop {
                // Frames that nobody wants are still read, since closing a connection with unread data may lose what
                // was sent on it.
                drop(deliver.send(Ok(reading.next_frame().await?)));
            }
        };
        let linger = async {
            opened.closed().await;
            sleep(if side == Side::Host { HOST_LINGER } else { GUEST_LINGER }).await;
        };
        let write = async {
            // After a failed write, reading finds out why.
            let _ = write_all(writer, unsent, &backlog, side).await;
            std::future::pending().await
        };
        let ended: io::Result<()> = tokio::select! {
            ended = read => ended,
            () = linger => Ok(()),
            () = write => Ok(()),
        };
        reading.credit.close();
        drop(deliver.send(Err(ended.err().unwrap_or_else(closed))));
    });
    (sender, receiver)
}

async fn write_all(
    mut writer: impl AsyncWrite + Unpin,
    mut unsent: mpsc::UnboundedReceiver<Vec<u8>>,
    backlog: &Backlog,
    side: Side,
) -> io::Result<()> {
    let taken = |bytes: &Vec<u8>| _ = backlog.cost.fetch_sub(bytes.len() + FRAME_OVERHEAD, Ordering::Relaxed);
    loop {
        let mut bytes = tokio::select! {
            bytes = unsent.recv() => match bytes.inspect(taken) {
                Some(bytes) => bytes,
                None => return writer.shutdown().await,
            },
            () = sleep(HEARTBEAT), if side == Side::Host => header(CREDIT, 0),
        };
        while let Some(more) =
            (bytes.len() < SMALLEST_CREDIT / 2).then(|| unsent.try_recv().ok().inspect(taken)).flatten()
        {
            bytes.extend(more);
        }
        writer.write_all(&bytes).await?;
        writer.flush().await?;
        backlog.recycle(bytes);
    }
}

struct Reading<R> {
    reader: R,
    side: Side,
    credit: Arc<Semaphore>,
    allowed: Arc<AtomicUsize>,
    backlog: Arc<Backlog>,
}

impl<R: AsyncRead + Unpin> Reading<R> {
    async fn fill(&mut self, mut bytes: &mut [u8]) -> io::Result<()> {
        let mut silences = 0;
        while !bytes.is_empty() {
            match timeout(HEARTBEAT, self.reader.read(bytes)).await {
                Ok(Ok(0)) => return Err(closed()),
                Ok(count) => (bytes, silences) = (&mut bytes[count?..], 0),
                Err(_) if self.side == Side::Host => {}
                Err(_) if silences == HEARTBEATS_MISSED => return Err(io::ErrorKind::TimedOut.into()),
                Err(_) => silences += 1,
            }
        }
        Ok(())
    }

    fn take_credit(&self, amount: usize) -> io::Result<()> {
        let is_heartbeat = amount == 0 && self.side == Side::Guest;
        let most = LARGEST_WINDOW.saturating_sub(self.credit.available_permits());
        if !is_heartbeat && !(SMALLEST_CREDIT..=most).contains(&amount) {
            return Err(violation("credit that it could not have had"));
        }
        self.credit.add_permits(amount);
        Ok(())
    }

    async fn next_frame(&mut self) -> io::Result<Frame> {
        loop {
            let mut header = [0; 5];
            self.fill(&mut header).await?;
            let [tag, number @ ..] = header;
            let number = u32::from_be_bytes(number) as usize;
            if self.backlog.cost.load(Ordering::Relaxed) > MAX_UNWRITTEN {
                return Err(violation("more, and read nothing"));
            }
            if tag == CREDIT {
                self.take_credit(number)?;
                continue;
            }
            let tag = Tag::from_byte(tag).filter(|_| number > 0);
            let tag = tag.ok_or_else(|| violation("a frame that is empty, or of no known kind"))?;
            if number > MAX_FRAME_BYTES || number + FRAME_OVERHEAD > self.allowed.load(Ordering::Relaxed) {
                return Err(violation("more than it had credit for"));
            }
            self.allowed.fetch_sub(number + FRAME_OVERHEAD, Ordering::Relaxed);
            let mut data = vec![0; number];
            self.fill(&mut data).await?;
            return Ok(Frame { tag, data });
        }
    }
}

impl Sender {
    fn queue(&self, bytes: Vec<u8>) -> io::Result<()> {
        self.backlog.cost.fetch_add(bytes.len() + FRAME_OVERHEAD, Ordering::Relaxed);
        self.wire.send(bytes).map_err(|_| closed())
    }

    /// Waits while the other side's window is full. Empty data is not sent.
    pub async fn send(&self, tag: Tag, data: &[u8]) -> io::Result<()> {
        for piece in data.chunks(MAX_FRAME_BYTES) {
            self.credit.acquire_many((piece.len() + FRAME_OVERHEAD) as u32).await.map_err(|_| closed())?.forget();
            let mut frame = if piece.len() == MAX_FRAME_BYTES { self.backlog.buffer() } else { Vec::new() };
            frame.extend(header(tag as u8, piece.len()));
            frame.extend_from_slice(piece);
            self.queue(frame)?;
        }
        Ok(())
    }

    pub async fn send_json(&self, tag: Tag, value: &(impl Serialize + Sync)) -> io::Result<()> {
        self.send(tag, &serde_json::to_vec(value)?).await
    }

    pub async fn end(&self) -> io::Result<()> {
        self.send_json(Tag::End, &()).await
    }

    /// Sends a value of any size, as `Data` and then `End`.
    pub async fn send_message(&self, value: &(impl Serialize + Sync)) -> io::Result<()> {
        self.send_json(Tag::Data, value).await?;
        self.end().await
    }

    /// Returns once the other side has closed the connection, or has gone silent.
    pub async fn closed(&self) {
        let _ = self.open.clone().changed().await;
    }
}

impl Receiver {
    fn give_back(&mut self, amount: usize) {
        self.taken += amount;
        if self.taken >= SMALLEST_CREDIT {
            let amount = std::mem::take(&mut self.taken);
            self.allowed.fetch_add(amount, Ordering::Relaxed);
            drop(self.sender.queue(header(CREDIT, amount)));
        }
    }

    /// The error is `UnexpectedEof` if the connection was closed, and `InvalidData` if the other side broke the
    /// protocol. No frame is lost if the future is dropped.
    pub async fn receive(&mut self) -> io::Result<Frame> {
        let frame = self.frames.recv().await.ok_or_else(closed)??;
        self.give_back(frame.data.len() + FRAME_OVERHEAD);
        Ok(frame)
    }

    /// The next piece of `Data`, or `None` at `End`.
    pub async fn receive_data(&mut self) -> io::Result<Option<Vec<u8>>> {
        match self.receive().await? {
            Frame { tag: Tag::Data, data } => Ok(Some(data)),
            Frame { tag: Tag::End, .. } => Ok(None),
            _ => Err(violation("something other than data")),
        }
    }

    /// All the `Data` up to an `End`.
    pub async fn receive_whole(&mut self) -> io::Result<Vec<u8>> {
        let mut whole = Vec::new();
        while let Some(piece) = self.receive_data().await? {
            whole.extend(piece);
            if whole.len() > MAX_MESSAGE_BYTES {
                return Err(violation("a message of over 4 MiB"));
            }
        }
        Ok(whole)
    }

    pub async fn receive_message<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        // serde's error could quote a secret from the message.
        serde_json::from_slice(&self.receive_whole().await?).map_err(|_| violation("a message that cannot be read"))
    }
}

#[cfg(test)]
mod tests;
