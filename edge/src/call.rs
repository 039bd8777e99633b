//! The edge's end of a call into a container.

use crate::auth::Session;
use crate::error::ApiError;
use crate::guest::DirectCall;
use crate::{Context, Platform};
use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use davit_shared::model::api::{Ending, ReplicaTask};
use davit_shared::store::{
    Call, CallError, CallHandle, CallOptions, Callee, Frame, KeptLogs, Opened, Pipe, PipeError, StreamBudget, Tag,
};
use futures_util::FutureExt;
use futures_util::future::{AbortHandle, abortable};
use serde::de::DeserializeOwned;
use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

/// A call waits this long for an idle resource to wake.
const LONGEST_WAKE: Duration = Duration::from_secs(60);
const FIRST_WAKE_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_WAKE_PAUSE: Duration = Duration::from_millis(500);

/// The extractor that a handler opens a call with.
pub struct Dialler {
    budget: StreamBudget,
    platform: Platform,
}

impl<S: Sync> FromRequestParts<S> for Dialler {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let context: &Context =
            parts.extensions.get().ok_or_else(|| ApiError::internal("the router has no context"))?;
        Ok(Self {
            budget: context.stream_budget.clone().map_err(ApiError::not_configured)?,
            platform: context.platform.clone(),
        })
    }
}

impl Dialler {
    pub async fn open(&self, session: &Session, callee: &Callee, call: &Call) -> Result<OpenCall, ApiError> {
        self.open_once(session, callee, call, None).await
    }

    /// Opens a call, at most once for an idempotency `key`. Logs that are kept in Redis come as a call that has already
    /// been answered.
    pub async fn open_once(
        &self,
        session: &Session,
        callee: &Callee,
        call: &Call,
        key: Option<&str>,
    ) -> Result<OpenCall, ApiError> {
        let keyring = session.keyring.clone().map_err(ApiError::not_configured)?;
        let options =
            CallOptions { keyring: &keyring, budget: self.budget, once: key, reads_at_once: !call.has_input() };
        let (mut waited, mut pause) = (Duration::ZERO, FIRST_WAKE_PAUSE);
        while waited < LONGEST_WAKE {
            let (opened, source) = session.store.open_call(&session.caller.project, callee, call, options).await?;
            match opened {
                Opened::Kept(kept) => return Ok(OpenCall { server: Server::None, unread: replay(kept, call), source }),
                Opened::Pipe(pipe) => {
                    return Ok(OpenCall {
                        server: Server::Sidecar(Box::new(self.keep_open(*pipe))),
                        unread: VecDeque::new(),
                        source,
                    });
                }
                Opened::Waking => (self.platform.sleep)(pause).await,
            }
            waited += pause;
            pause = (pause * 3 / 2).min(LONGEST_WAKE_PAUSE);
        }
        let why = format!("it had gone idle, and is still waking after {} s; try again", LONGEST_WAKE.as_secs());
        Err(ApiError::new(StatusCode::CONFLICT, "not_running", why))
    }

    fn keep_open(&self, pipe: Pipe) -> Live {
        let wanted = Arc::new(());
        let (keeper, handle) = abortable(keep(pipe.handle.clone(), Arc::downgrade(&wanted), self.platform.clone()));
        (self.platform.spawn)(keeper.map(drop).boxed());
        Live { pipe, keeper: handle, platform: self.platform.clone(), _wanted: wanted }
    }
}

/// Renews the call even while a slow client is not reading. When the client leaves, a native server drops
/// the call, which this task sees; a Worker's runtime ends this task along with the request, and the call expires.
async fn keep(handle: CallHandle, wanted: Weak<()>, platform: Platform) {
    loop {
        (platform.sleep)(CallHandle::RENEW_INTERVAL).await;
        if wanted.strong_count() == 0 {
            return drop(handle.close().await);
        }
        if handle.renew().await.is_err_and(|error| error.refusal().is_some()) {
            return;
        }
    }
}

fn replay(kept: KeptLogs, call: &Call) -> VecDeque<Frame> {
    let mut frames = VecDeque::from([Frame::json(Tag::Head, &())]);
    let mut gap = false;
    if let Call::Logs { query, .. } = call {
        let count = kept.stdout.lines().count() + kept.stderr.lines().count();
        gap = kept.gap && query.tail.is_none_or(|tail| tail as usize > count);
        for (tag, text, wanted) in [(Tag::Stdout, kept.stdout, query.stdout), (Tag::Stderr, kept.stderr, query.stderr)]
        {
            let lines: Vec<_> = text.split_inclusive('\n').collect();
            let first = query.tail.map_or(0, |tail| lines.len().saturating_sub(tail as usize));
            frames.extend(wanted.then(|| Frame { tag, data: lines[first..].concat().into() }));
        }
    }
    frames.push_back(Frame::json(Tag::End, &Ending { gap, ..Ending::default() }));
    frames
}

