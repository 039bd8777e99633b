//! Maintenance's reads and repairs of a node. None of them needs a lease.

use super::{flow, node};
use crate::model::id::Id;
use crate::model::record::{Allocation, Amounts, Project, Ref};
use crate::model::time::Moment;
use crate::model::vocabulary::{Kind, State};
use crate::policy::queue;
use crate::policy::transaction::{Depth, Handle, Transaction, command, keys, read};
use std::collections::{BTreeMap, BTreeSet};

pub struct NodeAllocation {
    pub resource: Ref,
    pub allocation: Allocation,
}

/// Something that keeps a node from being empty.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Occupant {
    pub project: Project,
    pub name: String,
    pub kind: Kind,
    pub state: State,
}

/// A container that carries our labels.
#[derive(Clone, Debug)]
pub struct FoundContainer<'a> {
    pub id: &'a str,
    pub resource: &'a Ref,
    pub allocation: &'a Id,
}

/// The containers, volumes and networks that carry our labels and have no record.
#[derive(Default)]
pub struct Orphans {
    /// When each container was first found to be an orphan, by container id.
    pub containers: BTreeMap<String, Moment>,
    pub volumes: Vec<Ref>,
    pub networks: Vec<Ref>,
}

/// The resource's allocations on the node, unless a sidecar has it in hand or this release cannot read them.
pub fn idle_allocations(tx: &Transaction, node: &Id, resource: &Ref) -> Vec<NodeAllocation> {
    let (is_leased, record) = (queue::is_leased(tx, resource), tx.isolated(|| tx.get(resource)).flatten());
    let stored = record.filter(|_| !is_leased).into_iter().flat_map(|record| tx.body(record).allocations.values());
    let parsed = stored.filter(|allocation| allocation.node.id == *node).filter_map(|allocation| allocation.parse());
    parsed.map(|allocation| NodeAllocation { resource: resource.clone(), allocation }).collect()
}

/// A node's occupants, each named as the resource that a user would move or delete.
pub fn occupants(tx: &Transaction, node: &Id) -> BTreeSet<Occupant> {
    let shown = |record: Handle| if tx[record].kind == Kind::Replica { tx.owner(record) } else { Some(record) };
    let here: BTreeSet<_> = node::resources(tx, node, Depth::Brief).into_iter().filter_map(shown).collect();
    let refs: BTreeSet<_> = here.iter().map(|record| &tx[*record].reference).collect();
    let occupant = |record: &Handle| {
        let (record, is_volume) = (&tx[*record], tx[*record].kind == Kind::Volume);
        // A volume leaves with its owner, so it is not listed if the owner is on this node too.
        let goes_along =
            is_volume && record.volume().kept.is_none() && record.owner_ref().is_some_and(|it| refs.contains(&it));
        // Volumes' names are not unique, so commands take their ids.
        let name = if is_volume { record.id.to_string() } else { record.name.clone() };
        let (project, kind, state) = (record.project.clone(), record.kind.clone(), record.state.clone());
        (!goes_along).then_some(Occupant { project, name, kind, state })
    };
    here.iter().filter_map(occupant).collect()
}

/// Sets a node's counters by the groups that are on it. Returns whether they were wrong.
pub fn recount(tx: &mut Transaction, id: &Id) -> bool {
    let listed = tx.read(read!["HGETALL", keys::groups(id)]).pairs();
    let stored = BTreeMap::from_iter(tx.read(node::free_read(id)).pairs());
    let node = node::get(tx, id).filter(|node| !tx[*node].finalized);
    let Some(total) = node.and_then(|node| Some(tx[node].node().capacity.as_ref()?.total)) else { return false };
    let (mut groups, mut dangling) = (Vec::new(), Vec::new());
    for (group, resource) in listed {
        let record = tx.brief(&resource.as_str().into()).map(|record| &tx[record]);
        match record.and_then(|record| Some((record.hidden, record.group(&group.as_str().into())?))) {
            Some(found) => groups.push(found),
            None => dangling.push(group),
        }
    }
    let reserved: Amounts = groups.iter().map(|(_, group)| node::reserved_by(group)).sum();
    let amounts = |Amounts { slots, millicores, mib, disk }| [slots.into(), millicores.into(), mib.into(), disk as i64];
    let free = amounts(total).into_iter().zip(amounts(reserved)).map(|(total, reserved)| total - reserved);
    let users = || groups.iter().filter(|(is_hidden, _)| !is_hidden);
    let counts =
        [(node::USERS_GROUPS, users().count()), (node::USERS_SLOTS, users().filter(|it| it.1.reserved).count())];
    let right = node::AMOUNTS.into_iter().zip(free).chain(counts.map(|(name, count)| (name, count as i64)));
    let error = |(name, right): (&'static str, i64)| {
        (name, right - stored.get(name).and_then(|it| it.parse().ok()).unwrap_or(0))
    };
    let errors: Vec<_> = right.map(error).filter(|(_, error)| *error != 0).collect();
    dangling.iter().for_each(|group| tx.write(command!["HDEL", keys::groups(id), group]));
    errors.iter().for_each(|(name, error)| tx.write(command!["count", keys::free(id), name, error]));
    if !errors.is_empty() {
        tx.write(command!["offer", id]);
    }
    !errors.is_empty()
}

/// Whether the record of a container, a volume or a network that was found on a node is missing. A record that cannot
/// be read is not.
pub fn is_orphan(tx: &Transaction, resource: &Ref, allocation: Option<&Id>) -> bool {
    match (tx.try_get(resource, if allocation.is_some() { Depth::Whole } else { Depth::Brief }), allocation) {
        (Err(_), _) => false,
        (Ok(None), _) => true,
        (Ok(Some(record)), Some(allocation)) => !tx.body(record).allocations.contains_key(allocation),
        // A flow that ended while its node was lost has left its network there.
        (Ok(Some(record)), None) => tx[record].kind == Kind::Flow && flow::has_ended(&tx[record]),
    }
}

/// Notes which of a node's containers are orphans now, and returns since when each has been one.
pub fn note_orphans(tx: &mut Transaction, node: &Id, containers: &[&str]) -> BTreeMap<String, Moment> {
    let key = keys::orphans(node);
    let mut earlier = BTreeMap::from_iter(tx.read(read!["HGETALL", key]).pairs());
    let mut since = |id: &&str| {
        let since = earlier.remove(*id).and_then(|since| since.parse().ok()).map(Moment);
        if since.is_none() {
            tx.write(command!["HSET", key, id, tx.now]);
        }
        (id.to_string(), since.unwrap_or(tx.now))
    };
    let orphans = containers.iter().map(&mut since).collect();
    earlier.keys().for_each(|id| tx.write(command!["HDEL", key, id]));
    orphans
}
