//! Pool members make way for real requests.

use super::Demand;
use crate::model::id::Id;
use crate::model::record::Amounts;
use crate::policy::fit::Candidate;
use crate::policy::kinds::node;
use crate::policy::request::{self, Verb};
use crate::policy::transaction::{Depth, Handle, Transaction, keys, read};

const NODES_TRIED: usize = 20;
const QUEUES_CONSIDERED: usize = 100;

/// The members that hold a reservation on a node, those that are being deleted too.
pub fn members_on(tx: &Transaction, node: &Id) -> Vec<Handle> {
    let members = tx.refs(read!["SMEMBERS", keys::pooled_on(node)].and_records(Depth::Brief));
    members.iter().filter_map(|member| tx.brief(member)).filter(|member| tx[*member].hidden).collect()
}

/// The members that must go for `demand` to fit on the node, newest first; `None` if it would not fit even then.
fn in_the_way(tx: &Transaction, node: Handle, demand: &Demand) -> Option<Vec<Handle>> {
    let (record, capacity) = (&tx[node], node::capacity(tx, node)?);
    let (leaving, mut staying): (Vec<_>, Vec<_>) =
        members_on(tx, &record.id).into_iter().partition(|it| tx[*it].is_deleted());
    staying.sort_by_key(|member| std::cmp::Reverse(tx[*member].sequence));
    let fits_without = |count: &usize| {
        let groups = leaving.iter().chain(&staying[..*count]).flat_map(|member| &tx[*member].groups);
        let total = groups.map(node::reserved_by).chain([capacity.total]).sum::<Amounts>();
        let mut candidate = Candidate::new(record.node().fleet.as_ref(), &record.labels, &capacity);
        candidate.free = crate::model::record::NodeCapacity { total, ..capacity.clone() }.free();
        candidate.free.slots += u32::from(!demand.takes_slot);
        candidate.holds(&demand.needs) > 0
    };
    staying.truncate((0..=staying.len()).find(fits_without)?);
    Some(staying)
}

/// Discards the fewest members that free enough capacity for a real request, on `only` if the request is bound to that
/// node. Returns false if no discards would be enough.
pub fn make_way(tx: &mut Transaction, demand: &Demand, only: Option<Handle>) -> bool {
    let pooled = || {
        let some = read!["HRANDFIELD", keys::POOLED, NODES_TRIED];
        let ids = tx.read(some.follow(Depth::Brief, node::reference(&Id::default()).as_str(), 1)).list();
        let nodes = ids.iter().filter_map(|id| node::get(tx, &id.as_str().into()));
        nodes.filter(|node| node::takes_new_work(&tx[*node])).collect()
    };
    let fewest = tx.unchecked(|| {
        let nodes: Vec<_> = only.map_or_else(pooled, |node| vec![node]);
        nodes.into_iter().filter_map(|node| in_the_way(tx, node, demand)).min_by_key(Vec::len)
    });
    fewest.iter().flatten().for_each(|member| request::order(tx, *member, Verb::Delete));
    fewest.is_some()
}

/// Whether a real request is waiting for capacity that this node has, or could free.
pub fn must_yield(tx: &Transaction, node: Handle) -> bool {
    tx.unchecked(|| {
        let listings = [keys::DEMAND.into(), keys::demand_on(&tx[node].id)];
        let mut waiting = listings.iter().flat_map(|listing| super::demand(tx, listing, QUEUES_CONSIDERED));
        waiting.any(|(_, demand)| !demand.pooled && !demand.lacks_ports && in_the_way(tx, node, &demand).is_some())
    })
}
