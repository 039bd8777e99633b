//! Every route, by the names and the ports that lead to it.

use crate::backend::Backend;
use crate::entry::Entry;
use crate::sync::SyncSchedule;
use davit_runtime::KnownNode;
use davit_shared::model::domain::{Domain, label};
use davit_shared::model::id::Id;
use davit_shared::model::record::{ConnectionInfo, Ref};
use davit_shared::store::{Activity, Audience, BackendRecord, Route, RouteChange};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, RwLock, Weak};

#[derive(Clone, PartialEq, Eq, Hash)]
enum RouteKey {
    Label(String),
    Host(String),
    Port(u16),
}

/// A route, and the container's port. With no port, the container's first that speaks HTTP is meant.
pub type Destination = (Arc<Entry>, Option<u16>);

#[derive(Default)]
struct Index {
    entries: HashMap<Ref, Arc<Entry>>,
    doors: HashMap<RouteKey, Destination>,
}

#[derive(Default)]
pub struct Table {
    index: RwLock<Index>,
    /// The backends that have left their routes. Each request in flight holds its backend, so these last exactly as
    /// long as their requests.
    leaving: Mutex<Vec<(Id, Weak<Backend>)>>,
    /// The entries that have had requests since the last report.
    active: Mutex<Vec<Arc<Entry>>>,
    pub ports_changed: AtomicBool,
    pub hosts_changed: AtomicBool,
}

fn doors(route: &Route) -> Vec<(RouteKey, Option<u16>)> {
    let named = route.hosts.iter().cloned().map(RouteKey::Host);
    let named = named.chain([RouteKey::Label(label(&route.project, &route.kind, &route.id, &route.name))]);
    let ports = route.gateway_ports.iter().map(|(inner, outer)| (RouteKey::Port(*outer), Some(*inner)));
    named.filter(|_| route.access != Audience::Internal).map(|route_key| (route_key, None)).chain(ports).collect()
}

impl Table {
    fn open(&self, route_key: &RouteKey) -> Option<Destination> {
        self.index.read().expect("no holder panics").doors.get(route_key).cloned()
    }

    /// A generated name is never looked for among the host names that services ask for.
    pub fn by_host(&self, host: &str, domain: Option<&Domain>) -> Option<Destination> {
        match domain.and_then(|domain| domain.split(host)) {
            Some((label, port)) => Some((self.by_label(label)?, port)),
            None => self.open(&RouteKey::Host(host.into())),
        }
    }

    pub fn by_label(&self, label: &str) -> Option<Arc<Entry>> {
        Some(self.open(&RouteKey::Label(label.into()))?.0)
    }

    /// `None` if there are more than `limit`.
    pub fn all_routes(&self, limit: usize) -> Option<Vec<Arc<Route>>> {
        let entries = &self.index.read().expect("no holder panics").entries;
        (entries.len() <= limit).then(|| entries.values().filter_map(|entry| entry.route()).collect())
    }

    pub fn by_port(&self, port: u16) -> Option<Destination> {
        self.open(&RouteKey::Port(port))
    }

    pub fn len(&self) -> usize {
        self.index.read().expect("no holder panics").entries.len()
    }

    /// The host names that resources have asked for.
    pub fn hosts(&self) -> Vec<String> {
        let doors = &self.index.read().expect("no holder panics").doors;
        doors.keys().filter_map(|key| if let RouteKey::Host(host) = key { Some(host.clone()) } else { None }).collect()
    }

    pub fn ports(&self) -> HashSet<u16> {
        let index = self.index.read().expect("no holder panics");
        index
            .doors
            .keys()
            .filter_map(|route_key| if let RouteKey::Port(port) = route_key { Some(*port) } else { None })
            .collect()
    }

