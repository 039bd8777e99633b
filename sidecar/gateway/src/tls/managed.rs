//! The certificates that come by ACME. Redis has them, and says which gateway orders each. This is the gateway's copy,
//! which it reads again on a hint, when a renewal is due, and each hour in case a hint was lost.

use super::{names, order};
use crate::Gateway;
use davit_acme::{Authority, Dns};
use davit_shared::model::record::{Challenge, Validity};
use davit_shared::model::spec::Host;
use davit_shared::model::time::Moment;
use davit_shared::policy::certificate::{Asker, HINT, Issued, Next, Subject, Wanted};
use rustls::sign::CertifiedKey;
use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;
use tokio::sync::{Notify, Semaphore};
use tokio::time::{Instant, sleep, timeout};

const AT_ONCE: Moment = Moment(0);
const PAGE: usize = 50;
const ORDERS_AT_ONCE: usize = 16;
/// A project whose names are slow to fail takes only some of the orders.
const PROJECT_ORDERS_AT_ONCE: usize = 4;
/// Anyone can ask for a challenge, and each asking is a read of Redis.
const CHALLENGES_READ_AT_ONCE: usize = 4;
const LONGEST_UNREAD: Duration = Duration::from_secs(3600);
const RECHECK: Duration = Duration::from_secs(5);
/// The pause after an order that another gateway took first, or that Redis did not answer for.
const AFTER_LOST_ORDER: Duration = Duration::from_secs(1);
const SLOW_RECHECK: Duration = Duration::from_secs(60);
/// The least time between rounds, each of which goes through every name.
const BETWEEN_ROUNDS: Duration = Duration::from_millis(20);
/// How long a handshake waits for its certificate to be read or issued.
const LONGEST_WAIT: Duration = Duration::from_secs(25);

pub struct Acme {
    pub authority: Authority,
    pub dns: Dns,
    /// The names that belong to no resource, beside those under the domain.
    pub own_names: Vec<Host>,
}

struct Slot {
    wanted: Wanted,
    certificate: Option<(Arc<CertifiedKey>, Validity)>,
    /// `None` until Redis has been read, and again after an order.
    next: Option<Next>,
    /// When Redis is next read, by Redis's clock.
    read_at: Moment,
    is_ordering: bool,
}

impl Slot {
    fn new(wanted: Wanted) -> Self {
        Self { wanted, certificate: None, next: None, read_at: AT_ONCE, is_ordering: false }
    }

    fn valid(&self, now: Moment) -> Option<Arc<CertifiedKey>> {
        self.certificate.as_ref().filter(|(_, validity)| validity.not_after > now).map(|(key, _)| key.clone())
    }

    fn is_coming(&self, now: Moment) -> bool {
        match self.next {
            Some(Next::LookAt(at)) => at < now + RECHECK,
            next => next != Some(Next::Forbidden),
        }
    }
}

pub struct Managed {
    pub(super) acme: Acme,
    slots: Mutex<HashMap<String, Slot>>,
    has_work: Notify,
    was_read: Notify,
    challenge_reads: Semaphore,
    /// When the gateway first had its routes, by Redis's clock.
    started_at: OnceLock<Moment>,
}

impl Managed {
    pub(super) fn new(acme: Acme) -> Self {
        let (slots, has_work, was_read, started_at) = Default::default();
        Self { acme, slots, has_work, was_read, started_at, challenge_reads: Semaphore::new(CHALLENGES_READ_AT_ONCE) }
    }

