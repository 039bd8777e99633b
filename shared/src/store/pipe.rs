//! One end of a call: frames each way through Redis, with at most a window of them unread. A frame is
//! stored as its tag, and then its data, which is sealed if the call has a key.

use super::commit::FirstRead;
use super::script::{Blocking, checked, script};
use super::window::Window;
use super::{Error, Store};
use crate::model::id::Id;
use crate::model::keyring::CallKey;
use crate::model::record::{Project, Ref};
use crate::model::time::Moment;
use davit_guest_protocol::{Frame, MAX_FRAME_BYTES, Tag};
use redis::FromRedisValue;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::collections::VecDeque;
use std::time::Duration;

/// Stands in for the tag `Error` when the server could not seal its frame, since it lacks the call's key.
const UNSEALED_ERROR: u8 = b'?';
/// What Redis spends on an entry beside its bytes.
const FRAME_OVERHEAD: u64 = 64;
/// A side that reads nothing for this many blocks in a row, while there is something to read, is given up on.
const STALLED_BLOCKS: u32 = 30;
/// How long the read that goes with a call's opening blocks. It is short, since nothing renews or closes the call yet.
const FIRST_BLOCK: Duration = Duration::from_millis(250);

/// Why a sidecar could not do as it was asked, as the API is to say it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallError {
    pub status: u16,
    pub code: String,
    pub message: String,
}

impl CallError {
    pub fn new(status: u16, code: &str, message: impl ToString) -> Self {
        Self { status, code: code.into(), message: message.to_string() }
    }

