//! Fleets. A fleet's servers are in its `status`, which only its holder writes.

use super::{Rules, joining, node, sandbox};
use crate::model::api::Failure;
use crate::model::id::Id;
use crate::model::record::{FleetServer, FleetSummary, Precedence, Project, Ref};
use crate::model::refusal::{Refusal, Refused};
use crate::model::spec::{Admission, Name};
use crate::model::vocabulary::{Desired, FleetAction, Kind, State};
use crate::policy::event;
use crate::policy::queue::{self, job};
use crate::policy::request::{self, Checked, Request, Submission, Verb, absence};
use crate::policy::transaction::{Depth, Handle, Read, Transaction, command, keys, read};
use std::collections::BTreeMap;

/// Fleets that buy are limited, because each pass of one fleet reads the nodes of them all.
const MAX_BUYING: i64 = 20;
/// These delays are long enough for a burst to be seen whole, and for a busy fleet not to be planned without a pause.
const DEMAND_DELAY_MS: u64 = 200;
const USE_DELAY_MS: u64 = 1000;
/// The field of `issued:NODE` that says when a user's workload or volume last left the node.
pub const USED_AT: &str = "used_at";

/// Whose workloads a node's removal gives up on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ForceLevel {
    Nothing,
    /// Pool members are given up on, as long as nothing else is on the node.
    Members,
    Everything,
}

#[derive(Clone, Debug)]
pub enum FleetChange {
    /// Only the status is stored.
    Nothing,
    /// Lets the server of this name report in, once.
    Ticket {
        name: String,
        digest: String,
    },
    /// Adds a server's node, or brings it up to date.
    RegisterNode {
        request: Box<Request>,
        server: FleetServer,
    },
    /// Drains a node, unless a user's workload has come to it.
    Retire {
        node: Id,
    },
    /// Calls off a `Retire`, and opens the node again if it was open before.
    Reopen {
        node: Id,
    },
    Remove {
        node: Id,
        force: ForceLevel,
    },
    /// Says whether the fleet could do without a node.
    SetSurplus {
        node: Id,
        is_surplus: bool,
    },
    /// Wakes a node, so that it is checked.
    Check {
        node: Id,
    },
    /// Wakes the task that looks for servers with no record.
    Sweep,
    /// Writes an event, whose `reason` is in the changes.
    Announce {
        action: FleetAction,
    },
    /// Ends a pass, and stores the fleet's error and what each wait queue has to expect.
    Conclude {
        error: Option<Failure>,
        outlook: BTreeMap<String, String>,
    },
}

pub struct Fleet;

pub fn reference(id: &Id) -> Ref {
    Ref::system(&Kind::Fleet, id.as_str())
}

pub fn find(tx: &Transaction, name: &Name) -> Option<Handle> {
    tx.find(&Project::system(), &Kind::Fleet, name.as_str())
}

/// Refuses a request that names a fleet that does not exist.
pub fn check_exists(tx: &Transaction, name: Option<&Name>) -> Result<(), Refusal> {
    match name.filter(|name| !tx.field(&keys::names(Project::system(), Kind::Fleet), name.as_str()).exists()) {
        Some(name) => Err(Refused::FleetMissing.because(absence(&Kind::Fleet, name.as_str())).at("fleet")),
        None => Ok(()),
    }
}

/// The fleets that buy servers.
pub fn buying(tx: &Transaction) -> Vec<Ref> {
    tx.refs(read!["SMEMBERS", keys::FLEETS])
}

pub fn nodes_read(fleet: &Id) -> Read {
    read!["SMEMBERS", keys::fleet(fleet)].follow(Depth::Brief, node::reference(&Id::default()).as_str(), 1)
}

pub fn nodes(tx: &Transaction, fleet: &Id) -> Vec<Handle> {
    tx.read(nodes_read(fleet)).list().iter().filter_map(|id| node::get(tx, &id.as_str().into())).collect()
}

pub fn summary(tx: &Transaction, fleet: Handle) -> FleetSummary {
    let (nodes, mut states) = (nodes(tx, &tx[fleet].id), BTreeMap::new());
    nodes.iter().for_each(|node| *states.entry(tx[*node].state.to_string()).or_default() += 1);
    let joined: Vec<_> = nodes.iter().filter_map(|node| node::capacity(tx, *node)).collect();
    let (capacity, allocated) = (joined.iter().map(|it| it.total).sum(), joined.iter().map(|it| it.allocated).sum());
    FleetSummary { states, capacity, allocated }
}

fn fleet_of(tx: &Transaction, node: Handle) -> Option<Ref> {
    tx[node].node().fleet.as_ref().map(|fleet| reference(&fleet.id))
}

pub fn wake_of(tx: &mut Transaction, node: Handle) {
    fleet_of(tx, node).iter().for_each(|fleet| queue::wake_ref(tx, fleet));
}

