//! Serves calls into containers: to their guests, and for their logs and stats. Each call runs in a task of its own, holds no lease and
//! takes no semaphore. The edge's stream budget is what bounds the calls.
//!
//! - `guest`, `logs`, `files`, `build_files`: one kind of call each.
//! - `fence`: keeps uploads apart from moves and archives.
//! - `spool`: where a file waits between the client's pace and the node's.
//! - `error`: why a call fails, in the API's words.

mod build_files;
mod error;
mod fence;
mod files;
mod guest;
mod logs;
mod spool;

use crate::Services;
use crate::secrets::Vault;
use davit_engine::WorkError;
use davit_guest_protocol::Request;
use davit_runtime::{FaultKind, KnownNode, Printed, Runtime};
use davit_shared::model::keyring::CallKey;
use davit_shared::model::record::Allocation;
use davit_shared::model::vocabulary::{Kind, Phase};
use davit_shared::policy::sidecars::Dependency;
use davit_shared::store::{Call, CallHandle, Frame, Pipe, Tag, TakenCall};
use error::RelayError;
use futures_util::{FutureExt, StreamExt};
use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

/// The notifier is signalled for each call, so this interval only bounds how long a connection that has died is waited on.
const LOOK_INTERVAL: Duration = Duration::from_secs(20);
const AFTER_REDIS_ERROR: Duration = Duration::from_secs(1);
/// Redis wakes the sidecar that has waited longest, so another sidecar gets a returned call first. This pause keeps the
/// call from going round in a tight loop while that other sidecar has died and is still listed.
const BEFORE_RETURNING: Duration = Duration::from_millis(20);
/// On shutdown, calls get this long to finish, and then as long to be ended.
const GRACE: Duration = Duration::from_secs(3);
/// A client that sends nothing for this many reads in a row, which is a minute, is given up on.
const SILENT_READS: u32 = 30;
const TRANSFER_DEADLINE: Duration = Duration::from_secs(30 * 60);
const BATCH_BYTES: usize = 96 * 1024;

/// One call, and the container that it is for.
struct CallContext<'a> {
    services: &'a Services,
    call: &'a TakenCall,
    allocation: Allocation,
    container: String,
    node: KnownNode,
    /// The node's shared connection.
    runtime: Arc<dyn Runtime>,
}

impl<'a> CallContext<'a> {
    /// `None` if the sandbox has no container.
    async fn of(
        services: &'a Services,
        call: &'a TakenCall,
        allocation: Option<&Allocation>,
    ) -> Result<Option<Self>, RelayError> {
        let found = allocation
            .and_then(|held| Some((held, held.progress.container_id.clone()?, call.nodes.get(&held.node.id)?)));
        let Some((allocation, container, node)) = found else { return Ok(None) };
        let node = KnownNode::by(&allocation.node.id, node).ok_or_else(RelayError::needs_newer_sidecar)?;
        let runtime = services.nodes.connect(&node, false).await?.runtime;
        Ok(Some(Self { services, call, allocation: allocation.clone(), container, node, runtime }))
    }

    fn vault(&self) -> Vault<'_> {
        Vault { services: self.services, project: &self.call.project, owner: &self.call.resource, phase: Phase::Start }
    }
}

pub async fn run(services: Arc<Services>, shutdown: CancellationToken) {
    let (tasks, ending) = (TaskTracker::new(), CancellationToken::new());
    while let Some(taken) = shutdown.run_until_cancelled(services.store.take_calls(LOOK_INTERVAL)).await {
        // The claim loop reports that Redis is down.
        let Ok(calls) = taken else {
            shutdown.run_until_cancelled(sleep(AFTER_REDIS_ERROR)).await;
            continue;
        };
        for call in calls {
            let span = tracing::info_span!("call", resource = %call.resource, call = %call.id);
            tasks.spawn(serve(services.clone(), call, ending.child_token()).instrument(span));
        }
    }
    tasks.close();
    let _ = timeout(GRACE, tasks.wait()).await;
    ending.cancel();
    let _ = timeout(GRACE, tasks.wait()).await;
}

/// Whether this sidecar lacks a way to the call's node, or the key to the call or its secrets, or the store that it needs,
/// which another may have.
async fn is_for_another(services: &Services, call: &TakenCall) -> bool {
    if let Err((key, why)) = call.key(&services.options.keyring) {
        return matches!(services.pass_on(Dependency::SecretKey(key), why).await, Err(WorkError::PassOn));
    }
    if call.resource.kind() == Kind::Build {
        return matches!(services.check_store(false).await, Err(WorkError::PassOn));
    }
    let allocations = call.allocations().unwrap_or_default();
    let Some(allocation) = Allocation::primary(&allocations).filter(|held| held.progress.container_id.is_some()) else {
        return false;
    };
    let id = &allocation.node.id;
    let Some(node) = call.nodes.get(id).and_then(|connection| KnownNode::by(id, connection)) else { return false };
    let checked = async {
        if let Err(fault) = services.connect(&node, false).await?
            && fault.blames_node()
        {
            services.store.note_node_failure(id, fault.kind == FaultKind::TimedOut).await?;
        }
        let vault = Vault { services, project: &call.project, owner: &call.resource, phase: Phase::Start };
        vault.check_keys(&allocation.progress.secrets).await
    };
    matches!(checked.await, Err(WorkError::PassOn))
}

