//! Nodes: requests on them, what they have free, and what sidecars report of them.

use super::{Rules, fleet};
use crate::model::api::Failure;
use crate::model::id::Id;
use crate::model::record::{Amounts, Condition, ConnectionInfo, FleetName, Group, NodeCapacity, Project, Record, Ref};
use crate::model::refusal::{Refusal, Refused};
use crate::model::spec::{Admission, Arch, Capabilities, Name};
use crate::model::vocabulary::{Desired, Kind, Scheduling, State};
use crate::policy::placement::images;
use crate::policy::queue::holder::{self, Changes};
use crate::policy::request::{Checked, Submission, Verb};
use crate::policy::transaction::{Depth, Handle, Read, Transaction, command, keys, read};
use crate::policy::{event, queue, route};
use std::collections::BTreeMap;
use std::net::IpAddr;

/// The fields of `free:NODE` that are the node's total less its reservations.
pub const AMOUNTS: [&str; 4] = ["slots", "millicores", "mib", "disk"];
/// The fields that count the groups that are not pool members', those of them that hold a slot, and the ports in use.
pub const USERS_GROUPS: &str = "users_groups";
pub const USERS_SLOTS: &str = "users_slots";
pub const USED_PORTS: &str = "used_ports";

/// After this many time-outs within the window, a node takes no new work for a while.
const TIME_OUTS: i64 = 3;
const TIME_OUT_WINDOW_MS: u64 = 5 * 60 * 1000;
const SKIP_MS: u64 = 60 * 1000;

/// The capacity and traits of a node that was reached.
#[derive(Clone, Debug)]
pub struct Offer {
    pub capacity: Amounts,
    pub region: Option<Name>,
    pub arch: Arch,
    pub capabilities: Capabilities,
    /// The address at which the node publishes ports.
    pub address: IpAddr,
    /// How many spare networks the node may have.
    pub spare_limit: u32,
}

/// The findings of one check of a node.
#[derive(Clone, Debug, Default)]
pub struct NodeReport {
    /// The node's offer, if it was reached.
    pub offer: Option<Offer>,
    pub error: Option<Failure>,
    /// Whether the node's groups are to be given up on.
    pub lost: bool,
    /// Whether the node should have a firewall, and has none.
    pub unguarded: bool,
}

pub struct Node;

pub fn reference(id: &Id) -> Ref {
    Ref::system(&Kind::Node, id.as_str())
}

pub fn get(tx: &Transaction, id: &Id) -> Option<Handle> {
    tx.brief(&reference(id))
}

pub fn is_open(node: &Record) -> bool {
    node.node().scheduling.as_ref().is_none_or(|it| *it == Scheduling::Open) && node.desired == Desired::Running
}

pub fn takes_new_work(node: &Record) -> bool {
    node.node().capacity.is_some() && node.state == State::Healthy && !node.node().suspect && is_open(node)
}

/// The node's condition, for the planners of the groups on it.
pub fn condition(node: Option<&Record>) -> Option<Condition> {
    let Some(node) = node.filter(|node| !node.forced) else { return Some(Condition::Removed) };
    let is_draining = node.node().scheduling == Some(Scheduling::Draining) || node.is_deleted();
    if node.node().lost { Some(Condition::Lost) } else { is_draining.then_some(Condition::Draining) }
}

pub fn condition_of(tx: &Transaction, id: &Id) -> Option<Condition> {
    condition(get(tx, id).map(|node| &tx[node]))
}

pub fn is_gone(tx: &Transaction, id: &Id) -> bool {
    matches!(condition_of(tx, id), Some(Condition::Lost | Condition::Removed))
}

/// All that a sidecar needs to reach the node.
pub fn connection_info(tx: &Transaction, node: Handle) -> ConnectionInfo {
    ConnectionInfo { spec: tx.body(node).spec.clone().unwrap_or_default(), status: tx[node].status.clone() }
}

/// The amounts that a group reserves on its node.
pub fn reserved_by(group: &Group) -> Amounts {
    let held = Amounts { slots: 1, millicores: group.shape.millicores, mib: group.shape.mib, disk: 0 };
    Amounts { disk: group.disk.into(), ..if group.reserved { held } else { Amounts::default() } }
}

