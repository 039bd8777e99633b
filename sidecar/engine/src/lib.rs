//! The claim loop: takes due resources from Redis, keeps their leases, and runs each in a task.
//!
//! The loop knows no kind of resource. What a resource needs is decided by the [`Controllers`] that the loop is given.
//!
//! - `holdings`: the leases in hand, and their renewal.
//! - `lease`: one lease, from its claim to its end. `work` is that lease as a controller sees it.
//! - `endings`: stores the outcomes of several leases in one call.
//! - `pauses`: gives other sidecars time to take the work that this sidecar has left to them.
//! - `slow_calls`: the leases that are only waiting, and so do not count against the concurrency.
//! - `metrics`, `crash`: what the loop reports, and how tests kill the process.

mod crash;
mod endings;
mod holdings;
mod lease;
mod metrics;
mod pauses;
mod slow_calls;
pub mod trace;
mod work;

pub use metrics::Metrics;
pub use work::{Work, WorkError};

use davit_redis::RedisLink;
use davit_shared::model::api::SidecarIdentity;
use davit_shared::policy::sidecars::Dependency;
use davit_shared::store::{self, ClaimRequest, Contents, LEASE, Lane, Limits, Outcome, Refused, Store};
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
/// On shutdown, work gets this long to finish, and then [`INTERRUPT_GRACE`] to reach a point where it can stop.
const FINISH_GRACE: Duration = Duration::from_secs(3);
const INTERRUPT_GRACE: Duration = Duration::from_secs(4);
const HAND_BACK_GRACE: Duration = Duration::from_secs(2);

/// How many deliveries may be in hand at once. The limit is far above what one receiver can tie up.
const DELIVERIES_AT_ONCE: usize = 256;
/// How many leases are claimed from one lane in one script, during which Redis does nothing else.
const CLAIMED_AT_ONCE: usize = 32;

pub struct Options {
    /// How many resources may be in hand at once, beside those that wait on a slow call or on their last write.
    pub concurrency: usize,
    /// With `--once`, how many resources the one batch holds.
    pub once: Option<usize>,
    /// How long this sidecar claims no task, after it has left a task to the other sidecars.
    pub task_pause: Duration,
}

/// What the engine runs, together with all that the work in one sidecar shares.
pub trait Controllers: Sized + Send + Sync + 'static {
    /// The names of the maintenance tasks that [`Self::reconcile`] can run.
    const TASKS: &[&str];

    fn store(&self) -> &Store;

    fn identity(&self) -> &SidecarIdentity;

    fn metrics(&self) -> &Metrics;

    fn options(&self) -> &Options;

    /// Works on one resource until there is nothing to do now. `None` if a failure has already ended the lease.
    fn reconcile(
        work: &mut Work<Self>,
        contents: Contents,
    ) -> impl Future<Output = Result<Option<Outcome>, WorkError>> + Send;

    /// Another sidecar has found that it cannot use `dependency`, or that it can again.
    fn check_soon(&self, dependency: Dependency);
}

#[derive(Default)]
struct Hints {
    arrived: Notify,
    /// Whether to renew the leases at once, because some holder, perhaps in this sidecar, has been interrupted.
    renew: AtomicBool,
}

pub struct Engine<C> {
    services: Arc<C>,
    holdings: Holdings<C>,
    hints: Arc<Hints>,
    /// Whether the last claim took all the resources that it might, so that more may be due.
    is_full: bool,
    _listener: Option<AbortOnDropHandle<()>>,
}

impl<C: Controllers> Engine<C> {
    pub fn new(services: Arc<C>, redis: RedisLink) -> Self {
        let (channel, engine) = (services.store().wake_channel(), Self::unsubscribed(services));
        let on_message = engine.hint_listener();
        let listener = tokio::spawn(async move { redis.listen(&channel, on_message).await });
        Self { _listener: Some(AbortOnDropHandle::new(listener)), ..engine }
    }

    /// Makes an engine that does not subscribe to Redis. Its only wake-ups are those given to its [`Self::hint_listener`].
    pub fn unsubscribed(services: Arc<C>) -> Self {
        let holdings = Holdings::new(services.clone());
        Self { holdings, services, hints: Arc::default(), is_full: false, _listener: None }
    }

    /// Returns the callback that takes the messages of the wake channel.
    pub fn hint_listener(&self) -> impl Fn(&str) + Send + Sync + use<C> {
        let (heard, services) = (self.hints.clone(), self.services.clone());
        move |interrupted| {
            if let Some(dependency) = Dependency::to_check(interrupted) {
                return services.check_soon(dependency);
            }
            heard.renew.fetch_or(!interrupted.is_empty(), Ordering::Relaxed);
            heard.arrived.notify_one();
        }
    }

