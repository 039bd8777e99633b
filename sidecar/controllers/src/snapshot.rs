//! A snapshot: taken whole by one holder, or begun again by the next; and erased from the store when it is deleted.

use crate::allocation::{self, semaphores};
use crate::node::borrow;
use crate::volume::limit::Limit;
use crate::volume::snapshot_store::{Manifest, Place, SnapshotStore, Stored};
use crate::volume::tar::{self, Audit, Modes};
use crate::volume::{CopyError, TransferError, close_after_reading};
use crate::{Handler, Work};
use davit_engine::WorkError;
use davit_runtime::{Runtime, VolumeOwner};
use davit_shared::model::api::{Consistency, Failure, ResourceName, SnapshotContents, SnapshotStatus};
use davit_shared::model::id::Id;
use davit_shared::model::record::{Condition, NodeName, Record, ResourceView};
use davit_shared::model::spec::Purpose;
use davit_shared::model::vocabulary::{Desired, Phase, State};
use davit_shared::store::{Outcome, VolumeLocation};
use std::time::Duration;

const LOST_RECHECK: Duration = Duration::from_secs(15);
const BUSY_RECHECK: Duration = Duration::from_millis(500);
const DONE: Outcome = Outcome::Done { look_again: None };

pub struct SnapshotWork {
    record: Record,
    volume: ResourceName,
    owner: ResourceName,
    /// The snapshot's status, once the snapshot is ready.
    status: Option<SnapshotStatus>,
}

async fn locate(work: &mut Work, begin: bool) -> Result<VolumeLocation, WorkError> {
    let found = work.write(async |store, lease, changes| store.hold_volume(lease, changes, begin).await).await?;
    let gone = || Failure::new(Phase::Snapshot, "volume_unavailable", "its volume is no longer on any node");
    match found
        .filter(|found| found.condition != Some(Condition::Removed))
        .ok_or_else(|| WorkError::failed(gone(), true))?
    {
        VolumeLocation { condition: Some(Condition::Lost), node, .. } => {
            Err(WorkError::waiting(format!("node {} to return", node.name), LOST_RECHECK))
        }
        VolumeLocation { busy: true, .. } => {
            Err(WorkError::waiting("other work on what mounts its volume to end", BUSY_RECHECK))
        }
        found => Ok(found),
    }
}

impl SnapshotWork {
    pub fn new(view: ResourceView) -> Result<Self, WorkError> {
        let (status, record) = (view.status().ok(), view.record);
        let known = status.zip(record.owner.clone().zip(record.snapshot().taken_of.clone()));
        let (status, (volume, owner)) = known.ok_or_else(WorkError::needs_newer_sidecar)?;
        Ok(Self { record, volume, owner, status })
    }

    async fn erase(&self, work: &Work) -> Result<(), TransferError> {
        let installation = self.status.as_ref().map_or(&work.installation, |status| &status.installation);
        match work.services.transfers.snapshot_store() {
            Ok(snapshot_store) => Ok(work.while_wanted(snapshot_store.erase(installation, &self.record.id)).await??),
            // The snapshot failed for want of a snapshot store, so there is nothing to erase.
            Err(_) if self.status.is_none() => Ok(()),
            Err(missing) => Err(missing.into()),
        }
    }

    /// Reads the volume into the snapshot store.
    /// The resource that mounts the volume is held for as long as the lease lasts.
    async fn read(
        &self,
        work: &mut Work,
        (node, runtime): (&NodeName, &dyn Runtime),
        volume: &VolumeOwner<'_>,
        (snapshot_store, place): (&SnapshotStore, &Place),
    ) -> Result<(SnapshotContents, Stored), TransferError> {
        let volumes = runtime.volumes().map_err(CopyError::on(node))?;
        let limit = work.while_wanted(volumes.disk()).await?.map_err(CopyError::on(node))?.map(Limit::for_snapshot);
        let archive = work.outside(volumes.read(volume)).await?.map_err(CopyError::on(node))?;
        let held = locate(work, true).await?;
        if held.node != *node {
            return Err(WorkError::Interrupted.into());
        }
        let archive = archive.ok_or_else(|| CopyError::Missing(node.clone()))?;
        let mut consistency = if self.record.snapshot().live { Consistency::Live } else { Consistency::Stopped };
        for allocation in &held.allocations {
            if work.outside(allocation::freeze(runtime, allocation)).await?.map_err(CopyError::on(node))? {
                consistency = Consistency::Frozen;
            }
        }
        let (taken_at, (chunks, audit)) =
            (work.now().into(), Audit::of(tar::in_chunks(archive, node), Modes::AsArchived, limit));
        let stored = work.while_wanted(snapshot_store.save(place, chunks)).await??;
        let tree = audit.finish().await?;
        Ok((SnapshotContents { taken_at, consistency, tree, stored_bytes: stored.bytes }, stored))
    }