    pub fn not_running(why: &str) -> Self {
        Self::new(409, "not_running", format!("the container is not running: {why}"))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum PipeError {
    #[error(transparent)]
    Store(#[from] Error),
    #[error("the other side has read nothing for a minute")]
    Stalled,
    /// The other side's last frame says why it ended.
    #[error("the other side has ended")]
    Ended,
}

/// A stream's entries: each one's id, its one field's name, and the stored frame.
type Entries = Vec<(String, (String, Vec<u8>))>;

#[derive(Deserialize)]
struct Peer {
    read: u64,
    ended: bool,
    #[serde(default)]
    is_wide: bool,
}

#[derive(Clone, Default, Serialize)]
struct Place {
    bytes: u64,
    last: String,
}

/// Keeps a call alive, or ends it, while its [`Pipe`] is busy or held up.
#[derive(Clone)]
pub struct CallHandle {
    store: Store,
    id: Id,
    tenant: Project,
    side: &'static str,
    /// For the server: the resource that the call keeps from idling.
    keeps_awake: Option<Ref>,
}

impl CallHandle {
    /// Each side must renew well within the call's lease of 10 s.
    pub const RENEW_INTERVAL: Duration = Duration::from_secs(2);

    fn args(&self, mut more: serde_json::Value) -> serde_json::Value {
        more["id"] = json!(self.id);
        more["tenant"] = json!(self.tenant);
        more["side"] = json!(self.side);
        self.keeps_awake.iter().for_each(|resource| more["keeps_awake"] = json!(resource));
        more
    }

    async fn signal(&self, more: serde_json::Value) -> Result<(), Error> {
        self.store.run(None, script!("call_relay"), self.args(more), &[]).await.map(drop)
    }

    /// Keeps the call alive. The renewal is refused once the other side has gone.
    pub async fn renew(&self) -> Result<(), Error> {
        self.signal(json!({})).await
    }

    /// Called by the client: frees all that the call holds, and tells the call's server to stop.
    pub async fn close(&self) -> Result<(), Error> {
        self.signal(json!({"is_last": true})).await
    }
}

pub struct Pipe {
    pub handle: CallHandle,
    call_key: Option<CallKey>,
    /// How many frames have been sent, and received. A frame is sealed with its number.
    frames: (u64, u64),
    read: Place,
    /// How many of `read.bytes` the other side has been told of.
    acknowledged: u64,
    has_read: bool,
    acknowledged_at: Moment,
    /// The entries that Redis has given and that are yet to be received, each with its id.
    fetched: VecDeque<(String, Vec<u8>)>,
    window: Window,
    written: u64,
    read_by_peer: u64,
}

fn context(side: &str, number: u64, tag: Tag) -> String {
    format!("{side} {number} {}", tag as u8)
}

fn cost(stored: &[u8]) -> u64 {
    stored.len() as u64 + FRAME_OVERHEAD
}

impl Pipe {
    /// A writer with more to send should gather at least this many bytes for each round trip.
    pub const SMALLEST_BATCH: usize = Window::SMALLEST_BATCH;
    /// How long one read, or one wait for space in the window, blocks.
    pub const BLOCK: Duration = Duration::from_secs(2);

    fn new(handle: CallHandle, call_key: Option<CallKey>) -> Self {
        Self {
            handle,
            call_key,
            frames: (0, 0),
            read: Place { bytes: 0, last: "0".into() },
            acknowledged: 0,
            has_read: false,
            acknowledged_at: Moment::now(),
            fetched: VecDeque::new(),
            window: Window::default(),
            written: 0,
            read_by_peer: 0,
        }
    }

    pub(super) fn client(store: Store, id: Id, tenant: Project, key: Option<CallKey>) -> Self {
        Self::new(CallHandle { store, id, tenant, side: "client", keeps_awake: None }, key)
    }

    pub(super) fn server(
        store: Store,
        id: Id,
        tenant: Project,
        key: Option<CallKey>,
        keeps_awake: Option<Ref>,
    ) -> Self {
        Self::new(CallHandle { store, id, tenant, side: "server", keeps_awake }, key)
    }

    /// Says that this side reads or writes a file of more than one batch. A writer then asks for a wide window.
    pub fn expect_file(&mut self) {
        self.window.is_for_a_file = true;
    }

    /// The most bytes that are worth gathering for the next [`Self::send`].
    pub fn batch_bytes(&self) -> usize {
        self.window.batch_bytes()
    }

    fn other_side(&self) -> &'static str {
        if self.handle.side == "client" { "server" } else { "client" }
    }

    fn encode(&mut self, tag: Tag, data: &[u8]) -> Vec<u8> {
        self.frames.0 += 1;
        match (&self.call_key, tag) {
            (Some(key), _) => {
                [vec![tag as u8], key.seal(&context(self.handle.side, self.frames.0, tag), data)].concat()
            }
            (None, Tag::Error) => [&[UNSEALED_ERROR], data].concat(),
            (None, _) => [&[tag as u8], data].concat(),
        }
    }

    /// `None` for a frame with a tag from a later release.
    fn decode(&mut self, stored: &[u8]) -> Result<Option<Frame>, Error> {
        self.frames.1 += 1;
        let Some((&first, data)) = stored.split_first() else { return Ok(None) };
        match (Tag::from_byte(first), &self.call_key) {
            _ if first == UNSEALED_ERROR => Ok(Some(Frame { tag: Tag::Error, data: data.into() })),
            (Some(tag), Some(key)) => match key.open(&context(self.other_side(), self.frames.1, tag), data) {
                Some(data) => Ok(Some(Frame { tag, data })),
                None => Err(Error::Unavailable("a part of the call was lost or altered in Redis".into())),
            },
            (tag, _) => Ok(tag.map(|tag| Frame { tag, data: data.into() })),
        }
    }

    fn key(&self, rest: &str) -> String {
        self.handle.store.prefix.key(&format!("call:{}:{rest}", self.handle.id))
    }

    /// Waits while the window is full.
    pub async fn send(&mut self, frames: &[Frame]) -> Result<(), PipeError> {
        let is_last =
            self.handle.side == "server" && frames.iter().any(|frame| matches!(frame.tag, Tag::End | Tag::Error));
        let pieces = frames.iter().flat_map(|frame| frame.data.chunks(MAX_FRAME_BYTES).map(|piece| (frame.tag, piece)));
        let mut unsent = pieces.collect::<Vec<_>>().into_iter().peekable();
        let mut blocks = 0;
        while unsent.peek().is_some() {
            let (mut batch, written_before) = (Vec::new(), self.written);
            // A frame is numbered only as it is written, so a send that is dropped midway leaves no hole in the numbers.
            let most_cost = |piece: &[u8]| cost(piece) + 1 + davit_cipher::OVERHEAD as u64;
            while let Some((tag, piece)) =
                unsent.next_if(|(_, piece)| self.written + most_cost(piece) <= self.read_by_peer + self.window.bytes())
            {
                let next = self.encode(tag, piece);
                self.written += cost(&next);
                batch.push(next.into());
            }
            blocks = if batch.is_empty() { blocks + 1 } else { 0 };
            if blocks > STALLED_BLOCKS {
                return Err(PipeError::Stalled);
            }
            let window_opened =
                batch.is_empty().then(|| Blocking::pop(self.key(&format!("{}:window", self.handle.side)), Self::BLOCK));
            let (ends_now, widen) = (is_last && unsent.peek().is_none(), self.window.widening());
            let args = self.handle.args(json!({"is_last": ends_now, "is_over": is_last, "widen": widen}));
            let (store, began) = (&self.handle.store, Moment::now());
            let reply = match self.written - written_before > Window::NARROW_BYTES {
                true => store.run_apart(script!("call_relay"), args, &batch).await?,
                false => store.run(window_opened, script!("call_relay"), args, &batch).await?,
            };
            let peer: Peer = reply.value()?;
            self.window.note_round_trip(self.written - written_before, Moment::now().since(began));
            self.window.is_wide = peer.is_wide;
            self.read_by_peer = peer.read;
            if peer.ended {
                return Err(PipeError::Ended);
            }
        }
        Ok(())
    }

    /// The server's last frame, if it has written it. This is for a short answer, and a client that may not block: a
    /// gateway's Redis user has no XREAD.
    pub async fn last_frame(&mut self) -> Result<Option<Frame>, Error> {
        self.handle.renew().await?;
        let read = redis::cmd("XREVRANGE").arg(self.key("server")).arg(&["+", "-", "COUNT", "1"]).take();
        let newest = Entries::from_redis_value(checked(self.handle.store.last_reply(vec![read], None).await?)?);
        let newest = newest.map_err(|_| Error::Unexpected("a stream's entries cannot be read".into()))?.pop();
        let frame = newest.map(|(_, (_, stored))| self.decode(&stored)).transpose()?.flatten();
        Ok(frame.filter(|frame| matches!(frame.tag, Tag::End | Tag::Error)))
    }

    /// The client's first read, for the commit that opens the call.
    pub(super) fn first_read(&self) -> FirstRead {
        let streams = [self.key("server"), self.key("unopened")];
        let read = Blocking::read_any(&streams, &self.read.last, None, FIRST_BLOCK);
        let [_, unblocked_by] = streams;
        FirstRead { read, unblocked_by, reply: Default::default() }
    }

    pub(super) fn take_first_read(&mut self, read: FirstRead) -> Result<(), Error> {
        // The call is open whatever became of the read, and the next read will find the same frames.
        if let Some(Ok(reply)) = read.reply.into_inner().expect("no holder panics").map(checked) {
            self.has_read = self.keep_entries(reply)? > 0;
        }
        Ok(())
    }

    /// Keeps the other side's entries from the reply to a read, and returns their bytes.
    fn keep_entries(&mut self, reply: redis::Value) -> Result<u64, Error> {
        let streams = Option::<Vec<(String, Entries)>>::from_redis_value(reply);
        let streams = streams.map_err(|_| Error::Unexpected("a stream's entries cannot be read".into()))?;
        let theirs = self.key(self.other_side());
        let entries = streams.into_iter().flatten().filter(|(key, _)| *key == theirs).flat_map(|(_, entries)| entries);
        self.fetched = entries.map(|(id, (_, stored))| (id, stored)).collect();
        Ok(self.fetched.iter().map(|(_, stored)| cost(stored)).sum())
    }

    /// The arguments that free what has been received.
    fn acknowledgement(&self) -> serde_json::Value {
        json!({"read": (self.read.bytes > self.acknowledged).then_some(&self.read)})
    }

    async fn fetch(&mut self) -> Result<(), Error> {
        let count = self.window.read_limit().map(|bytes| bytes.div_ceil(MAX_FRAME_BYTES));
        let more = Blocking::read_any(&[self.key(self.other_side())], &self.read.last, count, Self::BLOCK);
        let (args, began) = (self.handle.args(self.acknowledgement()), Moment::now());
        // The first read has nothing to free, and the call has only just been checked.
        let reply = match std::mem::replace(&mut self.has_read, true) {
            true => self.handle.store.run_before(script!("call_relay"), args, &[], more).await?.1,
            false => self.handle.store.last_reply(vec![more.command], Some(more.patience)).await?,
        };
        (self.acknowledged, self.acknowledged_at) = (self.read.bytes, Moment::now());
        let bytes = self.keep_entries(checked(reply)?)?;
        self.window.note_round_trip(bytes, self.acknowledged_at.since(began));
        Ok(())
    }

    /// Frees what was last received, and waits for more. Empty if nothing came within [`Self::BLOCK`].
    ///
    /// A wide window is given out a narrow one at a time. So the other side hears that a slow reader is still reading.
    pub async fn receive(&mut self) -> Result<Vec<Frame>, Error> {
        if self.fetched.is_empty() {
            self.fetch().await?;
        } else if Moment::now().since(self.acknowledged_at) >= Self::BLOCK {
            self.handle.signal(self.acknowledgement()).await?;
            (self.acknowledged, self.acknowledged_at) = (self.read.bytes, Moment::now());
        }
        let (mut frames, enough) = (Vec::new(), self.read.bytes + Window::NARROW_BYTES);
        while self.read.bytes < enough
            && let Some((id, stored)) = self.fetched.pop_front()
        {
            self.read = Place { bytes: self.read.bytes + cost(&stored), last: id };
            frames.extend(self.decode(&stored)?);
        }
        Ok(frames)
    }
}
