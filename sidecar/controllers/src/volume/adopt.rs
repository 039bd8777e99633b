//! After Redis has been lost for good: finds an earlier installation's volumes by their labels, and its snapshots in
//! the store, and registers them again.

use super::link::Link;
use super::snapshot_store::{Manifest, SnapshotStore};
use crate::allocation::strays;
use crate::node::Nodes;
use anyhow::Result;
use davit_runtime::{FoundVolume, KnownNode, Runtime, VolumeOwner};
use davit_shared::model::api::ResourceName;
use davit_shared::model::id::Id;
use davit_shared::model::record::{NodeName, Project};
use davit_shared::model::spec::{Purpose, ROOT};
use davit_shared::model::vocabulary::Kind;
use davit_shared::store::PACKED_SNAPSHOT;
use davit_shared::store::salvage_id;
use davit_shared::store::{Adopted, Adoption, Found, Store};
use futures_util::{StreamExt, stream};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

const MANIFESTS_AT_ONCE: usize = 16;

struct OnNode {
    node: NodeName,
    runtime: Arc<dyn Runtime>,
    found: FoundVolume,
}

pub struct Search<'a> {
    store: &'a Store,
    snapshot_store: Option<&'a SnapshotStore>,
    nodes: Vec<(NodeName, Arc<dyn Runtime>)>,
    volumes: Vec<OnNode>,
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

    /// Stops the installation's sandboxes, and adopts each one's root filesystem as a volume.
    async fn adopt_roots(&mut self, installation: &Id, dry_run: bool) -> Result<Vec<(Adoption, Adopted)>> {
        let mut outcomes = Vec::new();
        for (node, runtime) in self.nodes.iter().filter(|(_, runtime)| runtime.snapshots().is_ok()) {
            let link = Link::over(runtime.clone(), node, installation);
            let owners: BTreeMap<_, _> = (runtime.list(installation).await?.into_iter())
                .map(|listed| (listed.owner.allocation.clone(), listed.owner))
                .collect();
            for owner in owners.values().filter(|owner| owner.resource.kind() == Kind::Sandbox) {
                let (project, id) = (owner.resource.project(), salvage_id(&owner.allocation));
                let sandbox =
                    ResourceName { kind: Kind::Sandbox, id: owner.resource.id(), name: owner.resource.id().to_name() };
                let found = Found::Volume { name: ROOT.into(), node: Some(node.clone()), restore_source: None };
                let adoption = Adoption { project: project.clone(), id: id.clone(), owner: sandbox, found };
                if !dry_run && self.store.adopt(&adoption, true).await? == Adopted::Adopted {
                    strays::salvage(&link, owner, &id).await?;
                }
                let outcome = self.store.adopt(&adoption, dry_run).await?;
                outcomes.push((adoption, outcome));
            }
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
