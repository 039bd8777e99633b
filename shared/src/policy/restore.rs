//! What follows a restore of Redis from a backup. The nodes and the servers may be ahead of the records, and acting on
//! those records could destroy what is newer.
//!
//! So a restore is *pending* until an operator finishes it. Meanwhile nothing expires, no container that has no record is
//! stopped, and no server is given back. A resource that differs from its record is *on hold*: it takes no request, and
//! no sidecar works on it. Everything else runs as usual.

use super::kinds::{fleet, node_upkeep, replica};
use super::request::{self, Submission, Verb};
use super::transaction::{Depth, Handle, Transaction, keys, read, to_json};
use super::volumes::{self, newer};
use super::{queue, timer};
use crate::model::id::Id;
use crate::model::record::{Allocation, HoldReason, NodeName, Record, Ref, Stage};
use crate::model::refusal::{Refusal, Refused};
use crate::model::time::Moment;
use crate::model::vocabulary::Kind;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

const FIELD: &str = "restore";
const REPRIEVE_MS: u64 = 24 * 3600 * 1000;
const AWAITED: &str = "an operator to run `davit restore --finish`";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Restore {
    pub backup_at: Moment,
    pub restored_at: Moment,
    pub is_pending: bool,
}

/// One of the installation's containers, as its node lists it.
#[derive(Clone, Debug)]
pub struct SeenContainer {
    pub allocation: Id,
    /// A paused container counts as running.
    pub is_running: bool,
    pub is_paused: bool,
}

/// What the nodes hold.
#[derive(Debug, Default)]
pub struct Sightings {
    pub searched_nodes: BTreeSet<Id>,
    pub containers: BTreeMap<Ref, Vec<SeenContainer>>,
    /// The nodes that have a whole copy of each volume.
    pub volumes: BTreeMap<Ref, Vec<NodeName>>,
    /// The volumes that containers with no record mount.
    pub mounted_by_unknown: BTreeSet<Ref>,
}

impl Sightings {
    pub fn resources(&self) -> impl Iterator<Item = &Ref> {
        self.containers.keys().chain(self.volumes.keys())
    }

    fn container(&self, resource: &Ref, allocation: &Id) -> Option<&SeenContainer> {
        self.containers.get(resource)?.iter().find(|seen| seen.allocation == *allocation)
    }

    /// Whether the allocation had a container, which its node no longer has.
    pub fn is_gone(&self, resource: &Ref, allocation: &Allocation) -> bool {
        let had_container = allocation.progress.container_id.is_some() && allocation.progress.stage != Stage::Removing;
        had_container
            && self.searched_nodes.contains(&allocation.node.id)
            && self.container(resource, &allocation.id).is_none()
    }

    /// A node that has a copy of the volume which its record does not know of.
    fn unknown_copy(&self, volume: &Record) -> Option<&NodeName> {
        self.volumes.get(&volume.reference)?.iter().find(|node| volumes::copy_on(volume, &node.id).is_none())
    }

    /// Whether the volume has such a copy beside the one on record. Either may have the newest writes.
    pub fn has_diverged(&self, volume: &Record) -> bool {
        let mut nodes = self.volumes.get(&volume.reference).into_iter().flatten();
        let is_at_home = volumes::home(volume).is_some_and(|home| nodes.any(|node| node.id == home.node.id));
        is_at_home && self.unknown_copy(volume).is_some()
    }

    /// The node that a volume has moved to, or been restored to, since its record was written.
    pub fn new_home(&self, volume: &Record) -> Option<&NodeName> {
        self.unknown_copy(volume).filter(|_| !self.has_diverged(volume))
    }
}

pub fn last(tx: &Transaction) -> Option<Restore> {
    tx.field(keys::META, FIELD).json()
}

pub fn pending(tx: &Transaction) -> Option<Restore> {
    last(tx).filter(|restore| restore.is_pending)
}

/// Whether Redis has only the records that a sidecar and a gateway make by themselves.
pub fn is_empty(tx: &Transaction) -> bool {
    let is_unasked = |name: &str| [Kind::Task, Kind::Certificate].iter().any(|it| name.starts_with(&format!("{it}:")));
    tx.read(read!["HKEYS", keys::COUNTS]).list().iter().all(|name| is_unasked(name))
}

