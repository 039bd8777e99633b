//! The claim loop: takes due resources from Redis, keeps their leases, and runs each in a task.
//!
//! - `holdings`: the leases in hand, and their renewal.
//! - `work`: one lease, as the code that works under it sees it.
//! - `dispatch`: picks that code by kind, and ends the lease with its outcome.
//! - `endings`: stores the outcomes of several leases in one call.
//! - `faults`: what this sidecar cannot use, and so leaves to the others. `pauses` gives them time to take it.
//! - `slow_calls`: the leases that are only waiting, and so take no place.
//! - `tasks`: maintenance passes.
//! - `metrics`, `crash`: what it reports, and how tests kill it.

mod crash;
mod dispatch;
mod endings;
pub mod faults;
mod holdings;
pub mod metrics;
mod pauses;
mod slow_calls;
pub mod tasks;
mod work;

pub use dispatch::Handler;
pub use work::{Halt, Work};

use crate::fleet::Buyer;
use crate::node::Nodes;
use crate::redis_link::RedisLink;
use crate::webhook::Sender;
use davit_shared::model::api::SidecarIdentity;
use davit_shared::model::keyring::Keyring;
use davit_shared::policy::sidecars::Dependency;
use davit_shared::store::{self, ClaimRequest, LEASE, Limits, Store};
use holdings::Holdings;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

/// Wake-ups are only a hint, so the queue is also looked at this often.
const LOOK_INTERVAL: Duration = Duration::from_secs(5);
const AFTER_REDIS_ERROR: Duration = Duration::from_secs(1);
/// On shutdown, work gets this long to finish; then this long to reach a point where it can stop.
const FINISH_GRACE: Duration = Duration::from_secs(3);
const INTERRUPT_GRACE: Duration = Duration::from_secs(4);
const HAND_BACK_GRACE: Duration = Duration::from_secs(2);

/// Far above what one receiver can tie up.
const DELIVERIES_AT_ONCE: usize = 256;
/// From one lane in one script, during which Redis does nothing else.
const CLAIMED_AT_ONCE: usize = 16;

pub struct Options {
    /// Resources in hand at once, beside those that are waiting on a slow call.
    pub concurrency: usize,
    /// With `--once`, how many resources the one batch holds.
    pub once: Option<usize>,
    /// How long a node is offline before its sandboxes are lost or moved.
    pub lost_after: Duration,
    /// Between asking a registry what a template's image is.
    pub image_check_interval: Duration,
    pub keyring: Keyring,
    pub tasks: tasks::Options,
}

/// What all the work in one sidecar shares.
pub struct Services {
    pub identity: SidecarIdentity,
    pub(crate) sender: Box<dyn Sender>,
    pub metrics: metrics::Metrics,
    pub faults: faults::Faults,
    pub(crate) pauses: pauses::Pauses,
    pub store: Store,
    pub nodes: Nodes,
    pub buyer: Buyer,
    pub transfers: crate::volume::Transfers,
    pub options: Options,
}

#[derive(Default)]
struct Hints {
    arrived: Notify,
    /// Some holder, perhaps here, has been interrupted.
    renew: AtomicBool,
}

pub struct Engine {
    services: Arc<Services>,
    holdings: Holdings,
    hints: Arc<Hints>,
    _listener: Option<AbortOnDropHandle<()>>,
}

impl Engine {
    pub fn new(services: Arc<Services>, redis: RedisLink) -> Self {
        let (channel, engine) = (services.store.wake_channel(), Self::unsubscribed(services));
        let on_message = engine.ear();
        let listener = tokio::spawn(async move { redis.listen(&channel, on_message).await });
        Self { _listener: Some(AbortOnDropHandle::new(listener)), ..engine }
    }

    /// Its wake-ups are those that are given to its [`Self::ear`].
    pub fn unsubscribed(services: Arc<Services>) -> Self {
        Self { holdings: Holdings::new(services.clone()), services, hints: Arc::default(), _listener: None }
    }

    /// Takes the messages of the wake channel.
    pub fn ear(&self) -> impl Fn(&str) + Send + Sync + use<> {
        let (heard, services) = (self.hints.clone(), self.services.clone());
        move |interrupted| {
            if let Some(dependency) = Dependency::to_check(interrupted) {
                return services.faults.check_soon(dependency);
            }
            heard.renew.fetch_or(!interrupted.is_empty(), Ordering::Relaxed);
            heard.arrived.notify_one();
        }
    }

