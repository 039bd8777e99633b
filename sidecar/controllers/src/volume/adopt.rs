//! After Redis has been lost for good: finds an earlier installation's volumes by their labels, and its snapshots in
//! the store, and registers them again.

use super::link::Link;
use super::snapshot_store::{Manifest, SnapshotStore};
use crate::allocation::{PREFETCH_PREFIX, strays};
use crate::node::Nodes;
use anyhow::Result;
use davit_runtime::{FoundVolume, KnownNode, Listed, Owner, Runtime, VolumeOwner};
use davit_shared::model::api::ResourceName;
use davit_shared::model::id::Id;
use davit_shared::model::record::{NodeName, Project, Ref};
use davit_shared::model::spec::{Purpose, ROOT};
use davit_shared::model::time::{Moment, Timestamp};
use davit_shared::model::vocabulary::Kind;
use davit_shared::policy::restore::{SeenContainer, Sightings};
use davit_shared::store::{Adopted, Adoption, Found, PACKED_SNAPSHOT, Store, salvage_id};
use futures_util::{StreamExt, stream};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

const MANIFESTS_AT_ONCE: usize = 16;

struct OnNode {
    node: NodeName,
    runtime: Arc<dyn Runtime>,
    found: FoundVolume,
}

struct Container {
    /// The container's place in [`Search::nodes`].
    node: usize,
    listed: Listed,
    has_record: bool,
}

pub struct Search<'a> {
    store: &'a Store,
    snapshot_store: Option<&'a SnapshotStore>,
    nodes: Vec<(NodeName, Arc<dyn Runtime>)>,
    volumes: Vec<OnNode>,
    containers: Vec<Container>,
    has_missed_a_node: bool,
    /// What could not be looked at, or was passed over.
    pub problems: Vec<String>,
}

impl<'a> Search<'a> {
    pub async fn of_nodes(store: &'a Store, nodes: &Nodes, snapshot_store: Option<&'a SnapshotStore>) -> Result<Self> {
        let mut search = Self {
            store,
            snapshot_store,
            nodes: Vec::new(),
            volumes: Vec::new(),
            containers: Vec::new(),
            has_missed_a_node: false,
            problems: Vec::new(),
        };
        for record in store.list_all(&Kind::Node).await? {
            let node = NodeName { id: record.record.id.clone(), name: record.record.name.clone() };
            let look = async {
                let known = KnownNode::of(&record).filter(|_| record.record.node().capacity.is_some());
                let known = known.ok_or_else(|| anyhow::anyhow!("it has not joined"))?;
                let runtime = nodes.connect(&known, true).await?.runtime;
                let found = match runtime.volumes() {
                    Ok(volumes) => volumes.list_all().await?,
                    Err(_) => Vec::new(),
                };
                anyhow::Ok((found, runtime))
            };
            match look.await {
                Ok((all, runtime)) => {
                    let kept = all.into_iter().filter(|found| found.name.as_deref() != Some(PACKED_SNAPSHOT));
                    search.volumes.extend(kept.map(|found| OnNode {
                        node: node.clone(),
                        runtime: runtime.clone(),
                        found,
                    }));
                    search.nodes.push((node, runtime));
                }
                Err(why) => search.problems.push(format!("node {} was not searched: {why}", node.name)),
            }
        }
        search.has_missed_a_node = !search.problems.is_empty();
        Ok(search)
    }

    /// Finds an installation's containers. Call this before [`Self::adopt`].
    pub async fn list_containers(&mut self, installation: &Id) -> Result<()> {
        let is_own = self.store.installation().await?.as_ref() == Some(installation);
        for (place, (node, runtime)) in self.nodes.iter().enumerate() {
            let mut listed = runtime.list(installation).await?;
            // A node's holder removes the containers that were given up with it. A fetcher ends by itself.
            let stale = self.store.stale_containers(&node.id, &[]).await?;
            listed.retain(|it| {
                !stale.contains_key(&it.owner.allocation) && !it.owner.allocation.as_str().starts_with(PREFETCH_PREFIX)
            });
            let names: Vec<_> = listed.iter().map(|it| (&it.owner.resource, &it.owner.allocation)).collect();
            let verdicts = self.store.lack_records(&names).await?;
            let found = listed.into_iter().zip(verdicts);
            self.containers.extend(found.map(|(listed, lacks)| Container {
                node: place,
                listed,
                has_record: is_own && !lacks,
            }));
        }
        Ok(())
    }