    pub fn apply(&self, changes: Vec<RouteChange>, nodes: &BTreeMap<Id, ConnectionInfo>, schedule: &Arc<SyncSchedule>) {
        let nodes: HashMap<_, _> =
            nodes.iter().filter_map(|(id, connection)| Some((id, Arc::new(KnownNode::by(id, connection)?)))).collect();
        for RouteChange { resource, route } in changes {
            let reuse = |record: &BackendRecord, held: &[Arc<Backend>]| {
                let node = nodes.get(&record.node).cloned();
                let same = held.iter().find(|backend| backend.is(record, node.as_deref())).cloned();
                same.unwrap_or_else(|| Backend::new(record.clone(), node, schedule.clone()))
            };
            self.replace(resource, route, reuse);
        }
    }

    pub fn keep_only(&self, kept: &HashSet<Ref>) {
        let all: Vec<_> = self.index.read().expect("no holder panics").entries.keys().cloned().collect();
        for resource in all.into_iter().filter(|resource| !kept.contains(resource)) {
            self.replace(resource, None, |_, _| unreachable!("no route has no backends"));
        }
    }

    fn replace(
        &self,
        resource: Ref,
        route: Option<Route>,
        backend: impl Fn(&BackendRecord, &[Arc<Backend>]) -> Arc<Backend>,
    ) {
        let index = &mut *self.index.write().expect("no holder panics");
        let entry = index.entries.remove(&resource).unwrap_or_else(|| Arc::new(Entry::new(resource.clone())));
        let [old, new] = [entry.route().as_deref(), route.as_ref()].map(|route| route.map(doors).unwrap_or_default());
        if old != new {
            for (route_key, _) in old.iter().chain(&new) {
                match route_key {
                    RouteKey::Port(_) => self.ports_changed.store(true, Ordering::Relaxed),
                    RouteKey::Host(_) => self.hosts_changed.store(true, Ordering::Relaxed),
                    RouteKey::Label(_) => {}
                }
            }
        }
        for (route_key, _) in old {
            // A route that replaces this one under the same name may have been read first.
            if index.doors.get(&route_key).is_some_and(|(holder, _)| Arc::ptr_eq(holder, &entry)) {
                index.doors.remove(&route_key);
            }
        }
        index.doors.extend(new.into_iter().map(|(route_key, port)| (route_key, (entry.clone(), port))));
        if route.is_some() {
            index.entries.insert(resource, entry.clone());
        }
        let dropped = entry.replace(route, backend);
        let in_use = dropped.iter().filter(|backend| backend.retire());
        self.leaving.lock().expect("no holder panics").extend(in_use.map(|it| (it.id().clone(), Arc::downgrade(it))));
    }

    pub fn busy(&self) -> BTreeMap<Id, bool> {
        let mut leaving = self.leaving.lock().expect("no holder panics");
        leaving.retain(|(_, backend)| backend.strong_count() > 0);
        leaving.iter().map(|(id, _)| (id.clone(), true)).collect()
    }

    pub fn refuse_waking(&self, resource: &Ref) {
        self.index.read().expect("no holder panics").entries.get(resource).inspect(|entry| entry.refuse_waking());
    }

    pub fn note_active(&self, entry: &Arc<Entry>, schedule: &SyncSchedule) {
        if !entry.is_listed.load(Ordering::SeqCst) && !entry.is_listed.swap(true, Ordering::SeqCst) {
            self.active.lock().expect("no holder panics").push(entry.clone());
            schedule.sync_within(entry.report_interval());
        }
    }

    /// Takes the active entries, and what to report of each.
    pub fn take_active(&self, schedule: &SyncSchedule) -> (Vec<Arc<Entry>>, Vec<Activity>) {
        let active = std::mem::take(&mut *self.active.lock().expect("no holder panics"));
        let take = |entry: &Arc<Entry>| {
            entry.is_listed.store(false, Ordering::SeqCst);
            let activity = entry.take_activity();
            if entry.stays_active() {
                self.note_active(entry, schedule);
            }
            activity
        };
        let activity = active.iter().map(take).collect();
        (active, activity)
    }
}
