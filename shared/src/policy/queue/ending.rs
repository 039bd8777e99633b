//! How a lease ends: it is settled, it fails, or it expires.

use super::holder::{self, Changes};
use super::{Due, Lane, Lease, LeaseStatus, back_off, job, park, release, release_ref, wait_queue};
use crate::model::api::Failure;
use crate::model::record::Ref;
use crate::model::refusal::Refusal;
use crate::model::vocabulary::{Action, Kind, State};
use crate::policy::event::set_state;
use crate::policy::kinds::{self, pending_update, pool};
use crate::policy::transaction::{Depth, Handle, Transaction, keys, read};
use crate::policy::{budget, retention};
use std::time::Duration;

const MAX_LOST_LEASES: u32 = 5;
/// A record that cannot be read is tried again after this long.
pub const UNREADABLE_RETRY: Duration = Duration::from_secs(30);

/// How a lease ends, other than by failure.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// The job ends.
    Done { look_again: Option<Duration> },
    /// The job goes on, at no cost in attempts.
    Waiting {
        reason: String,
        look_again: Duration,
        /// Whether the resource is in a wait queue, and so is woken sooner when its turn comes.
        in_wait_queue: bool,
    },
    /// The lease is given back, and any sidecar may take the resource at once.
    HandBack,
}

/// The last write under a lease.
#[derive(Debug)]
pub struct Ending {
    lease: Lease,
    changes: Changes,
    outcome: Outcome,
}

impl Ending {
    pub fn new(lease: &Lease, changes: &Changes, outcome: &Outcome) -> Self {
        Self { lease: lease.clone(), changes: changes.clone(), outcome: outcome.clone() }
    }

