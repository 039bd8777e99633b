//! What Davit itself asks of a container's guest: probes, hooks, and whether users' processes are at work.

use super::tail::Tail;
use davit_guest_client::{Guests, call_error};
use davit_guest_protocol::{self as protocol, CpuUse, Exec, ON_START, Process, ProcessConfig, Request};
use davit_runtime::{Fault, FaultKind, Runtime};
use davit_shared::model::spec::{Container, Span};
use davit_shared::store::{CallError, Frame, Tag};
use serde::de::DeserializeOwned;
use std::collections::BTreeMap;
use std::time::Duration;
use tokio::time::timeout;

/// Users' processes count as working while they use this many cores. A dev server that is waiting uses far fewer.
const BUSY_CORES: f64 = 0.05;
/// A guest answers these requests at once, unless its container is drawing them out.
const ANSWER_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Exited(i64),
    /// The command could not be started. The output is then the reason.
    NotStarted,
    /// The command ran out of time, and was killed.
    TimedOut,
}

pub struct Finished {
    pub ending: Ending,
    pub output: String,
}

pub struct Command {
    pub words: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub timeout: Span,
    /// An id for the command. What is left of an earlier one with the same id is killed first.
    pub id: Option<String>,
}

/// One container's guest.
#[derive(Clone, Copy)]
pub struct Guest<'a> {
    pub guests: &'a Guests,
    pub runtime: &'a dyn Runtime,
    pub container: &'a str,
    pub spec: &'a Container,
}

fn fault(error: CallError) -> Fault {
    Fault::new(FaultKind::GuestUnavailable, error.message)
}

fn late<T>(_: T) -> CallError {
    call_error(Fault::new(FaultKind::GuestUnavailable, "its guest did not answer in time"))
}

impl Guest<'_> {
    /// Starts the guest, unless it is running.
    pub async fn start(self) -> Result<(), Fault> {
        self.guests.connect_or_start(self.runtime, self.container).await.map(drop)
    }

    /// Runs a probe or a hook, and keeps the end of its output.
    pub async fn run(
        self,
        Command { words, env, timeout: limit, id }: Command,
        output_bytes: usize,
    ) -> Result<Finished, Fault> {
        let timeout_ms = Some(limit.0.as_millis() as u64);
        let config = ProcessConfig { command: words, env, timeout_ms, ..ProcessConfig::default() };
        let request = Request::Exec(Exec { config, streamed: true, id, session: None });
        let connect = timeout(limit.0 + ANSWER_DEADLINE, self.guests.connect_or_start(self.runtime, self.container));
        let (connection, mut tail) = (connect.await.map_err(|it| fault(late(it)))??, Tail::of(output_bytes));
        let to_the_end = async {
            let mut call = connection.call(request, None, self.spec).await?;
            loop {
                match call.receive(self.runtime, self.container).await? {
                    end @ Frame { tag: Tag::End, .. } => {
                        return Ok::<protocol::Ending, CallError>(end.parse().unwrap_or_default());
                    }
                    Frame { tag: Tag::Stdout | Tag::Stderr, data } => tail.push(&data),
                    _ => {}
                }
            }
        };
        let ending = match timeout(limit.0 + ANSWER_DEADLINE, to_the_end).await {
            Ok(Ok(protocol::Ending { timed_out: true, .. })) | Err(_) => Ending::TimedOut,
            Ok(Ok(ending)) => Ending::Exited(ending.exit_code.unwrap_or(protocol::Ending::KILLED)),
            Ok(Err(refusal)) if refusal.code == protocol::Code::ExecRejected.to_string() => {
                tail.push(refusal.message.as_bytes());
                Ending::NotStarted
            }
            Ok(Err(error)) => return Err(fault(error)),
        };
        let output = tail.text().trim().to_owned();
        let is_unstarted = ending == Ending::Exited(protocol::Ending::NOT_STARTED) && output.starts_with("cannot run ");
        Ok(Finished { ending: if is_unstarted { Ending::NotStarted } else { ending }, output })
    }

    /// Starts the `on_start` hook, unless this guest already has. The inner error says why the hook cannot be run.
    pub async fn start_hook(
        self,
        words: Vec<String>,
        env: BTreeMap<String, String>,
    ) -> Result<Result<(), String>, Fault> {
        let request = Request::Start {
            id: Some(ON_START.into()),
            config: ProcessConfig { command: words, env, ..Default::default() },
        };
        let connection = self.guests.connect_or_start(self.runtime, self.container).await?;
        let start = async {
            connection.call(request, None, self.spec).await?.answer::<Process>(self.runtime, self.container).await
        };
        match timeout(ANSWER_DEADLINE, start).await.map_err(late).flatten() {
            Err(refusal) if refusal.code == protocol::Code::ExecRejected.to_string() => Ok(Err(refusal.message)),
            started => started.map(|_| Ok(())).map_err(fault),
        }
    }

    /// The default if there is no guest, since then it has started nothing.
    async fn ask<T: DeserializeOwned + Default>(self, request: Request) -> Result<T, Fault> {
        let Some(connection) = self.guests.connect(self.runtime, self.container).await? else {
            return Ok(T::default());
        };
        let ask = async { connection.call(request, None, self.spec).await?.answer(self.runtime, self.container).await };
        timeout(ANSWER_DEADLINE, ask).await.map_err(late).flatten().map_err(fault)
    }

    /// Whether the processes that users started are using CPU.
    pub async fn is_busy(self) -> Result<bool, Fault> {
        self.ask(Request::CpuUse).await.map(|CpuUse { cores }| cores >= BUSY_CORES)
    }

    pub async fn count_commands(self) -> Result<usize, Fault> {
        self.ask(Request::CountCommands).await
    }
}
