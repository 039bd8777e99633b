//! Takes a snapshot into the store.

use super::reading::{self, Instantly};
use crate::Work;
use crate::allocation::semaphores;
use crate::volume::link::{Link, Session, out_of_turn};
use crate::volume::snapshot_store::{Base, Manifest, Place, Saver, SnapshotStore, timed};
use crate::volume::transfer::Origin;
use crate::volume::{CopyError, TransferError};
use davit_archiver::{ChunkId, IDS_AT_ONCE, Pass, Reply, Request, Sink};
use davit_engine::WorkError;
use davit_shared::model::api::{Consistency, SnapshotStatus};
use davit_shared::model::id::Id;
use davit_shared::model::record::Record;
use davit_shared::model::spec::Purpose;
use davit_shared::model::vocabulary::Phase;
use davit_shared::store::{Part, Subject};
use futures_util::future::{OptionFuture, join};

type NodeRequest = Request<davit_runtime::Place>;

fn volume_of(part: &Part) -> Option<&Id> {
    if let Part::Volume(id) | Part::Packed(id) = part { Some(id) } else { None }
}

/// Stores the chunks that a request is answered with.
async fn upload(session: &mut Session<'_>, saver: &mut Saver, request: NodeRequest) -> Result<(), CopyError> {
    session.send(request).await?;
    while let Reply::Chunk(chunk) = session.receive().await? {
        saver.add_chunk(chunk).await?;
    }
    Ok(())
}

async fn upload_indexes(session: &mut Session<'_>, saver: &mut Saver, subject: &Subject) -> Result<(), CopyError> {
    for (position, name) in subject.parts.keys().enumerate() {
        session.send(Request::SendIndex(position)).await?;
        loop {
            match session.receive().await? {
                Reply::Index(piece) => saver.add_index(&piece).await?,
                Reply::Ids(ids) => saver.add_ids(ids)?,
                Reply::Tree(tree) => break saver.end_part(name, tree),
                _ => return Err(out_of_turn()),
            }
        }
    }
    Ok(())
}

async fn tell_known(session: &mut Session<'_>, known: Vec<ChunkId>) -> Result<(), CopyError> {
    for ids in known.chunks(IDS_AT_ONCE) {
        session.send(Request::Known(ids.into())).await?;
    }
    Ok(())
}

/// Reads the files into the saver. Nothing is frozen while anything is uploaded.
async fn read(
    work: &mut Work,
    record: &Record,
    subject: &Subject,
    saver: &mut Saver,
) -> Result<Instantly, TransferError> {
    let (link, details) = (Link::to(work, &subject.node).await?, record.snapshot());
    let mut session = reading::open(work, &link, (&record.project, subject), None).await?;
    work.while_wanted(tell_known(&mut session, saver.known().collect())).await??;
    let is_archive = details.purpose == Purpose::Archive;
    if !is_archive {
        work.while_wanted(upload(&mut session, saver, Request::Scan(Pass::Ahead, Sink::Sidecar))).await??;
    }
    let (instant, rest) = if is_archive || details.live {
        reading::begin(work, subject).await?;
        let consistency = if is_archive { Consistency::Stopped } else { Consistency::Live };
        (Instantly::unfrozen(work, consistency), Request::Scan(Pass::Final, Sink::Sidecar))
    } else {
        (reading::freeze(work, &link, &mut session, subject).await?, Request::SendChunks)
    };
    work.while_wanted(upload(&mut session, saver, rest)).await??;
    work.while_wanted(upload_indexes(&mut session, saver, subject)).await??;
    session.close().await;
    // The copies that an archive leaves behind hold nothing that it lacks, so they may be removed or replaced.
    for part in subject.parts.values().filter(|_| is_archive) {
        if let Part::Volume(id) = part {
            work.while_wanted(link.mark(id, None)).await??;
        }
    }
    link.give_back();
    Ok(instant)
}

/// Where the snapshot is whose chunks can be shared.
async fn find_base(work: &Work, record: &Record, subject: &Subject) -> Option<Place> {
    // An archive that has failed may have found that its base is damaged.
    let base =
        subject.base.as_ref().filter(|_| record.snapshot().purpose != Purpose::Archive || record.failures == 0)?;
    match Origin::of_snapshot(work, &record.project, base, "").await {
        Ok(Origin::Store(place, _)) => Some(place),
        _ => None,
    }
}

/// An archive that was already published whole is kept. If Redis has lost the writes that followed, that archive is the
/// only copy.
async fn published(
    work: &mut Work,
    record: &Record,
    store: &SnapshotStore,
) -> Result<Option<SnapshotStatus>, TransferError> {
    let Some(manifest) = work.while_wanted(store.find_whole(&work.installation, &record.id)).await?? else {
        return Ok(None);
    };
    let subject = reading::locate(work).await?;
    reading::begin(work, &subject).await?;
    Ok(Some(manifest.status))
}

pub async fn take(work: &mut Work, record: &Record) -> Result<SnapshotStatus, TransferError> {
    let (services, installation, purpose) =
        (work.services.clone(), work.installation.clone(), record.snapshot().purpose);
    let store = services.transfers.snapshot_store()?;
    store.check_key()?;
    // Lost writes may have hidden that the snapshot was finished. Its files may have changed or gone since.
    let restore = services.store.last_restore().await.map_err(WorkError::from)?;
    if (purpose == Purpose::Archive || restore.is_some_and(|restore| record.created_at <= restore.restored_at))
        && let Some(status) = published(work, record, store).await?
    {
        return Ok(status);
    }
    let subject = reading::locate(work).await?;
    let volumes = subject.parts.values().filter_map(volume_of).map(semaphores::of_volume);
    work.enter(Some(Phase::Snapshot), &volumes.chain([semaphores::of_snapshot(&subject.node)]).collect::<Vec<_>>())
        .await?;
    let _turn = services.transfers.saving.take()?;

    let base_place = find_base(work, record, &subject).await;
    let base = OptionFuture::from(base_place.as_ref().map(|place| store.base(place)));
    let ((erased, window), base) = work.while_wanted(join(timed(store.erase(&installation, &record.id)), base)).await?;
    let place = Place { installation: installation.clone(), snapshot: record.id.clone(), attempt: Id::random("try") };
    let mut saver = Saver::new(store, &place, erased.and(base.unwrap_or(Ok(Base::default())))?, window);
    let instant = read(work, record, &subject, &mut saver).await?;
    let (table, stored) = work.while_wanted(saver.finish()).await??;
    if let Some(base) = &base_place
        && !work.outside(store.claim(&table, base)).await??
    {
        return Err(WorkError::Interrupted.into());
    }
    // An archive is about to be the files' only copy, so it is read back.
    if purpose == Purpose::Archive {
        work.while_wanted(store.verify(&table, window)).await?.map_err(|why| CopyError::Store(why.to_string()))?;
    }
    let contents = instant.contents(table.parts.values().map(|part| &part.tree), stored.bytes);
    let names = record.owner.clone().zip(record.snapshot().taken_of.clone());
    let (asked_of, owner) = names.ok_or_else(WorkError::needs_newer_sidecar)?;
    let manifest = Manifest {
        name: record.name.clone(),
        asked_of,
        owner,
        purpose,
        labels: record.labels.clone(),
        parts: subject.parts.iter().map(|(name, part)| (name.clone(), volume_of(part).cloned())).collect(),
        image: subject.image,
        status: SnapshotStatus { installation, attempt: place.attempt.clone(), node: None, contents },
        stored,
    };
    work.outside(store.publish(&place, &record.project, &manifest)).await??;
    Ok(manifest.status)
}
