//! One route, and the choice of a backend for a request.

use crate::Gateway;
use crate::backend::Backend;
use crate::load::{self, Load};
use crate::refusal::Refusal;
use crate::sync::INTERVAL;
use davit_shared::model::record::Ref;
use davit_shared::model::spec::Protocol;
use davit_shared::model::vocabulary::Kind;
use davit_shared::store::{Activity, Audience, BackendRecord, Readiness, Refused, Route};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, RwLock, Weak};
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

/// The most requests that may wait for a route's container, so that a container that is down cannot use up the
/// gateway's memory.
const MAX_HELD: usize = 1000;
/// How often routes are read while requests are held, in case hints are not arriving.
const HELD_RECHECK: Duration = Duration::from_millis(250);

#[derive(Default)]
struct Current {
    /// `None` once the route is deleted.
    route: Option<Arc<Route>>,
    backends: Vec<Arc<Backend>>,
}

pub struct Entry {
    pub resource: Ref,
    /// The kind in `resource`, which would otherwise be parsed several times for each request.
    pub kind: Kind,
    /// Whether this entry is among those that the next report calls active.
    pub is_listed: AtomicBool,
    current: RwLock<Current>,
    changed: Notify,
    visits: AtomicUsize,
    /// The route's `reports_load`, which is read with no lock at each request.
    reports_load: AtomicBool,
    load: Load,
    turn: AtomicUsize,
    /// How many times waking the resource has been refused since its route last changed.
    refused_wakings: AtomicUsize,
}

impl Entry {
    pub fn new(resource: Ref) -> Self {
        let (is_listed, current, changed, visits, reports_load, load, turn, refused_wakings) = Default::default();
        Self {
            kind: resource.kind(),
            resource,
            is_listed,
            current,
            changed,
            visits,
            reports_load,
            load,
            turn,
            refused_wakings,
        }
    }

    pub fn route(&self) -> Option<Arc<Route>> {
        self.current.read().expect("no holder panics").route.clone()
    }

    /// Answers with the backends that no request can get from now on.
    pub fn replace(
        &self,
        mut route: Option<Route>,
        backend: impl Fn(&BackendRecord, &[Arc<Backend>]) -> Arc<Backend>,
    ) -> Vec<Arc<Backend>> {
        let current = &mut *self.current.write().expect("no holder panics");
        self.reports_load.store(route.as_ref().is_some_and(|route| route.reports_load), Ordering::Relaxed);
        let records = route.as_mut().map(|route| std::mem::take(&mut route.backends)).unwrap_or_default();
        let backends = records.iter().map(|record| backend(record, &current.backends)).collect();
        let mut dropped = std::mem::replace(current, Current { route: route.map(Arc::new), backends }).backends;
        dropped.retain(|old| !current.backends.iter().any(|new| Arc::ptr_eq(old, new)));
        self.refused_wakings.store(0, Ordering::Relaxed);
        self.changed.notify_waiters();
        dropped
    }

    pub fn refuse_waking(&self) {
        self.refused_wakings.fetch_add(1, Ordering::Relaxed);
        self.changed.notify_waiters();
    }

    /// Whether a backend serves HTTP on the port. During a deploy, the route's own ports do not say.
    pub fn serves_http(&self, port: Option<u16>) -> bool {
        let backends = &self.current.read().expect("no holder panics").backends;
        backends
            .iter()
            .filter_map(|backend| backend.published_port(port))
            .any(|published| published.protocol != Protocol::Tcp)
    }

    /// Whether ports that were not declared are served too, through the container's guest.
    pub fn serves_any_port(&self) -> bool {
        self.kind == Kind::Sandbox
    }

    /// Whether a request for this port needs a token. Being public opens only the ports that were declared.
    pub fn needs_token(&self, route: &Route, port: Option<u16>) -> bool {
        let is_undeclared = self.serves_any_port() && port.is_some() && !route.declares_http(port);
        route.access == Audience::Token || is_undeclared && !route.opens_all_ports
    }

    fn measured_load(&self) -> Option<&Load> {
        self.reports_load.load(Ordering::Relaxed).then_some(&self.load)
    }

    /// What to report of a route that has had requests.
    pub fn take_activity(&self) -> Activity {
        let in_flight = self.measured_load().and_then(|load| load.take_mean(self.visits.load(Ordering::SeqCst)));
        Activity { resource: self.resource.clone(), in_flight }
    }

    /// Takes back an activity that could not be reported.
    pub fn put_back(&self, activity: &Activity) {
        self.load.put_back(activity.in_flight);
    }

    /// Whether the next report must have this route too, even if no request comes.
    pub fn stays_active(&self) -> bool {
        self.visits.load(Ordering::SeqCst) > 0 || self.measured_load().is_some_and(Load::is_unreported)
    }