/// A bought node's place in `capacity.lua`, where the lowest rank wins and the user's own nodes have 0. Being outdated
/// adds 0.25, being empty adds 0.125 there, and the precedence adds less than that. So each outweighs those after it.
pub fn rank(server: &FleetServer) -> Option<f64> {
    let Precedence { price, created_at } = server.precedence?;
    let seconds = (created_at.0 / 1000) as u32;
    let fraction = (f64::from(price) + f64::from(seconds) / 2f64.powi(32)) / 2f64.powi(16);
    Some(fraction / 8.0 + if server.outdated { 0.25 } else { 0.0 })
}

/// A workload has begun to wait for any node.
pub fn note_demand(tx: &mut Transaction) {
    buying(tx).iter().for_each(|fleet| queue::wake_at(tx, fleet, tx.now.plus_ms(DEMAND_DELAY_MS)));
}

pub fn note_placement(tx: &mut Transaction, node: Handle) {
    let keeps_spare =
        |fleet: &Ref| tx.unchecked(|| tx.brief(fleet)).is_some_and(|it| tx[it].fleet().keeps_spare_capacity);
    if let Some(fleet) = fleet_of(tx, node).filter(|fleet| tx[node].node().server.is_some() && keeps_spare(fleet)) {
        queue::wake_at(tx, &fleet, tx.now.plus_ms(USE_DELAY_MS));
    }
}

/// A group of `owner` has left the node.
pub fn note_departure(tx: &mut Transaction, node: Handle, owner: Handle) {
    let (Some(fleet), id) = (fleet_of(tx, node), tx[node].id.clone()) else { return };
    if !tx[owner].hidden {
        tx.write(command!["HSET", keys::issued(&id), USED_AT, tx.now]);
    }
    let slots = tx.growth(|it| {
        it.groups.iter().filter(|group| !it.hidden && group.reserved && group.node.id == id).count() as u64
    });
    if !tx.holds(Read::at_least(1 - slots, [Read::field(&keys::free(&id), node::USERS_SLOTS)])) {
        queue::wake_at(tx, &fleet, tx.now.plus_ms(USE_DELAY_MS));
    }
}

/// Notes that a deleted owner's capacity is about to be free, so that a delete and a create together buy no server.
pub fn note_deletion(tx: &mut Transaction, owner: Handle) {
    let now = tx.now;
    tx[owner].groups.iter_mut().filter(|group| group.reserved).for_each(|group| group.vacating_since = Some(now));
}

/// Whether the node holds no user's workload or volume, stopped or not.
fn has_only_members(tx: &Transaction, node: &Id) -> bool {
    tx.holds(Read::at_most(0, [Read::field(&keys::free(node), node::USERS_GROUPS)]))
}

fn register_node(tx: &mut Transaction, fleet: Handle, request: &Request, server: &FleetServer) {
    let mut request = Submission::own(Project::system(), request);
    request.buyer = Some(fleet);
    if let Ok(checked) = request::check(tx, &request) {
        let (node, _) = request::apply(tx, request, checked);
        tx[node].node_mut().server = Some(server.clone());
    }
}

fn retire(tx: &mut Transaction, node: Handle) {
    if !tx[node].is_deleted() && has_only_members(tx, &tx[node].id) {
        let was_open = node::is_open(&tx[node]);
        request::order(tx, node, Verb::Drain);
        tx[node].node_mut().retiring_since = Some(tx.now);
        tx[node].node_mut().may_reopen = was_open;
    }
}

fn set_surplus(tx: &mut Transaction, node: Handle, is_surplus: bool) {
    tx[node].node_mut().is_surplus = is_surplus;
    if is_surplus {
        let mut here = tx.unchecked(|| node::resources(tx, &tx[node].id, Depth::Brief));
        here.retain(|record| sandbox::may_move_asleep(&tx[*record]));
        here.into_iter().for_each(|sandbox| queue::wake(tx, sandbox));
    }
}

fn conclude(tx: &mut Transaction, fleet: Handle, error: Option<&Failure>, outlook: &BTreeMap<String, String>) {
    // A fleet is never given up on. Parking it only fails its job, if it has one.
    tx[fleet].parked = error.is_some() && job::unfinished(tx, fleet).is_some() && tx[fleet].desired == Desired::Running;
    tx[fleet].error = error.cloned();
    if tx[fleet].fleet().buys {
        tx.write(command!["DEL", keys::OUTLOOK]);
        outlook.iter().for_each(|(queue, outlook)| tx.write(command!["HSET", keys::OUTLOOK, queue, outlook]));
    }
}

