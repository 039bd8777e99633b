//! Replicas. Each is a resource of its own, made and retired by its service's holder, and never changed: a new revision,
//! a migration or a death gives its index a new replica. An index's volumes are in its service's `homes`.

use super::service::{self, NewReplica};
use super::{Rules, fleet, node, revisions};
use crate::model::api::Failure;
use crate::model::id::Id;
use crate::model::record::{
    Condition, FreeCapacity, Group, GroupVolumes, HomeRecord, LastReplica, NodeStanding, Record, ReplicaBase,
    ReplicaRecord, ReplicaView,
};
use crate::model::spec::Capabilities;
use crate::model::vocabulary::{Action, Desired, Kind, State};
use crate::policy::queue::{self, job, wait_queue};
use crate::policy::request::{Checked, Submission, Verb};
use crate::policy::transaction::{Handle, Transaction, keys, to_json};
use crate::policy::{event, retention, route};
use std::collections::BTreeMap;

/// Linux's limit for a host name, less `-` and an index.
const LONGEST_STEM: usize = 60;
/// Deleting a service does not wait out a long `drain_timeout`.
const LONGEST_DRAIN_ON_DELETE_MS: u64 = 30_000;

const STAY_AFTER_FAILED_MOVE_MS: u64 = 5 * 60 * 1000;

pub struct Replica;

/// The service's replicas, oldest first. They write too often to be held still, and need not be: each change that their
/// service goes by also changes the service's record.
pub fn all(tx: &Transaction, service: Handle) -> Vec<Handle> {
    tx.unchecked(|| tx.owned(service, &Kind::Replica))
}

pub fn is_serving(replica: &Record) -> bool {
    replica.replica().routed && replica.desired == Desired::Running && replica.state == State::Ready
}

/// The replica that a call is for. Without an index, that is the serving replica with the lowest index.
pub fn choose(tx: &Transaction, service: Handle, index: Option<u32>, revision: Option<u64>) -> Option<Handle> {
    let matches = |replica: &Handle| {
        let details = tx[*replica].replica();
        index.is_none_or(|index| index == details.index) && revision.is_none_or(|number| number == details.revision)
    };
    let rank = |replica: &Handle| (!is_serving(&tx[*replica]), tx[*replica].is_deleted(), tx[*replica].replica().index);
    all(tx, service).into_iter().rev().filter(matches).min_by_key(rank)
}

pub fn node_standing(tx: &Transaction, id: &Id) -> NodeStanding {
    let node = node::get(tx, id);
    let capacity = node.and_then(|node| node::capacity(tx, node));
    let free = |total: u32, allocated: u32| i64::from(total) - i64::from(allocated);
    NodeStanding {
        id: id.clone(),
        // A node that was forced out is forgotten in time.
        name: node.map_or(id.as_str(), |node| &tx[node].name).into(),
        condition: node::condition(node.map(|node| &tx[node])),
        is_offline: node.is_none_or(|node| tx[node].state == State::Offline),
        free: capacity.as_ref().map_or_else(FreeCapacity::default, |it| FreeCapacity {
            millicores: free(it.total.millicores, it.allocated.millicores),
            mib: free(it.total.mib, it.allocated.mib),
        }),
        capabilities: capacity.map_or_else(Capabilities::all, |capacity| capacity.capabilities),
    }
}

fn lacks_capacity(replica: &Record) -> bool {
    replica.waits.queue.as_ref().is_some_and(|queue| queue.listed_in.is_some())
}

/// The group that the replica runs in. While it moves its volumes, it also has an earlier one on their old node.
fn main_group(replica: &Record) -> Option<&Group> {
    replica.groups.last()
}

pub fn describe(tx: &Transaction, handle: Handle) -> ReplicaView {
    let (record, replica, group) = (&tx[handle], tx[handle].replica(), main_group(&tx[handle]));
    ReplicaView {
        reference: record.reference.clone(),
        id: record.id.clone(),
        name: record.name.clone(),
        index: replica.index,
        revision: replica.revision,
        state: record.state.clone(),
        desired: record.desired.clone(),
        created_at: record.created_at,
        since: record.updated_at,
        routed: replica.routed,
        was_ready: replica.was_ready,
        has_volumes: replica.has_volumes,
        lacks_capacity: lacks_capacity(record),
        migration: replica.migration,
        error: record.error.clone(),
        waiting_for: record.waiting_for.clone(),
        outlook: wait_queue::outlook(tx, handle),
        node_note: node::note_for(tx, handle),
        node: group.map(|group| node_standing(tx, &group.node.id)),
        shape: group.map(|group| group.shape),
        status: record.status.clone(),
    }
}

