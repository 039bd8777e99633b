//! Reserving capacity on a node and releasing it, and choosing a node to ask a registry from.

use crate::Work;
use crate::allocation::semaphores;
use crate::node::reach;
use davit_engine::WorkError;
use davit_runtime::KnownNode;
use davit_shared::model::record::{Allocation, Group, ResourceView};
use davit_shared::model::spec::Constraints;
use davit_shared::model::vocabulary::{Capability, Kind, Phase, State};
use davit_shared::store::{Caller, Filter, GroupRequest, Listing, NewAllocation, Outcome, Placement};
use std::time::Duration;

/// A waiting resource is woken when capacity appears. This recheck is in case that wake-up went to a sidecar that died.
const CAPACITY_BACKSTOP: Duration = Duration::from_secs(60);

/// Reserves capacity for a group. With no free capacity, the lease is given back and the resource joins the wait queue.
/// Work that no node can do fails for good.
pub async fn place(
    work: &mut Work,
    group: &GroupRequest,
    allocation: Option<NewAllocation>,
) -> Result<(Group, Option<Allocation>), WorkError> {
    work.changes.phase = Some(Phase::Place);
    match work
        .write(async |store, lease, changes| store.place(lease, changes, group, allocation.as_ref()).await)
        .await?
    {
        Placement::NoCapacity(no_capacity) => Err(WorkError::Requeue(Outcome::Waiting {
            reason: no_capacity.reason(group),
            look_again: CAPACITY_BACKSTOP,
            in_wait_queue: true,
        })),
        Placement::Unsupported(unsupported) => Err(WorkError::failed(unsupported.failure(), true)),
        Placement::Placed { group, allocation } => Ok((*group, allocation.map(|allocation| *allocation))),
    }
}

/// Removes the network of a group with no allocation left, and releases the group. A network on a lost node is left to
/// the orphan sweep.
pub async fn leave(work: &mut Work, Group { id, node, subnet, .. }: &Group, is_lost: bool) -> Result<(), WorkError> {
    if subnet.is_some() && !is_lost {
        work.enter(Some(Phase::Remove), &[semaphores::of_removal(node)]).await?;
        let runtime = reach(work, &node.id).await?;
        let removed =
            work.outside(async { runtime?.networks()?.remove(&work.installation, &work.lease.resource).await }).await?;
        removed.map_err(|fault| WorkError::failed(fault.failure(Phase::Remove, &node.name), false))?;
    }
    work.write(async |store, lease, changes| store.release(lease, changes, id, false).await).await
}

/// Chooses a healthy node to ask a registry from: the same node each time, as far as can be, since a local image has
/// another id on each node. Among the nodes that are selected, one with the capability `images` comes first, since it
/// asks as it would pull.
pub async fn healthy_node(work: &Work, wanted: &Constraints) -> Result<Option<KnownNode>, WorkError> {
    let filter = Filter { state: Some(State::Healthy), limit: 20, ..Filter::default() };
    let nodes: Listing<ResourceView> = work.services.store.list(&Caller::admin(), &Kind::Node, &filter).await?;
    let nodes = nodes.items.iter().filter_map(|view| {
        let has_images = view.record.node().capacity.as_ref()?.capabilities.contains(&Capability::Images);
        let fleet = view.record.node().fleet.as_ref().map(|fleet| fleet.name.as_str());
        Some((KnownNode::of(view)?, has_images, wanted.selector.admits(fleet, &view.record.labels)))
    });
    let best = nodes.max_by_key(|(node, has_images, is_selected)| {
        (node.status.failing_since.is_none(), *is_selected, *has_images, node.spec.region == wanted.region)
    });
    Ok(best.map(|(node, ..)| node))
}