    /// Works until `shutdown`, or with `--once` until its one batch is done. Only `--once` gives up
    /// on Redis; otherwise it waits for Redis to return.
    pub async fn run(mut self, shutdown: CancellationToken) -> Result<(), store::Error> {
        let result = match self.services.options().once {
            Some(batch) => self.run_once(batch, &shutdown).await,
            None => {
                self.run_for_ever(&shutdown).await;
                Ok(())
            }
        };
        self.wind_up().await;
        result
    }

    /// Upgrades what an earlier release has stored, or finishes an upgrade that was broken off.
    async fn migrate(&self) -> Result<(), store::Error> {
        tracing::info!("upgrading what an earlier release stored in Redis");
        self.services.store().migrate().await.inspect(|()| tracing::info!("the upgrade is done"))
    }

    async fn run_for_ever(&mut self, shutdown: &CancellationToken) {
        let mut redis_is_down = false;
        while !shutdown.is_cancelled() {
            let held = self.holdings.count();
            let limits = Limits {
                resources: self.holdings.free_places().min(CLAIMED_AT_ONCE),
                tasks: C::TASKS.len().saturating_sub(held.tasks),
                deliveries: DELIVERIES_AT_ONCE.saturating_sub(held.deliveries).min(CLAIMED_AT_ONCE),
            };
            let (limits, resumes_in) = self.holdings.pauses.narrow(limits);
            let pause = match self.claim(limits, shutdown).await {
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
            shutdown.run_until_cancelled(self.keep_leases(Instant::now() + pause)).await;
        }
    }

    async fn run_once(&mut self, batch: usize, shutdown: &CancellationToken) -> Result<(), store::Error> {
        let jobs = Limits { resources: batch, ..Limits::default() };
        let upkeep = Limits { resources: 0, tasks: C::TASKS.len(), deliveries: DELIVERIES_AT_ONCE };
        for limits in [jobs, upkeep] {
            self.claim(limits, shutdown).await?;
            if shutdown.run_until_cancelled(self.drain()).await.is_none() {
                break;
            }
        }
        Ok(())
    }

    /// Starts work on what is due, and says how long until something else will be.
    async fn claim(&mut self, limits: Limits, shutdown: &CancellationToken) -> Result<Duration, store::Error> {
        let request = ClaimRequest { sidecar: self.services.identity(), limits, tasks: C::TASKS, lease: LEASE };
        let (sent, claimed) = loop {
            match (Instant::now(), self.services.store().claim(&request).await) {
                (_, Err(error)) if error.refusal() == Some(Refused::Upgrading) => {
                    let Some(migrated) = shutdown.run_until_cancelled(self.migrate()).await else { return Err(error) };
                    migrated?;
                }
                (sent, claimed) => break (sent, claimed?),
            }
        };
        let until_due = claimed.next_due.map_or(Duration::MAX, |due| due.since(claimed.now));
        let resources = claimed.claims.iter().filter(|claim| claim.lease.lane() == Lane::Resources);
        self.is_full = resources.count() == limits.resources;
        self.services.metrics().claimed();
        self.holdings.take(claimed, sent);
        Ok(until_due)
    }

    /// Keeps the leases alive until there is a reason to claim: a hint, a free place for more work, or `until`.
    async fn keep_leases(&mut self, until: Instant) {
        let endings = self.holdings.endings.clone();
        loop {
            let next_renewal = self.holdings.next_renewal();
            let slow_calls_changed = self.holdings.slow_calls.changed();
            let has_reason = tokio::select! {
                // Ended work comes first, or a stream of hints would keep it counted against the concurrency.
                biased;
                () = self.holdings.reap() => true,
                () = self.hints.arrived.notified() => true,
                () = slow_calls_changed => true,
                () = endings.sent.notified(), if self.is_full => true,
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
            self.keep_leases(Instant::now() + LOOK_INTERVAL).await;
        }
    }

    async fn wind_up(&mut self) {
        if timeout(FINISH_GRACE, self.drain()).await.is_err() {
            tracing::info!("handing back the work in hand");
            self.holdings.interrupt_all();
            // Work that outlasts this grace is abandoned mid-call, which is as safe as a crash.
            let _ = timeout(INTERRUPT_GRACE, self.drain()).await;
        }
        let leave = async {
            self.holdings.abandon().await;
            self.services.store().sign_off(self.services.identity()).await
        };
        if !matches!(timeout(HAND_BACK_GRACE, leave).await, Ok(Ok(()))) {
            tracing::warn!("could not sign off; any leases will expire by themselves");
        }
    }
}
