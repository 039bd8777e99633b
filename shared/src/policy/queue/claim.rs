//! A claim: a lease, and the records that a sidecar is handed with it.

use super::ending::UNREADABLE_RETRY;
use super::{Due, Lease, LeaseStatus, is_leased, release_ref, task, wake_ref};
use crate::model::id::Id;
use crate::model::record::{Allocation, ConnectionInfo, Group, ResourceView};
use crate::policy::kinds::{node, pool, sandbox};
use crate::policy::transaction::{Depth, Handle, Transaction, Unreadable};
use crate::policy::view;
use crate::policy::volumes::hold;
use std::collections::BTreeMap;

#[derive(Debug)]
pub struct Claim {
    pub lease: Lease,
    /// `None` if the record needs a later release.
    pub contents: Option<Contents>,
}

#[derive(Clone, Debug)]
pub struct Contents {
    pub view: ResourceView,
    pub groups: Vec<Group>,
    pub allocations: Vec<Allocation>,
    /// How to reach the nodes of the resource's groups, by node id.
    pub nodes: BTreeMap<Id, ConnectionInfo>,
    /// The surplus nodes that the resource is to leave, if it is a sleeping sandbox.
    pub surplus_nodes: Vec<Id>,
}

fn contents(tx: &Transaction, record: Handle) -> Option<Contents> {
    let (mut groups, mut nodes) = (tx[record].groups.clone(), BTreeMap::new());
    let mut surplus_nodes = Vec::new();
    for group in &mut groups {
        let node = tx.get(&node::reference(&group.node.id));
        group.condition = node::condition(node.map(|node| &tx[node]));
        if node.is_some_and(|node| tx[node].node().is_surplus) && sandbox::may_move_asleep(&tx[record]) {
            surplus_nodes.push(group.node.id.clone());
        }
        nodes.extend(node.map(|node| (group.node.id.clone(), node::connection_info(tx, node))));
    }
    let allocations = tx.body(record).allocations.values().map(|allocation| allocation.parse());
    Some(Contents {
        view: view::of(tx, record),
        groups,
        allocations: allocations.collect::<Option<_>>()?,
        nodes,
        surplus_nodes,
    })
}

/// Whether the lease is on a pool member that is no longer wanted. Handing that lease back has the member deleted, where
/// a holder would start it first.
pub fn is_unwanted(tx: &Transaction, lease: &Lease) -> bool {
    let record = tx.try_get(&lease.resource, Depth::Work).ok().flatten();
    record.and_then(|record| tx.isolated(|| pool::is_outdated(tx, record))).unwrap_or(false)
}

/// Makes the claim for a lease that Redis has just given. `None` if there is no work to hand out after all, and then
/// the lease is ended.
pub fn hand_out(tx: &mut Transaction, lease: &Lease) -> Option<Claim> {
    let due = match tx.try_get(&lease.resource, Depth::Work) {
        Err(Unreadable::Newer) => return Some(Claim { lease: lease.clone(), contents: None }),
        // A wake-up that was planned just before the record was finalized may have come just after.
        Ok(Some(record)) if tx[record].finalized => Due::Never,
        Ok(Some(record)) if tx[record].on_hold.is_some() => Due::WhenWoken,
        Ok(None) => Due::Never,
        _ => {
            let read = tx.isolated(|| {
                let record = tx.get(&lease.resource)?;
                Some((record, hold::keeps_waiting(tx, record), tx.unchecked(|| contents(tx, record))))
            });
            match read.flatten() {
                Some((record, false, contents)) => {
                    hold::interrupt(tx, record);
                    return Some(Claim {
                        lease: Lease { generation: tx[record].generation, ..lease.clone() },
                        contents,
                    });
                }
                // The snapshot wakes the record when its hold ends.
                Some((_, true, _)) => Due::WhenWoken,
                None => Due::At(tx.now + UNREADABLE_RETRY),
            }
        }
    };
    if lease.status(tx) != LeaseStatus::Lost {
        release_ref(tx, &lease.resource, due);
    }
    None
}

/// Has the tasks of a sidecar that has just appeared run.
pub fn schedule_tasks(tx: &mut Transaction, tasks: &[&str]) {
    for name in tasks {
        let task = task(tx, name);
        if !tx.unchecked(|| is_leased(tx, &task)) {
            wake_ref(tx, &task);
        }
    }
}
