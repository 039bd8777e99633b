//! Servers that carry our labels and are in no fleet's state: an order that Hetzner carried out very late, or an order
//! whose record a failover of Redis lost.

use super::{FleetState, labels};
use crate::Work;
use crate::tasks::{Report, report};
use anyhow::Context;
use davit_hetzner::{Api, Server, calls};
use davit_shared::model::api;
use davit_shared::model::id::Id;
use davit_shared::model::spec::Ssh;
use davit_shared::model::vocabulary::Kind;
use davit_shared::store::Store;

/// How many servers the installation has, and those of them that are in no fleet's state.
pub async fn without_record(
    store: &Store,
    mut cloud: &dyn Api,
    installation: &Id,
) -> anyhow::Result<(usize, Vec<Server>)> {
    // The servers are listed before the fleet states are read, since a server's entry is always older than the server.
    let servers = calls::servers(&mut cloud, &labels::of_installation(installation)).await?;
    let (count, entries) = (servers.len(), entries(store).await?);
    let is_recorded =
        |server: &Server| entries.iter().any(|entry| entry.id.map_or(entry.name == server.name, |id| id == server.id));
    let ours = servers.into_iter().filter(|server| labels::are_ours(&server.labels, installation));
    Ok((count, ours.filter(|server| !is_recorded(server) && server.status != "deleting").collect()))
}

pub fn fleet_of(server: &Server) -> Option<Id> {
    labels::fleet(&server.labels)
}

pub async fn sweep(work: &Work) -> anyhow::Result<Report> {
    let Some(mut cloud) = work.services.buyer.client.as_deref() else { return Ok(Report::new()) };
    let (servers, strays) = without_record(&work.services.store, cloud, &work.installation).await?;
    let is_restoring = work.services.store.last_restore().await?.is_some_and(|restore| restore.is_pending);
    // An emptied Redis has no fleet states, and another installation id.
    let is_same = work.services.store.installation().await?.as_ref() == Some(&work.installation);
    let (grace, mut deleted, mut kept) = (work.services.options.tasks.orphan_grace, 0, Vec::new());
    for server in strays.iter().filter(|server| is_same && work.now().since(server.created.into()) >= grace) {
        if is_restoring || !is_disposable(work, server).await {
            kept.push(server.name.clone());
            continue;
        }
        tracing::warn!(server = server.name, "deleting a server of ours that has no record");
        match calls::delete_server(&mut cloud, server.id).await {
            Ok(()) => deleted += 1,
            Err(error) => kept.push(format!("{} ({error})", server.name)),
        }
    }
    anyhow::ensure!(
        kept.is_empty(),
        "these servers are billed and have no record, but may hold files or could not be deleted; look at them, and \
         delete them at Hetzner: {}",
        kept.join(", ")
    );
    Ok(report([("servers", servers), ("without_record", strays.len()), ("deleted", deleted)]))
}

/// The servers in the state of every fleet.
pub async fn entries(store: &Store) -> anyhow::Result<Vec<api::Server>> {
    let mut entries = Vec::new();
    for fleet in store.list_all(&Kind::Fleet).await? {
        let fleet_state: FleetState = fleet.status().context("a later release wrote a fleet's status")?;
        entries.extend(fleet_state.servers.into_iter().map(|tracked| tracked.shown));
    }
    Ok(entries)
}

/// Whether the server is seen to be empty, or cannot be looked into and never joined.
async fn is_disposable(work: &Work, server: &Server) -> bool {
    let holds_something = async {
        let runtime =
            work.services.nodes.connector.connect_to_machine(&Ssh::to(server.address()?.into())).await.ok()?;
        let (containers, volumes) = (
            runtime.list(&work.installation).await.ok()?,
            runtime.volumes().ok()?.list(&work.installation).await.ok()?,
        );
        Some(!containers.is_empty() || !volumes.is_empty())
    };
    !holds_something.await.unwrap_or_else(|| server.labels.contains_key(labels::JOINED))
}