fn store(tx: &mut Transaction, restore: Restore) {
    tx.set_field(keys::META, FIELD, Some(to_json(&restore)));
    fleet::buying(tx).iter().for_each(|fleet| queue::wake_ref(tx, fleet));
}

pub fn begin(tx: &mut Transaction, backup_at: Moment) {
    store(tx, Restore { backup_at, restored_at: tx.now, is_pending: true });
}

pub fn finish(tx: &mut Transaction) {
    if let Some(restore) = pending(tx) {
        store(tx, Restore { is_pending: false, ..restore });
    }
}

/// Whether a pending restore has brought the record back. Its expiry, its idle rule and its limits may then be out of
/// date, so none of them is enforced.
pub fn is_doubtful(tx: &Transaction, record: &Record) -> bool {
    record.on_hold.is_some() || pending(tx).is_some_and(|restore| record.created_at <= restore.restored_at)
}

/// Whether a container's record is of no use for keeping its files: it has none, or is of a pool member that is on hold.
pub fn lacks_record(tx: &Transaction, resource: &Ref, allocation: &Id) -> bool {
    let record = tx.try_get(resource, Depth::Whole).ok().flatten();
    record.is_some_and(|it| tx[it].hidden && tx[it].on_hold.is_some())
        || node_upkeep::is_orphan(tx, resource, Some(allocation))
}

pub fn refusal_for_hold(record: &Record) -> Option<Refusal> {
    let Record { kind, name, on_hold, .. } = record;
    on_hold.map(|why| Refused::OnHold.because(format!("{kind} `{name}` waits for {AWAITED}, since {why}")))
}

/// Refuses a change to what is on hold, and the delete of a node or a fleet, which may have containers with no record.
pub fn check(tx: &Transaction, request: &Submission, record: Handle) -> Result<(), Refusal> {
    let Record { kind, name, .. } = &tx[record];
    let removes_machines = request.verb == Verb::Delete && matches!(kind, Kind::Node | Kind::Fleet) && !request.force;
    if removes_machines && pending(tx).is_some() {
        let why = format!("{kind} `{name}` may hold files that are newer than the backup, so it waits for {AWAITED}");
        return Err(Refused::OnHold.because(why));
    }
    refusal_for_hold(&tx[record]).map_or(Ok(()), Err)
}

fn allocations(tx: &Transaction, record: Handle) -> Vec<Allocation> {
    tx.body(record).allocations.values().filter_map(|stored| stored.parse()).collect()
}

fn difference(tx: &Transaction, handle: Handle, sightings: &Sightings) -> Option<HoldReason> {
    let record = &tx[handle];
    let (reference, mut seen) = (&record.reference, sightings.containers.get(&record.reference).into_iter().flatten());
    let mut nodes = record.groups.iter().filter(|group| !group.given_up).map(|group| &group.node.id);
    if record.as_sandbox().is_some_and(|sandbox| sandbox.member.is_some()) {
        Some(HoldReason::MayBeClaimed)
    } else if seen.any(|container| !tx.body(handle).allocations.contains_key(&container.allocation)) {
        Some(HoldReason::NewerContainer)
    } else if record.kind == Kind::Volume && sightings.unknown_copy(record).is_some() {
        Some(HoldReason::VolumeMoved)
    } else if sightings.mounted_by_unknown.contains(reference) {
        Some(HoldReason::VolumeMounted)
    } else if nodes.any(|node| !sightings.searched_nodes.contains(node)) {
        Some(HoldReason::NodeNotSearched)
    } else {
        let is_gone = allocations(tx, handle).iter().any(|held| sightings.is_gone(reference, held));
        is_gone.then_some(HoldReason::ContainerGone)
    }
}

/// Holds a resource together with its owner, and with that owner's replicas and volumes.
fn hold(tx: &mut Transaction, record: Handle, reason: HoldReason) {
    let owner = tx.owner(record).filter(|owner| !tx[*owner].is_deleted()).unwrap_or(record);
    let replicas = if tx[owner].kind == Kind::Service { replica::all(tx, owner) } else { Vec::new() };
    for held in [record, owner].into_iter().chain(replicas).chain(volumes::owned(tx, owner)) {
        if tx[held].on_hold.is_none() && !tx[held].finalized {
            tx[held].on_hold = Some(reason);
            tx[held].waiting_for = Some(AWAITED.into());
        }
    }
    newer::leave_pool(tx, owner);
}

