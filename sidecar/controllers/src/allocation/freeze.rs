//! Holding containers still for a snapshot. Nothing here thaws them: their own resource's next probe does, which is
//! also what happens if the snapshot's sidecar dies.

use davit_runtime::{Fault, Run, Runtime};
use davit_shared::model::record::Allocation;

/// Freezes the allocation's container. Returns false if the container is not running, and so needs no freezing.
pub async fn freeze(runtime: &dyn Runtime, allocation: &Allocation) -> Result<bool, Fault> {
    let Some(id) = &allocation.progress.container_id else { return Ok(false) };
    let Some(Run::Running { paused, .. }) = runtime.inspect(id).await?.map(|container| container.run) else {
        return Ok(false);
    };
    if !paused {
        runtime.pause()?.set_paused(id, true).await?;
    }
    Ok(true)
}
