//! Measures the volumes of each node on which some volume has a `size`.

use super::each_node::{Visit, each_node};
use super::{Report, report};
use crate::Work;

/// How many sizes one script stores: few enough that it does not hold Redis up.
const BATCH: usize = 100;

pub async fn pass(work: &Work) -> anyhow::Result<Report> {
    each_node(work, |visit| on_node(work, visit)).await
}

async fn on_node(work: &Work, visit: Visit) -> anyhow::Result<Report> {
    if visit.record.node().capacity.as_ref().is_none_or(|capacity| capacity.allocated.disk == 0) {
        return Ok(Report::new());
    }
    let Some(runtime) = visit.connect(work).await? else { return Ok(Report::new()) };
    let (sizes, mut over) = (runtime.snapshots()?.sizes().await?, 0);
    for batch in sizes.chunks(BATCH) {
        over += work.services.store.measure(&visit.node.id, batch).await?;
    }
    Ok(report([("volumes", sizes.len()), ("over_size", over)]))
}