    /// The containers that have no record, the newest first.
    fn unknown(&self) -> Vec<&Container> {
        let mut unknown: Vec<_> = self.containers.iter().filter(|it| !it.has_record).collect();
        unknown.sort_by_key(|it| std::cmp::Reverse(it.listed.created_at));
        // An allocation's hook has a container of its own.
        let mut seen = BTreeSet::new();
        unknown.retain(|it| seen.insert(&it.listed.owner.allocation));
        unknown
    }

    pub fn unknown_containers(&self) -> impl Iterator<Item = (&NodeName, &Listed)> {
        self.unknown().into_iter().map(|it| (&self.nodes[it.node].0, &it.listed))
    }

    /// The containers that have no record, but for those whose files could not be adopted for lack of their project.
    pub async fn unknown_in_known_projects(&self) -> Result<Vec<(Arc<dyn Runtime>, Owner)>> {
        let mut all = Vec::new();
        for Container { node, listed, .. } in self.unknown() {
            let (node, runtime) = &self.nodes[*node];
            if self.store.adopt(&of_root(node, &listed.owner), true).await? != Adopted::NoProject {
                all.push((runtime.clone(), listed.owner.clone()));
            }
        }
        Ok(all)
    }

    pub fn is_a_containers_root(&self, volume: &Id) -> bool {
        self.containers.iter().any(|it| salvage_id(&it.listed.owner.allocation) == *volume)
    }

    /// What the nodes hold of an installation. Call this before [`Self::adopt`].
    pub fn sightings(&self, installation: &Id) -> Sightings {
        self.sightings_where(installation, |_, _| true, self.containers.iter())
    }

    /// What predates a restore on the nodes that have been added since. No record knows of it, and no sidecar changes it.
    pub fn late_sightings(&self, installation: &Id, later_nodes: &BTreeSet<Id>, restored_at: Moment) -> Sightings {
        let is_late = |node: &NodeName, created_at: Option<jiff::Timestamp>| {
            later_nodes.contains(&node.id) && created_at.is_some_and(|at| Moment::from(Timestamp(at)) <= restored_at)
        };
        let containers = self.unknown().into_iter().filter(|it| is_late(&self.nodes[it.node].0, it.listed.created_at));
        self.sightings_where(installation, is_late, containers)
    }