    /// How often the route's activity is reported: often enough that it is never taken for idle while it has requests.
    pub fn report_interval(&self) -> Duration {
        let Some(route) = self.route() else { return INTERVAL };
        if route.standing == Readiness::Asleep {
            return HELD_RECHECK;
        }
        let for_idleness = route.idle_after.map_or(INTERVAL, |after| Duration::from_millis(after / 4));
        if route.reports_load { for_idleness.min(load::REPORT_INTERVAL) } else { for_idleness }
    }

    /// Picks the backend with the fewest requests, and among equals the next in turn. A backend that has just failed is
    /// a last resort.
    fn pick(&self, port: Option<u16>, tried: &[Weak<Backend>]) -> Result<Arc<Backend>, NoBackend> {
        let Current { route, backends } = &*self.current.read().expect("no holder panics");
        let (earlier, later) = backends.split_at(self.turn.fetch_add(1, Ordering::Relaxed) % backends.len().max(1));
        let is_untried = |backend: &&Arc<Backend>| tried.iter().all(|other| other.as_ptr() != Arc::as_ptr(backend));
        let is_any_port = self.serves_any_port() && port.is_some();
        let mut fitting =
            later.iter().chain(earlier).filter(|backend| is_any_port || backend.published_port(port).is_some());
        let best =
            fitting.clone().filter(is_untried).min_by_key(|backend| (backend.is_suspect(), Arc::strong_count(backend)));
        best.cloned().ok_or_else(|| NoBackend { route: route.clone(), all_failed: fitting.next().is_some() })
    }
}

/// Why no backend could be picked.
struct NoBackend {
    route: Option<Arc<Route>>,
    /// Whether there are backends for the port, and each has been tried.
    all_failed: bool,
}

/// One request or connection, for as long as it lasts. It is activity, and keeps its route awake.
pub struct ActiveRequest {
    pub entry: Arc<Entry>,
    pub port: Option<u16>,
}

impl ActiveRequest {
    pub fn begin(gateway: &Gateway, entry: Arc<Entry>, port: Option<u16>) -> Self {
        let before = entry.visits.fetch_add(1, Ordering::SeqCst);
        entry.measured_load().inspect(|load| load.count(before));
        gateway.table.note_active(&entry, &gateway.schedule);
        Self { entry, port }
    }

    /// Picks a backend that is not among `tried`. If the route has no backend at all but expects one, the visit waits.
    /// The backends that were tried are held only weakly, since a replacement may have to wait for them to be drained.
    pub async fn backend(&self, gateway: &Gateway, tried: &[Weak<Backend>]) -> Result<Arc<Backend>, Refusal> {
        match self.entry.pick(self.port, tried) {
            Ok(backend) => Ok(backend),
            Err(_) => Box::pin(self.wait_for_backend(gateway, tried)).await,
        }
    }

    async fn wait_for_backend(&self, gateway: &Gateway, tried: &[Weak<Backend>]) -> Result<Arc<Backend>, Refusal> {
        let (entry, schedule) = (&self.entry, &gateway.schedule);
        let (deadline, refused) =
            (Instant::now() + gateway.options.hold_timeout, entry.refused_wakings.load(Ordering::Relaxed));
        // A sync wakes a resource that is asleep, and keeps one that has only just been started or replaced from being
        // refused.
        if refused == 0 && entry.route().is_some_and(|route| route.standing == Readiness::Asleep) {
            schedule.sync_within(Duration::ZERO);
        }
        schedule.catch_up().await;
        loop {
            let changed = entry.changed.notified();
            let NoBackend { route, all_failed } = match entry.pick(self.port, tried) {
                Ok(backend) => return Ok(backend),
                Err(lack) => lack,
            };
            let route = route.ok_or(Refusal::UnknownHost)?;
            match route.standing {
                _ if all_failed => return Err(Refusal::Unreachable),
                Readiness::Closed => return Err(Refusal::NotRunning(route.state.clone())),
                _ if entry.refused_wakings.load(Ordering::Relaxed) > refused => return Err(Refusal::OverQuota),
                _ if schedule.is_cut_off() || entry.visits.load(Ordering::Relaxed) > MAX_HELD => {
                    return Err(Refusal::NotReady);
                }
                _ if Instant::now() >= deadline => return Err(Refusal::NotReady),
                _ => schedule.sync_within(HELD_RECHECK),
            }
            if route.auto_resumes {
                let woken = gateway.api.store.wake_for_request(&entry.resource).await;
                if woken.is_err_and(|error| error.refusal() == Some(Refused::QuotaExceeded)) {
                    return Err(Refusal::OverQuota);
                }
            }
            let _ = timeout_at(deadline.min(Instant::now() + HELD_RECHECK), changed).await;
        }
    }
}

impl Drop for ActiveRequest {
    fn drop(&mut self) {
        let before = self.entry.visits.fetch_sub(1, Ordering::SeqCst);
        self.entry.measured_load().inspect(|load| load.count(before));
    }
}