/// A group on the node that has the index's volumes, with the reservation that the service holds for it. `None` if it
/// has none, or that node is gone and the service may do without them.
fn group_at_home(tx: &mut Transaction, service: Handle, index: u32) -> Option<Group> {
    let HomeRecord { node, volumes } = tx[service].service().homes.get(&index)?.clone();
    match node::condition_of(tx, &node.id) {
        Some(Condition::Removed) => return None,
        Some(Condition::Lost) if tx[service].service().admission.reschedule => return None,
        _ => {}
    }
    let held = tx[service].groups.iter().position(|held| held.index == Some(index) && held.node.id == node.id);
    let group =
        held.map_or_else(|| Group { id: Id::random("group"), ..Group::default() }, |at| tx[service].groups.remove(at));
    Some(Group { node, volumes, index: None, ..group })
}

/// A group that reserves nothing, and stands for the index's volumes on the node that they are to leave.
fn group_to_leave(tx: &Transaction, service: Handle, index: u32) -> Option<Group> {
    let replicas = all(tx, service).into_iter().filter(|replica| tx[*replica].replica().index == index);
    let mounted = replicas.filter_map(|it| main_group(&tx[it])).find(|group| !group.volumes.is_empty());
    let home = tx[service].service().homes.get(&index).map(|home| (&home.node, &home.volumes));
    let (node, volumes) = mounted.map(|group| (&group.node, &group.volumes)).or(home)?;
    Some(Group { id: Id::random("group"), node: node.clone(), volumes: volumes.clone(), ..Group::default() })
}

/// Called when a replica that moves its volumes has its capacity and its images.
pub fn note_prepared(tx: &mut Transaction, replica: Handle) {
    tx[replica].replica_mut().migration.iter_mut().for_each(|migration| migration.is_prepared = true);
    tx.owner(replica).into_iter().for_each(|service| service::notify(tx, service));
}

/// Called when a replica's group is forgotten before its volumes were filled.
pub fn note_failed_move(tx: &mut Transaction, replica: Handle) {
    let (index, migration) = (tx[replica].replica().index, tx[replica].replica().migration);
    let has_failed = migration.is_some_and(|it| it.may_copy || tx[replica].replica().has_failed);
    if let Some(service) = tx.owner(replica).filter(|_| has_failed) {
        let (now, stays) = (tx.now, &mut tx[service].service_mut().stays_until);
        stays.retain(|_, until| *until > now);
        stays.insert(index, now.plus_ms(STAY_AFTER_FAILED_MOVE_MS));
    }
}

pub fn add(tx: &mut Transaction, service: Handle, wanted: &NewReplica) {
    let &NewReplica { index, revision: number, routed, migration } = wanted;
    let (owner, admission) = (&tx[service], &tx[service].service().admission);
    let Some(revision) = owner.service().revisions.get(&number) else { return };
    let reference = owner.sibling(&Kind::Replica, &Id::random(Kind::Replica.id_prefix()));
    let name = format!("{:.LONGEST_STEM$}-{index}", owner.name);
    let mut replica = Record { owner: Some(owner.resource_name()), ..Record::new(reference, &name, tx.now) };
    let (tasks, has_volumes, disk) = (revision.tasks.clone(), revision.has_volumes, revision.disk.mib);
    *replica.replica_mut() = ReplicaRecord {
        index,
        revision: number,
        tasks,
        has_volumes,
        disk,
        routed,
        migration,
        ..ReplicaRecord::default()
    };
    let base = ReplicaBase {
        secrets: revision.secrets.clone(),
        resolved: revision.resolved.clone().unwrap_or_default(),
        health_timeout: admission.health_timeout,
        capabilities: admission.idle.as_ref().map(|idle| idle.capabilities.clone()).unwrap_or_default(),
    };
    replica.groups.extend(match migration {
        Some(_) => group_to_leave(tx, service, index),
        None => has_volumes.then(|| group_at_home(tx, service, index)).flatten(),
    });
    let replica = retention::create(tx, replica);
    tx.body_mut(replica).spec = revisions::release(tx, service, number);
    tx.body_mut(replica).base = Some(to_json(&base));
    event::set_state(tx, replica, State::Pending);
    job::begin(tx, replica, Action::Create, job::Start::USUAL);
    queue::wake(tx, replica);
}

/// Notes that the index's volumes are on the group's node, for its next replica.
pub fn leave_home(tx: &mut Transaction, replica: Handle, group: &Group, volumes: GroupVolumes) {
    if let Some(service) = (!volumes.is_empty()).then(|| tx.owner(replica)).flatten() {
        let index = tx[replica].replica().index;
        tx[service].service_mut().homes.insert(index, HomeRecord { node: group.node.clone(), volumes });
    }
}

/// A replica's replacement can go only where its volumes are, so the service holds the reservation until the replacement
/// is made.
pub fn transfer_reservation(tx: &mut Transaction, replica: Handle, group: &Group) {
    let service = group.volumes.values().any(|volume| volume.made).then(|| tx.owner(replica)).flatten();
    let Some(service) = service.filter(|service| tx[*service].desired == Desired::Running) else { return };
    let (id, node, index) = (group.id.clone(), group.node.clone(), Some(tx[replica].replica().index));
    tx[service].put_group(Group { id, node, reserved: true, shape: group.shape, index, ..Group::default() });
}

