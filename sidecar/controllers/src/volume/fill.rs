//! Fills a group's volumes. No container mounts one before all are whole.
//!
//! Redis may have lost the end of an earlier fill, and the start of a container after it. So a volume that is already on
//! the node is looked at first, and is never replaced if it has been written to.

use super::link::Link;
use super::transfer::{self, Origin};
use super::{CopyError, TransferError};
use crate::Work;
use crate::allocation::semaphores;
use davit_engine::WorkError;
use davit_runtime::{Place, VolumeOwner, VolumeTag};
use davit_shared::model::id::Id;
use davit_shared::model::record::{Allocation, Group, NodeName, Record, Source};
use davit_shared::model::spec::is_packed;
use davit_shared::model::vocabulary::{Kind, Phase};
use davit_shared::store::holder_among;
use davit_shared::store::{Caller, Semaphore};

pub fn fill_semaphores(group: &Group) -> Vec<(Semaphore, String)> {
    let sources = group.unfilled().filter_map(|(.., source)| match source {
        Source::Node(node) | Source::Container(node) => Some(node),
        Source::Snapshot(_) => None,
    });
    let nodes: Vec<_> = sources.chain([&group.node]).collect();
    let optional = nodes.iter().copied().filter(|_| group.is_optional).map(semaphores::of_optional_copy);
    let mut all: Vec<_> = optional.chain(nodes.iter().copied().map(semaphores::of_copy)).collect();
    all.dedup();
    all.extend(group.unfilled().map(|(_, id, _)| semaphores::of_volume(id)));
    all
}

/// A sandbox or a replica whose volumes are to be filled.
pub struct Filling<'a> {
    pub record: &'a Record,
    pub groups: &'a [Group],
    pub allocations: &'a [Allocation],
}

impl Filling<'_> {
    /// The caller holds [`fill_semaphores`], and has stopped whatever writes to the sources.
    pub async fn fill(&self, work: &Work, group: &Group) -> Result<(), WorkError> {
        let owner = self.record.owner_ref().unwrap_or(self.record.reference.clone());
        let owner_name = self.record.owner.as_ref().map_or(&self.record.name, |service| &service.name);
        for (name, id, source) in group.unfilled() {
            let tag = Some(VolumeTag { name, owner: &owner, owner_name });
            let volume = VolumeOwner { installation: &work.installation, project: &self.record.project, id, tag };
            if let Err(error) = self.fill_one(work, group, (name, &volume), source).await {
                return Err(error.into_work_error(work, Phase::Volume).await);
            }
        }
        Ok(())
    }

    async fn origin_on(
        &self,
        work: &Work,
        node: &NodeName,
        volume: &VolumeOwner<'_>,
        place: Option<Place>,
    ) -> Result<Option<Origin>, TransferError> {
        let link = Link::to(work, node).await?;
        let is_there = match &place {
            Some(Place::Root { container, .. }) => {
                work.while_wanted(link.runtime.inspect(container)).await?.map(|it| it.is_some())
            }
            _ => work.while_wanted(link.volumes()?.exists(volume)).await?,
        };
        let is_there = is_there.map_err(link.error())?;
        link.give_back();
        Ok(place.filter(|_| is_there).map(|place| Origin::Node(node.clone(), place)))
    }

    /// `None` if the source is no longer on its node.
    async fn origin(
        &self,
        work: &Work,
        (name, volume): (&str, &VolumeOwner<'_>),
        source: &Source,
    ) -> Result<Option<Origin>, TransferError> {
        match source {
            Source::Node(node) => self.origin_on(work, node, volume, Some(transfer::place_of(name, volume.id))).await,
            Source::Container(node) => {
                let container =
                    holder_among(self.allocations, self.groups).and_then(|it| it.progress.container_id.clone());
                self.origin_on(
                    work,
                    node,
                    volume,
                    container.map(|container| Place::Root { container, new_volumes: Vec::new() }),
                )
                .await
            }
            Source::Snapshot(snapshot) => {
                let part = restore_part(work, volume).await?.unwrap_or(name.into());
                Origin::of_snapshot(work, volume.project, snapshot, &part).await.map(Some)
            }
        }
    }

    /// Whether a container of the group has run, although its record does not say so.
    async fn has_run(&self, work: &Work, link: &Link, group: &Id) -> Result<bool, TransferError> {
        for held in self.allocations.iter().filter(|held| held.group == *group) {
            let found = work.while_wanted(link.runtime.inspect(held.id.as_str())).await?.map_err(link.error())?;
            if found.is_some_and(|container| container.has_run()) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn fill_one(
        &self,
        work: &Work,
        group: &Group,
        (name, volume): (&str, &VolumeOwner<'_>),
        source: &Source,
    ) -> Result<(), TransferError> {
        let (origin, to) = (self.origin(work, (name, volume), source).await?, Link::to(work, &group.node).await?);
        let is_whole = work.while_wanted(to.volumes()?.is_whole(volume)).await?.map_err(to.error())?;
        let Some(origin) = origin else {
            let has_arrived = is_whole || is_packed(name) && self.has_run(work, &to, &group.id).await?;
            let from = if let Source::Node(node) | Source::Container(node) = source { node } else { &group.node };
            return has_arrived.then_some(()).ok_or_else(|| CopyError::Missing(from.clone()).into());
        };
        let mark = if is_whole && !is_packed(name) { work.while_wanted(to.read_mark(volume.id)).await?? } else { None };
        match mark {
            Some(mark) if mark.origin == origin.checksum(work).await? => {}
            Some(mark) if mark.has_changed => {
                return Err(CopyError::Diverged(volume.id.clone(), group.node.clone()).into());
            }
            _ => transfer::into_volume(work, &origin, &to, volume).await?,
        }
        to.give_back();
        // The copy that is left behind has been handed over whole, so it may be removed or replaced.
        if let Origin::Node(node, Place::Volume(id)) = &origin {
            let from = Link::to(work, node).await?;
            work.while_wanted(from.mark(id, None)).await??;
            from.give_back();
        }
        Ok(())
    }
}

async fn restore_part(work: &Work, volume: &VolumeOwner<'_>) -> Result<Option<String>, WorkError> {
    let store = &work.services.store;
    let view = store.read(&Caller::system(volume.project.clone()), &Kind::Volume, volume.id.as_str()).await?;
    Ok(view.record.volume().restore_part.clone())
}
