//! Sets a restored Redis against the nodes and Hetzner, which may be ahead of it.
//! [`davit_shared::policy::restore`] has the rules that hold until the restore is finished.

use crate::allocation::strays;
use crate::fleet::strays as servers;
use crate::node::Nodes;
use crate::volume::adopt::Search;
use crate::volume::snapshot_store::SnapshotStore;
use anyhow::{Context, Result, ensure};
use davit_hetzner::Api;
use davit_runtime::KnownNode;
use davit_shared::model::id::Id;
use davit_shared::model::record::Ref;
use davit_shared::model::vocabulary::{Kind, ServerState, State};
use davit_shared::store::{Adopted, Adoption, Found, Store};
use serde::Serialize;
use std::collections::BTreeSet;

/// One way in which the installation differs from its backup.
#[derive(Serialize)]
pub struct Difference {
    pub kind: String,
    pub project: Option<String>,
    pub id: String,
    pub name: Option<String>,
    pub node: Option<String>,
    pub finding: Finding,
    pub detail: String,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Finding {
    /// A container, a volume, a snapshot or a server that the backup does not have.
    Newer,
    OnHold,
    Expired,
}

/// What there is to compare a restored Redis with.
pub struct Surroundings<'a> {
    pub store: &'a Store,
    pub nodes: &'a Nodes,
    pub objects: &'a SnapshotStore,
    pub hetzner: Option<&'a dyn Api>,
}

#[derive(Default, Serialize)]
pub struct Review {
    pub differences: Vec<Difference>,
    /// What keeps the restore from being finished with nothing left behind.
    pub obstacles: Vec<String>,
}

fn newer(kind: impl ToString, id: impl ToString, detail: String) -> Difference {
    let (kind, id) = (kind.to_string(), id.to_string());
    Difference { kind, project: None, id, name: None, node: None, finding: Finding::Newer, detail }
}

fn of_adoption(Adoption { project, id, owner, found }: &Adoption) -> Difference {
    let (kind, name, node) = match found {
        Found::Volume { name, node, .. } => (Kind::Volume, name, node.as_ref().map(|node| node.name.clone())),
        Found::Snapshot { name, .. } => (Kind::Snapshot, name, None),
    };
    let difference = newer(kind, id, format!("it belongs to {} {}, and has no record", owner.kind, owner.name));
    Difference { project: Some(project.to_string()), name: Some(name.clone()), node, ..difference }
}