    async fn take(&self, work: &mut Work) -> Result<SnapshotStatus, TransferError> {
        let (services, installation, record) = (work.services.clone(), work.installation.clone(), &self.record);
        let snapshot_store = services.transfers.snapshot_store()?;
        snapshot_store.check_key()?;
        // An archive that was already published whole is kept. If Redis has lost the writes that followed, that archive
        // is the only copy.
        if record.snapshot().purpose == Purpose::Archive
            && let Some(place) =
                work.while_wanted(snapshot_store.published(&installation, Some(&record.id))).await??.pop()
        {
            return Ok(work.while_wanted(snapshot_store.manifest(&place)).await??.1.status);
        }
        let node = locate(work, false).await?.node;
        work.enter(Some(Phase::Snapshot), &[semaphores::of_snapshot(&node), semaphores::of_volume(&self.volume.id)])
            .await?;
        let _turn = services.transfers.saving.take()?;
        // Erasing earlier tries also shows that the snapshot store answers, before anything is frozen.
        self.erase(work).await?;

        let connection = borrow(work, &node.id).await?.map_err(CopyError::on(&node))?;
        let volumes = connection.runtime.volumes().map_err(CopyError::on(&node))?;
        let volume =
            VolumeOwner { installation: &installation, project: &record.project, id: &self.volume.id, tag: None };
        let place =
            Place { installation: installation.clone(), snapshot: record.id.clone(), attempt: Id::random("try") };
        let read = self.read(work, (&node, &*connection.runtime), &volume, (snapshot_store, &place)).await;
        // This write is fenced, so it also proves that nothing has thawed the containers meanwhile.
        let ended = work.write(async |store, lease, changes| store.end_hold(lease, changes).await).await;
        close_after_reading(volumes, &volume).await;
        let (contents, stored) = read?;
        ended?;
        connection.give_back();

        let purpose = record.snapshot().purpose;
        // An archive is about to be the volume's only copy, so it is read back and checked.
        if purpose == Purpose::Archive {
            let back = work.while_wanted(tar::audit(snapshot_store.load(&place, &stored), Modes::AsArchived)).await?;
            if back.map_err(|why| CopyError::Store(why.to_string()))? != contents.tree {
                return Err(CopyError::Store("it gave back other files than it was given".into()).into());
            }
        }
        let manifest = Manifest {
            name: record.name.clone(),
            volume: self.volume.clone(),
            owner: self.owner.clone(),
            purpose,
            labels: record.labels.clone(),
            status: SnapshotStatus { installation, attempt: place.attempt.clone(), contents },
            stored,
        };
        work.outside(snapshot_store.publish(&place, &record.project, &manifest)).await??;
        Ok(manifest.status)
    }

    async fn pursue(&self, work: &mut Work) -> Result<Outcome, TransferError> {
        if self.record.desired == Desired::Deleted {
            work.enter(Some(Phase::Remove), &[]).await?;
            self.erase(work).await?;
            work.changes.state = Some(State::Deleted);
        } else if self.record.parked && self.status.is_none() {
            work.changes.state = Some(State::Failed);
            self.erase(work).await?;
        } else if self.status.is_none() {
            let status = self.take(work).await?;
            work.show(State::Ready, &status);
        }
        Ok(DONE)
    }
}

impl Handler for SnapshotWork {
    async fn run(&mut self, work: &mut Work) -> Result<Outcome, WorkError> {
        match self.pursue(work).await {
            Ok(outcome) => Ok(outcome),
            Err(error) => Err(error.into_work_error(work, Phase::Snapshot).await),
        }
    }

    fn park(&mut self, _: Failure) {
        self.record.parked = true;
    }
}
