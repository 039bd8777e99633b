//! Reservations on nodes.
//!
//! - `request`: what is asked and answered. `choice`: finding a node. `reservation`: taking it, and giving it back.
//! - `requirements`, `tags`: what Redis tests of a node. `ports`: host ports and subnets. `images`: who may use which.
//! - `preemption`: pool members that make way. `spares`: networks that are made ahead.

mod choice;
pub mod images;
pub mod ports;
pub mod preemption;
mod request;
pub mod requirements;
pub mod reservation;
pub mod spares;
pub mod tags;

pub use request::{GroupRequest, Lacking, Migration, NewAllocation, NoCapacity, Placement, Unsupported};

use super::fit::{Candidate, Needs};
use super::kinds::{fleet, node};
use super::queue::{job, wait_queue};
use super::transaction::{Handle, Transaction, command, keys, read, to_json};
use super::volumes;
use crate::model::id::Id;
use crate::model::record::{RawJson, StoredAllocation, WaitQueue};
use crate::model::refusal::{Refusal, Refused};
use crate::model::spec::{Capabilities, Constraints};
use crate::model::vocabulary::{Capability, Kind, Phase};
use choice::Wanted;
use serde::{Deserialize, Serialize};

/// The demand of one wait queue for capacity. The hash `demand`, or `demand:NODE`, has it by the queue's name.
#[derive(Clone, Serialize, Deserialize)]
pub struct Demand {
    /// For a group that grows: what it needs beyond what it holds.
    pub needs: Needs,
    pub takes_slot: bool,
    /// Whether the waiters are pool members.
    pub pooled: bool,
    pub lacks_ports: bool,
    /// The needs, as Redis tests them when it offers a node's capacity.
    requirements: RawJson,
}

/// Up to `most` of the wait queues in a listing, each with its demand.
pub fn demand(tx: &Transaction, listing: &str, most: usize) -> Vec<(String, Demand)> {
    let listed = tx.read(read!["HRANDFIELD", listing, most, "WITHVALUES"]).pairs();
    listed.into_iter().filter_map(|(queue, demand)| Some((queue, serde_json::from_str(&demand).ok()?))).collect()
}

fn missing_on(tx: &Transaction, node: Handle, needed: &Capabilities) -> Capabilities {
    tx[node].node().capacity.as_ref().map(|capacity| needed.without(&capacity.capabilities)).unwrap_or_default()
}

/// Checks that each node that the record has a group on has these capabilities.
pub fn check_capabilities(tx: &Transaction, record: Handle, needed: &Capabilities) -> Result<(), Refusal> {
    for node in
        tx[record].groups.iter().filter(|_| !needed.is_empty()).filter_map(|group| node::get(tx, &group.node.id))
    {
        if let Some(missing) = missing_on(tx, node, needed).iter().next() {
            return Err(
                Refused::Unsupported.because(format!("node {} lacks the capability `{missing}`", tx[node].name))
            );
        }
    }
    Ok(())
}

/// Whether the node is one that the constraints ask for, whatever its capacity and its capabilities.
pub fn suits(tx: &Transaction, node: &Id, constraints: &Constraints) -> bool {
    let constraints = Constraints { capabilities: Capabilities::default(), ..constraints.clone() };
    let candidate = node::get(tx, node).and_then(|node| Candidate::of_node(&tx[node]));
    candidate.is_some_and(|candidate| candidate.meets(&constraints))
}

/// Has the record stand in the wait queue for what it lacks.
fn wait(tx: &mut Transaction, wanted: &Wanted, lacking: Lacking, node: Option<Handle>) -> NoCapacity {
    let (record, mut demand, mut name) = (wanted.record, wanted.demand(tx), wanted.queue_name(tx));
    // A project that is out of ports gets its own wait queue, so that it does not stand in front of other projects.
    if lacking == Lacking::Ports {
        name = format!("{name}:{}", tx[record].project);
        demand.lacks_ports = true;
    }
    if node.is_none() && tx[record].waits.queue.as_ref().is_none_or(|queue| queue.name != name) {
        fleet::note_demand(tx);
    }
    let listing = wanted.listing(tx);
    wait_queue::join(
        tx,
        record,
        WaitQueue { name: name.clone(), phase: Some(Phase::Place), listed_in: Some(listing.clone()) },
    );
    tx.write(command!["HSET", listing, name, to_json(&demand)]);
    if choice::is_crowded(lacking) && !demand.pooled {
        preemption::make_way(tx, &demand, node);
    }
    NoCapacity {
        lacking,
        node: node.map(|node| tx[node].name.clone()),
        arch: wanted.arch,
        disk: u32::try_from(demand.needs.disk).ok().filter(|disk| *disk > 0),
        unguarded: tx.read(read!["EXISTS", keys::nodes(tags::UNGUARDED)]).exists(),
        capabilities: demand.needs.constraints.capabilities,
    }
}

fn place_on_own_node(tx: &mut Transaction, wanted: Wanted, node: Handle) -> Placement<StoredAllocation> {
    let capabilities = missing_on(tx, node, &wanted.request.constraints.capabilities);
    if !capabilities.is_empty() {
        return Placement::Unsupported(Unsupported { capabilities, node: Some(tx[node].name.clone()) });
    }
    match wanted.lacking_on_own(tx, node) {
        Some(lacking) => Placement::NoCapacity(wait(tx, &wanted, lacking, Some(node))),
        None => reservation::take(tx, wanted, node),
    }
}

