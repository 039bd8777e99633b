//! Containers of ours that no allocation stands for any more: orphans, and the stale containers that a lost node comes
//! back with. The labels are checked before each change.

use davit_runtime::{Fault, Owner, Runtime};
use std::time::Duration;

/// How long a stray container has to stop. Its spec, and so its own time-out, went with its record.
const STOP_GRACE: Duration = Duration::from_secs(10);

/// The ids of the allocation's own container, its hook's container, and any container left from preparing them.
async fn find(runtime: &dyn Runtime, owner: &Owner) -> Result<Vec<String>, Fault> {
    let mut ids = Vec::new();
    for name in [owner.allocation.to_string(), owner.hook_name(), owner.scratch_name()] {
        ids.extend(
            runtime.inspect(&name).await?.filter(|found| found.owner.as_ref() == Some(owner)).map(|found| found.id),
        );
    }
    Ok(ids)
}

pub async fn stop(runtime: &dyn Runtime, owner: &Owner) -> Result<(), Fault> {
    for id in find(runtime, owner).await? {
        tracing::warn!(container = %owner.allocation, "stopping a container of ours that has no record");
        runtime.stop(&id, STOP_GRACE).await?;
    }
    Ok(())
}

pub async fn remove(runtime: &dyn Runtime, owner: &Owner) -> Result<(), Fault> {
    for id in find(runtime, owner).await? {
        tracing::warn!(container = %owner.allocation, "removing a container of ours that has no record");
        runtime.remove(&id).await?;
    }
    Ok(())
}