    pub fn lane(&self) -> Lane {
        self.lease.lane()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AfterFailure {
    /// The lease has ended, and the resource is due after a back-off.
    Retrying,
    /// There will be no retry. The holder tidies up and settles, which ends the job. So whoever waits for the job finds
    /// the reservation already freed.
    Parked,
}

fn hand_back(tx: &mut Transaction, record: Handle) {
    if let Some(job) = job::unfinished(tx, record) {
        set_state(tx, job, State::Queued);
    }
    release(tx, record, Due::Now);
    pool::discard_if_outdated(tx, record);
}

fn end_job(tx: &mut Transaction, record: Handle, job: Option<Handle>) {
    tx[record].failures = 0;
    let failure = tx[record].error.clone().filter(|_| tx[record].parked);
    if let Some(job) = job {
        job::finish(tx, job, if failure.is_some() { State::Failed } else { State::Succeeded }, failure);
    }
}

/// Ends a lease, at no cost in attempts. An interrupted holder's changes are dropped, and its lease is handed back.
pub fn settle(tx: &mut Transaction, Ending { lease, changes, outcome }: &Ending) -> Result<(), Refusal> {
    let (look_again, reason, in_wait_queue) = match outcome {
        Outcome::Done { look_again } => (*look_again, None, false),
        Outcome::Waiting { reason, look_again, in_wait_queue } => (Some(*look_again), Some(reason), *in_wait_queue),
        Outcome::HandBack => (Some(Duration::ZERO), None, false),
    };
    let due = look_again.map_or(Due::WhenWoken, |after| Due::At(tx.now + after));
    let record = match (lease.status(tx), tx.try_get(&lease.resource, Depth::Whole)) {
        (LeaseStatus::Lost, _) => return Err(holder::lease_lost()),
        (_, Ok(None) | Err(_)) => {
            release_ref(tx, &lease.resource, due);
            return Ok(());
        }
        (LeaseStatus::Interrupted, Ok(Some(record))) => {
            hand_back(tx, record);
            return Ok(());
        }
        (LeaseStatus::Held, Ok(Some(_))) => holder::fence(tx, lease)?,
    };
    let job = job::unfinished(tx, record);
    holder::apply(tx, record, changes, None);
    if *outcome == Outcome::HandBack {
        hand_back(tx, record);
        return Ok(());
    }
    if !in_wait_queue {
        wait_queue::leave(tx, record);
    }
    tx[record].waiting_for = reason.cloned();
    // A flow's or a build's job lasts as long as its steps, so only leases that are lost in a row count against the job.
    if let Some(job) = job.filter(|_| matches!(tx[record].kind, Kind::Flow | Kind::Build)) {
        tx[job].job_details_mut().lost_leases = 0;
    }
    let is_done = matches!(outcome, Outcome::Done { .. });
    if is_done {
        end_job(tx, record, job);
    }
    let is_gone = tx[record].state == State::Deleted;
    if is_gone {
        retention::finalize(tx, record);
    } else if is_done && tx[record].kind == Kind::Delivery {
        retention::retire(tx, record);
    } else if is_done {
        budget::measure(tx, record);
    }
    release(tx, record, if is_gone { Due::Never } else { due });
    tx[record].workload.has_new_sizes &= !is_done;
    kinds::of(&tx[record].kind).settled(tx, record, is_done);
    Ok(())
}

/// Records a failed attempt. `jitter` is from 0 to 1.
pub fn fail(
    tx: &mut Transaction,
    (lease, changes): (&Lease, &Changes),
    failure: &Failure,
    is_permanent: bool,
    jitter: f64,
) -> Result<AfterFailure, Refusal> {
    let record = holder::fence(tx, lease)?;
    holder::apply(tx, record, changes, Some(failure));
    wait_queue::leave(tx, record);
    let mut is_last = is_permanent;
    match job::unfinished(tx, record) {
        Some(job) if tx[record].parked => {
            job::finish(tx, job, State::Failed, tx[record].error.clone().or_else(|| Some(failure.clone())));
        }
        Some(job) => {
            tx[job].error = Some(failure.clone());
            let details = tx[job].job_details_mut();
            details.failed_attempts += 1;
            is_last |= details.max_attempts.is_some_and(|most| details.failed_attempts >= most);
        }
        None => {}
    }
    // Deleting, and tidying up, are retried without limit.
    if is_last && !tx[record].is_deleted() && !tx[record].parked {
        if pending_update::fall_back(tx, record, failure) {
            release(tx, record, Due::Now);
            return Ok(AfterFailure::Retrying);
        }
        tx[record].waiting_for = None;
        park(tx, record, Some(failure.clone()));
        return Ok(AfterFailure::Parked);
    }
    if let Some(job) = job::unfinished(tx, record) {
        set_state(tx, job, State::Queued);
    }
    tx[record].waiting_for = Some(format!("another try: {}", failure.message));
    let due = back_off(tx, record, jitter);
    release(tx, record, due);
    Ok(AfterFailure::Retrying)
}

/// Frees a lease if it has expired. That costs no attempt, but a job that loses many fails.
pub fn expire(tx: &mut Transaction, resource: &Ref) {
    let (has_expired, found) = (tx.read(read!["IS_DUE", keys::LEASES, resource]), tx.try_get(resource, Depth::Whole));
    let record = match found {
        _ if !has_expired.exists() => return,
        Ok(Some(record)) => record,
        Ok(None) | Err(_) => return release_ref(tx, resource, Due::Now),
    };
    let mut due = Due::Now;
    if let Some(job) = job::unfinished(tx, record) {
        let details = tx[job].job_details_mut();
        details.lost_leases += 1;
        if details.lost_leases < MAX_LOST_LEASES || details.action == Action::Delete {
            set_state(tx, job, State::Queued);
        } else {
            let message = format!("the sidecar working on it went away {} times", details.lost_leases);
            let failure = Failure { phase: details.phase().cloned(), ..Failure::bare("lease_lost", message) };
            park(tx, record, Some(failure.clone()));
            job::finish(tx, job, State::Failed, Some(failure));
        }
    } else if tx[record].parked {
        due = back_off(tx, record, 1.0);
    }
    release(tx, record, due);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::spec::SandboxSpec;
    use crate::model::vocabulary::Phase;
    use crate::policy::testing::{failure, installation};
    use serde_json::json;

    #[test]
    fn the_last_attempt_parks_the_resource_and_a_delete_has_no_last_attempt() {
        let mut tx = installation();
        let sandbox = tx.put::<SandboxSpec>("a", json!({"image": "web"})).unwrap();
        let tries = [(); 3].map(|()| tx.fail(sandbox, false));
        assert_eq!(tries, [AfterFailure::Retrying, AfterFailure::Retrying, AfterFailure::Parked]);
        tx.settle(sandbox, State::Failed);
        assert_eq!((tx.job_of(sandbox).1, &tx[sandbox].error), (State::Failed, &Some(failure())));
        tx.act(crate::policy::request::Verb::Delete, sandbox).unwrap();
        assert_eq!([(); 5].map(|()| tx.fail(sandbox, true)), [AfterFailure::Retrying; 5]);
    }

    #[test]
    fn a_wait_is_shown_while_its_phase_is_tried_again_and_not_once_the_job_is_past_it() {
        let mut tx = installation();
        let sandbox = tx.put::<SandboxSpec>("a", json!({"image": "web"})).unwrap();
        let entering = |phase| Changes { phase: Some(phase), ..Changes::default() };
        let look_again = std::time::Duration::from_secs(2);
        let waiting = Outcome::Waiting { reason: "a snapshot".into(), look_again, in_wait_queue: false };
        let lease = tx.lease(sandbox);
        settle(&mut tx, &Ending::new(&lease, &entering(Phase::Volume), &waiting)).unwrap();

        let lease = tx.lease(sandbox);
        holder::begin(&mut tx, &lease, &entering(Phase::Volume)).unwrap();
        assert_eq!(tx[sandbox].waiting_for.as_deref(), Some("a snapshot"));
        holder::begin(&mut tx, &lease, &entering(Phase::Start)).unwrap();
        assert_eq!(tx[sandbox].waiting_for, None);
    }

    #[test]
    fn an_interrupted_holder_stores_nothing() {
        let mut tx = installation();
        let sandbox = tx.put::<SandboxSpec>("a", json!({"image": "web"})).unwrap();
        let (lease, changes) = (tx.lease(sandbox), Changes { state: Some(State::Ready), ..Changes::default() });
        tx.assume(read!["LEASE", lease.resource, lease.token], "interrupted");
        settle(&mut tx, &Ending::new(&lease, &changes, &Outcome::Done { look_again: None })).unwrap();
        assert_eq!((&tx[sandbox].state, tx.job_of(sandbox).1), (&State::Pending, State::Queued));
    }
}