/// The request that a user must have made since the backup, if a sandbox that was at rest is running.
fn missed_start(tx: &Transaction, sandbox: Handle, sightings: &Sightings) -> Option<Verb> {
    let verb = |held: Allocation| {
        let seen = sightings.container(&tx[sandbox].reference, &held.id).filter(|seen| seen.is_running)?;
        match held.progress.stage {
            Stage::Stopped | Stage::Exited => Some(Verb::Start),
            Stage::Paused if !seen.is_paused => Some(Verb::Resume),
            _ => None,
        }
    };
    let is_at_rest = tx[sandbox].kind == Kind::Sandbox && !tx[sandbox].is_to_run();
    is_at_rest.then(|| allocations(tx, sandbox).into_iter().find_map(verb)).flatten()
}

/// Sets one resource's record against the nodes.
pub fn compare(tx: &mut Transaction, resource: &Ref, sightings: &Sightings) {
    let Some(record) = tx.get_at(resource, Depth::Work).filter(|record| !tx[*record].is_deleted()) else { return };
    if let Some(reason) = difference(tx, record, sightings) {
        hold(tx, record, reason);
    } else if let Some(verb) = missed_start(tx, record, sightings) {
        request::order_because(tx, record, verb, Some("restore"), false);
    }
}

/// Gives a resource that is on hold the files that it has by now. The containers that had them must be gone.
pub fn catch_up(tx: &mut Transaction, resource: &Ref, sightings: &Sightings) {
    let record = tx.get_at(resource, Depth::Work).filter(|it| tx[*it].on_hold.is_some() && !tx[*it].is_deleted());
    if let Some((record, restore)) = record.zip(last(tx)) {
        newer::take_files(tx, record, sightings, restore.restored_at);
    }
}

