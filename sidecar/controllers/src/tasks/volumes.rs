//! Looks after each node's monitor, and measures the volumes of each node on which some volume has a `size`.

use super::each_node::{Visit, each_node};
use super::{Report, report};
use crate::Work;
use davit_runtime::Runtime;
use davit_shared::model::id::Id;

/// How many sizes one script stores: few enough that it does not hold Redis up.
const BATCH: usize = 100;

pub async fn pass(work: &Work) -> anyhow::Result<Report> {
    each_node(work, |visit| on_node(work, visit)).await
}

async fn on_node(work: &Work, visit: Visit) -> anyhow::Result<Report> {
    let Some(runtime) = visit.connect(work).await? else { return Ok(Report::new()) };
    let Some(capacity) = &visit.record.node().capacity else { return Ok(Report::new()) };
    let monitored = super::monitor::visit(work, &visit.node.id, capacity.arch, &*runtime).await;
    let has_sizes = capacity.allocated.disk > 0;
    let report = if has_sizes { measure(work, &visit.node.id, &*runtime).await? } else { Report::new() };
    monitored.map(|()| report)
}

async fn measure(work: &Work, node: &Id, runtime: &dyn Runtime) -> anyhow::Result<Report> {
    let (volumes, mut over) = (runtime.snapshots()?.sizes().await?, 0);
    for batch in volumes.chunks(BATCH) {
        for (volume, found) in batch.iter().zip(work.services.store.measure(node, batch).await?) {
            over += usize::from(found.is_some_and(|it| it.is_over));
            if let Some(size) = found.map(|it| it.size).filter(|size| volume.has_other_limit_than(*size)) {
                runtime.volumes()?.resize(&volume.volume.id(), size).await?;
            }
        }
    }
    Ok(report([("volumes", volumes.len()), ("over_size", over)]))
}
