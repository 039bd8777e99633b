//! Runs a build's processes through its sandbox's guest. They go on between leases, so a slow step holds none.

use super::plan::ARCHIVE;
use crate::Work;
use crate::volume::snapshot_store::Pieces;
use davit_engine::WorkError;
use davit_guest_client::{Call, call_error};
use davit_guest_protocol::{Ending, Frame, Position, Process, ProcessConfig, Request, Tag};
use davit_runtime::{KnownNode, Runtime};
use davit_shared::model::api::Failure;
use davit_shared::model::record::Ref;
use davit_shared::model::vocabulary::Phase;
use davit_shared::store::{CallError, Location};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, timeout};

/// How long output is waited for before the lease is given back. Most steps that only set something end sooner.
const FOLLOW: Duration = Duration::from_millis(300);
const MAX_READ_BYTES: usize = 1 << 20;
const ANSWER_DEADLINE: Duration = Duration::from_secs(20);
const COPY_DEADLINE: Duration = Duration::from_secs(30 * 60);
const NODE_RECHECK: Duration = Duration::from_secs(5);

pub struct Guest<'a> {
    work: &'a Work,
    runtime: Arc<dyn Runtime>,
    location: Location,
}

/// A part of a process's output.
#[derive(Default)]
pub struct Printed {
    /// Where `bytes` begin. That is later than was asked for if the guest has dropped some.
    pub offset: u64,
    pub bytes: Vec<u8>,
    /// Set if the process has ended, and there is no more.
    pub ending: Option<Ending>,
}

/// What the guest refuses, it would refuse again. A guest that failed may yet answer.
fn failed(error: CallError) -> WorkError {
    let failure = Failure::new(Phase::Run, &error.code, error.message);
    WorkError::failed(failure, error.status < 500 && error.code != "not_running")
}

impl<'a> Guest<'a> {
    pub async fn of(work: &'a Work, sandbox: &Ref) -> Result<Self, WorkError> {
        let location = work.services.store.locate(sandbox).await?;
        let node = &location.allocation.node;
        let known = KnownNode::by(&node.id, &location.node).ok_or_else(WorkError::needs_newer_sidecar)?;
        match work.while_wanted(work.services.connect(&known, false)).await?? {
            Ok(connection) => Ok(Self { work, runtime: connection.runtime, location }),
            Err(_) => Err(WorkError::waiting(format!("node {} to answer", node.name), NODE_RECHECK)),
        }
    }

    async fn call(&self, request: Request) -> Result<Call, WorkError> {
        let Location { container, allocation, .. } = &self.location;
        let connection = self.work.services.guests.connect_or_start(&*self.runtime, container).await;
        connection
            .map_err(|fault| failed(call_error(fault)))?
            .call(request, None, &allocation.spec)
            .await
            .map_err(failed)
    }

    /// The sandbox's root can stall its guest, so each exchange has a deadline.
    async fn within<T>(
        &self,
        deadline: Duration,
        exchange: impl Future<Output = Result<T, WorkError>>,
    ) -> Result<T, WorkError> {
        let late = |_| failed(CallError::new(502, "guest_failed", "the build's sandbox did not answer in time"));
        self.work.while_wanted(timeout(deadline, exchange)).await?.map_err(late)?
    }

    /// Starts a process, unless the guest has one with this id.
    pub async fn start(&self, id: &str, config: ProcessConfig) -> Result<(), WorkError> {
        let start = async {
            let call = self.call(Request::Start { id: Some(id.into()), config }).await?;
            call.answer::<Process>(&*self.runtime, &self.location.container).await.map(drop).map_err(failed)
        };
        self.within(ANSWER_DEADLINE, start).await
    }

    /// Reads a process's output from `offset`, for a moment or to its end.
    pub async fn read(&self, id: &str, offset: u64) -> Result<Printed, WorkError> {
        let read = async {
            let mut call = self.call(Request::Output { id: id.into(), offset, follow: true }).await?;
            let (runtime, container) = (&*self.runtime, &self.location.container);
            call.receive(runtime, container).await.map_err(failed)?;
            let (mut printed, until) = (Printed { offset, ..Printed::default() }, Instant::now() + FOLLOW);
            while printed.ending.is_none() && printed.bytes.len() < MAX_READ_BYTES && Instant::now() < until {
                let Some(frame) = call.receive_within(until - Instant::now(), runtime, container).await else { break };
                let frame = frame.map_err(failed)?;
                match frame.tag {
                    Tag::Stdout | Tag::Stderr => printed.bytes.extend(frame.data),
                    Tag::Gap => {
                        printed = Printed {
                            offset: frame.parse::<Position>().unwrap_or_default().offset,
                            ..Printed::default()
                        }
                    }
                    Tag::End => printed.ending = Some(frame.parse().unwrap_or_default()),
                    _ => {}
                }
            }
            Ok(printed)
        };
        self.within(ANSWER_DEADLINE, read).await
    }

    /// Writes an upload to where a copy's process looks for it.
    pub async fn put_archive(&self, upload: Pieces) -> Result<(), WorkError> {
        let put = async {
            let mut call = self.call(Request::Upload { path: ARCHIVE.into(), mode: None }).await?;
            for number in 0.. {
                let frame = match upload.piece(number).await {
                    Ok(Some(piece)) => Frame { tag: Tag::Data, data: piece.into() },
                    Ok(None) => Frame::end(),
                    Err(error) => return Err(error.into_work_error(self.work, Phase::Files).await),
                };
                if !call.send(&frame).await.map_err(failed)? || frame.tag == Tag::End {
                    break;
                }
            }
            while call.receive(&*self.runtime, &self.location.container).await.map_err(failed)?.tag != Tag::End {}
            Ok(())
        };
        self.within(COPY_DEADLINE, put).await
    }
}
