//! Keeps a node's monitor running and told of every container, and stores the CPU time that it has counted.

use crate::Work;
use davit_runtime::{Listed, Monitor, Runtime};
use davit_shared::model::id::Id;
use davit_shared::model::spec::Arch;
use std::collections::{BTreeMap, HashMap};

async fn store_cpu(work: &Work, node: &Id, monitor: &dyn Monitor) -> anyhow::Result<()> {
    let mut stored = None;
    while let Some(batch) = monitor.cpu_used(&work.installation, stored).await? {
        work.services.store.count_cpu(node, &batch.id, &batch.milliseconds).await?;
        stored = Some(batch.id);
    }
    Ok(())
}

pub async fn visit(work: &Work, node: &Id, arch: Arch, runtime: &dyn Runtime) -> anyhow::Result<()> {
    let (store, Ok(monitor)) = (&work.services.store, runtime.monitor()) else { return Ok(()) };
    // A monitor that does not answer is still to be replaced.
    let stored = store_cpu(work, node, monitor).await;
    let mut containers = runtime.list(&work.installation).await?;
    containers.retain(|container| container.running);
    if containers.is_empty() || davit_guest_client::monitor(arch).is_err() {
        return stored;
    }
    let allocations = store.allocations(node).await?;
    let limits =
        HashMap::<_, _>::from_iter(allocations.iter().map(|it| (&it.allocation.id, it.allocation.spec.disk_limit)));
    // A limit may have been raised since the backup, and the monitor still has the one that it was given.
    let restore = store.last_restore().await?.filter(|restore| restore.is_pending);
    containers.retain(|container| restore.is_none_or(|restore| !container.predates(restore.restored_at)));
    let limit = |Listed { id, owner, .. }| Some((id, *limits.get(&owner.allocation)?));
    let limits = BTreeMap::from_iter(containers.into_iter().filter_map(limit));
    monitor.watch(davit_guest_client::monitor, &work.installation, &limits).await?;
    stored
}
