//! Carries out the steps that `root` plans.

use super::SandboxWork;
use super::migrate::await_uploads;
use super::root::{Root, RootSource};
use crate::Work;
use crate::allocation::{Op, semaphores, strays};
use crate::node::reach;
use crate::volume::link::Link;
use crate::volume::transfer::{self, Origin};
use crate::volume::{CopyError, TransferError};
use davit_archiver::{Precedence, Written};
use davit_engine::WorkError;
use davit_runtime::{Owner, Place, VolumeOwner, VolumeTag};
use davit_shared::model::id::Id;
use davit_shared::model::record::{Allocation, NodeName};
use davit_shared::model::spec::ROOT;
use davit_shared::model::vocabulary::Phase;
use davit_shared::store::holder_among;

impl SandboxWork {
    pub(super) fn keeps_root(&self) -> bool {
        self.wanted.as_ref().is_some_and(|wanted| wanted.keeps_root)
    }

    /// Does what has to precede an op, so that the op loses no files.
    pub(super) async fn mind_files(&self, work: &Work, held: &Allocation, op: Op) -> Result<(), WorkError> {
        let holder = holder_among(&self.allocations, &self.groups).filter(|_| self.record.sandbox().reset.is_none());
        let is_given_up = self.groups.iter().any(|group| group.id == held.group && group.given_up);
        let done = match op {
            // The old container is not stopped for a copy that its node cannot make.
            Op::Create if self.keeps_root() && holder.is_some_and(|holder| holder.group == held.group) => {
                let runtime = reach(work, &held.node.id).await?;
                let check = async { runtime?.snapshots()?.check_root_filesystems(davit_guest_client::archiver).await };
                work.while_wanted(check).await?.map_err(CopyError::on(&held.node))
            }
            // A node may come back after `recover`, before its container has been given up.
            Op::Remove if self.keeps_root() && is_given_up && held.progress.used => {
                let (installation, resource) = (work.installation.clone(), self.record.reference.clone());
                let owner = Owner { installation, resource, allocation: held.id.clone() };
                match reach(work, &held.node.id).await? {
                    Ok(runtime) => {
                        strays::salvage_if_wanted(work, &Link::over(runtime, &held.node, &work.installation), &owner)
                            .await?
                    }
                    Err(fault) => Err(CopyError::Node(held.node.clone(), fault)),
                }
            }
            _ => Ok(()),
        };
        match done {
            Ok(()) => Ok(()),
            Err(error) => Err(error.into_work_error(work, Phase::Volume).await),
        }
    }

    /// `None` for the bare image.
    async fn origin(&self, work: &Work, node: &NodeName, source: &RootSource) -> Result<Option<Origin>, TransferError> {
        let on_node = |place| Ok(Some(Origin::Node(node.clone(), place)));
        match source {
            RootSource::Bare => Ok(None),
            RootSource::Container(id) => on_node(Place::Root { container: id.clone(), new_volumes: Vec::new() }),
            RootSource::Packed(volume) | RootSource::Earlier(volume) => on_node(transfer::place_of(ROOT, volume)),
            RootSource::Snapshot(id) => Origin::of_snapshot(work, &self.record.project, id, ROOT).await.map(Some),
        }
    }

    /// Keeps the files as they were before a new image, and says where the image has won.
    async fn keep_earlier(
        &mut self,
        work: &mut Work,
        held: &Allocation,
        (origin, link): (&Origin, &Link),
        Written { conflicts, conflict_count, .. }: &Written,
    ) -> Result<(), TransferError> {
        let (name, id) =
            work.write(async |store, lease, changes| store.add_earlier(lease, changes, held).await).await?;
        let tag = Some(VolumeTag { name: &name, owner: &self.record.reference, owner_name: &self.record.name });
        let volume = VolumeOwner { installation: &work.installation, project: &self.record.project, id: &id, tag };
        transfer::into_volume(work, origin, link, &volume).await?;
        self.note_laid(work, &held.id);
        let conflicts = (&conflicts[..], *conflict_count);
        let noted = work
            .write(async |store, lease, changes| store.note_rebased(lease, changes, &held.id, conflicts).await)
            .await?;
        self.regroup(noted);
        Ok(())
    }

    fn note_laid(&mut self, work: &mut Work, allocation: &Id) {
        let index = self.index_of(allocation);
        self.allocations[index].progress.has_root = true;
        work.note(&self.allocations[index]);
    }

    async fn try_to_lay(
        &mut self,
        work: &mut Work,
        held: &Allocation,
        source: &RootSource,
    ) -> Result<(), TransferError> {
        let Some(origin) = self.origin(work, &held.node, source).await? else { return Ok(()) };
        let is_local = matches!(&origin, Origin::Node(node, _) if node.id == held.node.id);
        let turns = match is_local {
            true => semaphores::of_local_copy(&held.node, &self.record.project),
            false => vec![semaphores::of_copy(&held.node)],
        };
        work.enter(Some(Phase::Volume), &turns).await?;
        let _turn = (!is_local).then(|| work.services.transfers.filling.take()).transpose()?;
        await_uploads(work).await?;
        let (link, container) =
            (Link::to(work, &held.node).await?, held.progress.container_id.clone().unwrap_or_default());
        let found = work.while_wanted(link.runtime.inspect(&container)).await?.map_err(link.error())?;
        // A container that has run was given its files, in writes that Redis has since lost. Its start finds one that is gone.
        if found.is_some_and(|found| !found.has_run()) {
            // A volume that the planner took for new may have come back from a lost node, or from a snapshot.
            let new_volumes = held.progress.new_volumes.iter().filter_map(|name| held.volumes.get(name));
            let new_volumes = new_volumes.filter(|listed| listed.is_blank).map(|listed| listed.id.clone());
            let target = Place::Root { container, new_volumes: new_volumes.collect() };
            let precedence =
                if matches!(source, RootSource::Earlier(_)) { Precedence::Sandbox } else { Precedence::Image };
            let written = transfer::copy(work, &origin, (&link, target), precedence).await?;
            if written.has_new_image && precedence == Precedence::Image {
                self.keep_earlier(work, held, (&origin, &link), &written).await?;
            }
        }
        link.give_back();
        Ok(())
    }

    pub(super) async fn lay_root(&mut self, work: &mut Work, allocation: &Id, root: Root) -> Result<(), WorkError> {
        let index = self.index_of(allocation);
        self.allocations[index].progress.root = Some(root.key);
        work.note(&self.allocations[index]);
        if let Err(error) = self.try_to_lay(work, &self.allocations[index].clone(), &root.source).await {
            return Err(error.into_work_error(work, Phase::Volume).await);
        }
        self.note_laid(work, allocation);
        Ok(())
    }

    pub(super) async fn set_root_lost(&mut self, work: &mut Work, is_lost: bool) -> Result<(), WorkError> {
        let root = work.write(async |store, lease, changes| store.set_root_lost(lease, changes, is_lost).await).await?;
        self.record.sandbox_mut().restore_root = root;
        Ok(())
    }
}