impl Surroundings<'_> {
    async fn search(&self) -> Result<(Id, Search<'_>)> {
        let installation = self.store.installation().await?.context("Redis is empty")?;
        let mut search = Search::of_nodes(self.store, self.nodes, Some(self.objects)).await?;
        search.list_containers(&installation).await?;
        Ok((installation, search))
    }

    /// Puts on hold whatever differs from the backup. Redis must not yet be open.
    pub async fn compare(&self) -> Result<()> {
        let (installation, search) = self.search().await?;
        let nodes: Vec<_> = self.store.list_all(&Kind::Node).await?.into_iter().map(|it| it.record.id).collect();
        Ok(self.store.compare_with_nodes(&nodes, &search.sightings(&installation)).await?)
    }

    async fn review_servers(&self, installation: &Id, review: &mut Review) -> Result<()> {
        let fleets: BTreeSet<_> = self.store.list_all(&Kind::Fleet).await?.into_iter().map(|it| it.record.id).collect();
        for server in servers::entries(self.store).await? {
            let is_joining = matches!(server.state, ServerState::Ordered | ServerState::Booting);
            review.obstacles.extend(is_joining.then(|| format!("server {} has not yet joined", server.name)));
        }
        let Some(hetzner) = self.hetzner else {
            let unasked = "HCLOUD_TOKEN is not set, so Hetzner was not asked for newer servers";
            review.obstacles.extend((!fleets.is_empty()).then(|| unasked.into()));
            return Ok(());
        };
        let strays = match servers::without_record(self.store, hetzner, installation).await {
            Ok((_, strays)) => strays,
            Err(error) => {
                review.obstacles.push(format!("Hetzner's servers could not be listed: {error:#}"));
                return Ok(());
            }
        };
        let nodes = self.store.list_all(&Kind::Node).await?;
        let hosts =
            Vec::from_iter(nodes.iter().filter_map(|node| Some(KnownNode::of(node)?.spec.ssh?.host.to_string())));
        for server in strays {
            let address = server.address().map(|address| address.to_string()).unwrap_or_default();
            let is_added = hosts.contains(&address);
            let detail = match servers::fleet_of(&server).is_some_and(|fleet| fleets.contains(&fleet)) {
                true => "it is billed, and its fleet is about to take it back".into(),
                false => format!(
                    "it is billed, and its fleet is newer than the backup: `davit node add NAME root@{address}`, or delete it at Hetzner"
                ),
            };
            review.obstacles.extend((!is_added).then(|| format!("server {} is not yet a node", server.name)));
            review
                .differences
                .push(Difference { name: Some(server.name.clone()), ..newer("server", server.id, detail) });
        }
        Ok(())
    }

    /// Holds what the nodes that have been added since the restore have something newer of.
    async fn compare_later_nodes(&self, installation: &Id, search: &Search<'_>) -> Result<()> {
        let Some(restore) = self.store.last_restore().await? else { return Ok(()) };
        let nodes = self.store.list_all(&Kind::Node).await?.into_iter().map(|view| view.record);
        let later = nodes.filter(|node| node.created_at >= restore.restored_at).map(|node| node.id).collect();
        Ok(self
            .store
            .compare_with_nodes(&[], &search.late_sightings(installation, &later, restore.restored_at))
            .await?)
    }

    /// Lists what differs from the backup.
    pub async fn review(&self) -> Result<Review> {
        let (installation, mut search) = self.search().await?;
        self.compare_later_nodes(&installation, &search).await?;
        let (held, sightings) = (self.store.on_hold().await?, search.sightings(&installation));
        let mut review = Review { obstacles: search.problems.clone(), ..Review::default() };
        for volume in held.iter().filter(|record| record.kind == Kind::Volume && sightings.has_diverged(record)) {
            let nodes = Vec::from_iter(sightings.volumes[&volume.reference].iter().map(|node| node.name.as_str()))
                .join(" and ");
            review
                .obstacles
                .push(format!("volume {} is on both {nodes}; remove the older with `docker volume rm`", volume.id));
        }
        // A pool member is listed as being on hold.
        let is_of_member = |resource: &Ref| held.iter().any(|record| record.hidden && record.reference == *resource);
        for (node, container) in search.unknown_containers().filter(|(_, it)| !is_of_member(&it.owner.resource)) {
            let (resource, state) = (&container.owner.resource, if container.running { "running" } else { "stopped" });
            let detail = format!("it is {state}, belongs to {} {}, and has no record", resource.kind(), resource.id());
            let (project, node) = (Some(resource.project().to_string()), Some(node.name.clone()));
            review.differences.push(Difference {
                project,
                node,
                ..newer("container", &container.owner.allocation, detail)
            });
        }
        let (mut missing_projects, adoptions) = (BTreeSet::new(), search.adopt(&installation, true).await?);
        for (adoption, outcome) in adoptions.iter().filter(|(_, outcome)| *outcome != Adopted::Known) {
            missing_projects.extend((*outcome == Adopted::NoProject).then_some(adoption.project.as_str()));
            review.differences.extend((!search.is_a_containers_root(&adoption.id)).then(|| of_adoption(adoption)));
        }
        let create =
            |project| format!("project {project} is newer than the backup; create it again, to keep its files");
        review.obstacles.extend(missing_projects.into_iter().map(create));
        self.review_servers(&installation, &mut review).await?;
        let held = held.into_iter().map(|record| (Finding::OnHold, record));
        for (finding, record) in held.chain(self.store.expired().await?.into_iter().map(|it| (Finding::Expired, it))) {
            let detail = match record.on_hold.filter(|_| finding == Finding::OnHold) {
                // A replica or a volume that is held with its owner would only repeat that.
                Some(_) if record.owner.is_some() && record.state != State::Retained => continue,
                Some(reason) => reason.to_string(),
                None => "its `ttl` has run out, unless it was extended since the backup".into(),
            };
            let (project, name) = (Some(record.project.to_string()), Some(record.name.clone()));
            let node = record.groups.first().map(|group| group.node.name.clone());
            review.differences.push(Difference {
                project,
                name,
                node,
                finding,
                ..newer(record.kind, record.id, detail)
            });
        }
        Ok(review)
    }

    /// Stops and removes the containers that have no record, keeps their files, and lifts the holds. With `force` it
    /// goes ahead although there are obstacles. Answers with the volumes and snapshots that it has registered.
    pub async fn finish(&self, force: bool) -> Result<Vec<(Adoption, Adopted)>> {
        let obstacles = self.review().await?.obstacles;
        ensure!(
            force || obstacles.is_empty(),
            "nothing was changed, since {}. Mend that, or go on without it with --force",
            obstacles.join("; ")
        );
        let (installation, mut search) = self.search().await?;
        ensure!(force || search.problems.is_empty(), "nothing was changed, since {}", search.problems.join("; "));
        let sightings = search.sightings(&installation);
        // Adopting a volume kills the containers that mount it, so a database is first given time to stop.
        for (runtime, owner) in search.unknown_in_known_projects().await? {
            strays::stop(&*runtime, &owner).await?;
        }
        let mut adoptions = search.adopt(&installation, false).await?;
        for (runtime, owner) in search.unknown_in_known_projects().await? {
            strays::remove(&*runtime, &owner).await?;
        }
        self.store.finish_restore(&sightings).await?;
        adoptions.retain(|(_, outcome)| *outcome == Adopted::Adopted);
        Ok(adoptions)
    }
}
