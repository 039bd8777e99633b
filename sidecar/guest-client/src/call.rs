//! One request to a guest, and its answer.

use davit_guest_protocol::channel::{self, LARGEST_WINDOW, Receiver, SMALLEST_WINDOW, Sender, Side};
use davit_guest_protocol::{Code, Ending, Envelope, Frame, MAX_MESSAGE_BYTES, Refusal, Request, Setup, Tag};
use davit_runtime::{Fault, FaultKind, Runtime, Stream};
use davit_shared::model::spec::{Memory, hint};
use davit_shared::store::CallError;
use futures_util::FutureExt;
use serde::de::DeserializeOwned;
use std::io;
use std::time::Duration;
use tokio::time::{Instant, timeout, timeout_at};

/// How long a guest may keep the host waiting, unless the request is for something that happens at its own pace.
const SILENCE: Duration = Duration::from_secs(300);
/// How long past an exec's time-out the guest is given to report it. A paused container's guest cannot.
const TIMEOUT_GRACE: Duration = Duration::from_secs(3);
/// What a frame counts for beside its data, so that an answer of tiny frames has an end too.
const FRAME_OVERHEAD: usize = 1;
/// The limit for a guest's own words in an error or a hint.
const MESSAGE_CHARACTERS: usize = 1000;
/// A program's complaint comes in a small piece of output, so larger pieces are not searched for one.
const COMPLAINT_BYTES: usize = 4096;

/// The code of a call whose guest went away.
pub const GUEST_LOST: &str = "guest_lost";

/// A fault of the node's or the container's, in the API's words.
pub fn call_error(fault: Fault) -> CallError {
    match fault.kind {
        FaultKind::NotRunning | FaultKind::Frozen => CallError::not_running("its container is stopped, paused or gone"),
        FaultKind::PathRefused => CallError::new(409, "file_rejected", fault),
        FaultKind::Rejected => CallError::new(422, "container_rejected", fault),
        FaultKind::Unsupported => CallError::new(409, fault.code(), format!("its node cannot do that: {fault}")),
        _ => CallError::new(502, fault.code(), fault),
    }
}

fn shortened(text: &str) -> String {
    text.chars().take(MESSAGE_CHARACTERS).collect()
}

fn failed(why: impl std::fmt::Display) -> CallError {
    let code = Code::GuestFailed;
    CallError::new(code.status(), &code.to_string(), format!("the container's guest failed: {why}"))
}

enum Kind {
    Exec { deadline: Option<Instant> },
    Output,
    Other,
}

pub struct Call {
    /// The way in, for what the host sends while it also receives.
    pub sender: Sender,
    receiver: Receiver,
    kind: Kind,
    is_live: bool,
    /// How much more the guest may send, unless the answer is of a kind that has no limit.
    allowance: Option<usize>,
    memory_limit: Memory,
    sudo: bool,
    /// The hint that the command's output has called for.
    hint: Option<&'static str>,
}

impl Call {
    pub(crate) async fn open(
        stream: impl Stream + 'static,
        request: Request,
        setup: Option<Setup>,
        may_read_ahead: bool,
        (memory_limit, sudo): (Memory, bool),
    ) -> Result<Self, CallError> {
        let kind = match &request {
            Request::Exec(exec) => {
                Kind::Exec { deadline: exec.config.timeout_ms.map(|it| Instant::now() + Duration::from_millis(it)) }
            }
            Request::Output { .. } => Kind::Output,
            _ => Kind::Other,
        };
        let (is_live, is_bulk) = (request.is_live(), request.is_bulk());
        let (sender, receiver) =
            channel::open(stream, Side::Host, if is_bulk && may_read_ahead { LARGEST_WINDOW } else { SMALLEST_WINDOW });
        let sent = timeout(SILENCE, sender.send_message(&Envelope { setup, request })).await;
        // If the connection has closed, the first read says why.
        sent.map(drop).map_err(|_| failed("it did not take the request"))?;
        let allowance = (!is_live && !is_bulk).then_some(MAX_MESSAGE_BYTES);
        Ok(Self { sender, receiver, kind, is_live, allowance, memory_limit, sudo, hint: None })
    }

    /// Sends a frame of input. Returns false if the guest wants no more, in which case its answer says why.
    pub async fn send(&self, frame: &Frame) -> Result<bool, CallError> {
        let sent = timeout(SILENCE, self.sender.send(frame.tag, &frame.data)).await;
        sent.map(|sent| sent.is_ok()).map_err(|_| failed("it stopped taking input"))
    }

