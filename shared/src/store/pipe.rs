//! One end of a call: frames each way through Redis, with at most a window of them unread. A frame is
//! stored as its tag, and then its data, which is sealed if the call has a key.

use super::script::{Blocking, checked, script};
use super::{Error, Store};
use crate::model::id::Id;
use crate::model::keyring::CallKey;
use crate::model::record::{Project, Ref};
use davit_guest_protocol::{Frame, MAX_FRAME_BYTES, Tag};
use redis::FromRedisValue;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::time::Duration;

/// Stands in for the tag `Error` when the server could not seal its frame, since it lacks the call's key.
const UNSEALED_ERROR: u8 = b'?';
/// What Redis spends on an entry beside its bytes.
const FRAME_OVERHEAD: u64 = 64;
/// A side that reads nothing for this many blocks in a row, while there is something to read, is given up on.
const STALLED_BLOCKS: u32 = 30;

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
    pub const WINDOW: u64 = 256 * 1024;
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
            let mut batch = Vec::new();
            // A frame is numbered only as it is written, so a send that is dropped midway leaves no hole in the numbers.
            let most_cost = |piece: &[u8]| cost(piece) + 1 + davit_cipher::OVERHEAD as u64;
            while let Some((tag, piece)) =
                unsent.next_if(|(_, piece)| self.written + most_cost(piece) <= self.read_by_peer + Self::WINDOW)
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
            let args = self.handle.args(json!({"is_last": is_last && unsent.peek().is_none(), "is_over": is_last}));
            let peer: Peer =
                self.handle.store.run(window_opened, script!("call_relay"), args, &batch).await?.value()?;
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

    /// Frees what was last received, and waits for more. Empty if nothing came within [`Self::BLOCK`].
    pub async fn receive(&mut self) -> Result<Vec<Frame>, Error> {
        let theirs = self.key(self.other_side());
        let read = (self.read.bytes > self.acknowledged).then_some(&self.read);
        let args = self.handle.args(json!({"read": read}));
        let more = Blocking::read(theirs, &self.read.last, Self::BLOCK);
        // The first read has nothing to free, and the call has only just been checked.
        let reply = match std::mem::replace(&mut self.has_read, true) {
            true => self.handle.store.run_before(script!("call_relay"), args, more).await?,
            false => checked(self.handle.store.last_reply(vec![more.command], Some(more.patience)).await?)?,
        };
        self.acknowledged = self.read.bytes;
        let streams = Option::<Vec<(String, Entries)>>::from_redis_value(reply);
        let streams = streams.map_err(|_| Error::Unexpected("a stream's entries cannot be read".into()))?;
        let mut frames = Vec::new();
        for (id, (_, stored)) in streams.into_iter().flatten().flat_map(|(_, entries)| entries) {
            self.read = Place { bytes: self.read.bytes + cost(&stored), last: id };
            frames.extend(self.decode(&stored)?);
        }
        Ok(frames)
    }
}
