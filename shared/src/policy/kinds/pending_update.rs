//! A sandbox that a rollout has moved to another revision has a *pending update* until it has been ready on that
//! revision. If it fails instead, it goes back to the revision that it had.

use super::sandbox;
use crate::model::api::{Failure, RolloutFailure};
use crate::model::record::{PendingUpdate, TemplateCopy};
use crate::model::vocabulary::{Action, Desired, State};
use crate::policy::queue::{self, job};
use crate::policy::transaction::{Handle, Transaction};
use crate::policy::volumes::snapshot;
use crate::policy::{event, quota, timer};

const FAILURES_KEPT: usize = 10;
const FALLBACK_BASE: &str = "fallback_base";

/// How a rollout counts a sandbox that no longer holds it up.
#[derive(Clone, Copy)]
pub enum Tally {
    Updated,
    Deferred,
    Skipped,
}

/// Reports to the sandbox's rollout. A sandbox that is on its way back has already been counted as failed.
fn report(tx: &mut Transaction, sandbox: Handle, tally: Tally) {
    let Some(update) = &mut tx[sandbox].sandbox_mut().pending_update else { return };
    let (rollout, is_counted) = (update.rollout.take(), !update.reverting);
    let Some(rollout) = rollout.and_then(|rollout| tx.brief(&rollout)) else { return };
    tx[rollout].updated_at = tx.now;
    let progress = &mut tx[rollout].rollout_mut().progress;
    progress.updating = progress.updating.saturating_sub(1);
    *match tally {
        Tally::Updated => &mut progress.updated,
        Tally::Deferred => &mut progress.deferred,
        Tally::Skipped => &mut progress.skipped,
    } += u32::from(is_counted);
    if !matches!(tx[rollout].state, State::Succeeded | State::Failed | State::Cancelled) {
        queue::wake(tx, rollout);
    }
}

pub fn finish(tx: &mut Transaction, sandbox: Handle, tally: Tally) {
    report(tx, sandbox, tally);
    if let Some(PendingUpdate { fallback, .. }) = tx[sandbox].sandbox_mut().pending_update.take() {
        snapshot::change_image(tx, sandbox, fallback.admission.snapshot_image.as_ref(), None);
    }
    tx.set_text(sandbox, FALLBACK_BASE, None);
}

fn switch(tx: &mut Transaction, sandbox: Handle, revision: TemplateCopy, base: Option<String>) {
    tx.body_mut(sandbox).base = base;
    sandbox::take_revision(tx, sandbox, tx[sandbox].sandbox().own.clone(), Some(revision));
    quota::raise(tx, sandbox, quota::charge_of_sandbox(&tx[sandbox], tx[sandbox].is_to_run()));
    timer::arm(tx, sandbox);
    queue::interrupt(tx, sandbox);
}

pub fn note_failure(tx: &mut Transaction, rollout: Handle, sandbox: Handle, error: Failure) {
    let failure = RolloutFailure { sandbox: tx[sandbox].name.clone(), error };
    tx[rollout].updated_at = tx.now;
    let details = tx[rollout].rollout_mut();
    details.failures.insert(0, failure);
    details.failures.truncate(FAILURES_KEPT);
    details.progress.failed += 1;
}

/// Moves a sandbox to a revision: by a job that `counted_by` waits for, or else whenever the sandbox next runs.
pub fn begin(
    tx: &mut Transaction,
    sandbox: Handle,
    (revision, base): (TemplateCopy, Option<String>),
    counted_by: Option<Handle>,
) {
    report(tx, sandbox, Tally::Skipped);
    // A revision that the sandbox has never run is nothing to go back to.
    let earlier = tx[sandbox].sandbox_mut().pending_update.take().map(|earlier| earlier.fallback);
    let fallback = earlier.unwrap_or_else(|| {
        tx.set_text(sandbox, FALLBACK_BASE, tx.body(sandbox).base.clone());
        let held = tx[sandbox].sandbox().template.clone().unwrap_or_default();
        // The sandbox may be the last user of a build's snapshot, which it needs if it is to go back.
        snapshot::change_image(tx, sandbox, None, held.admission.snapshot_image.as_ref());
        held
    });
    let (rollout, dormant) = (counted_by.map(|rollout| tx[rollout].reference.clone()), tx[sandbox].parked);
    let drain_until = counted_by.map(|rollout| tx.now.plus_ms(tx[rollout].rollout().drain_timeout));
    let update = PendingUpdate { fallback, rollout, reverting: false, dormant, drain_until };
    tx[sandbox].sandbox_mut().pending_update = Some(update);
    switch(tx, sandbox, revision, base);
    event::note(tx, sandbox, "updated", Some("rollout".into()));
    if counted_by.is_some() {
        job::begin(tx, sandbox, Action::Rollout, job::Start::USUAL);
    }
}

/// Puts a sandbox's old revision back, in place of failing it. A job that a user is waiting for goes on, with the old
/// revision. Returns false if the record cannot fall back.
pub fn fall_back(tx: &mut Transaction, record: Handle, failure: &Failure) -> bool {
    let update = tx[record].as_sandbox().and_then(|sandbox| sandbox.pending_update.clone());
    let may = |update: &PendingUpdate| !update.reverting && !update.dormant && tx[record].desired == Desired::Running;
    let Some(update) = update.filter(may) else { return false };
    tx[record].parked = false;
    tx[record].error = None;
    tx[record].sandbox_mut().pending_update = Some(PendingUpdate { reverting: true, ..update.clone() });
    switch(tx, record, update.fallback, tx.text(record, FALLBACK_BASE));
    event::note(tx, record, "rolled_back", Some(failure.message.clone()));
    if let Some(rollout) = update.rollout.and_then(|rollout| tx.brief(&rollout)) {
        note_failure(tx, rollout, record, failure.clone());
    }
    match job::unfinished(tx, record) {
        Some(job) if tx[job].job_details().action != Action::Rollout => {
            tx[job].job_details_mut().failed_attempts = 0;
            tx[job].error = None;
            event::set_state(tx, job, State::Queued);
        }
        own => {
            own.into_iter().for_each(|job| job::finish(tx, job, State::Failed, Some(failure.clone())));
            job::begin(tx, record, Action::Rollback, job::Start::USUAL);
        }
    }
    true
}

/// Called when a lease on a sandbox has done its work, in case it has a pending update.
pub fn review(tx: &mut Transaction, sandbox: Handle) {
    let record = &tx[sandbox];
    let Some(update) = &record.sandbox().pending_update else { return };
    let is_over = update.reverting || record.is_to_run() && timer::is_running(&record.state);
    let failure = record.error.clone().filter(|_| record.parked);
    if failure.is_some_and(|failure| fall_back(tx, sandbox, &failure)) {
        return;
    }
    if is_over { finish(tx, sandbox, Tally::Updated) } else { report(tx, sandbox, Tally::Deferred) }
}
