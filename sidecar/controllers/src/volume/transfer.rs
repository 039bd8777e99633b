//! Copies one tree to a node: from the same node, from another, or from the store.

use super::link::{Link, Session, out_of_turn};
use super::snapshot_store::{self, Opened};
use super::{CopyError, TransferError};
use crate::Work;
use davit_archiver::{Pass, Precedence, Reply, Request, Sink, Written};
use davit_engine::WorkError;
use davit_runtime::{Place, VolumeOwner, VolumeTag};
use davit_shared::model::api::SnapshotStatus;
use davit_shared::model::id::Id;
use davit_shared::model::record::{NodeName, Project};
use davit_shared::model::spec::{Memory, ROOT};
use davit_shared::model::vocabulary::{Kind, State};
use davit_shared::store::Caller;
use futures_util::TryStreamExt;
use std::time::Duration;

/// This recheck is only a fallback: a fork is woken when its snapshot ends.
const SNAPSHOT_RECHECK: Duration = Duration::from_secs(2);

/// Where a tree is read from.
pub enum Origin {
    Node(NodeName, Place),
    /// A part of a snapshot in the store.
    Store(snapshot_store::Place, String),
}

impl Origin {
    /// Finds a part of a snapshot. While the snapshot is being taken, the lease is given back.
    pub async fn of_snapshot(work: &Work, project: &Project, snapshot: &Id, part: &str) -> Result<Self, TransferError> {
        let caller = Caller::system(project.clone());
        let view =
            work.services.store.read(&caller, &Kind::Snapshot, snapshot.as_str()).await.map_err(WorkError::from)?;
        if view.record.state == State::Pending {
            let why = view.record.waiting_for.map(|what| format!(", which waits for {what}")).unwrap_or_default();
            return Err(WorkError::waiting(format!("a snapshot of its parent's files{why}"), SNAPSHOT_RECHECK).into());
        }
        let status = view.status::<Option<SnapshotStatus>>().map_err(|_| WorkError::needs_newer_sidecar())?;
        let Some(status) = status.filter(|_| view.record.state == State::Ready) else {
            let why = view.record.error.map(|error| format!(": {}", error.message)).unwrap_or_default();
            return Err(CopyError::NoSnapshot(format!("snapshot {snapshot} is {}{why}", view.record.state)).into());
        };
        Ok(match status.node.clone().zip(view.record.snapshot().packed_in.clone()) {
            Some((node, volume)) => Self::Node(node, Place::Packed { volume, part: part.into() }),
            None => Self::Store(snapshot_store::Place::of(snapshot, &status), part.into()),
        })
    }

    /// The checksum of the tree as it is now.
    pub async fn checksum(&self, work: &Work) -> Result<String, TransferError> {
        let (node, place) = match self {
            Self::Node(node, place) => (node, place),
            Self::Store(place, part) => return Ok(open(work, place).await?.checksum(part)?),
        };
        let link = Link::to(work, node).await?;
        let read = async {
            let mut session = scanned(&link, place).await?;
            let tree = session.tree(0).await?;
            session.close().await;
            Ok::<_, CopyError>(tree.checksum)
        };
        let checksum = work.while_wanted(read).await??;
        link.give_back();
        Ok(checksum)
    }
}

async fn open<'a>(work: &'a Work, place: &snapshot_store::Place) -> Result<Opened<'a>, TransferError> {
    Ok(work.while_wanted(work.services.transfers.snapshot_store()?.open(place)).await??)
}

async fn scanned<'a>(link: &'a Link, place: &Place) -> Result<Session<'a>, CopyError> {
    let mut session = link.archiver().await?;
    session.ask(Request::Open { trees: vec![place.clone()], spool: None }).await?;
    session.ask(Request::Scan(Pass::Final, Sink::Nowhere)).await?;
    Ok(session)
}

async fn within_node(link: &Link, from: &Place, target: Place, precedence: Precedence) -> Result<Written, CopyError> {
    let mut session = link.archiver().await?;
    session.ask(Request::Open { trees: vec![from.clone()], spool: None }).await?;
    session.finish(Request::Copy { target, precedence }).await
}

async fn between_nodes(from: (&Link, &Place), to: &Link, prepare: Request<Place>) -> Result<Written, CopyError> {
    let mut reader = scanned(from.0, from.1).await?;
    let mut writer = to.archiver().await?;
    reader.send(Request::SendIndex(0)).await?;
    let sent = loop {
        match reader.receive().await? {
            Reply::Index(piece) => writer.send(Request::Index(piece)).await?,
            Reply::Ids(_) => {}
            Reply::Tree(tree) => break tree,
            _ => return Err(out_of_turn()),
        }
    };
    writer.ask(prepare).await?;
    reader.send(Request::SendChunks).await?;
    while let Reply::Chunk(chunk) = reader.receive().await? {
        writer.send(Request::Chunk(chunk)).await?;
    }
    reader.close().await;
    let written = writer.finish(Request::Finish).await?;
    let differs = || CopyError::Garbled(format!("the copy on node {} differs from what was sent", to.node.name));
    (written.tree == sent).then_some(written).ok_or_else(differs)
}

