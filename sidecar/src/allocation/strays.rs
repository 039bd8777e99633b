//! Containers of ours that no allocation stands for any more: orphans, and the twins that a lost node
//! comes back with. The labels are checked before each change.

use crate::node::{Fault, Owner, Runtime};
use std::time::Duration;

/// Its spec, and so its own time-out, went with its record.
const STOP_GRACE: Duration = Duration::from_secs(10);

async fn find(runtime: &dyn Runtime, owner: &Owner) -> Result<Option<String>, Fault> {
    let found = runtime.inspect(owner.allocation.as_str()).await?;
    Ok(found.filter(|container| container.owner.as_ref() == Some(owner)).map(|container| container.id))
}

pub async fn stop(runtime: &dyn Runtime, owner: &Owner) -> Result<(), Fault> {
    let Some(id) = find(runtime, owner).await? else { return Ok(()) };
    tracing::warn!(container = %owner.allocation, "stopping a container of ours that has no record");
    runtime.stop(&id, STOP_GRACE).await
}

pub async fn remove(runtime: &dyn Runtime, owner: &Owner) -> Result<(), Fault> {
    let Some(id) = find(runtime, owner).await? else { return Ok(()) };
    tracing::warn!(container = %owner.allocation, "removing a container of ours that has no record");
    runtime.remove(&id).await
}
