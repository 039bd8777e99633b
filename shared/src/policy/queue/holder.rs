//! Writes by the holder of a lease.

use super::wait_queue::{self, Semaphore};
use super::{Lease, LeaseStatus, job};
use crate::model::api::{Failure, Results};
use crate::model::id::Id;
use crate::model::record::{Progress, PublishedPorts, RawJson, WaitQueue};
use crate::model::refusal::{Refusal, Refused};
use crate::model::vocabulary::{Kind, Phase, State};
use crate::policy::call::KeptLogs;
use crate::policy::kinds::{self, replica};
use crate::policy::placement::images;
use crate::policy::transaction::{Depth, Handle, Transaction, to_json};
use crate::policy::{event, route, volumes};
use std::collections::BTreeMap;

/// The changes that a holder has gathered since its last write. Every fenced write carries these.
#[derive(Clone, Debug, Default)]
pub struct Changes {
    pub state: Option<State>,
    /// The resource's status, as JSON.
    pub status: Option<String>,
    pub phase: Option<Phase>,
    /// The progress of allocations, by allocation id.
    pub progress: BTreeMap<Id, Progress>,
    pub park: Option<Park>,
    /// The reason to give in the event, if the state changes.
    pub reason: Option<String>,
    /// The volumes of this allocation now exist on its node.
    pub mounted: Option<Id>,
    /// The last lines of a container that is about to be removed.
    pub last_logs: Option<KeptLogs>,
    /// The replica's task or the flow's step that `last_logs` are from.
    pub last_task: Option<String>,
    pub image: Option<PresentImage>,
    pub backend: Option<PublishedPorts>,
    /// A flow's active stage; empty if it has none.
    pub stage: Option<String>,
    /// A flow's results by step, for the event of the flow's end.
    pub results: Option<BTreeMap<String, Results>>,
}

/// An image that was found on a node, and that the resource's project may use.
#[derive(Clone, Debug)]
pub struct PresentImage {
    pub node: Id,
    pub image: String,
}

/// Ends a generation with no attempt having failed, as when its container has exited for good.
#[derive(Clone, Debug, PartialEq)]
pub struct Park {
    pub error: Option<Failure>,
}

pub fn lease_lost() -> Refusal {
    Refused::LeaseLost.because("the lease has ended")
}

/// The record, if the caller may write to it. A claim writes nothing, so it is here that the job is first seen to run.
pub fn fence(tx: &mut Transaction, lease: &Lease) -> Result<Handle, Refusal> {
    let depth = if lease.resource.kind() == Kind::Service { Depth::View } else { Depth::Whole };
    let (status, record) = (lease.status(tx), tx.get_at(&lease.resource, depth));
    match (status, record) {
        (LeaseStatus::Lost, _) | (_, None) => Err(lease_lost()),
        (LeaseStatus::Interrupted, _) => Err(Refused::Interrupted.because("the resource has changed")),
        (LeaseStatus::Held, Some(record)) => {
            job::start(tx, record, lease.since);
            // The jobs that a holder begins, such as those of a service's replicas, are in its own job's trace.
            tx.trace = job::unfinished(tx, record).and_then(|job| tx[job].job_details().trace);
            Ok(record)
        }
    }
}

/// Fences a write, and stores its changes.
pub fn begin(tx: &mut Transaction, lease: &Lease, changes: &Changes) -> Result<Handle, Refusal> {
    let record = fence(tx, lease)?;
    apply(tx, record, changes, None);
    Ok(record)
}

/// A replica's logs are kept with its service, so that they outlast the replica.
fn keep_logs(tx: &mut Transaction, record: Handle, logs: &KeptLogs, task: &str) {
    match tx[record].kind {
        Kind::Flow => tx.set_text(record, &format!("last_logs:{task}"), Some(to_json(logs))),
        Kind::Replica => replica::keep_logs(tx, record, task, to_json(logs)),
        _ => tx.set_text(record, "last_logs", Some(to_json(logs))),
    }
}

fn enter_phase(tx: &mut Transaction, record: Handle, phase: &Phase) {
    // Tidying up after a failure does not move the job on from the phase that failed.
    if let Some(job) = job::unfinished(tx, record).filter(|_| !tx[record].parked) {
        // A job that has come further than before is past whatever it waited for.
        if tx[job].job_details().phases.iter().all(|(reached, _)| reached != phase) {
            tx[record].waiting_for = None;
        }
        job::set_phase(tx, job, phase);
    }
    if tx[record].waits.queue.as_ref().is_some_and(|queue| queue.phase.as_ref() != Some(phase)) {
        tx[record].waiting_for = None;
        wait_queue::leave(tx, record);
    }
}

/// `failure` is the one that the same write reports, if it reports one.
pub fn apply(tx: &mut Transaction, record: Handle, changes: &Changes, failure: Option<&Failure>) {
    tx.pending.reason = changes.reason.clone();
    tx.pending.results = changes.results.as_ref().map(to_json);
    if let Some(status) = &changes.status {
        tx.set_status(record, status.clone());
    }
    if let Some(logs) = changes.last_logs.as_ref().filter(|_| !tx[record].hidden) {
        keep_logs(tx, record, logs, changes.last_task.as_deref().unwrap_or_default());
    }
    if changes.backend.is_some() && changes.backend != tx[record].backend {
        tx[record].backend = changes.backend.clone();
        route::touch(tx, record);
    }
    if let Some(stage) = &changes.stage {
        tx[record].flow_mut().stage = Some(stage.clone()).filter(|stage| !stage.is_empty());
    }
    if let Some(allocation) = &changes.mounted {
        volumes::mark_made(tx, record, allocation);
    }
    if let Some(PresentImage { node, image }) = &changes.image {
        images::note_usable(tx, node, image, Some(&tx[record].project.clone()));
    }
    for (id, progress) in &changes.progress {
        if let Some(allocation) = tx.body_mut(record).allocations.get_mut(id) {
            allocation.progress = RawJson::of(progress);
        }
        // Each step of a flow may fill a volume from its own image.
        if progress.used && tx[record].kind != Kind::Flow {
            volumes::mark_used(tx, record, id);
        }
    }
    if tx[record].kind == Kind::Sandbox {
        volumes::root::note_progress(tx, record, &changes.progress);
    }
    if let Some(phase) = &changes.phase {
        enter_phase(tx, record, phase);
    }
    if let Some(Park { error }) = &changes.park {
        super::park(tx, record, error.clone());
    }
    let previous = tx[record].state.clone();
    if let Some(state) = changes.state.clone().filter(|state| *state != previous) {
        event::set_state(tx, record, state);
        kinds::of(&tx[record].kind).observed(tx, record, &previous, failure);
    }
}

/// Stores a holder's intent before it acts, and admits it to the semaphores that the act needs. Answers with the name
/// of a semaphore that is full, in whose wait queue the resource then stands.
pub fn advance(
    tx: &mut Transaction,
    lease: &Lease,
    changes: &Changes,
    semaphores: &[Semaphore],
) -> Result<Option<String>, Refusal> {
    let record = begin(tx, lease, changes)?;
    let full = wait_queue::hold_semaphores(tx, record, semaphores).map(|full| full.name.clone());
    if let Some(name) = full.clone() {
        wait_queue::join(tx, record, WaitQueue { name, phase: changes.phase.clone(), listed_in: None });
    }
    Ok(full)
}
