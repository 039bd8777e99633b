//! One lease, as the code that works under it sees it. Every write goes through here, and carries
//! whatever has been learnt since the last.

use crate::slow_calls::SlowCalls;
use crate::{Controllers, crash};
use davit_shared::model::api::Failure;
use davit_shared::model::id::Id;
use davit_shared::model::record::{Allocation, ConnectionInfo};
use davit_shared::model::time::Moment;
use davit_shared::model::vocabulary::{Phase, State};
use davit_shared::store::{self, Changes, Lease, Outcome, Refused, Semaphore, Store};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

/// Work in a wait queue is woken in its turn. This timer is in case that wake-up went to a sidecar that died.
const SEMAPHORE_BACKSTOP: Duration = Duration::from_secs(15);
/// The longer backstop for work that no user is waiting on, since a slow webhook receiver's wait queue can
/// be very long.
const IDLE_SEMAPHORE_BACKSTOP: Duration = Duration::from_secs(600);
const SEMAPHORE_POLL: Duration = Duration::from_millis(100);

/// Why work stops short of its planner's answer.
#[derive(Debug)]
pub enum WorkError {
    /// The resource has changed, or this sidecar is shutting down.
    Interrupted,
    LeaseLost,
    Store(store::Error),
    /// Give the lease back, at no cost in attempts.
    Requeue(Outcome),
    /// This sidecar lacks something that the work needs, and another may have it. Passing work on costs no attempt.
    PassOn,
    Failed {
        failure: Box<Failure>,
        permanent: bool,
    },
}

impl WorkError {
    pub fn failed(failure: Failure, permanent: bool) -> Self {
        Self::Failed { failure: Box::new(failure), permanent }
    }

    pub fn waiting(reason: impl Into<String>, look_again: Duration) -> Self {
        Self::Requeue(Outcome::Waiting { reason: reason.into(), look_again, in_wait_queue: false })
    }

    /// The error for when a later release wrote something that this release cannot read.
    pub fn needs_newer_sidecar() -> Self {
        Self::waiting("a newer sidecar, since a later release of Davit wrote it", Duration::from_secs(10))
    }
}