/// A new group goes to the node that has its volumes, or nowhere.
fn place_with_volumes(tx: &mut Transaction, wanted: Wanted, node: Handle) -> Placement<StoredAllocation> {
    let is_elsewhere = |volume: &Handle| {
        let is_away = volumes::home(&tx[*volume]).is_some_and(|home| home.node.id != tx[node].id);
        is_away || tx[*volume].volume().restore_source.is_some()
    };
    let needs_copies = wanted.predecessor.is_some() || wanted.volumes.values().any(is_elsewhere);
    let for_move = Capabilities::of([(Capability::Snapshots, needs_copies)]);
    let capabilities = missing_on(tx, node, &wanted.request.constraints.capabilities).union(for_move);
    if capabilities.is_empty() {
        return match wanted.lacking_on_tied(tx, node) {
            Some(lacking) => Placement::NoCapacity(wait(tx, &wanted, lacking, Some(node))),
            None => reservation::take(tx, wanted, node),
        };
    }
    // A move that no job asks for waits, since a refusal would park a resource that is running well.
    let is_moving_replica = tx[wanted.record].kind == Kind::Replica && wanted.predecessor.is_some();
    match job::unfinished(tx, wanted.record).filter(|_| !is_moving_replica) {
        Some(_) => Placement::Unsupported(Unsupported { capabilities, node: Some(tx[node].name.clone()) }),
        None => Placement::NoCapacity(wait(tx, &wanted, Lacking::Copies, Some(node))),
    }
}

fn place_anywhere(tx: &mut Transaction, wanted: Wanted) -> Placement<StoredAllocation> {
    if let Some(node) = wanted.tied_to {
        return place_with_volumes(tx, wanted, node);
    }
    let lacking = match wanted.choose(tx) {
        Ok(node) => {
            // Capacity that has just appeared is for whoever is first in the wait queue.
            let queue = wanted.queue_name(tx);
            if wait_queue::first(tx, &queue).is_none_or(|first| first == tx[wanted.record].reference) {
                return reservation::take(tx, wanted, node);
            }
            wait_queue::wake_first(tx, &queue);
            Lacking::Turn
        }
        // A move that no job asks for waits instead, since a refusal would park a resource that is running well.
        Err(_) if wanted.is_unsupported(tx) && job::unfinished(tx, wanted.record).is_some() => {
            return Placement::Unsupported(Unsupported { capabilities: wanted.scarce, node: None });
        }
        Err(lacking) => lacking,
    };
    Placement::NoCapacity(wait(tx, &wanted, lacking, None))
}

fn place_if_possible(tx: &mut Transaction, wanted: Wanted) -> Placement<StoredAllocation> {
    match wanted.choose(tx) {
        Ok(node) => reservation::take(tx, wanted, node),
        Err(lacking) => {
            let (arch, capabilities) = (wanted.arch, wanted.scarce);
            Placement::NoCapacity(NoCapacity { lacking, node: None, arch, disk: None, unguarded: false, capabilities })
        }
    }
}

/// Reserves a slot, CPU and memory for a group, and host ports for a new allocation in it. A new group goes on the best
/// node. A group that exists stays on its own node; but if that node is full, draining or no longer asked for, and the request has an id in
/// `elsewhere`, a new group with that id takes over.
pub fn place(
    tx: &mut Transaction,
    record: Handle,
    request: &GroupRequest,
    allocation: Option<&NewAllocation>,
) -> Placement<StoredAllocation> {
    let mut request = request.clone();
    let of_project = |tx: &Transaction| super::kinds::project::rules(tx, &tx[record].project).capabilities();
    if allocation.is_some() || tx[record].group(&request.id).is_none() {
        request.constraints.capabilities = request.constraints.capabilities.union(of_project(tx));
    }
    let wanted = Wanted::new(tx, record, request.clone(), allocation);
    if request.migration.is_optional {
        return place_if_possible(tx, wanted);
    }
    let Some(group) = wanted.group.clone() else { return place_anywhere(tx, wanted) };
    let Some(node) = node::get(tx, &group.node.id) else {
        return Placement::NoCapacity(NoCapacity {
            node: Some(group.node.name),
            ..wait(tx, &wanted, Lacking::NodeClosed, None)
        });
    };
    let is_misplaced = request.migration.has_new_constraints && !suits(tx, &group.node.id, &request.constraints);
    let Some(id) = request.migration.elsewhere.clone().filter(|_| is_misplaced || wanted.must_leave(tx, node)) else {
        return place_on_own_node(tx, wanted, node);
    };
    let mut constraints =
        if request.migration.has_new_constraints { request.constraints.clone() } else { group.constraints };
    if !request.constraints.capabilities.is_empty() {
        constraints.capabilities = request.constraints.capabilities.clone();
    }
    constraints.capabilities = constraints.capabilities.union(of_project(tx));
    let migration = Migration { takes_over: Some(group.id), ..Migration::default() };
    let successor = GroupRequest { id, shape: request.shape, constraints, own_network: false, migration };
    place_anywhere(tx, Wanted::new(tx, record, successor, allocation))
}