/// Makes one change for a fleet's holder. A change that has been overtaken is dropped.
pub fn reconcile(tx: &mut Transaction, fleet: Handle, change: &FleetChange) {
    let node = match change {
        FleetChange::Retire { node } | FleetChange::Reopen { node } => Some(node),
        FleetChange::Remove { node, .. } | FleetChange::Check { node } => Some(node),
        FleetChange::SetSurplus { node, .. } => Some(node),
        _ => None,
    };
    let node = node.and_then(|node| tx.get_at(&node::reference(node), Depth::View));
    match (change, node.filter(|node| fleet_of(tx, *node).as_ref() == Some(&tx[fleet].reference))) {
        (FleetChange::Ticket { name, digest }, _) => _ = joining::issue(tx, digest, name, None),
        (FleetChange::RegisterNode { request, server }, _) => register_node(tx, fleet, request, server),
        (FleetChange::Retire { .. }, Some(node)) => retire(tx, node),
        (FleetChange::Reopen { .. }, Some(node)) if tx[node].node().may_reopen => {
            request::order(tx, node, Verb::Uncordon)
        }
        (FleetChange::Remove { force, node: id }, Some(node)) => {
            let is_forced =
                *force == ForceLevel::Everything || *force == ForceLevel::Members && has_only_members(tx, id);
            request::order_because(tx, node, Verb::Delete, None, is_forced);
        }
        (FleetChange::SetSurplus { is_surplus, .. }, Some(node)) => set_surplus(tx, node, *is_surplus),
        (FleetChange::Check { .. }, Some(node)) => queue::wake(tx, node),
        (FleetChange::Sweep, _) => queue::wake_task(tx, "servers"),
        (FleetChange::Announce { action }, _) => event::note(tx, fleet, action.as_str(), None),
        (FleetChange::Conclude { error, outlook }, _) => conclude(tx, fleet, error.as_ref(), outlook),
        _ => {}
    }
}

impl Rules for Fleet {
    fn find(&self, tx: &Transaction, request: &Submission) -> Option<Handle> {
        node::find_leaving(tx, request)
    }

    /// Applying a fleet again is how a user says that what made it fail has been mended.
    fn has_news(&self, tx: &Transaction, fleet: Handle, _: &Request) -> bool {
        let was_cut_short = |job: Handle| matches!(tx[job].state, State::Failed | State::Cancelled);
        tx[fleet].state == State::Failed || job::newest(tx, fleet).is_some_and(was_cut_short)
    }

    fn validate(&self, tx: &Transaction, request: &Submission, checked: &mut Checked) -> Result<(), Refusal> {
        let Admission::Fleet(fields) = request.admission else { return Ok(()) };
        match checked.record {
            Some(fleet) if tx[fleet].fleet().buys != fields.buys => {
                let why = "cannot be added to a fleet or taken from it; apply this under another name";
                Err(Refused::Immutable.because(why).at("hetzner"))
            }
            None if fields.buys && buying(tx).len() as i64 >= MAX_BUYING => {
                Err(Refused::LimitReached.because(format!("there may be {MAX_BUYING} fleets with `hetzner`")))
            }
            _ => Ok(()),
        }
    }

    fn after(&self, tx: &mut Transaction, fleet: Handle, request: &Submission, _: Checked) {
        if let Admission::Fleet(fields) = request.admission {
            *tx[fleet].fleet_mut() = fields;
        }
        tx[fleet].forced |= request.force;
    }

    fn finalized(&self, tx: &mut Transaction, fleet: Handle) {
        if tx[fleet].fleet().buys {
            tx.write(command!["DEL", keys::OUTLOOK]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::spec::{FleetSpec, NodeSpec};
    use crate::model::vocabulary::Scheduling;
    use crate::policy::testing::{code, installation, request};
    use serde_json::json;

    #[test]
    fn a_bought_node_is_its_fleets_to_change_and_is_retired_only_while_it_holds_nothing_of_a_user() {
        let mut tx = installation();
        let fleet = tx.put::<FleetSpec>("f", json!({})).unwrap();
        let (spec, server) =
            (json!({"ssh": {"host": "n"}}), FleetServer { id: 1, outdated: false, reports: false, precedence: None });
        let register = FleetChange::RegisterNode { request: request::<NodeSpec>("n", spec).into(), server };
        reconcile(&mut tx, fleet, &register);
        assert_eq!(code(tx.put::<NodeSpec>("n", json!({"ssh": {"host": "other"}}))), Some(Refused::ManagedByFleet));

        let node = node::find(&tx, "n").unwrap();
        let id = tx[node].id.clone();
        for (is_used, scheduling) in [("no", None), ("", Some(Scheduling::Draining))] {
            tx.assume(Read::at_most(0, [Read::field(&keys::free(&id), node::USERS_GROUPS)]), is_used);
            reconcile(&mut tx, fleet, &FleetChange::Retire { node: id.clone() });
            assert_eq!(tx[node].node().scheduling, scheduling);
        }
        tx.act(Verb::Drain, node).unwrap();
        reconcile(&mut tx, fleet, &FleetChange::Reopen { node: id });
        assert_eq!(tx[node].node().scheduling, Some(Scheduling::Draining), "a user's drain is not called off");
    }
}
