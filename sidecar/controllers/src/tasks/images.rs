//! When a node's disk is filling, removes the images that Davit pulled and nothing uses, oldest first.

use super::each_node::{Visit, each_node};
use super::{Report, report};
use crate::Work;
use davit_shared::policy::disk::is_filling;

pub async fn pass(work: &Work) -> anyhow::Result<Report> {
    each_node(work, |visit| on_node(work, visit)).await
}

async fn on_node(work: &Work, visit: Visit) -> anyhow::Result<Report> {
    let Some(runtime) = visit.connect(work).await? else { return Ok(Report::new()) };
    let (store, mut pruned) = (&work.services.store, 0);
    for image in store.images(&visit.node.id).await? {
        if !runtime.facts().await?.disk.is_some_and(is_filling) {
            break;
        }
        if runtime.images()?.remove(&image).await? {
            tracing::info!(image, "pruned");
            store.forget_image(&visit.node.id, &image).await?;
            pruned += 1;
        }
    }
    if pruned > 0 {
        store.wake(&[visit.record.reference]).await?;
    }
    Ok(report([("pruned", pruned)]))
}