pub fn release(tx: &mut Transaction, resource: &Ref) {
    let Some(record) = tx.get_at(resource, Depth::Work).filter(|record| tx[*record].on_hold.is_some()) else { return };
    tx[record].on_hold = None;
    tx[record].waiting_for = None;
    if tx[record].hidden && tx[record].kind == Kind::Sandbox {
        request::order(tx, record, Verb::Delete);
    }
    // What has changed since the backup was in use, so its old expiry must not delete the files that were just kept.
    tx[record].expires_at = tx[record].expires_at.map(|at| at.max(tx.now.plus_ms(REPRIEVE_MS)));
    match tx[record].idle_rule() {
        Some(_) => timer::touch(tx, record),
        None => timer::arm(tx, record),
    }
    queue::wake(tx, record);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::spec::{Admission, SandboxSpec, ScheduleSpec, Spec};
    use crate::model::vocabulary::Desired;
    use crate::policy::kinds::schedule::{self, Firing, Timer};
    use crate::policy::request::{Caller, Request};
    use crate::policy::testing::{NOW, code, installation, request};
    use crate::policy::volumes::volume::{Measured, measure};
    use serde_json::json;

    fn restored(tx: &mut Transaction, is_pending: bool) {
        let restore = Restore { backup_at: tx.now, restored_at: tx.now, is_pending };
        tx.assume(crate::policy::transaction::Read::field(keys::META, FIELD), &to_json(&restore));
    }

    #[test]
    fn a_sandbox_with_a_newer_container_takes_no_request_until_it_is_released() {
        let mut tx = installation();
        let sandbox = tx.ready_sandbox("a", json!({}));
        let newer = SeenContainer { allocation: "alloc_newer".into(), is_running: true, is_paused: false };
        let reference = tx[sandbox].reference.clone();
        let sightings = Sightings { containers: [(reference.clone(), vec![newer])].into(), ..Sightings::default() };
        compare(&mut tx, &reference, &sightings);
        assert_eq!(tx[sandbox].on_hold, Some(HoldReason::NewerContainer));
        assert_eq!(code(tx.act(Verb::Delete, sandbox)), Some(Refused::OnHold));
        request::order(&mut tx, sandbox, Verb::Delete);
        assert_eq!(tx[sandbox].desired, Desired::Running);
        release(&mut tx, &reference);
        assert_eq!(code(tx.act(Verb::Delete, sandbox)), None);
    }

    #[test]
    fn only_what_is_newer_than_a_pending_restore_expires() {
        let mut tx = installation();
        let older = tx.ready_sandbox("older", json!({"ttl": "1m"}));
        restored(&mut tx, true);
        tx.now = tx.now.plus_ms(1);
        let newer = tx.ready_sandbox("newer", json!({"ttl": "1m"}));
        tx.now = tx.now.plus_ms(60_000);
        [older, newer].into_iter().for_each(|sandbox| tx.fire_timer(sandbox));
        assert_eq!((tx[older].is_deleted(), tx[older].has_timer, tx[newer].is_deleted()), (false, true, true));
        restored(&mut tx, false);
        tx.fire_timer(older);
        assert!(tx[older].is_deleted());
    }

    #[test]
    fn a_volume_that_may_have_been_resized_stops_no_sandbox_while_the_restore_is_pending() {
        let mut tx = installation();
        let volumes = json!([{"name": "data", "path": "/data", "size": "10Mi"}]);
        let (sandbox, node) = (tx.ready_sandbox("a", json!({"volumes": volumes})), tx.healthy_node("n"));
        let volume = tx.run_on(sandbox, node)[0];
        let measured = Measured { volume: tx[volume].reference.clone(), bytes: 20 << 20, hard_limit: None };
        let node = tx[node].id.clone();
        let desired = [true, false].map(|is_pending| {
            restored(&mut tx, is_pending);
            measure(&mut tx, &node, &measured);
            tx[sandbox].desired.clone()
        });
        assert_eq!(desired, [Desired::Running, Desired::Stopped]);
    }

    #[test]
    fn a_schedule_replaces_no_run_from_the_backup_while_the_restore_is_pending() {
        let mut tx = installation();
        let spec = json!({"cron": "* * * * *", "overlap": "replace", "run": {"sandbox": {"image": "web"}}});
        let put = Request { admission: Admission::Schedule(Some(NOW)), ..request::<ScheduleSpec>("s", spec.clone()) };
        let (schedule, spec) = (tx.submit(&put).unwrap(), ScheduleSpec::from_stored(&spec.to_string()).unwrap());
        let record = tx[schedule].clone();
        let tick = |tx: &mut Transaction, minute: u64| {
            let (name, due_at) = (format!("run-{minute}"), NOW.plus_ms(minute * 60_000));
            let run = request::<SandboxSpec>(&name, json!({"image": "web"}));
            let timer = Timer { armed_for: due_at, due_at, next_at: Some(due_at.plus_ms(60_000)) };
            schedule::fire(tx, &Caller::admin(), &Firing { record: &record, spec: &spec, request: Some(run) }, timer)
                .unwrap();
            tx.find(&record.project, &Kind::Sandbox, &name).unwrap()
        };
        let first = tick(&mut tx, 0);
        let is_deleted = [(true, 1), (false, 2)].map(|(is_pending, minute)| {
            restored(&mut tx, is_pending);
            tick(&mut tx, minute);
            tx[first].is_deleted()
        });
        assert_eq!(is_deleted, [false, true]);
    }

    #[test]
    fn a_volume_has_moved_only_if_its_recorded_node_no_longer_has_it() {
        let mut tx = installation();
        let sandbox = tx.ready_sandbox("a", json!({"volumes": [{"name": "data", "path": "/data"}]}));
        let nodes = ["old", "new"].map(|name| tx.healthy_node(name));
        let volume = tx.run_on(sandbox, nodes[0])[0];
        let [old, new] = nodes.map(|node| NodeName { id: tx[node].id.clone(), name: tx[node].name.clone() });
        let found_on = |nodes: &[&NodeName]| {
            let copies = nodes.iter().copied().cloned().collect();
            let seen = Sightings { volumes: [(tx[volume].reference.clone(), copies)].into(), ..Sightings::default() };
            (seen.new_home(&tx[volume]).cloned(), seen.has_diverged(&tx[volume]))
        };
        assert_eq!(found_on(&[&old]), (None, false));
        assert_eq!(found_on(&[&new]), (Some(new.clone()), false));
        assert_eq!(found_on(&[&old, &new]), (None, true));
    }
}
