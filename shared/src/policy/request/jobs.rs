//! Cancelling a job, and retrying one.

use super::idempotency::{self, Answer};
use super::{Caller, WriteOptions, absence};
use crate::model::api::Change;
use crate::model::refusal::{Refusal, Refused};
use crate::model::vocabulary::{Action, Desired, Kind, Scheduling, State};
use crate::policy::event::set_state;
use crate::policy::kinds::{self, node};
use crate::policy::queue::{self, job};
use crate::policy::transaction::{Depth, Handle, Transaction, command, keys};
use crate::policy::{budget, quota, route};

pub fn not_found(id: &str) -> Refusal {
    Refused::NotFound.because(absence(&Kind::Job, id))
}

/// Acts on a job and its resource, unless the request is a repeat.
pub fn act(
    tx: &mut Transaction,
    (caller, options): (&Caller, &WriteOptions),
    id: &str,
    act: fn(&mut Transaction, Handle, Handle) -> Result<Change, Refusal>,
) -> Result<Answer, Refusal> {
    if let Some(answer) = idempotency::repeated(tx, caller, options)? {
        return Ok(answer);
    }
    let job = job::find(tx, &caller.projects(&Kind::Job), id).ok_or_else(|| not_found(id))?;
    let record = tx[job].owner_ref().and_then(|owner| tx.get_at(&owner, Depth::View)).ok_or_else(|| not_found(id))?;
    let change = act(tx, job, record)?;
    Ok(idempotency::answer(tx, (caller, options), record, Some(job), change))
}

/// Cancels an unfinished job and parks its generation. A sidecar then tidies what was half done.
pub fn cancel(tx: &mut Transaction, job: Handle, record: Handle) -> Result<Change, Refusal> {
    let (state, action) = (&tx[job].state, tx[job].job_details().action.clone());
    if *state == State::Cancelled {
        return Ok(Change::Unchanged);
    } else if !state.is_unfinished() {
        return Err(Refused::JobEnded.because(format!("the job has already ended as {state}")));
    } else if action == Action::Delete {
        return Err(Refused::NotCancellable.because("a delete cannot be cancelled"));
    } else if kinds::of(&tx[record].kind).is_committed(&tx[record]) {
        let why = "what this job does can no longer be called off; make another request instead";
        return Err(Refused::NotCancellable.because(why));
    }
    job::finish(tx, job, State::Cancelled, None);
    if action == Action::Drain {
        node::set_scheduling(tx, record, Scheduling::Cordoned);
    }
    queue::park(tx, record, tx[record].error.clone());
    queue::interrupt(tx, record);
    Ok(Change::Updated)
}

fn check_retry(tx: &Transaction, job: Handle, record: Handle) -> Result<(), Refusal> {
    let (state, kind) = (&tx[job].state, &tx[record].kind);
    let why = if !matches!(state, State::Failed | State::Cancelled) {
        format!("only a failed or cancelled job can be retried, and this one is {state}")
    } else if kind.runs_once() {
        format!("a {kind} runs once; submit it again")
    } else if tx[record].job.as_ref() != Some(&tx[job].id) {
        format!("the {kind} has had a newer request since this job")
    } else {
        return budget::check_overdraft(tx, &tx[record].project);
    };
    Err(Refused::NotRetryable.because(why))
}

/// Queues a failed or cancelled job again, with fresh attempts.
pub fn retry(tx: &mut Transaction, job: Handle, record: Handle) -> Result<Change, Refusal> {
    check_retry(tx, job, record)?;
    let rules = kinds::of(&tx[record].kind);
    if let Some(demand) = rules.demand(&tx[record]).filter(|_| tx[record].desired == Desired::Running) {
        quota::check(tx, &tx[record].project, demand, &[record])?;
        quota::raise(tx, record, demand);
    }
    tx.write(command!["DEL", keys::ended(&tx[job].reference)]);
    tx[job].error = None;
    let details = tx[job].job_details_mut();
    details.attempts = 0;
    details.failed_attempts = 0;
    details.lost_leases = 0;
    details.finished_at = None;
    details.is_between_phases = true;
    let (action, first_state) = (details.action.clone(), details.resource_state.clone());
    set_state(tx, job, State::Queued);
    tx[record].parked = false;
    tx[record].error = None;
    match action {
        Action::Drain => {
            tx[record].node_mut().scheduling = Some(Scheduling::Draining);
            node::wake_resources(tx, record);
        }
        Action::Update if tx[record].kind == Kind::Sandbox && tx[record].state == State::Failed => {
            set_state(tx, record, State::Pending);
        }
        Action::Update => {}
        _ => set_state(tx, record, first_state),
    }
    rules.retried(tx, record);
    route::touch(tx, record);
    queue::interrupt(tx, record);
    Ok(Change::Updated)
}
