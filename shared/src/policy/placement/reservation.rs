//! Takes a reservation on a node, and gives it back. A node's counters follow from the groups that records have on it.

use super::choice::Wanted;
use super::{NewAllocation, Placement, ports, spares};
use crate::model::id::Id;
use crate::model::record::{Allocation, Group, NodeName, RawJson, SpareClass, StoredAllocation};
use crate::model::refusal::{Refusal, Refused};
use crate::model::spec::Container;
use crate::model::vocabulary::{Capability, Kind, State};
use crate::policy::kinds::{fleet, node, replica};
use crate::policy::queue::{self, job, wait_queue};
use crate::policy::transaction::{Handle, Transaction, command, keys};
use crate::policy::usage;
use crate::policy::volumes::{self, pending, root};

/// Spare networks are for the starts that someone waits for, and so not for pool members or replicas.
fn spare_class(tx: &Transaction, wanted: &Wanted, new: &NewAllocation) -> Option<SpareClass> {
    let record = &tx[wanted.record];
    let is_awaited = record.kind == Kind::Sandbox && !record.hidden || record.kind == Kind::Flow && new.is_alone;
    let can_join = new.has_init && !wanted.request.constraints.capabilities.contains(&Capability::Gvisor);
    let ports = new.ports.iter().map(|port| port.0).collect();
    (is_awaited && can_join).then_some(SpareClass { ports, is_for_step: record.kind == Kind::Flow })
}

fn allocate(tx: &mut Transaction, wanted: &Wanted, group: &mut Group, node: Handle) -> Option<StoredAllocation> {
    let spare = spare_class(tx, wanted, wanted.allocation?).and_then(|class| spares::take(tx, node, class));
    let NewAllocation { id, ports: wanted_ports, volumes: names, task, is_alone, spec, progress, .. } =
        wanted.allocation?.clone();
    let project = tx[wanted.record].project.clone();
    let host_ports = match &spare {
        Some(spare) => {
            let host_ports = Vec::from_iter(spare.host_ports.values().copied());
            ports::hand_over(tx, &group.node.id, &project, &host_ports);
            host_ports
        }
        None => ports::take(tx, node, &project, wanted_ports.len()),
    };
    Some(StoredAllocation {
        has_spare: spare.is_some(),
        id: spare.map_or(id, |spare| spare.id),
        group: group.id.clone(),
        node: group.node.clone(),
        address: tx[node].node().capacity.as_ref()?.address,
        host_ports: wanted_ports.iter().map(|port| port.0).zip(host_ports).collect(),
        volumes: volumes::mount(tx, wanted.record, group, &names),
        task,
        subnet: group.subnet.filter(|_| !is_alone),
        spec,
        progress,
    })
}

/// Reserves on a node that the group has been found to fit.
pub(super) fn take(tx: &mut Transaction, wanted: Wanted, node: Handle) -> Placement<StoredAllocation> {
    let (record, request) = (wanted.record, &wanted.request);
    let mut group = wanted.group.clone().unwrap_or_else(|| Group {
        id: request.id.clone(),
        node: NodeName { id: tx[node].id.clone(), name: tx[node].name.clone() },
        constraints: request.constraints.clone(),
        takes_over: wanted.predecessor.as_ref().map(|group| group.id.clone()),
        is_optional: request.migration.is_optional,
        ..Group::default()
    });
    group.shape = request.shape;
    group.reserved = !group.is_optional;
    if request.migration.has_new_constraints {
        group.constraints = request.constraints.clone();
    }
    if wanted.allocation.is_some() {
        group.constraints.capabilities = request.constraints.capabilities.clone();
    }
    if wanted.needs_subnet() {
        group.subnet = ports::take_subnet(tx, node);
    }
    fleet::note_placement(tx, node);
    usage::note(tx, record);
    pending::assign(tx, record, &mut group, &wanted.volumes);
    let allocation = allocate(tx, &wanted, &mut group, node);
    tx[record].put_group(group.clone());
    if let Some(allocation) = &allocation {
        tx.body_mut(record).allocations.insert(allocation.id.clone(), allocation.clone());
        volumes::review_all(tx, record, &allocation.volumes);
    }
    tx[record].waiting_for = None;
    // Pool members may have been holding back while this resource waited.
    if tx[record].waits.queue.is_some() {
        wait_queue::leave(tx, record);
        node::offer_capacity(tx, node);
    }
    Placement::Placed { group: Box::new(group), allocation: allocation.map(Box::new) }
}

/// Gives a group's reservation back. A group with no allocation left is forgotten, unless it is to be kept on its node
/// for its volumes.
pub fn release(tx: &mut Transaction, record: Handle, id: &Id, keep: bool) {
    let Some(group) = tx[record].group(id).cloned() else { return };
    usage::note(tx, record);
    if keep || tx.body(record).allocations.values().any(|allocation| allocation.group == *id) {
        return tx[record].put_group(Group { reserved: false, vacating_since: None, ..group });
    }
    tx[record].groups.retain(|held| held.id != *id);
    if group.reserved && tx[record].kind == Kind::Replica {
        replica::transfer_reservation(tx, record, &group);
    }
    volumes::leave_behind(tx, record, &group);
    let Some(node) = node::get(tx, &group.node.id) else { return };
    fleet::note_departure(tx, node, record);
    if !node::is_open(&tx[node]) && job::unfinished(tx, node).is_some() {
        queue::wake(tx, node);
    }
}

/// Forgets an allocation whose container is gone, and gives its host ports back.
pub fn forget(tx: &mut Transaction, record: Handle, id: &Id, was_served: bool) {
    let Some(allocation) = tx.body_mut(record).allocations.remove(id) else { return };
    for port in allocation.host_ports.values() {
        ports::give_back(tx, &allocation.node.id, &tx[record].project.clone(), *port, was_served);
    }
    if allocation.has_spare && allocation.parse().is_some_and(|held| held.progress.container_id.is_none()) {
        spares::note_dropped(tx, &allocation.node.id, id);
    }
    volumes::review_all(tx, record, &allocation.volumes);
    if root::is_kept(&tx[record]) && allocation.parse().is_some_and(|held| !held.progress.used) {
        root::forget_earlier(tx, record, id);
    }
}

/// Stores what has been changed of a container that keeps running.
pub fn amend(tx: &mut Transaction, record: Handle, id: &Id, spec: &Container) {
    if let Some(allocation) = tx.body_mut(record).allocations.get_mut(id) {
        allocation.spec = RawJson::of(spec);
    }
}

/// Forgets an allocation on a node that is gone. Its container is noted as stale, to be removed if the node returns.
pub fn abandon(tx: &mut Transaction, record: Handle, id: &Id) -> Result<(), Refusal> {
    let Some(node) = tx.body(record).allocations.get(id).map(|allocation| allocation.node.id.clone()) else {
        return Ok(());
    };
    if !node::is_gone(tx, &node) {
        return Err(Refused::Interrupted.because("its node is back"));
    }
    tx.write(command!["HSET", keys::stale_containers(&node), id, tx[record].reference]);
    if queue::is_leased(tx, &node::reference(&node)) {
        queue::wake_ref(tx, &node::reference(&node));
    }
    let is_current = |held: &Allocation| tx[record].group(&held.group).is_some_and(|group| !group.given_up);
    if let Some(held) = tx.body(record).allocations[id].parse().filter(|held| held.progress.used && is_current(held)) {
        root::strand(tx, record, &held, State::Retained);
    }
    forget(tx, record, id, true);
    Ok(())
}
