//! The loop that reads routes from Redis. A request for a published port never talks to Redis: at most it asks for the
//! next round to come sooner.

use crate::Gateway;
use crate::ports::Listeners;
use crate::tls::Managed;
use davit_shared::model::id::Id;
use davit_shared::model::time::Moment;
use davit_shared::store::topology::Topology;
use davit_shared::store::{self, Activity, GatewayReport, Store};
use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout, timeout_at};

/// The longest time between rounds, since hints may be lost. Scripts take a gateway for dead after three such intervals
/// of silence.
pub const INTERVAL: Duration = Duration::from_secs(5);
const AFTER_REDIS_ERROR: Duration = Duration::from_millis(500);
/// How long routes are served without Redis, after which a host port may be another tenant's. It is an hour, less time
/// for a round that is under way.
const ROUTES_TRUSTED: Duration = Duration::from_secs(59 * 60);
/// Requests that miss in the table cost Redis a round this often at most.
const MISS_INTERVAL: Duration = Duration::from_millis(25);
/// Requests are held through a failure of Redis that is shorter than this.
const OUTAGE: Duration = Duration::from_secs(5);
const MISS_PATIENCE: Duration = Duration::from_secs(1);
const REPORTED_AT_ONCE: usize = 50;

#[derive(Clone, Copy, Default)]
struct Rounds {
    /// When the last round that succeeded began.
    confirmed: Option<Instant>,
    failing_since: Option<Instant>,
}

/// When the loop next runs, and how it last went.
pub struct SyncSchedule {
    /// When the last round began, and when the next is to.
    times: Mutex<(Instant, Instant)>,
    sooner: Notify,
    rounds: watch::Sender<Rounds>,
    /// Redis's clock less this machine's, in milliseconds.
    skew: AtomicI64,
}

impl Default for SyncSchedule {
    fn default() -> Self {
        let (sooner, rounds, skew) = Default::default();
        Self { times: Mutex::new((Instant::now(), Instant::now())), sooner, rounds, skew }
    }
}

impl SyncSchedule {
    /// Makes the next round begin no later than `interval` after the last round began.
    pub fn sync_within(&self, interval: Duration) {
        let (last, next) = &mut *self.times.lock().expect("no holder panics");
        if *last + interval < *next {
            *next = *last + interval;
            self.sooner.notify_one();
        }
    }

    /// Waits until the table has all that was written before now, unless Redis is failing.
    pub async fn catch_up(&self) {
        self.catch_up_unless(|| false).await;
    }

    /// As [`Self::catch_up`], but no longer than it takes until `is_enough`.
    pub async fn catch_up_unless(&self, is_enough: impl Fn() -> bool) {
        let (asked, mut rounds) = (Instant::now(), self.rounds.subscribe());
        if is_enough() {
            return;
        }
        self.sync_within(MISS_INTERVAL);
        let is_over =
            |rounds: &Rounds| rounds.failing_since.is_some() || rounds.confirmed.is_some_and(|began| began >= asked);
        let _ = timeout(MISS_PATIENCE, rounds.wait_for(|rounds| is_over(rounds) || is_enough())).await;
    }

    pub fn is_cut_off(&self) -> bool {
        self.rounds.borrow().failing_since.is_some_and(|since| since.elapsed() >= OUTAGE)
    }

    pub fn has_routes(&self) -> bool {
        self.rounds.borrow().confirmed.is_some()
    }

    pub fn now(&self) -> Moment {
        Moment(Moment::now().0 + self.skew.load(Ordering::Relaxed))
    }

    async fn next_round(&self) -> Instant {
        let next = || self.times.lock().expect("no holder panics").1;
        while next() > Instant::now() && timeout_at(next(), self.sooner.notified()).await.is_ok() {}
        let mut times = self.times.lock().expect("no holder panics");
        let began = Instant::now();
        *times = (began, began + INTERVAL);
        began
    }
}

struct Follower<'a> {
    gateway: &'a Gateway,
    store: &'a Store,
    id: &'a str,
    installation: Option<Id>,
    /// The table has every route as of this version. At 0 the table is read whole, and routes that are not found are
    /// dropped.
    seen: u64,
}

