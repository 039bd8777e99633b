//! Takes a snapshot into a volume on its own node, where forks read it.

use super::reading;
use crate::Work;
use crate::allocation::semaphores;
use crate::volume::TransferError;
use crate::volume::link::Link;
use davit_archiver::{Pass, Request, Sink};
use davit_engine::WorkError;
use davit_runtime::{Place, VolumeOwner, VolumeTag};
use davit_shared::model::api::SnapshotStatus;
use davit_shared::model::id::Id;
use davit_shared::model::record::Record;
use davit_shared::model::vocabulary::Phase;
use davit_shared::store::PACKED_SNAPSHOT;

pub async fn take(work: &mut Work, record: &Record) -> Result<SnapshotStatus, TransferError> {
    let (subject, installation) = (reading::locate(work).await?, work.installation.clone());
    let id = subject.packed_in.clone().ok_or_else(WorkError::needs_newer_sidecar)?;
    let mut turns = semaphores::of_local_copy(&subject.node, &record.project);
    turns.push(semaphores::of_volume(&id));
    work.enter(Some(Phase::Snapshot), &turns).await?;

    let link = Link::to(work, &subject.node).await?;
    let tag = Some(VolumeTag { name: PACKED_SNAPSHOT, owner: &record.reference, owner_name: &record.name });
    let volume = VolumeOwner { installation: &installation, project: &record.project, id: &id, tag };
    work.outside(link.volumes()?.create(&volume)).await?.map_err(link.error())?;
    let spool = Place::Packed { volume: id.clone(), part: String::new() };
    let mut session = reading::open(work, &link, (&record.project, &subject), Some(spool)).await?;
    work.while_wanted(session.ask(Request::Scan(Pass::Ahead, Sink::Spool))).await??;
    let instant = reading::freeze(work, &link, &mut session, &subject).await?;
    work.while_wanted(session.ask(Request::KeepSpool(subject.parts.keys().cloned().collect()))).await??;
    let mut trees = Vec::new();
    for position in 0..subject.parts.len() {
        trees.push(work.while_wanted(session.tree(position)).await??);
    }
    session.close().await;
    link.give_back();
    let contents = instant.contents(&trees, 0);
    Ok(SnapshotStatus { installation, attempt: Id::random("try"), node: Some(subject.node), contents })
}