struct Live {
    pipe: Pipe,
    keeper: AbortHandle,
    platform: Platform,
    _wanted: Arc<()>,
}

enum Server {
    Sidecar(Box<Live>),
    Guest(Box<dyn DirectCall>),
    /// The call has ended, or its whole answer is already at hand.
    None,
}

pub struct OpenCall {
    server: Server,
    unread: VecDeque<Frame>,
    /// For a service: which container was chosen.
    pub source: Option<ReplicaTask>,
}

/// Reads JSON that may have come from a guest, and so may be anything.
pub fn read<T: DeserializeOwned>(json: &[u8]) -> Result<T, ApiError> {
    let why = "the container's guest failed: its answer cannot be read";
    serde_json::from_slice(json).map_err(|_| ApiError::new(StatusCode::BAD_GATEWAY, "guest_failed", why))
}

impl OpenCall {
    pub fn direct(call: Box<dyn DirectCall>) -> Self {
        Self { server: Server::Guest(call), unread: VecDeque::new(), source: None }
    }

    /// Frees the call's share of the stream budget, without holding up the answer. If that fails, the call expires.
    pub fn close(&mut self) {
        if let Server::Sidecar(live) = std::mem::replace(&mut self.server, Server::None) {
            let Live { pipe, keeper, platform, .. } = *live;
            keeper.abort();
            (platform.finish)(async move { drop(pipe.handle.close().await) }.boxed());
        }
    }

    /// Says that a file of more than one batch is to be sent or read.
    pub fn expect_file(&mut self) {
        if let Server::Sidecar(live) = &mut self.server {
            live.pipe.expect_file();
        }
    }

    /// The most bytes that are worth gathering for the next [`Self::send`].
    pub fn batch_bytes(&self) -> usize {
        if let Server::Sidecar(live) = &self.server { live.pipe.batch_bytes() } else { Pipe::SMALLEST_BATCH }
    }

    /// Returns false if the call has already been answered, and so wants no more frames.
    pub async fn send(&mut self, frames: &[Frame]) -> Result<bool, ApiError> {
        let sent = match &mut self.server {
            Server::Sidecar(live) => match live.pipe.send(frames).await {
                Ok(()) => Ok(true),
                Err(PipeError::Ended) => Ok(false),
                Err(PipeError::Store(error)) => Err(error.into()),
                Err(stalled @ PipeError::Stalled) => Err(ApiError::sidecar_lost(stalled)),
            },
            Server::Guest(call) => {
                for frame in frames {
                    if !call.send(frame).await? {
                        return Ok(false);
                    }
                }
                Ok(true)
            }
            Server::None => Ok(false),
        };
        sent.inspect_err(|_| self.close())
    }

    /// Sends all of a request's input.
    pub async fn send_whole(&mut self, data: Vec<u8>) -> Result<(), ApiError> {
        self.send(&[Frame { tag: Tag::Data, data }, Frame::end()]).await.map(drop)
    }

    /// Returns `None` if no frame came for a moment. The call is closed by its `End` frame, and by any error.
    pub async fn poll(&mut self) -> Result<Option<Frame>, ApiError> {
        let next = self.read().await;
        if !matches!(&next, Ok(frame) if frame.as_ref().is_none_or(|frame| frame.tag != Tag::End)) {
            self.close();
        }
        next
    }

    pub async fn next(&mut self) -> Result<Frame, ApiError> {
        loop {
            if let Some(frame) = self.poll().await? {
                return Ok(frame);
            }
        }
    }

    /// Waits until the call is under way.
    pub async fn begin(&mut self) -> Result<(), ApiError> {
        let first = self.next().await?;
        if first.tag != Tag::Head {
            self.unread.push_front(first);
        }
        Ok(())
    }

    /// Reads an answer in JSON, whose size the sidecar or the gateway has bounded.
    pub async fn answer<T: DeserializeOwned>(&mut self) -> Result<T, ApiError> {
        let mut json = Vec::new();
        while let Frame { tag: Tag::Data, data } = self.next().await? {
            json.extend(data);
        }
        self.close();
        read(&json)
    }

    async fn read(&mut self) -> Result<Option<Frame>, ApiError> {
        match &mut self.server {
            _ if !self.unread.is_empty() => {}
            Server::Sidecar(live) => self.unread = live.pipe.receive().await?.into(),
            Server::Guest(call) => return call.receive().await,
            Server::None => return Err(ApiError::internal("a call was read after its end")),
        }
        match self.unread.pop_front() {
            Some(frame) if frame.tag == Tag::Error => Err(read::<CallError>(&frame.data)?.into()),
            other => Ok(other),
        }
    }
}
