//! The leases in hand. They are renewed together, in one script.

use crate::endings::Endings;
use crate::pauses::Pauses;
use crate::slow_calls::SlowCalls;
use crate::work::{Clock, LeaseState};
use crate::{Controllers, Work, lease};
use davit_shared::store::{Changes, Claimed, LEASE, Lane, Lease, LeaseStatus, Limits, Outcome};
use futures_util::future::join_all;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;
use tokio::task::{self, JoinError, JoinSet};
use tokio::time::Instant;

const RENEW_INTERVAL: Duration = Duration::from_secs(3);
const RENEW_RETRY: Duration = Duration::from_millis(500);
/// A lease is trusted from when its renewal was *sent*, less this margin for clocks and calls in flight.
const MARGIN: Duration = Duration::from_secs(2);

struct Held {
    lease: Lease,
    lane: Lane,
    lease_state: watch::Sender<LeaseState>,
}

pub struct Holdings<C> {
    services: Arc<C>,
    pub(super) endings: Arc<Endings>,
    pub(super) pauses: Arc<Pauses>,
    running: JoinSet<()>,
    held: BTreeMap<task::Id, Held>,
    next_renewal: Instant,
    /// The slow calls of resources only. Tasks and deliveries have limits of their own.
    pub(super) slow_calls: SlowCalls,
}

impl<C: Controllers> Holdings<C> {
    pub fn new(services: Arc<C>) -> Self {
        Self {
            services,
            endings: Arc::new(Endings::new()),
            pauses: Arc::default(),
            running: JoinSet::new(),
            held: BTreeMap::new(),
            next_renewal: Instant::now(),
            slow_calls: SlowCalls::default(),
        }
    }

    pub fn count(&self) -> Limits {
        let in_lane = |lane| self.held.values().filter(|held| held.lane == lane).count();
        Limits {
            resources: in_lane(Lane::Resources),
            tasks: in_lane(Lane::Tasks),
            deliveries: in_lane(Lane::Deliveries),
        }
    }

    /// How many more resources may be taken in hand.
    pub fn free_places(&self) -> usize {
        let waiting = self.slow_calls.count() + self.endings.resources_sent();
        self.services.options().concurrency.saturating_sub(self.count().resources.saturating_sub(waiting))
    }

    pub fn next_renewal(&self) -> Instant {
        if self.held.is_empty() { Instant::now() + LEASE } else { self.next_renewal }
    }

    /// Starts work on each claim. `sent` is when the claims were asked for.
    pub fn take(&mut self, claimed: Claimed, sent: Instant) {
        if self.held.is_empty() {
            self.next_renewal = sent + RENEW_INTERVAL;
        }
        let clock = Clock::reading(claimed.now);
        for claim in claimed.claims {
            let (lease_state, watched) =
                watch::channel(LeaseState { trusted_until: sent + LEASE - MARGIN, interrupted: false });
            let lease = claim.lease.clone();
            let is_resource = lease.lane() == Lane::Resources;
            let slow_calls = if is_resource { self.slow_calls.clone() } else { SlowCalls::default() };
            let installation = claimed.installation.clone();
            let work = Work::new(self.services.clone(), installation, lease.clone(), clock, watched, slow_calls);
            let task = self.running.spawn(lease::run(work, claim, self.endings.clone(), self.pauses.clone()));
            self.held.insert(task.id(), Held { lane: lease.lane(), lease, lease_state });
        }
    }

    /// Waits until some work has ended, and lets go of all the work that has ended.
    pub async fn reap(&mut self) {
        let Some(first) = self.running.join_next_with_id().await else { return std::future::pending().await };
        self.let_go(first);
        while let Some(next) = self.running.try_join_next_with_id() {
            self.let_go(next);
        }
    }

    /// After a panic the lease is left to expire, which counts towards its job's limit.
    fn let_go(&mut self, ended: Result<(task::Id, ()), JoinError>) {
        let id = ended.as_ref().map_or_else(JoinError::id, |(id, ())| *id);
        if let (Some(held), Err(error)) = (self.held.remove(&id), ended) {
            tracing::error!(resource = %held.lease.resource, %error, "work ended abnormally");
        }
    }

    pub async fn renew(&mut self) {
        let leases: Vec<_> = self.held.values().map(|held| held.lease.clone()).collect();
        let sent = Instant::now();
        let standings = match self.services.store().renew(&leases, LEASE).await {
            Ok(standings) => standings,
            Err(error) => {
                tracing::warn!(%error, "could not renew leases");
                self.next_renewal = Instant::now() + RENEW_RETRY;
                return;
            }
        };
        self.next_renewal = sent + RENEW_INTERVAL;
        for (held, standing) in self.held.values().zip(standings) {
            held.lease_state.send_modify(|lease_state| {
                lease_state.trusted_until = if standing == LeaseStatus::Lost { sent } else { sent + LEASE - MARGIN };
                lease_state.interrupted |= standing != LeaseStatus::Held;
            });
        }
    }

    pub fn interrupt_all(&self) {
        for held in self.held.values() {
            held.lease_state.send_modify(|lease_state| lease_state.interrupted = true);
        }
    }

    /// Drops what is still running, and hands its leases back.
    pub async fn abandon(&mut self) {
        self.running.shutdown().await;
        let (store, changes) = (self.services.store(), Changes::default());
        join_all(self.held.values().map(|held| store.settle(&held.lease, &changes, &Outcome::HandBack))).await;
        self.held.clear();
    }
}
