//! A volume. Its sandbox makes it, uses it and moves it. What is left to do here is to remove its copies, and to take a
//! volume that has no owner off a node that is draining.

use super::TransferError;
use super::link::Link;
use crate::allocation::semaphores;
use crate::node::reach;
use crate::{Handler, Work};
use davit_engine::WorkError;
use davit_runtime::VolumeOwner;
use davit_shared::model::api::Failure;
use davit_shared::model::record::{Condition, CopyKind, Group, Record};
use davit_shared::model::spec::is_packed;
use davit_shared::model::vocabulary::{Desired, Phase, State};
use davit_shared::store::{Archiving, Contents, Outcome};
use std::time::Duration;

/// This recheck is only a fallback: the volume is woken when its node returns or is forced out.
const LOST_RECHECK: Duration = Duration::from_secs(600);
/// A resource that is being archived is woken when its snapshot ends.
/// This recheck is to show why the snapshot is waiting.
pub const ARCHIVE_RECHECK: Duration = Duration::from_secs(5);

pub struct VolumeWork {
    record: Record,
    /// One group for each node that has a copy of the volume.
    copies: Vec<Group>,
}

impl VolumeWork {
    pub fn new(Contents { view, groups, .. }: Contents) -> Self {
        Self { record: view.record, copies: groups }
    }

    fn on_a_node<'a>(&'a self, work: &'a Work) -> VolumeOwner<'a> {
        VolumeOwner { installation: &work.installation, project: &self.record.project, id: &self.record.id, tag: None }
    }

    /// A copy that has been written to since it was filled stays, since Redis has lost the move that led to that.
    async fn check_is_unchanged(&self, work: &Work, copy: &Group) -> Result<(), TransferError> {
        let link = Link::to(work, &copy.node).await?;
        let is_whole =
            work.while_wanted(link.volumes()?.is_whole(&self.on_a_node(work))).await?.map_err(link.error())?;
        let may_have_mark = is_whole && !is_packed(&self.record.name);
        let mark = if may_have_mark { work.while_wanted(link.read_mark(&self.record.id)).await?? } else { None };
        link.give_back();
        let reason =
            format!("its copy on node {} to be removed by hand, since that has writes of its own", copy.node.name);
        if mark.is_some_and(|mark| mark.has_changed) {
            Err(WorkError::waiting(reason, LOST_RECHECK).into())
        } else {
            Ok(())
        }
    }

    /// A whole copy goes only once the volume is seen at its home, since Redis may have lost the write that made
    /// this copy the home.
    async fn check_is_spare(&self, work: &Work, copy: &Group) -> Result<(), WorkError> {
        if let Err(error) = self.check_is_unchanged(work, copy).await {
            return Err(error.into_work_error(work, Phase::Remove).await);
        }
        let home = self.copies.iter().find(|copy| copy.copy.is_none());
        if home.is_none() && self.record.state != State::Lost {
            return Ok(());
        }
        let holds = async |Group { node, .. }: &Group| {
            let runtime = reach(work, &node.id).await?;
            let holds = work.while_wanted(async { runtime?.volumes()?.is_whole(&self.on_a_node(work)).await }).await?;
            holds.map_err(|fault| WorkError::failed(fault.failure(Phase::Remove, &node.name), false))
        };
        let home = home.filter(|home| matches!(home.condition, None | Some(Condition::Draining)));
        if let Some(home) = home
            && holds(home).await?
        {
            return Ok(());
        }
        let reason = format!(
            "its own node to have it, or for it to be deleted; until then node {} keeps a copy",
            copy.node.name
        );
        if holds(copy).await? { Err(WorkError::waiting(reason, LOST_RECHECK)) } else { Ok(()) }
    }

    async fn remove(&self, work: &mut Work, Group { node, .. }: &Group) -> Result<(), WorkError> {
        work.enter(Some(Phase::Remove), &[semaphores::of_removal(node), semaphores::of_volume(&self.record.id)])
            .await?;
        let runtime = reach(work, &node.id).await?;
        let removed = work.outside(async { runtime?.volumes()?.remove(&self.on_a_node(work)).await }).await?;
        removed.map_err(|fault| WorkError::failed(fault.failure(Phase::Remove, &node.name), false))
    }
}

async fn archive(work: &mut Work) -> Result<Outcome, WorkError> {
    match work.write(async |store, lease, changes| store.archive(lease, changes, None).await).await? {
        Archiving::Done(_) => Ok(Outcome::HandBack),
        Archiving::Waiting(reason) => Err(WorkError::waiting(reason, ARCHIVE_RECHECK)),
        Archiving::Failed(failure) => {
            Err(WorkError::waiting(format!("another try: {}", failure.message), LOST_RECHECK))
        }
    }
}

impl Handler for VolumeWork {
    async fn run(&mut self, work: &mut Work) -> Result<Outcome, WorkError> {
        let (is_deleted, mut out_of_reach, mut is_in_the_way) = (self.record.desired == Desired::Deleted, None, false);
        for copy in &self.copies {
            let is_unwanted = is_deleted || copy.copy == Some(CopyKind::Stale);
            match copy.condition {
                Some(Condition::Removed) if copy.copy.is_none() && !is_deleted => {
                    work.changes.state = Some(State::Lost)
                }
                Some(Condition::Removed) => {}
                Some(Condition::Lost) if is_unwanted => {
                    out_of_reach = Some(&copy.node.name);
                    continue;
                }
                _ if is_deleted => self.remove(work, copy).await?,
                _ if is_unwanted => {
                    self.check_is_spare(work, copy).await?;
                    self.remove(work, copy).await?;
                }
                condition => {
                    is_in_the_way |= copy.copy.is_none() && condition == Some(Condition::Draining);
                    continue;
                }
            }
            work.write(async |store, lease, changes| store.release(lease, changes, &copy.id, false).await).await?;
        }
        if is_in_the_way && self.record.volume().kept.is_some() {
            let home = self.copies.iter().find(|copy| copy.copy.is_none()).map(|copy| &copy.node);
            if let Some(node) = home
                && reach(work, &node.id).await?.is_ok_and(|runtime| runtime.snapshots().is_err())
            {
                let reason = format!("its deletion, since node {} lacks the capability `snapshots`", node.name);
                return Err(WorkError::waiting(reason, LOST_RECHECK));
            }
            return archive(work).await;
        }
        if let Some(node) = out_of_reach {
            return Err(WorkError::waiting(format!("node {node} to return, or to be forced out"), LOST_RECHECK));
        }
        work.changes.state = is_deleted.then_some(State::Deleted);
        Ok(Outcome::Done { look_again: None })
    }

    /// Only a removal can fail, and that is retried without limit.
    fn park(&mut self, _: Failure) {}
}