/// The capacity indexes that list the node: none unless it takes new work.
pub fn capacity_indexes(node: &Record) -> Vec<String> {
    let Some(capacity) = node.node().capacity.as_ref().filter(|_| takes_new_work(node)) else { return Vec::new() };
    let regions = ["*"].into_iter().chain(capacity.region.as_deref());
    regions.flat_map(|region| [keys::capacity(region, "*"), keys::capacity(region, capacity.arch)]).collect()
}

pub fn free_read(node: &Id) -> Read {
    read!["HGETALL", keys::free(node)]
}

/// The node's counters, by name. They change with each placement, so they are not held still.
pub fn counters(tx: &Transaction, node: &Id) -> BTreeMap<String, i64> {
    let stored = tx.unchecked(|| tx.read(free_read(node))).pairs();
    stored.into_iter().filter_map(|(name, count)| Some((name, count.parse().ok()?))).collect()
}

/// The node's capacity, with how much of it is reserved.
pub fn capacity(tx: &Transaction, node: Handle) -> Option<NodeCapacity> {
    let (capacity, counters) = (tx[node].node().capacity.clone()?, counters(tx, &tx[node].id));
    let [slots, millicores, mib, disk] = AMOUNTS.map(|name| counters.get(name).copied().unwrap_or(0));
    let (total, taken) = (capacity.total, |total: u32, free: i64| (i64::from(total) - free).max(0) as u32);
    let allocated = Amounts {
        slots: taken(total.slots, slots),
        millicores: taken(total.millicores, millicores),
        mib: taken(total.mib, mib),
        disk: (total.disk as i64 - disk).max(0) as u64,
    };
    Some(NodeCapacity { allocated: if tx[node].finalized { Amounts::default() } else { allocated }, ..capacity })
}

/// The warning on each of the node's workloads, from the first failed call until the node is reached again. The
/// workload's state is only what a sidecar last saw, and would otherwise read as if all were well.
pub fn out_of_reach_note(node: &Record) -> Option<String> {
    // A node is suspect with no error between a failed call and its next check.
    let is_out_of_reach = node.node().unreachable || node.node().suspect && node.error.is_none();
    let cause = node.error.as_ref().filter(|error| error.code != "node_unreachable");
    let cause = cause.map(|error| format!(" ({})", error.code)).unwrap_or_default();
    is_out_of_reach.then(|| format!("node {}, which is unreachable{cause}, so its state may be out of date", node.name))
}

pub fn note_read(node: &Id) -> Read {
    Read::field(keys::OUT_OF_REACH, node.as_str())
}

/// The note for a record that runs on a node that is out of reach.
pub fn note_for(tx: &Transaction, record: Handle) -> Option<String> {
    let mut running = tx[record].groups.iter().filter(|group| group.reserved && !group.given_up);
    running.find_map(|group| tx.read(note_read(&group.node.id)).text())
}

/// The records that have a group on the node, each once for each such group.
pub fn resources(tx: &Transaction, node: &Id, depth: Depth) -> Vec<Handle> {
    let refs = tx.refs(read!["HVALS", keys::groups(node)].and_records(depth));
    refs.iter().filter_map(|resource| tx.isolated(|| tx.get_at(resource, depth)).flatten()).collect()
}

pub fn wake_resources(tx: &mut Transaction, node: Handle) {
    tx.write(command!["wake_all", read!["HVALS", keys::groups(&tx[node].id)].0]);
}

/// Wakes those who wait for the node, or for capacity that it has. A reservation that is given back does this by itself.
pub fn offer_capacity(tx: &mut Transaction, node: Handle) {
    tx.write(command!["offer", tx[node].id]);
}

pub fn set_scheduling(tx: &mut Transaction, node: Handle, scheduling: Scheduling) {
    event::note(tx, node, scheduling.as_str(), None);
    let details = tx[node].node_mut();
    details.scheduling = Some(scheduling);
    details.retiring_since = None;
    details.may_reopen = false;
}