async fn from_store(
    snapshot: &Opened<'_>,
    part: &str,
    to: &Link,
    prepare: Request<Place>,
) -> Result<Written, CopyError> {
    let (mut index, mut writer) = (snapshot.index(part)?, to.archiver().await?);
    while let Some(piece) = index.try_next().await? {
        writer.send(Request::Index(piece)).await?;
    }
    drop(index);
    writer.ask(prepare).await?;
    let mut chunks = snapshot.chunks(part)?;
    while let Some(chunk) = chunks.try_next().await? {
        writer.send(Request::Chunk(chunk)).await?;
    }
    let written = writer.finish(Request::Finish).await?;
    let is_whole = written.tree.checksum == snapshot.checksum(part)?;
    is_whole.then_some(written).ok_or_else(|| CopyError::Corrupt("its files do not match its checksum".into()))
}

/// Writes a tree in place of what `target` holds. Nothing may be writing to either.
pub async fn copy(
    work: &Work,
    origin: &Origin,
    (to, target): (&Link, Place),
    precedence: Precedence,
) -> Result<Written, TransferError> {
    let prepare = Request::Prepare { target: target.clone(), precedence };
    match origin {
        Origin::Node(node, place) if node.id == to.node.id => {
            Ok(work.while_wanted(within_node(to, place, target, precedence)).await??)
        }
        Origin::Node(node, place) => {
            let from = Link::to(work, node).await?;
            let written = work.while_wanted(between_nodes((&from, place), to, prepare)).await??;
            from.give_back();
            Ok(written)
        }
        Origin::Store(place, part) => {
            let snapshot = open(work, place).await?;
            Ok(work.while_wanted(from_store(&snapshot, part, to, prepare)).await??)
        }
    }
}

/// Where a volume of this name keeps its tree.
pub fn place_of(name: &str, volume: &Id) -> Place {
    match davit_shared::model::spec::is_packed(name) {
        true => Place::Packed { volume: volume.clone(), part: ROOT.into() },
        false => Place::Volume(volume.clone()),
    }
}

/// Makes a volume anew from a tree. It counts as whole only once all of it is on the disk.
pub async fn into_volume(
    work: &Work,
    origin: &Origin,
    to: &Link,
    volume: &VolumeOwner<'_>,
) -> Result<(), TransferError> {
    let sizes = work.services.store.volume_sizes(volume.project, std::slice::from_ref(volume.id)).await;
    let size = sizes.map_err(WorkError::from)?.pop().and_then(|(_, size)| size);
    match fill_volume(work, origin, to, volume, size).await {
        // A volume may hold more than its `size`, and none of its files may be lost for that.
        Err(TransferError::Copy(CopyError::TooLarge(_))) if size.is_some() => {
            fill_volume(work, origin, to, volume, None).await
        }
        filled => filled,
    }
}

async fn fill_volume(
    work: &Work,
    origin: &Origin,
    to: &Link,
    volume: &VolumeOwner<'_>,
    size: Option<Memory>,
) -> Result<(), TransferError> {
    let (node, target) = (to.snapshots()?, place_of(volume.tag.map_or("", |VolumeTag { name, .. }| name), volume.id));
    let stored = if let Origin::Store(place, part) = origin { Some((open(work, place).await?, part)) } else { None };
    work.outside(to.volumes()?.remove(volume)).await?.map_err(to.error())?;
    // The engine unpacks format 1 with its holes filled in, so that may not fit.
    let size = size.filter(|_| stored.as_ref().is_none_or(|(snapshot, _)| !snapshot.is_format_1()));
    work.outside(node.begin_fill(volume, size)).await?.map_err(to.error())?;
    let (precedence, is_packed) = (Precedence::Image, matches!(target, Place::Packed { .. }));
    let checksum = match stored {
        Some((snapshot, part)) if snapshot.is_format_1() => {
            work.while_wanted(snapshot.unpack(to, volume)).await??;
            snapshot.checksum(part)?
        }
        Some((snapshot, part)) => {
            let prepare = Request::Prepare { target, precedence };
            work.while_wanted(from_store(&snapshot, part, to, prepare)).await??.tree.checksum
        }
        None => copy(work, origin, (to, target), precedence).await?.tree.checksum,
    };
    if !is_packed {
        work.while_wanted(to.mark(volume.id, Some(checksum))).await??;
    }
    Ok(work.outside(node.end_fill(volume)).await?.map_err(to.error())?)
}

/// Keeps the root filesystem of a stopped container that has been given up, in a volume. It may be repeated.
pub async fn salvage(link: &Link, container: &str, volume: &VolumeOwner<'_>) -> Result<(), CopyError> {
    let (volumes, node) = (link.volumes()?, link.snapshots()?);
    if volumes.is_whole(volume).await.map_err(link.error())? {
        return Ok(());
    }
    volumes.remove(volume).await.map_err(link.error())?;
    node.begin_fill(volume, None).await.map_err(link.error())?;
    let root = Place::Root { container: container.into(), new_volumes: Vec::new() };
    within_node(link, &root, place_of(ROOT, volume.id), Precedence::Image).await?;
    node.end_fill(volume).await.map_err(link.error())
}
