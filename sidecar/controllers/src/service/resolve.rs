//! Settles what a revision's image tags mean, before any replica of it is made.

use crate::Work;
use crate::allocation::{AllocationError, Download, Driver, check_registry, placement, semaphores};
use crate::node::{known_node, reach};
use crate::secrets::Vault;
use davit_engine::WorkError;
use davit_runtime::{Fault, FaultKind, KnownNode};
use davit_shared::model::api::Failure;
use davit_shared::model::id::Id;
use davit_shared::model::record::{NodeName, Project, Record, ServiceView};
use davit_shared::model::spec::{Container, Release, Task};
use davit_shared::model::vocabulary::Phase;
use davit_shared::store::{GroupRequest, Unsupported};
use std::collections::BTreeMap;
use std::time::Duration;

/// The registry itself is asked again only when its pause has ended.
const RATE_LIMIT_RECHECK: Duration = Duration::from_secs(2);

/// A replica's replacement must go where its volumes are, and starts only once the replica has stopped. So a release
/// that such a node cannot run is refused before that.
pub fn check_capabilities(release: &Release, view: &ServiceView) -> Result<(), Failure> {
    let needed = release.constraints(0).capabilities;
    let holders = view.replicas.iter().filter(|replica| replica.has_volumes).filter_map(|it| it.node.as_ref());
    for node in holders.chain(view.homes.iter().map(|home| &home.node)).filter(|_| release.has_volumes()) {
        let capabilities = needed.without(&node.capabilities);
        if !capabilities.is_empty() {
            return Err(Unsupported { capabilities, node: Some(node.name.clone()) }.failure());
        }
    }
    Ok(())
}

fn vault<'a>(work: &'a Work, record: &'a Record) -> Vault<'a> {
    Vault { services: &work.services, project: &record.project, owner: &record.reference, phase: Phase::Pull }
}

/// Finds a node to ask the registry from. With no such node, the service joins the wait queue for one replica's
/// capacity, which is what has a fleet buy a node.
async fn node_to_ask(work: &mut Work, release: &Release) -> Result<KnownNode, WorkError> {
    let constraints = release.constraints(0);
    if let Some(node) = placement::healthy_node(work, &constraints).await? {
        return Ok(node);
    }
    let wanted = GroupRequest {
        migration: Default::default(),
        id: Id::random("group"),
        shape: Task::peak(&release.tasks(None), |task| task.container.shape),
        constraints,
        own_network: false,
    };
    let (group, _) = placement::place(work, &wanted, None).await?;
    work.write(async |store, lease, changes| store.release(lease, changes, &wanted.id, false).await).await?;
    known_node(work, &group.node.id).await
}

/// The digest of each task's image, by task name. An image that cannot be had fails the deploy here, before anything
/// has been stopped for it.
pub async fn digests(
    work: &mut Work,
    record: &Record,
    release: &Release,
    view: &ServiceView,
) -> Result<BTreeMap<String, String>, WorkError> {
    let node = node_to_ask(work, release).await?;
    work.enter(Some(Phase::Pull), &[semaphores::of_lookup(&record.project)]).await?;
    let failed = |fault: Fault| {
        WorkError::failed(
            Failure::new(Phase::Pull, fault.code(), &fault.message),
            fault.is_permanent() && !fault.blames_node(),
        )
    };
    let connection = work.interruptible(work.services.connect(&node, false)).await??;
    let (runtime, mut digests) = (connection.map_err(failed)?.runtime, BTreeMap::new());
    for Task { name, container: Container { image, .. }, registry_secret, .. } in release.tasks(None) {
        let credentials = vault(work, record).credentials(registry_secret.as_ref()).await?;
        let ask = async {
            check_registry(&work.services, &*runtime, &record.project, &image).await?;
            Ok(runtime.digest(&image, credentials).await?)
        };
        match AllocationError::split(work.interruptible(work.outside(ask)).await??)? {
            Ok(digest) => drop(digests.insert(name, digest)),
            Err(fault) if fault.kind == FaultKind::RateLimited => {
                return Err(WorkError::waiting(format!("another try: {fault}"), RATE_LIMIT_RECHECK));
            }
            // The default project is the operator's, and may use what was built on the node.
            Err(fault) => {
                let is_local = work
                    .interruptible(async { runtime.images()?.id(&image).await })
                    .await?
                    .is_ok_and(|id| id.is_some());
                let earlier = view.stable.as_ref().and_then(|stable| stable.resolved.as_ref());
                let had_digest = earlier.is_some_and(|resolved| resolved.digests.contains_key(&name));
                // A registry that has the image and is down must not pass for a registry that never had it.
                if !is_local || record.project != Project::default() || had_digest && !fault.is_permanent() {
                    return Err(failed(fault));
                }
            }
        }
    }
    Ok(digests)
}

/// A replica with a volume stops before its replacement starts, so its node fetches the images and the inputs first. A
/// pull that fails here is tried again, and reported, by the replacement. An input that fails here fails the deploy.
pub async fn prefetch(
    work: &mut Work,
    record: &Record,
    release: &Release,
    view: &ServiceView,
    digests: &BTreeMap<String, String>,
) -> Result<(), WorkError> {
    let with_volumes = view.replicas.iter().filter(|replica| replica.has_volumes && replica.is_serving());
    let nodes: BTreeMap<_, _> =
        with_volumes.filter_map(|replica| replica.node.as_ref()).map(|node| (&node.id, &node.name)).collect();
    for (id, name) in nodes {
        let node = NodeName { id: id.clone(), name: name.clone() };
        work.enter(Some(Phase::Pull), &semaphores::of_pull(&node, &record.project)).await?;
        let (Ok(runtime), vault) = (reach(work, id).await?, &vault(work, record)) else { continue };
        for Task { name, container, registry_secret, .. } in release.tasks(None) {
            let image = &Container { digest: digests.get(&name).cloned(), ..container }.image_by_digest();
            let download =
                Download { runtime: &*runtime, vault, node: id, image, registry_secret: registry_secret.as_ref() };
            if work.interruptible(download.is_needed()).await?.is_ok_and(|is_needed| is_needed) {
                let _ = work.interruptible(download.run()).await?;
            }
        }
        for task in release.tasks(None).into_iter().filter(|task| !task.container.inputs.is_empty()) {
            work.enter(Some(Phase::Inputs), &semaphores::of_pull(&node, &record.project)).await?;
            Driver::prefetch_inputs(work, &record.project, &node, task).await?;
        }
    }
    Ok(())
}
