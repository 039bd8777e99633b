//! One end of a call: frames each way through Redis, with at most a window of them unread.

use super::script::{Blocking, checked, script};
use super::{Error, Store};
use crate::model::id::Id;
use crate::model::record::Project;
use redis::FromRedisValue;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::time::Duration;

const MAX_FRAME_BYTES: usize = 63 * 1024;
/// What Redis spends on an entry beside its bytes.
const FRAME_OVERHEAD: u64 = 64;
/// A side that reads nothing for this many blocks in a row, while there is something to read, is given up on.
const STALLED_BLOCKS: u32 = 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Tag {
    /// Standard input, or a file.
    Data = b'd',
    Stdout = b'o',
    Stderr = b'e',
    /// JSON: the call is under way, and this describes what follows.
    Head = b'h',
    /// JSON: the last frame of a side that has succeeded.
    End = b'.',
    /// A [`CallError`]: the last frame of a server that has failed.
    Error = b'!',
    /// Empty: a node could not read all of a container's logs. It is never sent through Redis.
    Gap = b'g',
}

#[derive(Clone, Debug)]
pub struct Frame {
    pub tag: Tag,
    pub data: Vec<u8>,
}

impl Frame {
    pub fn json(tag: Tag, value: &impl Serialize) -> Self {
        Self { tag, data: serde_json::to_vec(value).expect("a frame is plain data") }
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        serde_json::from_slice(&self.data).map_err(|error| Error::Unexpected(error.to_string()))
    }

    /// Decodes a stored frame. `None` for a tag from a later release.
    fn decode(stored: &[u8]) -> Option<Self> {
        let (first, data) = stored.split_first()?;
        let tags = [Tag::Data, Tag::Stdout, Tag::Stderr, Tag::Head, Tag::End, Tag::Error];
        Some(Self { tag: tags.into_iter().find(|tag| *tag as u8 == *first)?, data: data.to_vec() })
    }

    fn encode(&self) -> impl Iterator<Item = Vec<u8>> {
        self.data.chunks(MAX_FRAME_BYTES).map(|piece| [&[self.tag as u8], piece].concat())
    }
}

/// Why a sidecar could not do as it was asked, as the API is to say it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallError {
    pub status: u16,
    pub code: String,
    pub message: String,
}

/// What comes before a file's bytes.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FileHead {
    pub size: u64,
    pub mode: u32,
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
}

impl CallHandle {
    /// Each side must renew well within the call's lease of 10 s.
    pub const RENEW_INTERVAL: Duration = Duration::from_secs(2);

    fn args(&self, mut more: serde_json::Value) -> serde_json::Value {
        more["id"] = json!(self.id);
        more["tenant"] = json!(self.tenant);
        more["side"] = json!(self.side);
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

    /// Called by the server: stores the engine's id for the exec, for whoever may have to kill it.
    pub async fn note_process(&self, process: &str) -> Result<(), Error> {
        self.signal(json!({"process": process})).await
    }

    /// Called by the server: notes that nothing of the exec is left to kill.
    pub async fn end_exec(&self) -> Result<(), Error> {
        self.signal(json!({"exec_ended": true})).await
    }
}

pub struct Pipe {
    pub handle: CallHandle,
    read: Place,
    /// How many of `read.bytes` the other side has been told of.
    acknowledged: u64,
    has_read: bool,
    written: u64,
    read_by_peer: u64,
}

fn cost(stored: &[u8]) -> u64 {
    stored.len() as u64 + FRAME_OVERHEAD
}

impl Pipe {
    pub const WINDOW: u64 = 256 * 1024;
    /// How long one read, or one wait for space in the window, blocks.
    pub const BLOCK: Duration = Duration::from_secs(2);

    fn new(handle: CallHandle) -> Self {
        Self {
            handle,
            read: Place { bytes: 0, last: "0".into() },
            acknowledged: 0,
            has_read: false,
            written: 0,
            read_by_peer: 0,
        }
    }

    pub(super) fn client(store: Store, id: Id, project: Project) -> Self {
        Self::new(CallHandle { store, id, tenant: project, side: "client" })
    }

    pub(super) fn server(store: Store, id: Id, project: Project) -> Self {
        Self::new(CallHandle { store, id, tenant: project, side: "server" })
    }

    fn key(&self, rest: &str) -> String {
        self.handle.store.prefix.key(&format!("call:{}:{rest}", self.handle.id))
    }

    /// Waits while the window is full. The server's last frame also says whether its exec has ended.
    pub async fn send(&mut self, frames: &[Frame], exec_ended: bool) -> Result<(), PipeError> {
        let is_last =
            self.handle.side == "server" && frames.iter().any(|frame| matches!(frame.tag, Tag::End | Tag::Error));
        let mut unsent = frames.iter().flat_map(Frame::encode).collect::<Vec<_>>().into_iter().peekable();
        let mut blocks = 0;
        while unsent.peek().is_some() {
            let mut batch = Vec::new();
            while let Some(next) = unsent.next_if(|next| self.written + cost(next) <= self.read_by_peer + Self::WINDOW)
            {
                self.written += cost(&next);
                batch.push(next.into());
            }
            blocks = if batch.is_empty() { blocks + 1 } else { 0 };
            if blocks > STALLED_BLOCKS {
                return Err(PipeError::Stalled);
            }
            let window_opened =
                batch.is_empty().then(|| Blocking::pop(self.key(&format!("{}:window", self.handle.side)), Self::BLOCK));
            let args =
                self.handle.args(json!({"is_last": is_last && unsent.peek().is_none(), "exec_ended": exec_ended}));
            let peer: Peer =
                self.handle.store.run(window_opened, script!("call_relay"), args, &batch).await?.value()?;
            self.read_by_peer = peer.read;
            if peer.ended {
                return Err(PipeError::Ended);
            }
        }
        Ok(())
    }

    /// Frees what was last received, and waits for more. Empty if nothing came within [`Self::BLOCK`].
    pub async fn receive(&mut self) -> Result<Vec<Frame>, Error> {
        type Entries = Vec<(String, (String, Vec<u8>))>;
        let theirs = self.key(if self.handle.side == "client" { "server" } else { "client" });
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
            frames.extend(Frame::decode(&stored));
        }
        Ok(frames)
    }
}
