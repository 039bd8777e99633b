//! Jobs: the handle on one request.
//!
//! ```text
//! queued <--> running --> succeeded
//!    |           |------> failed ------+--> queued, by hand
//!    +-----------+------> cancelled ---+
//!    +-----------+------> superseded
//! ```

use crate::model::api::Failure;
use crate::model::id::Id;
use crate::model::record::{JobDetails, Project, Record, Ref};
use crate::model::time::Moment;
use crate::model::vocabulary::{Action, Kind, Phase, State};
use crate::policy::event::set_state;
use crate::policy::retention;
use crate::policy::transaction::{Depth, Handle, Transaction, command, keys};

pub const DEFAULT_ATTEMPTS: u32 = 3;
const MAX_PHASES: usize = 50;
/// A job's end signal lasts longer than the longest `?wait=`.
const END_SIGNAL_MS: u64 = 120_000;

/// How a new job is to run.
#[derive(Clone, Copy)]
pub enum Start {
    /// A sidecar runs the job, and tries at most this often.
    Queued(Option<u32>),
    /// No sidecar is needed, so the job ends at once. It has events only if it `is_announced`.
    Done { max_attempts: Option<u32>, is_announced: bool },
}

impl Start {
    pub const USUAL: Self = Self::Queued(Some(DEFAULT_ATTEMPTS));
}

pub fn newest(tx: &Transaction, record: Handle) -> Option<Handle> {
    tx.get(&tx[record].job_ref()?)
}

pub fn unfinished(tx: &Transaction, record: Handle) -> Option<Handle> {
    newest(tx, record).filter(|job| tx[*job].state.is_unfinished())
}

/// Finds a job in one of these projects.
pub fn find(tx: &Transaction, projects: &[Project], id: &str) -> Option<Handle> {
    let in_project = |project| tx.find_at(project, &Kind::Job, id, Depth::Whole);
    projects.iter().filter(|_| id.contains('_')).find_map(in_project)
}

/// Has the job's end signalled on a stream, which an edge can block on.
pub fn watch(tx: &mut Transaction, job: Handle) {
    if tx[job].state.is_unfinished() {
        tx[job].job_details_mut().watched = true;
    }
}

/// Notes that a sidecar has had the record's job in hand `since` then, unless that has been noted.
pub fn start(tx: &mut Transaction, record: Handle, since: Moment) {
    let Some(job) = newest(tx, record).filter(|job| tx[*job].state == State::Queued) else { return };
    let details = tx[job].job_details_mut();
    details.attempts = details.failed_attempts + 1;
    details.started_at.get_or_insert(since);
    set_state(tx, job, State::Running);
}

pub fn finish(tx: &mut Transaction, job: Handle, state: State, failure: Option<Failure>) {
    tx[job].error = failure;
    tx[job].job_details_mut().finished_at = Some(tx.now);
    if state == State::Succeeded {
        tx[job].job_details_mut().resource_state = State::default();
    }
    if tx[job].job_details().watched {
        let signal = keys::ended(&tx[job].reference);
        tx.write(command!["XADD", signal, "MAXLEN", 1, "*", "state", state]);
        tx.write(command!["PEXPIRE", signal, END_SIGNAL_MS]);
    }
    set_state(tx, job, state);
}

/// Gives the resource a new generation, and the job for it. An unfinished job is superseded.
pub fn begin(tx: &mut Transaction, record: Handle, action: Action, start: Start) -> Handle {
    if let Some(previous) = newest(tx, record) {
        if tx[previous].state.is_unfinished() {
            finish(tx, previous, State::Superseded, None);
        }
        retention::retire(tx, previous);
    }
    let (id, now) = (Id::random(Kind::Job.id_prefix()), tx.now);
    let resource = &mut tx[record];
    resource.generation += 1;
    resource.updated_at = now;
    resource.job = Some(id.clone());
    let mut job = Record {
        hidden: resource.hidden || resource.kind == Kind::Replica,
        owner: Some(resource.resource_name()),
        generation: resource.generation,
        // No rule reads these two of a job, and a default is not stored.
        desired: Default::default(),
        updated_at: Default::default(),
        ..Record::new(Ref::new(&resource.project, &Kind::Job, id.as_str()), "", now)
    };
    let (Start::Queued(max_attempts) | Start::Done { max_attempts, .. }) = start;
    *job.job_details_mut() = JobDetails {
        max_attempts: max_attempts.filter(|_| action != Action::Delete),
        action,
        resource_state: resource.state.clone(),
        is_silent: matches!(start, Start::Done { is_announced: false, .. }),
        trace: tx.trace.filter(|_| matches!(start, Start::Queued(_))),
        ..JobDetails::default()
    };
    let job = retention::create(tx, job);
    match start {
        Start::Queued(_) => set_state(tx, job, State::Queued),
        Start::Done { .. } => finish(tx, job, State::Succeeded, None),
    }
    job
}

pub fn set_phase(tx: &mut Transaction, job: Handle, phase: &Phase) {
    if tx[job].job_details().phase() == Some(phase) {
        return;
    }
    let after = tx.now.0 - tx[job].created_at.0;
    let details = tx[job].job_details_mut();
    details.is_between_phases = false;
    if details.phases.len() == MAX_PHASES {
        details.phases.remove(0);
    }
    details.phases.push((phase.clone(), after));
}
