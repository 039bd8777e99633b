//! Frees nodes' disks. Inputs that have expired always go. When a disk is filling, so do the other inputs that nothing
//! uses, and then the images that Davit pulled and nothing uses, each oldest first.

use super::each_node::{Visit, each_node};
use super::{Report, report};
use crate::Work;
use crate::allocation::{AllocationError, Cache};
use davit_engine::WorkError;
use davit_runtime::{Fault, Runtime};
use davit_shared::model::id::Id;
use davit_shared::policy::disk;

pub async fn pass(work: &Work) -> anyhow::Result<Report> {
    each_node(work, |visit| on_node(work, visit)).await
}

async fn is_filling(runtime: &dyn Runtime) -> Result<bool, Fault> {
    Ok(runtime.facts().await?.disk.is_some_and(disk::is_filling))
}

async fn evict_inputs(work: &Work, runtime: &dyn Runtime, node: &Id) -> Result<usize, AllocationError> {
    if runtime.inputs().is_err() {
        return Ok(0);
    }
    let mut cache = Cache::read(runtime, &work.services.store, &work.installation, node).await?;
    let mut evicted = cache.evict_expired(work.now()).await?;
    while cache.has_unused() && is_filling(runtime).await? && cache.evict_oldest(&[]).await? {
        evicted += 1;
    }
    Ok(evicted)
}

async fn on_node(work: &Work, visit: Visit) -> anyhow::Result<Report> {
    let Some(runtime) = visit.connect(work).await? else { return Ok(Report::new()) };
    let evicted = match evict_inputs(work, &*runtime, &visit.node.id).await {
        Ok(evicted) => evicted,
        Err(AllocationError::Fault(fault)) => return Err(fault.into()),
        Err(AllocationError::Work(WorkError::Store(error))) => return Err(error.into()),
        Err(AllocationError::Work(_)) => return Err(super::PassOn.into()),
    };
    let (store, mut pruned) = (&work.services.store, 0);
    for image in store.images(&visit.node.id).await? {
        if !is_filling(&*runtime).await? {
            break;
        }
        if runtime.images()?.remove(&image).await? {
            tracing::info!(image, "pruned");
            store.forget_image(&visit.node.id, &image).await?;
            pruned += 1;
        }
    }
    if pruned + evicted > 0 {
        store.wake(&[visit.record.reference]).await?;
    }
    Ok(report([("pruned", pruned), ("inputs_evicted", evicted)]))
}