async fn serve(services: Arc<Services>, call: TakenCall, called_off: CancellationToken) {
    let key = call.key(&services.options.keyring).map_err(|(_, why)| {
        RelayError::new(
            503,
            "not_configured",
            format!("no sidecar can open the call, which the edge has sealed: {why}"),
        )
    });
    let mut pipe = services.store.serve_call(&call, key.as_ref().ok().cloned().flatten());
    let handle = pipe.handle.clone();
    let served = async {
        if is_for_another(&services, &call).await {
            sleep(BEFORE_RETURNING).await;
            if let Err(error) = services.store.return_call(&call).await {
                tracing::warn!(%error, "could not leave the call to another sidecar");
            }
            return;
        }
        let answered = async { answer(&services, &call, key?.as_ref(), &mut pipe).await };
        let answered = called_off.run_until_cancelled(answered).await.unwrap_or_else(|| Err(RelayError::called_off()));
        if let Err(error) = pipe.send(&answered.unwrap_or_else(|error| vec![error.frame()])).await {
            tracing::debug!(%error, "the answer was not taken");
        }
    };
    tokio::select! {
        () = served => {}
        never = keep(&handle, &called_off) => match never {},
    }
}

/// Renews the call, and calls it off once its client has left.
async fn keep(handle: &CallHandle, called_off: &CancellationToken) -> Infallible {
    loop {
        sleep(CallHandle::RENEW_INTERVAL).await;
        if handle.renew().await.is_err_and(|error| error.refusal().is_some()) {
            called_off.cancel();
        }
    }
}

/// Returns the call's last frames.
async fn answer(
    services: &Services,
    call: &TakenCall,
    key: Option<&CallKey>,
    pipe: &mut Pipe,
) -> Result<Vec<Frame>, RelayError> {
    let (request, allocations) =
        call.request(key).zip(call.allocations()).ok_or_else(RelayError::needs_newer_sidecar)?;
    let context = match (CallContext::of(services, call, Allocation::primary(&allocations)).await?, &request) {
        (_, Call::BuildFiles { template, hash }) => {
            return in_time(build_files::store(services, pipe, (&call.project, template), hash)).boxed().await;
        }
        (Some(context), _) => context,
        (None, Call::Logs { .. }) => return Ok(logs::none()),
        (None, _) => return Err(RelayError::not_running("it has no container")),
    };
    match request {
        Call::Logs { query, streamed } => logs::send(&context, pipe, &query, streamed).boxed().await,
        Call::Stats => Ok(vec![Frame::json(Tag::End, &context.runtime.stats(&context.container).await?)]),
        Call::Guest(Request::Download { path, as_tar }) => {
            in_time(files::download(&context, pipe, &path, as_tar)).boxed().await
        }
        Call::Guest(write @ (Request::Upload { .. } | Request::Unpack { .. })) => {
            in_time(files::write(&context, pipe, &write)).boxed().await
        }
        Call::Guest(request) => guest::relay(&context, pipe, request).boxed().await,
        Call::BuildFiles { .. } => unreachable!("it has been answered"),
    }
}

async fn in_time(transfer: impl Future<Output = Result<Vec<Frame>, RelayError>>) -> Result<Vec<Frame>, RelayError> {
    let late = |_| RelayError::new(408, "client_stalled", "the transfer has taken 30 minutes");
    timeout(TRANSFER_DEADLINE, transfer).await.map_err(late)?
}

/// Returns the next bytes that the client sends, and whether they are the last.
async fn receive(pipe: &mut Pipe) -> Result<(Vec<u8>, bool), RelayError> {
    for _ in 0..SILENT_READS {
        let (end, data): (Vec<_>, Vec<_>) = pipe.receive().await?.into_iter().partition(|frame| frame.tag == Tag::End);
        if !end.is_empty() || !data.is_empty() {
            return Ok((data.into_iter().map(|frame| frame.data).collect::<Vec<_>>().concat(), !end.is_empty()));
        }
    }
    Err(RelayError::stalled())
}

/// Pieces of output, with neighbours from the same stream joined.
#[derive(Default)]
struct Batch {
    frames: Vec<Frame>,
    bytes: usize,
}

impl Batch {
    fn push(&mut self, piece: Frame) {
        self.bytes += piece.data.len() + size_of::<Frame>();
        match self.frames.last_mut() {
            Some(last) if last.tag == piece.tag && piece.tag.has_bytes() => last.data.extend(piece.data),
            _ => self.frames.push(piece),
        }
    }
}

/// Passes output on at the client's pace. Docker gives logs a line at a time, so what comes during one write
/// to Redis goes together in the next.
async fn forward(pipe: &mut Pipe, output: Printed) -> Result<(), RelayError> {
    let (mut output, mut batch) = (output.fuse(), Batch::default());
    batch.push(Frame::json(Tag::Head, &()));
    loop {
        let frames = std::mem::take(&mut batch).frames;
        let mut sending = pin!(pipe.send(&frames));
        loop {
            tokio::select! {
                sent = &mut sending => break sent?,
                Some(piece) = output.next(), if batch.bytes < BATCH_BYTES => batch.push(piece?),
            }
        }
        if batch.frames.is_empty() {
            let Some(piece) = output.next().await else { return Ok(()) };
            batch.push(piece?);
        }
    }
}