    /// Works until `shutdown`, or with `--once` until its one batch is done. Only `--once` gives up
    /// on Redis; otherwise it waits for Redis to return.
    pub async fn run(mut self, shutdown: CancellationToken) -> Result<(), store::Error> {
        let result = match self.services.options.once {
            Some(batch) => self.run_once(batch, &shutdown).await,
            None => {
                self.run_for_ever(&shutdown).await;
                Ok(())
            }
        };
        self.wind_up().await;
        result
    }

    async fn run_for_ever(&mut self, shutdown: &CancellationToken) {
        let mut redis_is_down = false;
        while !shutdown.is_cancelled() {
            let held = self.holdings.count();
            let busy = held.resources.saturating_sub(self.holdings.slow_calls.count());
            let room = Limits {
                resources: self.services.options.concurrency.saturating_sub(busy).min(CLAIMED_AT_ONCE),
                tasks: tasks::NAMES.len().saturating_sub(held.tasks),
                deliveries: DELIVERIES_AT_ONCE.saturating_sub(held.deliveries).min(CLAIMED_AT_ONCE),
            };
            let (room, resumes_in) = self.services.pauses.narrow(room);
            let pause = match self.claim(room).await {
                Ok(until_due) => {
                    if std::mem::take(&mut redis_is_down) {
                        tracing::info!("Redis is back");
                    }
                    until_due.min(LOOK_INTERVAL).min(resumes_in)
                }
                Err(error) => {
                    if !std::mem::replace(&mut redis_is_down, true) {
                        tracing::error!(%error, "cannot claim work; trying again every second");
                    }
                    AFTER_REDIS_ERROR
                }
            };
            shutdown.run_until_cancelled(self.tend(Instant::now() + pause)).await;
        }
    }

    async fn run_once(&mut self, batch: usize, shutdown: &CancellationToken) -> Result<(), store::Error> {
        let jobs = Limits { resources: batch, ..Limits::default() };
        let upkeep = Limits { resources: 0, tasks: tasks::NAMES.len(), deliveries: DELIVERIES_AT_ONCE };
        for limits in [jobs, upkeep] {
            self.claim(limits).await?;
            if shutdown.run_until_cancelled(self.drain()).await.is_none() {
                break;
            }
        }
        Ok(())
    }

    /// Starts work on what is due, and says how long until something else will be.
    async fn claim(&mut self, limits: Limits) -> Result<Duration, store::Error> {
        let request = ClaimRequest { sidecar: &self.services.identity, limits, tasks: tasks::NAMES, lease: LEASE };
        let sent = Instant::now();
        let claimed = self.services.store.claim(&request).await?;
        let until_due = claimed.next_due.map_or(Duration::MAX, |due| due.since(claimed.now));
        self.services.metrics.claimed();
        self.holdings.take(claimed, sent);
        Ok(until_due)
    }

    /// Keeps the leases alive until there is a reason to claim: a hint, a free hand, or `until`.
    async fn tend(&mut self, until: Instant) {
        loop {
            let next_renewal = self.holdings.next_renewal();
            let slow_calls_changed = self.holdings.slow_calls.changed();
            let has_reason = tokio::select! {
                // Ended work comes first, or a stream of hints would keep it counted against the concurrency.
                biased;
                () = self.holdings.reap() => true,
                () = self.hints.arrived.notified() => true,
                () = slow_calls_changed => true,
                () = sleep_until(until) => true,
                () = sleep_until(next_renewal) => false,
            };
            if self.hints.renew.swap(false, Ordering::Relaxed) || Instant::now() >= next_renewal {
                self.holdings.renew().await;
            }
            if has_reason {
                return;
            }
        }
    }

    async fn drain(&mut self) {
        while self.holdings.count() != Limits::default() {
            self.tend(Instant::now() + LOOK_INTERVAL).await;
        }
    }

    async fn wind_up(&mut self) {
        if timeout(FINISH_GRACE, self.drain()).await.is_err() {
            tracing::info!("handing back the work in hand");
            self.holdings.interrupt_all();
            // What outlasts this is abandoned mid-call, which is as safe as a crash.
            let _ = timeout(INTERRUPT_GRACE, self.drain()).await;
        }
        let leave = async {
            self.holdings.abandon().await;
            self.services.store.sign_off(&self.services.identity).await
        };
        if !matches!(timeout(HAND_BACK_GRACE, leave).await, Ok(Ok(()))) {
            tracing::warn!("could not sign off; any leases will expire by themselves");
        }
    }
}
