//! Probes every running container. A node whose containers are all well costs Redis one read.

use super::each_node::{Visit, each_node};
use super::{Report, report};
use crate::Work;
use crate::allocation::guest::Guest;
use crate::allocation::next_probe;
use crate::allocation::probe::Subject;
use davit_guest_client::Guests;
use davit_runtime::{Listed, Runtime};
use davit_shared::model::api::CheckStatus;
use davit_shared::model::record::{Amounts, NodeCapacity, Stage};
use davit_shared::store::NodeAllocation;
use futures_util::{StreamExt, stream};
use std::collections::HashMap;

const PROBES_AT_ONCE: usize = 12;

pub async fn pass(work: &Work) -> anyhow::Result<Report> {
    each_node(work, |visit| on_node(work, visit)).await
}

async fn on_node(work: &Work, visit: Visit) -> anyhow::Result<Report> {
    let Some(runtime) = visit.connect(work).await? else { return Ok(Report::new()) };
    let allocations = work.services.store.allocations(&visit.node.id).await?;
    let containers = runtime.list(&work.installation).await?;
    super::refusals::collect(work, &*runtime, &containers).await?;
    let containers: HashMap<_, _> = containers.iter().map(|listed| (&listed.owner.allocation, listed)).collect();

    let looks: Vec<_> = (allocations.iter())
        .map(|placed| async {
            let container = containers.get(&placed.allocation.id).copied();
            (!is_as_recorded(&work.services.guests, &*runtime, placed, container).await)
                .then(|| placed.resource.clone())
        })
        .collect();
    let amiss: Vec<_> =
        stream::iter(looks).buffer_unordered(PROBES_AT_ONCE).filter_map(std::future::ready).collect().await;
    if !amiss.is_empty() {
        work.services.store.wake(&amiss).await?;
    }
    let mut counts = report([("containers", allocations.len()), ("woken", amiss.len())]);
    counts.extend(visit.record.node().capacity.iter().flat_map(capacity_counts));
    Ok(counts)
}

/// A node's total and allocated capacity, as counts for the report. The minute tick samples these counts.
fn capacity_counts(capacity: &NodeCapacity) -> impl Iterator<Item = (String, u64)> {
    let named = |(suffix, Amounts { slots, millicores, mib, disk })| {
        let all = [("slots", slots.into()), ("millicores", millicores.into()), ("mib", mib.into()), ("disk", disk)];
        all.map(|(name, amount)| (format!("{name}{suffix}"), amount))
    };
    [("", capacity.total), ("_allocated", capacity.allocated)].into_iter().flat_map(named)
}

async fn is_as_recorded(
    guests: &Guests,
    runtime: &dyn Runtime,
    NodeAllocation { allocation, .. }: &NodeAllocation,
    container: Option<&Listed>,
) -> bool {
    match (allocation.progress.stage, container.filter(|container| container.running)) {
        (Stage::Running | Stage::Paused, None) | (Stage::Stopped, Some(_)) => false,
        (Stage::Running, Some(container)) if allocation.has_spare && container.address.is_none() => false,
        (Stage::Paused, Some(container)) => container.paused,
        (Stage::Running, Some(container)) if container.paused => false,
        // A container with a probe interval, or a failing check, is probed on its own timer.
        (Stage::Running, Some(container)) if next_probe(allocation).is_none() => {
            let guest = Guest { guests, runtime, container: &container.id, spec: &allocation.spec };
            let subject = Subject { runtime, allocation, guest, address: container.address };
            subject.run_checks().await.iter().all(|result| result.status == CheckStatus::Passing)
        }
        _ => true,
    }
}