impl From<store::Error> for WorkError {
    fn from(error: store::Error) -> Self {
        match error.refusal() {
            Some(Refused::Interrupted) => Self::Interrupted,
            Some(Refused::LeaseLost) => Self::LeaseLost,
            _ => Self::Store(error),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct LeaseState {
    pub trusted_until: Instant,
    pub interrupted: bool,
}

/// Redis's clock, carried forward by this machine's.
#[derive(Clone, Copy)]
pub(super) struct Clock {
    read: Moment,
    at: Instant,
}

impl Clock {
    pub fn reading(read: Moment) -> Self {
        Self { read, at: Instant::now() }
    }
}

pub struct Work<C> {
    pub services: Arc<C>,
    pub installation: Id,
    pub lease: Lease,
    /// Whether a user is waiting on this work.
    pub has_job: bool,
    /// The changes that have not yet been written.
    pub changes: Changes,
    /// The semaphores that are held through each [`Self::enter`], beside those that the call asks for.
    pub kept_semaphores: Vec<(Semaphore, String)>,
    /// Whether the resource keeps its place in a wait queue, which it would leave by entering another phase.
    pub keeps_place: bool,
    /// Whether `DAVIT_CRASH_AT` counts this work's writes and calls even if it has no job.
    pub has_crash_points: bool,
    /// How to reach the nodes that the resource is on, as of the claim.
    pub nodes: BTreeMap<Id, ConnectionInfo>,
    /// The span of this lease in the job's trace.
    pub job_span: tracing::Span,
    clock: Clock,
    lease_state: watch::Receiver<LeaseState>,
    slow_calls: SlowCalls,
}

impl<C: Controllers> Work<C> {
    pub(super) fn new(
        services: Arc<C>,
        installation: Id,
        lease: Lease,
        clock: Clock,
        lease_state: watch::Receiver<LeaseState>,
        slow_calls: SlowCalls,
    ) -> Self {
        Self {
            services,
            installation,
            lease,
            has_job: false,
            changes: Changes::default(),
            kept_semaphores: Vec::new(),
            keeps_place: false,
            has_crash_points: false,
            nodes: BTreeMap::new(),
            job_span: tracing::Span::none(),
            clock,
            lease_state,
            slow_calls,
        }
    }

    pub fn now(&self) -> Moment {
        self.clock.read + self.clock.at.elapsed()
    }

    /// `--once` has no later chance, so it sits out the waits for which others give the lease back.
    pub fn is_patient(&self) -> bool {
        self.services.options().once.is_some()
    }

    /// Sets what the API shows, from the next write on.
    pub fn show(&mut self, state: State, status: &impl serde::Serialize) {
        self.changes.state = Some(state);
        self.changes.status = Some(serde_json::to_string(status).expect("a status is plain data"));
    }

    /// Has an allocation's progress stored by the next write.
    pub fn note(&mut self, allocation: &Allocation) {
        self.changes.progress.insert(allocation.id.clone(), allocation.progress.clone());
    }

    /// Makes one fenced write.
    pub async fn write<T>(
        &mut self,
        script: impl AsyncFnOnce(&Store, &Lease, &Changes) -> Result<T, store::Error>,
    ) -> Result<T, WorkError> {
        self.crash_point();
        let written = script(self.services.store(), &self.lease, &self.changes).await?;
        self.changes = Changes::default();
        Ok(written)
    }

    /// Stores what is about to be done, and waits its turn at `semaphores`, each of which comes with what
    /// to say while waiting for it.
    pub async fn enter(&mut self, phase: Option<Phase>, semaphores: &[(Semaphore, String)]) -> Result<(), WorkError> {
        let (semaphores, phase) = ([&self.kept_semaphores, semaphores].concat(), phase.filter(|_| !self.keeps_place));
        let wanted: Vec<_> = semaphores.iter().map(|(semaphore, _)| semaphore.clone()).collect();
        loop {
            self.changes.phase = phase.clone();
            let full = self.write(async |store, lease, changes| store.advance(lease, changes, &wanted).await).await?;
            match semaphores.iter().find(|(semaphore, _)| Some(&semaphore.name) == full.as_ref()) {
                None => return Ok(()),
                Some(_) if self.is_patient() => self.interruptible(sleep(SEMAPHORE_POLL)).await?,
                Some((_, reason)) => {
                    let look_again = if self.has_job { SEMAPHORE_BACKSTOP } else { IDLE_SEMAPHORE_BACKSTOP };
                    let waiting = Outcome::Waiting { reason: reason.clone(), look_again, in_wait_queue: true };
                    return Err(WorkError::Requeue(waiting));
                }
            }
        }
    }

    /// Makes one call to a node or to Hetzner, unless the resource has changed or the lease has run out.
    pub async fn outside<T>(&self, call: impl Future<Output = T>) -> Result<T, WorkError> {
        self.may_go_on()?;
        self.crash_point();
        Ok(call.await)
    }

    /// Like [`Self::outside`], for a call that is safe to drop when the resource changes.
    pub async fn while_wanted<T>(&self, call: impl Future<Output = T>) -> Result<T, WorkError> {
        self.interruptible(self.outside(call)).await?
    }

    fn crash_point(&self) {
        if self.has_job || self.has_crash_points {
            crash::point();
        }
    }

    fn may_go_on(&self) -> Result<(), WorkError> {
        match *self.lease_state.borrow() {
            LeaseState { trusted_until, .. } if trusted_until <= Instant::now() => Err(WorkError::LeaseLost),
            LeaseState { interrupted: true, .. } => Err(WorkError::Interrupted),
            _ => Ok(()),
        }
    }

    /// Runs `wait` until the work is interrupted. The wait must be safe to drop at any point.
    pub fn interruptible<T>(&self, wait: impl Future<Output = T>) -> impl Future<Output = Result<T, WorkError>> {
        // The wait is boxed because each async layer would hold another copy of it, which overflows a debug build's stack.
        let (wait, mut lease_state) = (Box::pin(wait), self.lease_state.clone());
        async move {
            tokio::select! {
                biased;
                _ = lease_state.wait_for(|lease_state| lease_state.interrupted) => Err(WorkError::Interrupted),
                value = self.slow_calls.watch(wait) => Ok(value),
            }
        }
    }

    /// Ends when the lease can no longer be trusted.
    pub(super) fn distrust(&self) -> impl Future<Output = ()> + use<C> {
        let mut lease_state = self.lease_state.clone();
        async move {
            loop {
                let until = lease_state.borrow_and_update().trusted_until;
                tokio::select! {
                    biased;
                    Ok(()) = lease_state.changed() => {}
                    () = sleep_until(until) => return,
                }
            }
        }
    }
}