    fn slots(&self) -> MutexGuard<'_, HashMap<String, Slot>> {
        self.slots.lock().expect("no holder panics")
    }

    fn asker<'a>(&'a self, gateway: &'a Gateway) -> Asker<'a> {
        let started_at = self.started_at.get().copied().unwrap_or_default();
        Asker { gateway: &gateway.options.id, directory: &self.acme.authority.directory, started_at }
    }

    /// Has the loop look at the table's host names.
    pub fn wake(&self) {
        self.has_work.notify_one();
    }

    /// Takes a message from the routes' channel. Returns false if it is not about a certificate.
    pub fn take_hint(&self, message: &str) -> bool {
        let Some(name) = message.strip_prefix(HINT) else { return false };
        self.slots().get_mut(name).into_iter().for_each(|slot| slot.read_at = AT_ONCE);
        self.wake();
        true
    }

    /// How many certificates are being kept up, and when the first of them expires.
    pub fn held(&self) -> (usize, Option<Moment>) {
        let end =
            |slot: &Slot| Some(slot.certificate.as_ref().filter(|_| slot.next != Some(Next::Forbidden))?.1.not_after);
        let ends: Vec<_> = self.slots().values().filter_map(end).collect();
        (ends.len(), ends.into_iter().min())
    }

    /// The routes are read again before a name is given up on, since it may just have been added.
    async fn wanted(&self, gateway: &Gateway, host: &str) -> Option<Wanted> {
        let look = || names::wanted(gateway, &self.acme, host);
        if let Some(wanted) = look() {
            return Some(wanted);
        }
        gateway.schedule.catch_up_unless(|| look().is_some()).await;
        look()
    }

    /// Whether the name has a certificate, or is meant to have one.
    pub(super) async fn covers(&self, gateway: &Gateway, host: &str) -> bool {
        let Some(wanted) = self.wanted(gateway, host).await else { return false };
        let is_refused =
            |slot: &Slot| slot.next == Some(Next::Forbidden) && slot.valid(gateway.schedule.now()).is_none();
        !self.slots().get(&wanted.name).is_some_and(is_refused)
    }

    /// The certificate for a host name. One that is on its way is waited for.
    pub(super) async fn certificate(&self, gateway: &Gateway, host: &str) -> Option<Arc<CertifiedKey>> {
        let wanted = self.wanted(gateway, host).await?;
        let wait = async {
            loop {
                let (was_read, now) = (self.was_read.notified(), gateway.schedule.now());
                {
                    let mut slots = self.slots();
                    let slot = slots.entry(wanted.name.clone()).or_insert_with(|| {
                        self.wake();
                        Slot::new(wanted.clone())
                    });
                    if slot.valid(now).is_some() || !slot.is_coming(now) {
                        return slot.valid(now);
                    }
                }
                was_read.await;
            }
        };
        timeout(LONGEST_WAIT, wait).await.ok()?
    }

    /// The challenge that any gateway has open for a host name.
    pub(super) async fn challenge(&self, gateway: &Gateway, host: &str) -> Option<Challenge> {
        let wanted = self.wanted(gateway, host).await.filter(|wanted| wanted.name == host)?;
        let _turn = self.challenge_reads.acquire().await;
        gateway.api.store.challenge(&wanted).await.ok()?
    }

    /// Has a slot for each name that is wanted, and for no other.
    fn follow_table(&self, gateway: &Gateway) {
        let (ahead, mut slots) = (names::wanted_ahead(gateway, &self.acme), self.slots());
        let visited = slots.values().filter(|slot| !matches!(slot.wanted.subject, Subject::Host(_)));
        let visited: Vec<_> =
            visited.filter_map(|slot| names::wanted(gateway, &self.acme, &slot.wanted.name)).collect();
        let mut former = std::mem::take(&mut *slots);
        for wanted in ahead.into_iter().chain(visited) {
            slots.entry(wanted.name.clone()).or_insert_with(|| match former.remove(&wanted.name) {
                Some(slot) if slot.wanted == wanted => slot,
                Some(Slot { certificate, is_ordering, .. }) => Slot { certificate, is_ordering, ..Slot::new(wanted) },
                None => Slot::new(wanted),
            });
        }
    }

    fn note(&self, gateway: &Gateway, wanted: &Wanted, next: Next, issued: Option<Issued>) {
        let opened = issued.map(|it| order::open(gateway, wanted, &it).map(|key| (key, it.validity))).transpose();
        let (now, mut slots) = (gateway.schedule.now(), self.slots());
        let Some(slot) = slots.get_mut(&wanted.name).filter(|slot| slot.wanted == *wanted) else { return };
        // A hint that came during the read may be of a later change.
        if slot.read_at != AT_ONCE {
            slot.read_at = match next {
                Next::LookAt(at) if opened.is_ok() => at.min(now + LONGEST_UNREAD),
                Next::LookAt(_) | Next::Forbidden => now + SLOW_RECHECK,
                Next::Order | Next::Await => now + RECHECK,
            };
        }
        slot.next = Some(next);
        match opened {
            Ok(certificate) => slot.certificate = certificate.or(slot.certificate.take()),
            Err(error) => {
                tracing::error!(name = wanted.name, error = format!("{error:#}"), "cannot open a certificate")
            }
        }
    }

    /// The names that are due to be read. Each is read again soon, unless the read says otherwise.
    fn take_due(&self, now: Moment) -> Vec<Wanted> {
        let take = |slot: &mut Slot| {
            slot.read_at = now + RECHECK;
            slot.wanted.clone()
        };
        self.slots().values_mut().filter(|slot| slot.read_at <= now).map(take).collect()
    }

    async fn read_due(&self, gateway: &Gateway) {
        for page in self.take_due(gateway.schedule.now()).chunks(PAGE) {
            // The loop that reads the routes logs a failure of Redis.
            let Ok(read) = gateway.api.store.certificates(page, self.asker(gateway)).await else { return };
            for (wanted, found) in page.iter().zip(read) {
                let (next, issued) = found.unwrap_or((Next::Forbidden, None));
                self.note(gateway, wanted, next, issued);
            }
            self.was_read.notify_waiters();
        }
    }

    /// Marks the names that are to be ordered now. The operator's come first.
    fn take_orders(&self) -> Vec<Wanted> {
        let mut slots = self.slots();
        let mut busy: Vec<_> =
            slots.values().filter(|slot| slot.is_ordering).map(|slot| slot.wanted.project()).collect();
        let mut due: Vec<_> = slots.values_mut().filter(|it| it.next == Some(Next::Order) && !it.is_ordering).collect();
        due.sort_by_cached_key(|slot| (slot.wanted.subject != Subject::Own, !slot.wanted.project().is_default()));
        let mut taken = Vec::new();
        for slot in due {
            let project = slot.wanted.project();
            if busy.len() < ORDERS_AT_ONCE && busy.iter().filter(|it| **it == project).count() < PROJECT_ORDERS_AT_ONCE
            {
                slot.is_ordering = true;
                busy.push(project);
                taken.push(slot.wanted.clone());
            }
        }
        taken
    }

    async fn order(gateway: Arc<Gateway>, wanted: Wanted) {
        let managed = gateway.options.tls.managed.as_ref().expect("only a gateway with ACME orders");
        let was_made = order::run(&gateway, &managed.acme, &wanted, managed.asker(&gateway)).await;
        if let Some(slot) = managed.slots().get_mut(&wanted.name) {
            slot.is_ordering = false;
            slot.next = None;
            slot.read_at = if was_made { AT_ONCE } else { slot.read_at.min(gateway.schedule.now() + AFTER_LOST_ORDER) };
        }
        managed.wake();
    }

    pub(super) async fn run(&self, gateway: &Arc<Gateway>) -> Infallible {
        // The others take over the order of a gateway that has not reported.
        while !gateway.schedule.has_routes() {
            sleep(BETWEEN_ROUNDS).await;
        }
        self.started_at.get_or_init(|| gateway.schedule.now());
        let mut followed = None::<Instant>;
        loop {
            let is_stale = followed.is_none_or(|at| at.elapsed() >= SLOW_RECHECK);
            if gateway.table.hosts_changed.swap(false, Ordering::Relaxed) || is_stale {
                self.follow_table(gateway);
                followed = Some(Instant::now());
            }
            self.read_due(gateway).await;
            if !gateway.shutdown.is_cancelled() {
                // Shutdown waits for an order as for a connection, so that a certificate that was issued is stored.
                for wanted in self.take_orders() {
                    gateway.connections.spawn(Self::order(gateway.clone(), wanted));
                }
            }
            sleep(BETWEEN_ROUNDS).await;
            let soonest = self.slots().values().map(|slot| slot.read_at).min();
            // Redis's clock may jump, so the wait is never long.
            let pause = soonest.map_or(RECHECK, |at| at.since(gateway.schedule.now()).min(RECHECK));
            let _ = timeout(pause, self.has_work.notified()).await;
        }
    }
}
