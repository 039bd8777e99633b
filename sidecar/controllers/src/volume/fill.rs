//! Fills a group's volumes. Each is made anew at each try, and no container mounts one before all are whole.

use super::limit::Limit;
use super::snapshot_store::Place;
use super::tar::{Audit, Chunks, Modes};
use super::{CopyError, TransferError, close_after_reading, tar};
use crate::Work;
use crate::allocation::semaphores;
use crate::node::borrow;
use davit_engine::WorkError;
use davit_runtime::{VolumeOwner, VolumeTag, Volumes};
use davit_shared::model::api::{SnapshotStatus, Tree};
use davit_shared::model::id::Id;
use davit_shared::model::record::{Group, NodeName, Record, Source};
use davit_shared::model::vocabulary::{Kind, Phase};
use davit_shared::store::{Caller, Semaphore};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

pub fn fill_semaphores(group: &Group) -> Vec<(Semaphore, String)> {
    let sources =
        group.unfilled().filter_map(|(.., source)| if let Source::Node(node) = source { Some(node) } else { None });
    let mut all: Vec<_> = sources.chain([&group.node]).map(semaphores::of_copy).collect();
    all.dedup();
    all.extend(group.unfilled().map(|(_, id, _)| semaphores::of_volume(id)));
    all
}

/// The caller holds [`fill_semaphores`], and has stopped whatever mounts the sources.
pub async fn fill(work: &Work, owner: &Record, group: &Group) -> Result<(), WorkError> {
    for (name, id, source) in group.unfilled() {
        let tag = Some(VolumeTag { name, owner: &owner.reference, owner_name: &owner.name });
        let volume = VolumeOwner { installation: &work.installation, project: &owner.project, id, tag };
        let filled = match source {
            Source::Snapshot(snapshot) => restore(work, &volume, snapshot, &group.node).await,
            Source::Node(node) => copy(work, &volume, node, &group.node).await,
        };
        if let Err(error) = filled {
            return Err(error.into_work_error(work, Phase::Volume).await);
        }
    }
    Ok(())
}

/// Writes an archive into a volume on the node. Returns the checksum and counts of what was sent.
async fn write_archive(
    node: &dyn Volumes,
    name: &NodeName,
    volume: &VolumeOwner<'_>,
    chunks: Chunks,
    modes: Modes,
) -> Result<Tree, CopyError> {
    // What an earlier try left must not count against the free space.
    node.remove(volume).await.map_err(CopyError::on(name))?;
    let limit = node.disk().await.map_err(CopyError::on(name))?.map(|disk| Limit::for_filling(name, disk));
    let ((mut chunks, audit), (sender, mut receiver)) = (Audit::of(chunks, modes, limit), mpsc::channel(1));
    let silent = || CopyError::Node(name.clone(), tar::silence());
    let send = async move {
        while let Some(chunk) = chunks.try_next().await? {
            // If the node has stopped reading, its own answer says why.
            if timeout(tar::SILENCE, sender.send(chunk)).await.map_err(|_| silent())?.is_err() {
                break;
            }
        }
        drop((chunks, sender));
        sleep(tar::SILENCE).await;
        Err::<(), _>(silent())
    };
    let body = stream::poll_fn(move |context| receiver.poll_recv(context)).boxed();
    tokio::select! {
        biased;
        sent = send => sent?,
        taken = node.fill(volume, body) => taken.map_err(CopyError::on(name))?,
    }
    audit.finish().await
}

async fn read(node: &dyn Volumes, name: &NodeName, volume: &VolumeOwner<'_>) -> Result<Chunks, CopyError> {
    let archive = node.read(volume).await.map_err(CopyError::on(name))?;
    Ok(tar::in_chunks(archive.ok_or_else(|| CopyError::Missing(name.clone()))?, name))
}

/// Flushes and closes a filled volume. From then on the copy counts as whole.
async fn seal(work: &Work, node: &dyn Volumes, name: &NodeName, volume: &VolumeOwner<'_>) -> Result<(), TransferError> {
    work.while_wanted(node.flush(volume)).await?.map_err(CopyError::on(name))?;
    Ok(work.outside(node.close(volume)).await?.map_err(CopyError::on(name))?)
}

async fn restore(work: &Work, volume: &VolumeOwner<'_>, snapshot: &Id, to: &NodeName) -> Result<(), TransferError> {
    let (snapshot_store, caller) = (work.services.transfers.snapshot_store()?, Caller::system(volume.project.clone()));
    let record =
        work.services.store.read(&caller, &Kind::Snapshot, snapshot.as_str()).await.map_err(WorkError::from)?;
    let status: SnapshotStatus =
        record.status::<Option<_>>().ok().flatten().ok_or_else(WorkError::needs_newer_sidecar)?;
    let place = Place::of(snapshot, &status);
    let (_, manifest) = work.while_wanted(snapshot_store.manifest(&place)).await??;
    let connection = borrow(work, &to.id).await?.map_err(CopyError::on(to))?;
    let node = connection.runtime.volumes().map_err(CopyError::on(to))?;
    let chunks = snapshot_store.load(&place, &manifest.stored);
    let sent = work.while_wanted(write_archive(node, to, volume, chunks, Modes::AsArchived)).await??;
    if sent != status.contents.tree {
        return Err(CopyError::Corrupt("its files do not match its checksum".into()).into());
    }
    seal(work, node, to, volume).await?;
    connection.give_back();
    Ok(())
}

async fn copy(work: &Work, volume: &VolumeOwner<'_>, from: &NodeName, to: &NodeName) -> Result<(), TransferError> {
    let source = borrow(work, &from.id).await?.map_err(CopyError::on(from))?;
    let target = borrow(work, &to.id).await?.map_err(CopyError::on(to))?;
    let source_volumes = source.runtime.volumes().map_err(CopyError::on(from))?;
    let target_volumes = target.runtime.volumes().map_err(CopyError::on(to))?;
    // With the source gone, the move may have been made already, in writes that Redis has since lost.
    if !work.while_wanted(source_volumes.exists(volume)).await?.map_err(CopyError::on(from))? {
        let has_arrived = work.while_wanted(target_volumes.is_whole(volume)).await?.map_err(CopyError::on(to))?;
        return has_arrived.then_some(()).ok_or_else(|| CopyError::Missing(from.clone()).into());
    }
    let send = async {
        write_archive(target_volumes, to, volume, read(source_volumes, from, volume).await?, Modes::Permissions).await
    };
    let sent = work.while_wanted(send).await;
    close_after_reading(source_volumes, volume).await;
    let sent = sent??;
    source.give_back();
    let read_back = async { tar::audit(read(target_volumes, to, volume).await?, Modes::Permissions).await };
    let arrived = work.while_wanted(read_back).await??;
    if arrived != sent {
        return Err(CopyError::Garbled(format!("the copy on node {} differs from what was sent", to.name)).into());
    }
    seal(work, target_volumes, to, volume).await?;
    target.give_back();
    Ok(())
}