    /// The next frame. A refusal comes as an error, and `End` is the last. Nothing is lost if the future is dropped.
    pub async fn receive<'a>(
        &mut self,
        runtime: impl Into<Option<&'a dyn Runtime>>,
        container: &str,
    ) -> Result<Frame, CallError> {
        let next = self.next().await;
        self.or_lost(next, runtime.into(), container).await
    }

    /// As [`Self::receive`], or `None` if nothing comes within `patience`.
    pub async fn receive_within<'a>(
        &mut self,
        patience: Duration,
        runtime: impl Into<Option<&'a dyn Runtime>>,
        container: &str,
    ) -> Option<Result<Frame, CallError>> {
        // Even a timer of zero waits for the clock's next tick.
        let next =
            if patience.is_zero() { self.next().now_or_never() } else { timeout(patience, self.next()).await.ok() };
        Some(self.or_lost(next?, runtime.into(), container).await)
    }

    /// Reads an answer in JSON.
    pub async fn answer<'a, T: DeserializeOwned>(
        mut self,
        runtime: impl Into<Option<&'a dyn Runtime>>,
        container: &str,
    ) -> Result<T, CallError> {
        let (runtime, mut json) = (runtime.into(), Vec::new());
        while let Frame { tag: Tag::Data, data } = self.receive(runtime, container).await? {
            json.extend(data);
        }
        serde_json::from_slice(&json).map_err(|_| failed("its answer cannot be read"))
    }

    /// `None` if the connection has closed.
    async fn next(&mut self) -> Option<Result<Frame, CallError>> {
        let until = match self.kind {
            Kind::Exec { deadline } => deadline.map(|deadline| deadline.max(Instant::now()) + TIMEOUT_GRACE),
            _ => (!self.is_live).then(|| Instant::now() + SILENCE),
        };
        let received = match until {
            Some(until) => timeout_at(until, self.receiver.receive()).await,
            None => Ok(self.receiver.receive().await),
        };
        Some(match (received, &self.kind) {
            (Ok(Ok(frame)), _) => self.check(frame),
            (Ok(Err(error)), _) if error.kind() == io::ErrorKind::InvalidData => Err(failed(error)),
            (Ok(Err(_)), _) => return None,
            (Err(_), Kind::Exec { .. }) => Ok(Frame::json(Tag::End, &Ending::timed_out())),
            (Err(_), _) => Err(failed("it said nothing for 5 minutes")),
        })
    }

    /// Explains a connection that has closed. An exec dies with its guest, and a guest with its container.
    async fn or_lost(
        &self,
        next: Option<Result<Frame, CallError>>,
        runtime: Option<&dyn Runtime>,
        container: &str,
    ) -> Result<Frame, CallError> {
        if let Some(frame) = next {
            return frame;
        }
        // The connection also closes when the node is lost, so the node is asked if the caller has a way to it.
        if let Some(runtime) = runtime {
            runtime.inspect(container).await.map_err(call_error)?;
        }
        let why = "its container stopped, or the guest in it was killed";
        match self.kind {
            Kind::Exec { .. } => {
                Ok(Frame::json(Tag::End, &Ending { hint: Some(why.into()), ..Ending::with_code(Ending::KILLED) }))
            }
            _ => Err(CallError::new(502, GUEST_LOST, why)),
        }
    }

    fn check(&mut self, frame: Frame) -> Result<Frame, CallError> {
        if let Some(allowance) = &mut self.allowance {
            let left = allowance.checked_sub(frame.data.len() + FRAME_OVERHEAD);
            *allowance = left.ok_or_else(|| failed("its answer is over 4 MiB"))?;
        }
        let unreadable = |_| failed("its answer cannot be read");
        match (frame.tag, &self.kind) {
            (Tag::Error, _) => {
                let Refusal { code, message } = frame.parse().map_err(unreadable)?;
                Err(CallError::new(code.status(), &code.to_string(), shortened(&message)))
            }
            (Tag::End, Kind::Exec { .. } | Kind::Output) => {
                Ok(Frame::json(Tag::End, &self.explain(frame.parse().map_err(unreadable)?)))
            }
            (Tag::Stdout | Tag::Stderr, Kind::Exec { .. }) if frame.data.len() <= COMPLAINT_BYTES => {
                // An exec is never PID 1, whatever the spec says.
                self.hint = self.hint.or_else(|| hint(&String::from_utf8_lossy(&frame.data), self.sudo, false));
                Ok(frame)
            }
            _ => Ok(frame),
        }
    }

    fn explain(&self, ending: Ending) -> Ending {
        let hint = match ending.exit_code {
            _ if ending.oom_killed => Some(format!(
                "the command was killed because its container used all its {} of memory; `resources.memory` gives it more",
                self.memory_limit
            )),
            _ if ending.hint.is_some() => ending.hint.as_deref().map(shortened),
            Some(code) if code != 0 && !ending.timed_out => self.hint.map(Into::into),
            _ => None,
        };
        Ending { hint, ..ending }
    }
}

#[cfg(test)]
mod tests;