/// Checks a user's own spec for a node, which may name a fleet.
pub fn check_own(tx: &Transaction, node: Option<Handle>, fleet: Option<&Name>) -> Result<(), Refusal> {
    let details = node.map(|node| tx[node].node());
    if let Some(buyer) = details.filter(|node| node.server.is_some()).and_then(|node| node.fleet.as_ref()) {
        let why = format!("fleet `{}` bought this node; change the fleet instead", buyer.name);
        return Err(Refused::ManagedByFleet.because(why));
    }
    match fleet.and_then(|name| fleet::find(tx, name)).filter(|fleet| tx[*fleet].fleet().buys) {
        Some(buying) => {
            let why = format!("fleet `{}` buys its nodes; yours go in one with no `hetzner`", tx[buying].name);
            Err(Refused::ManagedByFleet.because(why).at("fleet"))
        }
        None => fleet::check_exists(tx, fleet),
    }
}

/// A node's or a fleet's name is free once it is being deleted, but a forced delete still finds it by that name.
pub fn find_leaving(tx: &Transaction, request: &Submission) -> Option<Handle> {
    let first = read!["ZRANGE", keys::leaving(&request.kind, &request.target), 0, 0].and_records(Depth::View);
    tx.get(request.force.then(|| tx.refs(first))?.first()?)
}

impl Rules for Node {
    fn find(&self, tx: &Transaction, request: &Submission) -> Option<Handle> {
        find_leaving(tx, request)
    }

    fn validate(&self, tx: &Transaction, request: &Submission, checked: &mut Checked) -> Result<(), Refusal> {
        if let (Admission::Node(namespace), Some(node)) = (&request.admission, checked.record)
            && tx[node].node().namespace != *namespace
            && !resources(tx, &tx[node].id, Depth::Brief).is_empty()
        {
            let why =
                "cannot be added, removed or given another `namespace` while the node has work, which would be lost";
            return Err(Refused::Unsupported.because(why).at("nomad"));
        }
        match request.spec.is_some() && request.buyer.is_none() {
            true => check_own(tx, checked.record, request.fleet.as_ref()),
            false => Ok(()),
        }
    }

    fn after(&self, tx: &mut Transaction, node: Handle, request: &Submission, _: Checked) {
        fleet::wake_of(tx, node);
        if let Admission::Node(namespace) = &request.admission {
            tx[node].node_mut().namespace = namespace.clone();
        }
        if request.spec.is_some() {
            // Gateways reach a node by its spec.
            tx.unchecked(|| resources(tx, &tx[node].id, Depth::Brief)).into_iter().for_each(|it| route::touch(tx, it));
            let fleet = request.buyer.or_else(|| fleet::find(tx, request.fleet.as_ref()?));
            tx[node].node_mut().fleet = fleet.map(|it| FleetName { id: tx[it].id.clone(), name: tx[it].name.clone() });
        } else {
            wake_resources(tx, node);
        }
        if let Some(scheduling) = request.verb.scheduling() {
            set_scheduling(tx, node, scheduling);
        }
        tx[node].forced |= request.force;
        offer_capacity(tx, node);
        if request.immediate {
            queue::interrupt(tx, node);
        }
    }

    /// Once a user has asked for a drain too, the node's fleet may no longer call the drain off.
    fn repeated(&self, tx: &mut Transaction, node: Handle, verb: Verb) {
        if verb == Verb::Drain {
            tx[node].node_mut().may_reopen = false;
        }
    }

    fn observed(&self, tx: &mut Transaction, node: Handle, _: &State, _: Option<&Failure>) {
        if tx[node].state == State::Healthy {
            images::wake_prepull(tx);
        }
        fleet::wake_of(tx, node);
    }

    fn retried(&self, tx: &mut Transaction, node: Handle) {
        offer_capacity(tx, node);
    }

    fn finalized(&self, tx: &mut Transaction, node: Handle) {
        let id = tx[node].id.clone();
        let own = [
            keys::free(&id),
            keys::issued(&id),
            keys::resting_ports(&id),
            keys::port_shares(&id),
            keys::stale_containers(&id),
            keys::orphans(&id),
            keys::images(&id),
            keys::usable(&id),
            keys::inputs(&id),
            keys::time_outs(&id),
            keys::report(&tx[node].name),
        ];
        let tenants = tx.read(read!["SMEMBERS", keys::port_shares(&id)]).list();
        for key in tenants.iter().map(|project| keys::port_share(&id, project)).chain(own) {
            tx.write(command!["DEL", key]);
        }
        fleet::wake_of(tx, node);
        tx[node].node_mut().fleet = None;
    }
}