    fn sightings_where<'c>(
        &self,
        installation: &Id,
        has_volume: impl Fn(&NodeName, Option<jiff::Timestamp>) -> bool,
        containers: impl Iterator<Item = &'c Container>,
    ) -> Sightings {
        let searched_nodes = self.nodes.iter().map(|(node, _)| node.id.clone()).collect();
        let mut sightings = Sightings { searched_nodes, ..Sightings::default() };
        for Container { listed: Listed { owner, running, paused, volumes, .. }, has_record, .. } in containers {
            let seen = SeenContainer { allocation: owner.allocation.clone(), is_running: *running, is_paused: *paused };
            sightings.containers.entry(owner.resource.clone()).or_default().push(seen);
            let mounted = volumes.iter().map(|id| Ref::new(&owner.resource.project(), &Kind::Volume, id.as_str()));
            sightings.mounted_by_unknown.extend(mounted.filter(|_| !has_record));
        }
        for OnNode { node, found, .. } in &self.volumes {
            if found.installation == *installation && !found.is_partial && has_volume(node, found.created_at) {
                sightings.volumes.entry(found.volume.clone()).or_default().push(node.clone());
            }
        }
        sightings
    }

    /// The installations other than this one, each with how many volumes and snapshots it has.
    pub async fn installations(&self) -> Result<BTreeMap<Id, [usize; 2]>> {
        let mut all = BTreeMap::<_, [usize; 2]>::new();
        self.volumes.iter().for_each(|it| all.entry(it.found.installation.clone()).or_default()[0] += 1);
        if let Some(snapshot_store) = self.snapshot_store {
            for installation in snapshot_store.installations().await? {
                all.entry(installation.clone()).or_default()[1] =
                    snapshot_store.published(&installation, None).await?.len();
            }
        }
        self.store.installation().await?.map(|own| all.remove(&own));
        Ok(all)
    }

    /// The manifests of the installation's snapshots, oldest first.
    async fn manifests(&mut self, installation: &Id) -> Result<Vec<(Id, Project, Manifest)>> {
        let (Some(snapshot_store), mut all) = (self.snapshot_store, Vec::new()) else { return Ok(Vec::new()) };
        let read = stream::iter(snapshot_store.published(installation, None).await?)
            .map(async |place| (snapshot_store.manifest(&place).await, place));
        for (read, place) in read.buffered(MANIFESTS_AT_ONCE).collect::<Vec<_>>().await {
            match read {
                Ok((project, manifest)) => all.push((place.snapshot, project, manifest)),
                Err(why) => self.problems.push(format!("snapshot {} was passed over: {why}", place.snapshot)),
            }
        }
        all.sort_by_key(|(.., manifest)| manifest.status.contents.taken_at);
        Ok(all)
    }

    /// Chooses one whole copy of each volume. Of two whole copies, the newer is where a move was taking the volume.
    fn whole_copies(&mut self, installation: &Id) -> BTreeMap<Id, OnNode> {
        let mut theirs: Vec<_> = self.volumes.extract_if(.., |it| it.found.installation == *installation).collect();
        theirs.sort_by_key(|it| it.found.created_at);
        let mut chosen = BTreeMap::new();
        for copy in theirs {
            let spare = if copy.found.is_partial { Some(copy) } else { chosen.insert(copy.found.volume.id(), copy) };
            let left = |it: OnNode| {
                format!("a spare or partial copy of {} is left on node {}", it.found.volume.id(), it.node.name)
            };
            self.problems.extend(spare.map(left));
        }
        chosen
    }

    /// Stops the sandboxes' containers that have no record, and adopts each one's root filesystem as a volume.
    async fn adopt_roots(&self, installation: &Id, dry_run: bool) -> Result<Vec<(Adoption, Adopted)>> {
        let mut outcomes = Vec::new();
        for Container { node, listed: Listed { owner, .. }, .. } in self.unknown() {
            let (node, runtime) = &self.nodes[*node];
            if owner.resource.kind() != Kind::Sandbox || runtime.snapshots().is_err() {
                continue;
            }
            // A container that has never run has nobody's files, or only a part of them.
            if !runtime.inspect(owner.allocation.as_str()).await?.is_some_and(|found| found.has_run()) {
                continue;
            }
            let adoption = of_root(node, owner);
            if !dry_run && self.store.adopt(&adoption, true).await? == Adopted::Adopted {
                strays::salvage(&Link::over(runtime.clone(), node, installation), owner, &adoption.id).await?;
            }
            let outcome = self.store.adopt(&adoption, dry_run).await?;
            outcomes.push((adoption, outcome));
        }
        Ok(outcomes)
    }

    pub async fn adopt(&mut self, installation: &Id, dry_run: bool) -> Result<Vec<(Adoption, Adopted)>> {
        let (manifests, copies) = (self.manifests(installation).await?, self.whole_copies(installation));
        let mut adoptions: Vec<_> = manifests.iter().map(of_snapshot).collect();
        // A volume's labels cannot change, so its newest snapshot knows better who had the volume last.
        let newest: BTreeMap<_, _> = manifests
            .iter()
            .flat_map(|it| volumes_in(&it.2).into_iter().map(move |(name, id)| (id, (name, it))))
            .collect();
        for id in copies.keys().chain(newest.keys().copied()).collect::<BTreeSet<_>>() {
            match of_volume(id, copies.get(id), newest.get(id).copied()) {
                Some(_) if self.has_missed_a_node && !copies.contains_key(id) => self.problems.push(format!(
                    "volume {id} was passed over, since a node that was not searched may have more than its archive"
                )),
                found => adoptions.extend(found),
            }
        }
        let mut outcomes = self.adopt_roots(installation, dry_run).await?;
        adoptions.retain(|adoption| outcomes.iter().all(|(root, _)| root.id != adoption.id));
        for adoption in adoptions {
            let copy = copies.get(&adoption.id).filter(|_| !dry_run);
            if let Some(copy) = copy
                && self.store.adopt(&adoption, true).await? == Adopted::Adopted
            {
                let volume = VolumeOwner { installation, project: &adoption.project, id: &adoption.id, tag: None };
                copy.runtime.volumes()?.evict(&volume).await?;
            }
            let outcome = self.store.adopt(&adoption, dry_run).await?;
            outcomes.push((adoption, outcome));
        }
        Ok(outcomes)
    }
}

