//! Has a node read a snapshot's files as they are at one instant.
//!
//! The files are first read while their containers run. The containers are then frozen only while the node reads what has
//! changed since, into a file of its own.

use crate::Work;
use crate::allocation;
use crate::volume::link::{Link, Session};
use crate::volume::{CopyError, TransferError};
use davit_archiver::{Pass, Request, Sink};
use davit_engine::WorkError;
use davit_runtime::{Place, VolumeOwner};
use davit_shared::model::api::{Consistency, Failure, SnapshotContents, Tree};
use davit_shared::model::record::{Condition, Project};
use davit_shared::model::spec::ROOT;
use davit_shared::model::time::Moment;
use davit_shared::model::vocabulary::Phase;
use davit_shared::store::{Part, Subject};
use std::time::Duration;
use tokio::time::{Instant, sleep};

const LOST_RECHECK: Duration = Duration::from_secs(15);
const BUSY_RECHECK: Duration = Duration::from_millis(250);
/// Once the files have been read ahead, their workload is waited for under the lease, so that this is not done in vain.
const HOLD_PATIENCE: Duration = Duration::from_secs(60);
const HOLD_POLL: Duration = Duration::from_millis(10);

/// When the files were as the snapshot has them.
pub struct Instantly {
    pub at: Moment,
    pub consistency: Consistency,
    pub frozen: Duration,
}

impl Instantly {
    pub fn unfrozen(work: &Work, consistency: Consistency) -> Self {
        Self { at: work.now(), consistency, frozen: Duration::ZERO }
    }

    pub fn contents<'a>(
        self,
        trees: impl IntoIterator<Item = &'a davit_archiver::Tree>,
        stored_bytes: u64,
    ) -> SnapshotContents {
        let (mut hasher, mut entries, mut bytes) = (blake3::Hasher::new(), 0, 0_u64);
        for tree in trees {
            hasher.update(tree.checksum.as_bytes());
            entries += tree.entries;
            bytes = bytes.saturating_add(tree.bytes);
        }
        let (tree, frozen_seconds) =
            (Tree { entries, bytes, checksum: hasher.finalize().to_string() }, self.frozen.as_secs_f64());
        SnapshotContents { taken_at: self.at.into(), consistency: self.consistency, tree, stored_bytes, frozen_seconds }
    }
}

fn busy() -> WorkError {
    WorkError::waiting("other work on its sandbox or its service to end", BUSY_RECHECK)
}

async fn ask(work: &mut Work, begin: bool) -> Result<Subject, WorkError> {
    let found = work.write(async |store, lease, changes| store.locate_subject(lease, changes, begin).await).await?;
    let gone = || Failure::new(Phase::Snapshot, "volume_unavailable", "its files are no longer on any node");
    match found.filter(|it| it.condition != Some(Condition::Removed)).ok_or_else(|| WorkError::failed(gone(), true))? {
        Subject { condition: Some(Condition::Lost), node, .. } => {
            Err(WorkError::waiting(format!("node {} to return", node.name), LOST_RECHECK))
        }
        found => Ok(found),
    }
}

pub async fn locate(work: &mut Work) -> Result<Subject, WorkError> {
    Some(ask(work, false).await?).filter(|subject| !subject.busy).ok_or_else(busy)
}

/// Stores that the snapshot has begun, and holds its workload still if it is to be.
pub async fn begin(work: &mut Work, located: &Subject) -> Result<Subject, WorkError> {
    let began = Instant::now();
    loop {
        let subject = ask(work, true).await?;
        if subject.node != located.node || subject.parts != located.parts {
            return Err(WorkError::Interrupted);
        }
        match subject.busy {
            false => return Ok(subject),
            true if began.elapsed() > HOLD_PATIENCE => return Err(busy()),
            true => work.interruptible(sleep((began.elapsed() / 4).clamp(HOLD_POLL, BUSY_RECHECK))).await?,
        }
    }
}

/// Starts an archiver, with the subject's parts open in the order of their names.
pub async fn open<'a>(
    work: &Work,
    link: &'a Link,
    (project, subject): (&Project, &Subject),
    spool: Option<Place>,
) -> Result<Session<'a>, TransferError> {
    let mut trees = Vec::new();
    for part in subject.parts.values() {
        let (place, is_there) = match part {
            Part::Container(container) => (
                Place::Root { container: container.clone(), new_volumes: Vec::new() },
                work.while_wanted(link.runtime.inspect(container)).await?.map(|found| found.is_some()),
            ),
            Part::Volume(id) | Part::Packed(id) => {
                let volume = VolumeOwner { installation: &work.installation, project, id, tag: None };
                let place = match part {
                    Part::Packed(_) => Place::Packed { volume: id.clone(), part: ROOT.into() },
                    _ => Place::Volume(id.clone()),
                };
                (place, work.while_wanted(link.volumes()?.exists(&volume)).await?)
            }
        };
        if !is_there.map_err(link.error())? {
            return Err(CopyError::Missing(link.node.clone()).into());
        }
        trees.push(place);
    }
    let mut session = work.while_wanted(link.archiver()).await??;
    work.while_wanted(session.ask(Request::Open { trees, spool })).await??;
    Ok(session)
}

/// Freezes the containers, and reads what has changed into the spool. Their own resource thaws them when the hold ends.
pub async fn freeze(
    work: &mut Work,
    link: &Link,
    session: &mut Session<'_>,
    located: &Subject,
) -> Result<Instantly, TransferError> {
    let (held, began) = (begin(work, located).await?, Instant::now());
    let read = async {
        let mut consistency = Consistency::Stopped;
        for allocation in &held.allocations {
            if work.outside(allocation::freeze(&*link.runtime, allocation)).await?.map_err(link.error())? {
                consistency = Consistency::Frozen;
            }
        }
        let at = work.now();
        work.while_wanted(session.ask(Request::Scan(Pass::Final, Sink::Spool))).await??;
        let frozen = if consistency == Consistency::Frozen { began.elapsed() } else { Duration::ZERO };
        Ok::<_, TransferError>(Instantly { at, consistency, frozen })
    };
    let read = read.await;
    // This write is fenced, so it also proves that nothing has thawed the containers meanwhile.
    let ended = work.write(async |store, lease, changes| store.end_hold(lease, changes).await).await;
    let instant = read?;
    Ok(ended.map(|()| instant)?)
}
