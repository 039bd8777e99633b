//! Containers of ours that no allocation stands for any more: orphans, and the stale containers that a lost node comes
//! back with. The labels are checked before each change.

use crate::Work;
use crate::volume::link::Link;
use crate::volume::{CopyError, transfer};
use davit_engine::WorkError;
use davit_runtime::{Fault, Owner, Runtime, VolumeOwner, VolumeTag};
use davit_shared::model::id::Id;
use davit_shared::model::spec::ROOT;
use davit_shared::model::vocabulary::Kind;
use davit_shared::store::Caller;
use davit_shared::store::salvage_id;
use std::time::Duration;

/// How long a stray container has to stop. Its spec, and so its own time-out, went with its record.
const STOP_GRACE: Duration = Duration::from_secs(10);

/// The ids of the allocation's own container, its hook's and its fetcher's, and any container left from preparing them.
async fn find(runtime: &dyn Runtime, owner: &Owner) -> Result<Vec<String>, Fault> {
    let mut ids = Vec::new();
    for name in [owner.allocation.to_string(), owner.hook_name(), owner.fetcher_name(), owner.scratch_name()] {
        ids.extend(
            runtime.inspect(&name).await?.filter(|found| found.owner.as_ref() == Some(owner)).map(|found| found.id),
        );
    }
    Ok(ids)
}

pub async fn stop(runtime: &dyn Runtime, owner: &Owner) -> Result<(), Fault> {
    for id in find(runtime, owner).await? {
        tracing::warn!(container = %owner.allocation, "stopping a container of ours that has no record");
        runtime.stop(&id, None, STOP_GRACE).await?;
    }
    Ok(())
}

/// Stops the allocation's container, and keeps its root filesystem in the volume with this id.
pub async fn salvage(link: &Link, owner: &Owner, id: &Id) -> Result<(), CopyError> {
    stop(&*link.runtime, owner).await.map_err(link.error())?;
    let found = link.runtime.inspect(owner.allocation.as_str()).await.map_err(link.error())?;
    let Some(container) = found.filter(|found| found.owner.as_ref() == Some(owner)) else { return Ok(()) };
    let (project, owner_name) = (&owner.resource.project(), &owner.resource.id().to_name());
    let tag = Some(VolumeTag { name: ROOT, owner: &owner.resource, owner_name });
    transfer::salvage(link, &container.id, &VolumeOwner { installation: &owner.installation, project, id, tag }).await
}

/// Salvages the container's root filesystem if a volume has been set aside for it.
pub async fn salvage_if_wanted(work: &Work, link: &Link, owner: &Owner) -> Result<Result<(), CopyError>, WorkError> {
    let (id, caller) = (salvage_id(&owner.allocation), Caller::system(owner.resource.project()));
    match work.services.store.find(&caller, &Kind::Volume, id.as_str()).await? {
        Some(volume) if !volume.record.is_deleted() => work.while_wanted(salvage(link, owner, &id)).await,
        _ => Ok(Ok(())),
    }
}

pub async fn remove(runtime: &dyn Runtime, owner: &Owner) -> Result<(), Fault> {
    for id in find(runtime, owner).await? {
        tracing::warn!(container = %owner.allocation, "removing a container of ours that has no record");
        runtime.remove(&id).await?;
    }
    Ok(())
}