fn of_root(node: &NodeName, Owner { resource, allocation, .. }: &Owner) -> Adoption {
    Adoption {
        project: resource.project(),
        id: salvage_id(allocation),
        owner: ResourceName { kind: Kind::Sandbox, id: resource.id(), name: resource.id().to_name() },
        found: Found::Volume { name: ROOT.into(), node: Some(node.clone()), restore_source: None },
    }
}

/// The volumes that a snapshot was read from, by name.
fn volumes_in(manifest: &Manifest) -> Vec<(&String, &Id)> {
    match manifest.parts.is_empty() {
        true => vec![(&manifest.asked_of.name, &manifest.asked_of.id)],
        false => manifest.parts.iter().filter_map(|(name, id)| Some((name, id.as_ref()?))).collect(),
    }
}

fn of_snapshot((id, project, manifest): &(Id, Project, Manifest)) -> Adoption {
    let found = Found::Snapshot {
        name: manifest.name.clone(),
        asked_of: manifest.asked_of.clone(),
        parts: manifest.parts.keys().cloned().collect(),
        image: manifest.image.clone(),
        purpose: manifest.purpose,
        labels: manifest.labels.clone(),
        status: manifest.status.clone().into(),
    };
    Adoption { project: project.clone(), id: id.clone(), owner: manifest.owner.clone(), found }
}

/// A volume that is on no node counts only if it was last archived.
/// Otherwise it may be on a node that is yet to be added.
fn of_volume(id: &Id, copy: Option<&OnNode>, newest: Option<(&String, &(Id, Project, Manifest))>) -> Option<Adoption> {
    let (name, newest) = newest.unzip();
    let (manifest, found) = (newest.map(|(.., manifest)| manifest), copy.map(|copy| &copy.found));
    let restore_source = newest
        .filter(|(.., it)| copy.is_none() && it.purpose == Purpose::Archive)
        .map(|(snapshot, project, _)| (snapshot, project));
    let project = found.map(|found| found.volume.project()).or(restore_source.map(|(_, project)| project.clone()))?;
    let name = name.cloned().or(found.and_then(|it| it.name.clone()));
    let owner = manifest.map(|it| it.owner.clone()).or(found.and_then(|it| it.owner.clone()));
    Some(Adoption {
        project,
        id: id.clone(),
        owner: owner.unwrap_or(ResourceName { kind: Kind::Sandbox, id: "sbx_unknown".into(), name: "unknown".into() }),
        found: Found::Volume {
            name: name.unwrap_or_else(|| "data".into()),
            node: copy.map(|copy| copy.node.clone()),
            restore_source: restore_source.map(|(snapshot, _)| snapshot.clone()),
        },
    })
}