/// How many of the service's other indexes are on each node, or are about to be. The commit checks the other replicas'
/// groups, so that two that are placed at the same time do not both find a node empty.
pub fn crowding(tx: &Transaction, replica: Handle) -> BTreeMap<Id, u32> {
    let (own, mut nodes, mut counts) = (tx[replica].replica().index, BTreeMap::new(), BTreeMap::new());
    let others = tx.unchecked(|| tx.owner(replica)).into_iter().flat_map(|service| all(tx, service)).map(|it| &tx[it]);
    for other in others.filter(|other| other.replica().index != own && !other.is_deleted()) {
        let groups: Vec<Group> = tx.field(&keys::record(&other.reference), "groups").json().unwrap_or_default();
        nodes.extend(groups.into_iter().next_back().map(|group| (other.replica().index, group.node.id)));
    }
    nodes.into_values().for_each(|node| *counts.entry(node).or_default() += 1);
    counts
}

pub fn logs_name(index: u32, task: &str) -> String {
    format!("last_logs:{index}:{task}")
}

/// Tasks are removed in the reverse of the order that they start in, and only those that ran have logs. So the first
/// logs to be kept are those of the main task, or else of the init task that failed.
pub fn keep_logs(tx: &mut Transaction, replica: Handle, task: &str, logs: String) {
    let Some(service) = tx.owner(replica) else { return };
    let (id, ReplicaRecord { index, revision, tasks, .. }) = (tx[replica].id.clone(), tx[replica].replica().clone());
    if tx[service].service().last_replicas.get(&index).is_none_or(|last| last.replica != id) {
        tasks.iter().for_each(|other| tx.set_text(service, &logs_name(index, other), None));
        tx[service]
            .service_mut()
            .last_replicas
            .insert(index, LastReplica { replica: id, revision, tasks, task: task.into() });
    }
    tx.set_text(service, &logs_name(index, task), Some(logs));
}

fn has_had_requests(replica: &Record) -> bool {
    replica.replica().routed && replica.replica().was_ready
}

impl Rules for Replica {
    fn before(&self, tx: &mut Transaction, request: &mut Submission, checked: &mut Checked) {
        let Some(replica) = checked.record.filter(|_| request.verb == Verb::Delete) else { return };
        request.state = Some(if has_had_requests(&tx[replica]) { State::Draining } else { State::Stopping });
        // The service may learn that the node is lost before the replica does.
        let node = main_group(&tx[replica]).map(|group| &group.node).filter(|_| tx[replica].state != State::Lost);
        let lost = node.filter(|node| node::is_gone(tx, &node.id));
        if let Some((service, node)) = tx.owner(replica).zip(lost) {
            event::note(tx, service, "replica_lost", Some(format!("{}: node {} is lost", tx[replica].name, node.name)));
        }
    }

    fn after(&self, tx: &mut Transaction, replica: Handle, request: &Submission, _: Checked) {
        if request.verb == Verb::Delete {
            fleet::note_deletion(tx, replica);
        }
        if request.verb == Verb::Resume {
            route::end_drain(tx, replica);
            route::touch(tx, replica);
        } else if let Some(service) = tx.owner(replica).filter(|_| has_had_requests(&tx[replica])) {
            let longest = if tx[service].is_deleted() { LONGEST_DRAIN_ON_DELETE_MS } else { u64::MAX };
            route::withdraw(tx, replica, tx[service].service().admission.drain_timeout.min(longest));
        }
    }

    fn observed(&self, tx: &mut Transaction, replica: Handle, _: &State, failure: Option<&Failure>) {
        let state = tx[replica].state.clone();
        tx[replica].replica_mut().was_ready |= state == State::Ready;
        tx[replica].replica_mut().has_failed |= state == State::Failed;
        let Some(service) = tx.owner(replica) else { return };
        if matches!(state, State::Failed | State::Unhealthy | State::Lost) {
            let why = tx.pending.reason.as_ref().or(failure.or(tx[replica].error.as_ref()).map(|it| &it.message));
            let reason = format!("{}{}", tx[replica].name, why.map(|why| format!(": {why}")).unwrap_or_default());
            event::note(tx, service, &format!("replica_{state}"), Some(reason));
        }
        service::notify(tx, service);
    }

    /// Tells the service of what has changed without changing the replica's state: its node's condition, or its wait
    /// for capacity.
    fn settled(&self, tx: &mut Transaction, replica: Handle, _: bool) {
        let condition = main_group(&tx[replica]).and_then(|group| node::condition_of(tx, &group.node.id));
        let (is_waiting, details) = (lacks_capacity(&tx[replica]), tx[replica].replica_mut());
        if details.told_condition != condition || details.told_waiting != is_waiting {
            details.told_condition = condition;
            details.told_waiting = is_waiting;
            tx.owner(replica).into_iter().for_each(|service| service::notify(tx, service));
        }
    }

    fn finalized(&self, tx: &mut Transaction, replica: Handle) {
        route::end_drain(tx, replica);
    }
}
