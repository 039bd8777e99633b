//! Sweeps containers that carry this installation's label and have no record. Such a container is stopped after a grace
//! period and removed a day later, which leaves time to rescue its files. A volume is only reported. A group's network
//! is removed once its containers are gone. A container from before a restore is left to `davit restore --finish`.

use super::each_node::{Visit, each_node};
use super::{Report, report};
use crate::Work;
use crate::allocation::{PREFETCH_PREFIX, strays};
use crate::volume::link::Link;
use davit_shared::model::record::NodeName;
use davit_shared::policy::restore::Restore;
use davit_shared::store::{FoundContainer, Orphans};
use std::time::Duration;

const SPARED: &str = "spared";
const KEPT_STOPPED: Duration = Duration::from_secs(24 * 3600);

pub async fn pass(work: &Work) -> anyhow::Result<Report> {
    let restore = work.services.store.last_restore().await?;
    let counts = each_node(work, |visit| on_node(work, visit, restore)).await?;
    anyhow::ensure!(
        !counts.contains_key(SPARED) || restore.is_some_and(|it| it.is_pending),
        "containers that are newer than the restored backup have no record; `davit restore` lists them"
    );
    Ok(counts)
}

async fn on_node(work: &Work, visit: Visit, restore: Option<Restore>) -> anyhow::Result<Report> {
    let Some(runtime) = visit.connect(work).await? else { return Ok(Report::new()) };
    let mut containers = runtime.list(&work.installation).await?;
    // A fetcher that runs ahead of a deploy has no allocation, and ends by itself.
    containers.retain(|it| !it.running || !it.owner.allocation.as_str().starts_with(PREFETCH_PREFIX));
    let sightings: Vec<_> = (containers.iter())
        .map(|listed| FoundContainer {
            id: &listed.id,
            resource: &listed.owner.resource,
            allocation: &listed.owner.allocation,
        })
        .collect();
    let volumes = match runtime.volumes() {
        Ok(volumes) => volumes.list(&work.installation).await?,
        Err(_) => Vec::new(),
    };
    runtime.sweep(&work.installation).await?;
    super::spares::sweep(work, &visit.node.id, &*runtime).await?;
    let mut networks = match runtime.networks() {
        Ok(networks) => networks.owners(&work.installation).await?,
        Err(_) => Vec::new(),
    };
    networks.retain(|owner| containers.iter().all(|listed| listed.owner.resource != *owner));
    let Orphans { containers: orphans, volumes, networks } =
        work.services.store.orphans(&visit.node.id, &work.installation, &sightings, &volumes, &networks).await?;
    for owner in &networks {
        runtime.networks()?.remove(&work.installation, owner).await?;
    }
    volumes.iter().for_each(|volume| tracing::warn!(%volume, "a volume of ours has no record"));

    let (grace, mut stopped, mut removed) = (work.services.options.tasks.orphan_grace, 0, 0);
    let mut counts = Report::new();
    for container in &containers {
        let Some(age) = orphans.get(&container.id).map(|since| work.now().since(*since)) else { continue };
        if restore.is_some_and(|restore| restore.is_pending || container.predates(restore.restored_at)) {
            *counts.entry(SPARED.into()).or_default() += 1;
        } else if age >= grace + KEPT_STOPPED {
            let node = NodeName { id: visit.node.id.clone(), name: visit.record.name.clone() };
            let link = Link::over(runtime.clone(), &node, &work.installation);
            if !matches!(strays::salvage_if_wanted(work, &link, &container.owner).await, Ok(Ok(()))) {
                continue;
            }
            strays::remove(&*runtime, &container.owner).await?;
            removed += 1;
        } else if age >= grace && container.running {
            strays::stop(&*runtime, &container.owner).await?;
            stopped += 1;
        }
    }
    counts.extend(report([
        ("orphans", orphans.len()),
        ("stopped", stopped),
        ("removed", removed),
        ("orphan_volumes", volumes.len()),
    ]));
    Ok(counts)
}