pub async fn run(gateway: &Arc<Gateway>, store: &Store, topology: &Topology, id: &str) -> Infallible {
    let (schedule, mut listeners) = (&gateway.schedule, Listeners::default());
    let mut follower = Follower { gateway, store, id, installation: None, seen: 0 };
    let (mut swept, mut redirects) = (Instant::now(), 0);
    loop {
        let began = schedule.next_round().await;
        let (active, activity) = gateway.table.take_active(schedule);
        let outcome = follower.round(&activity).await;
        if std::mem::replace(&mut redirects, topology.redirects()) != redirects {
            follower.seen = 0;
            schedule.sync_within(Duration::ZERO);
        }
        listeners.follow(gateway);
        if gateway.table.hosts_changed.load(Ordering::Relaxed) {
            gateway.options.tls.managed.iter().for_each(Managed::wake);
        }
        if swept.elapsed() >= INTERVAL {
            gateway.tunnels.close_unused();
            gateway.guests.close_unused();
            swept = began;
        }
        let Err(error) = outcome else {
            if schedule
                .rounds
                .send_replace(Rounds { confirmed: Some(began), failing_since: None })
                .failing_since
                .is_some()
            {
                tracing::info!("Redis is back");
            }
            continue;
        };
        let before = *schedule.rounds.borrow();
        let confirmed = before.confirmed.filter(|at| at.elapsed() < ROUTES_TRUSTED);
        schedule.rounds.send_replace(Rounds { confirmed, failing_since: before.failing_since.or(Some(began)) });
        if before.failing_since.is_none() {
            tracing::error!(%error, "cannot read the routes; serving those that were last read");
        }
        if confirmed.is_none() {
            gateway.table.keep_only(&HashSet::new());
        }
        // A failover may have undone what was read.
        follower.seen = 0;
        for (entry, activity) in active.iter().zip(&activity) {
            entry.put_back(activity);
            gateway.table.note_active(entry, schedule);
        }
        sleep(AFTER_REDIS_ERROR).await;
        schedule.sync_within(Duration::ZERO);
    }
}

impl Follower<'_> {
    async fn round(&mut self, active: &[Activity]) -> Result<(), store::Error> {
        let Gateway { table, schedule, options, .. } = self.gateway;
        let (mut cursor, mut found, mut batches) = (self.seen, HashSet::new(), active.chunks(REPORTED_AT_ONCE));
        loop {
            let report = GatewayReport {
                version: env!("CARGO_PKG_VERSION").into(),
                domain: options.domain.as_ref().map(|domain| domain.host.to_string()),
                tcp_host: options.forwarding.as_ref().map(|forwarding| forwarding.host.clone()),
                tcp_address: options.forwarding.as_ref().map(|forwarding| forwarding.address),
                seen: self.seen,
                busy: table.busy(),
            };
            let batch = batches.next().unwrap_or_default();
            let mut page = self.store.sync_gateway(self.id, &report, cursor, batch).await?;
            schedule.skew.store(page.now.0 - Moment::now().0, Ordering::Relaxed);
            let is_another = std::mem::replace(&mut self.installation, page.installation) != self.installation;
            if cursor > 0 && (is_another || page.cursor < cursor) {
                (self.seen, cursor) = (0, 0);
                found.clear();
                continue;
            }
            found.extend(page.changes.iter().filter(|_| self.seen == 0).map(|change| change.resource.clone()));
            if let Ok(keyring) = &self.gateway.api.keyring {
                let routes = page.changes.iter_mut().filter_map(|change| change.route.as_mut());
                routes.for_each(|route| crate::e2b::add_traffic_tokens(route, keyring));
            }
            table.apply(page.changes, &page.nodes, schedule);
            page.unwoken.iter().for_each(|resource| table.refuse_waking(resource));
            cursor = page.cursor;
            if page.more || batches.len() > 0 {
                continue;
            }
            if self.seen == 0 {
                table.keep_only(&found);
            }
            if std::mem::replace(&mut self.seen, cursor) != cursor && page.awaited {
                schedule.sync_within(Duration::ZERO);
            }
            return Ok(());
        }
    }
}
