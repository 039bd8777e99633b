//! All that a fleet's planner goes by.

use super::{fleet, node};
use crate::model::api::Failure;
use crate::model::id::Id;
use crate::model::record::{Amounts, FleetName, NodeCapacity, Project};
use crate::model::spec::Shape;
use crate::model::time::Moment;
use crate::model::vocabulary::{Desired, State};
use crate::policy::fit::Needs;
use crate::policy::placement::{self, preemption, requirements};
use crate::policy::transaction::{Depth, Handle, Transaction, keys, read};
use std::collections::BTreeMap;

const OTHER_NODES: usize = 200;
const QUEUES: usize = 500;
/// A node counts as open only while it has this many host ports left.
const PORTS_FOR_ONE: usize = 16;
/// A delete that takes longer than this is not counted on to free capacity.
const VACATING_MS: u64 = 60 * 1000;

/// The fleets, the nodes and the work that waits for them.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    /// The other fleets that buy servers.
    pub fleets: Vec<OtherFleet>,
    /// The nodes of `fleets` and of the fleet that asks, and the other nodes with the most free capacity.
    pub nodes: Vec<NodeView>,
    pub demand: Vec<Waiting>,
    /// When Redis was restored, if that restore is pending.
    pub restored_at: Option<Moment>,
}

#[derive(Clone, Debug)]
pub struct OtherFleet {
    pub id: Id,
    pub name: String,
    pub desired: Desired,
    pub generation: u64,
    pub spec: String,
    pub status: Option<String>,
}

#[derive(Clone, Debug)]
pub struct NodeView {
    pub id: Id,
    pub name: String,
    pub fleet: Option<FleetName>,
    pub labels: BTreeMap<String, String>,
    pub state: State,
    pub error: Option<Failure>,
    pub waiting_for: Option<String>,
    /// The node's capacity, once it has joined.
    pub capacity: Option<NodeCapacity>,
    /// The capacity that sandboxes that have just been deleted are about to give back.
    pub vacating: Amounts,
    /// Whether the node is open: no user has closed it, and it has host ports left.
    pub open: bool,
    /// Since when the node's fleet has been draining it.
    pub retiring_since: Option<Moment>,
    pub is_surplus: bool,
    pub leaving: bool,
    pub forced: bool,
    pub lost: bool,
    /// Whether the node holds no group at all.
    pub empty: bool,
    /// Whether the node holds a user's volume or workload, stopped or not. Always true for a node in no fleet.
    pub used: bool,
    /// When a user's workload or volume last left the node.
    pub used_at: Option<Moment>,
    /// The needs of each pool member on the node. Empty if the node is `used`.
    pub members: Vec<Needs>,
}

impl NodeView {
    pub fn is_in(&self, fleet: &Id) -> bool {
        self.fleet.as_ref().is_some_and(|own| own.id == *fleet)
    }
}

/// Workloads of one shape that are in a wait queue for any node.
#[derive(Clone, Debug)]
pub struct Waiting {
    pub queue: String,
    pub needs: Needs,
    pub count: u32,
}

fn vacating(tx: &Transaction, node: &Id) -> Amounts {
    let stored = tx.read(read!["HVALS", keys::vacating(node)]).list();
    let groups = stored.iter().filter_map(|group| serde_json::from_str::<(Shape, Moment)>(group).ok());
    let recent = groups.filter(|(_, since)| since.plus_ms(VACATING_MS) > tx.now);
    recent.map(|(Shape { millicores, mib }, _)| Amounts { slots: 1, millicores, mib, disk: 0 }).sum()
}

fn describe(tx: &Transaction, handle: Handle) -> NodeView {
    let (record, details, id) = (&tx[handle], tx[handle].node(), &tx[handle].id);
    let used = details.fleet.is_none() || node::counters(tx, id).contains_key(node::USERS_GROUPS);
    let members = if used { Vec::new() } else { preemption::members_on(tx, id) };
    let groups = members.iter().filter(|member| !tx[**member].is_deleted()).flat_map(|member| &tx[*member].groups);
    let has_ports = requirements::lacking(tx, id, &requirements::ports(&Project::default(), PORTS_FOR_ONE)).is_none();
    NodeView {
        id: id.clone(),
        name: record.name.clone(),
        fleet: details.fleet.clone(),
        labels: record.labels.clone(),
        state: record.state.clone(),
        error: record.error.clone(),
        waiting_for: record.waiting_for.clone(),
        capacity: node::capacity(tx, handle),
        vacating: vacating(tx, id),
        open: (node::is_open(record) || details.may_reopen) && has_ports,
        retiring_since: details.retiring_since,
        is_surplus: details.is_surplus,
        leaving: record.is_deleted(),
        forced: record.forced,
        lost: details.lost,
        empty: !tx.read(read!["EXISTS", keys::groups(id)]).exists(),
        used,
        used_at: tx.field(&keys::issued(id), fleet::USED_AT).parse().map(Moment),
        members: groups.map(|group| Needs::new(group.shape, group.constraints.clone())).collect(),
    }
}

fn other_fleet(tx: &Transaction, fleet: Handle) -> OtherFleet {
    let (record, spec) = (tx[fleet].clone(), tx.body(fleet).spec.clone().unwrap_or_default());
    let (desired, generation, status) = (record.desired, record.generation, record.status);
    OtherFleet { id: record.id, name: record.name, desired, generation, spec, status }
}

/// The survey for the fleet with this id. A fleet that does not buy sees only its own nodes.
pub fn of(tx: &Transaction, asking: &Id) -> Survey {
    let (buying, own, mut survey) = (fleet::buying(tx), fleet::reference(asking), Survey::default());
    let mut nodes = fleet::nodes(tx, asking);
    if buying.contains(&own) {
        for other in buying.iter().filter(|other| **other != own).filter_map(|other| tx.get(other)) {
            survey.fleets.push(other_fleet(tx, other));
            nodes.extend(fleet::nodes(tx, &tx[other].id));
        }
        let emptiest = read!["ZREVRANGE", keys::capacity("*", "*"), 0, nodes.len() + OTHER_NODES];
        let emptiest = tx.read(emptiest.follow(Depth::Brief, node::reference(&Id::default()).as_str(), 1)).list();
        let others: Vec<_> = emptiest.iter().filter_map(|id| node::get(tx, &id.as_str().into())).collect();
        nodes.extend(others.into_iter().filter(|other| !nodes.contains(other)).collect::<Vec<_>>());
        let waiting = |(queue, demand): (String, placement::Demand)| {
            let count = tx.read(read!["ZCARD", keys::waiting(&queue)]).number() as u32;
            Waiting { queue, needs: demand.needs, count }
        };
        survey.demand = placement::demand(tx, keys::DEMAND, QUEUES).into_iter().map(waiting).collect();
    }
    survey.restored_at = crate::policy::restore::pending(tx).map(|restore| restore.restored_at);
    Survey { nodes: nodes.into_iter().map(|node| describe(tx, node)).collect(), ..survey }
}