/// Stores what a sidecar found when it looked at a node, and offers any free capacity that results.
pub fn report(tx: &mut Transaction, node: Handle, changes: &Changes, report: &NodeReport) {
    let (is_reached, is_deleted) = (report.offer.is_some(), tx[node].is_deleted());
    tx[node].error = report.error.clone();
    let details = tx[node].node_mut();
    if let Some(Offer { capacity: total, region, arch, capabilities, address, spare_limit }) = report.offer.clone() {
        let (region, allocated) = (region.map(|region| region.to_string()), Amounts::default());
        details.capacity = Some(NodeCapacity { total, allocated, region, arch, capabilities, address });
        details.spare_limit = spare_limit;
    }
    // Only reaching a lost node brings it back, whatever another sidecar makes of how it fails.
    let (was_lost, is_lost) = (details.lost, report.lost || details.lost && !is_reached);
    let is_back = details.unreachable && is_reached;
    details.lost = is_lost;
    details.unreachable = !is_reached;
    details.suspect = report.error.is_some();
    details.unguarded = report.unguarded && !is_deleted;
    // The time-outs of a node that went offline say nothing of how it runs when it is back.
    if changes.state == Some(State::Offline) {
        details.skipped_until = None;
        tx.write(command!["DEL", keys::time_outs(&tx[node].id)]);
    }
    if was_lost != is_lost || is_back {
        wake_resources(tx, node);
    }
    if is_lost && !was_lost {
        fleet::wake_of(tx, node);
    }
    holder::apply(tx, node, changes, None);
    offer_capacity(tx, node);
}

/// Notes that a call to a node has failed. The node takes no new work until it has been looked at; and if calls keep
/// timing out, not for a while after that, since a starved node can still pass a check.
pub fn note_failure(tx: &mut Transaction, id: &Id, timed_out: bool) {
    let Some(node) = get(tx, id).filter(|node| tx[*node].state != State::Deleted) else { return };
    if timed_out {
        let (key, earlier) = (keys::time_outs(id), tx.read(read!["GET", keys::time_outs(id)]).number());
        tx.write(if earlier == 0 { command!["SET", key, 1, "PX", TIME_OUT_WINDOW_MS] } else { command!["INCR", key] });
        if earlier + 1 >= TIME_OUTS {
            tx[node].node_mut().skipped_until = Some(tx.now.plus_ms(SKIP_MS));
        }
    }
    // A node that is known to be failing is already being looked at, at its own pace.
    if tx[node].error.as_ref().is_none_or(|error| error.code == "disk_full") {
        queue::wake(tx, node);
    }
    tx[node].node_mut().suspect = true;
}

pub fn find(tx: &Transaction, name: &str) -> Option<Handle> {
    tx.find(&Project::system(), &Kind::Node, name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::testing::installation;

    #[test]
    fn a_node_takes_no_work_while_it_is_suspect_or_closed_and_is_lost_until_it_is_reached() {
        let mut tx = installation();
        let node = tx.healthy_node("n");
        assert_eq!(capacity_indexes(&tx[node]), [keys::capacity("*", "*"), keys::capacity("*", "amd64")]);
        tx.act(Verb::Drain, node).unwrap();
        assert_eq!((takes_new_work(&tx[node]), condition(Some(&tx[node]))), (false, Some(Condition::Draining)));
        tx.act(Verb::Uncordon, node).unwrap();
        assert!(takes_new_work(&tx[node]));
        let id = tx[node].id.clone();
        note_failure(&mut tx, &id, false);
        assert!(!takes_new_work(&tx[node]) && out_of_reach_note(&tx[node]).is_some());
        for lost in [true, false] {
            report(&mut tx, node, &Changes::default(), &NodeReport { lost, ..NodeReport::default() });
            assert!(is_gone(&tx, &id));
        }
    }
}
