//! Catches up with a container that has run, although Redis has lost the writes that say so.
//!
//! Such a container was given the sandbox's files before it started, and may have newer ones. The planner would take it
//! for unused, and might remove it. So it becomes the sandbox's container, before anything is planned.

use super::SandboxWork;
use super::migration::is_unfilled;
use crate::Work;
use crate::allocation::Op;
use crate::node::reach;
use davit_engine::WorkError;
use davit_shared::model::id::Id;
use davit_shared::model::record::{Allocation, Condition, HookStage, Stage, Start};
use davit_shared::model::vocabulary::Desired;

/// A node that does not answer can have nothing removed from it either.
async fn has_run(work: &Work, held: &Allocation) -> Result<bool, WorkError> {
    let runtime = reach(work, &held.node.id).await?;
    let found = work.while_wanted(async { runtime?.inspect(held.id.as_str()).await }).await?;
    Ok(found.is_ok_and(|found| found.is_some_and(|container| container.has_run())))
}

impl SandboxWork {
    fn is_in_reach(&self, held: &Allocation) -> bool {
        self.groups.iter().any(|it| it.id == held.group && matches!(it.condition, None | Some(Condition::Draining)))
    }

    pub(super) async fn catch_up(&mut self, work: &mut Work) -> Result<(), WorkError> {
        let has_earlier_files = self.allocations.iter().any(|held| held.progress.used)
            || self.groups.iter().any(|group| group.takes_over.is_some())
            || self.record.sandbox().restore_root.is_some();
        let is_unstarted = |held: &&Allocation| {
            held.progress.start.is_none() && held.progress.stage != Stage::Removing && self.is_in_reach(held)
        };
        let is_wanted = has_earlier_files && self.record.desired != Desired::Deleted;
        match self.allocations.iter().filter(|_| is_wanted).find(is_unstarted) {
            Some(held) if has_run(work, held).await? => self.take_as_started(work, &held.id.clone()).await,
            _ => Ok(()),
        }
    }

    async fn take_as_started(&mut self, work: &mut Work, id: &Id) -> Result<(), WorkError> {
        tracing::warn!(allocation = %id, "a container has run with no record of it, so Redis has lost writes");
        let others = self.allocations.iter().filter(|held| held.id != *id && self.is_in_reach(held));
        for other in others.map(|held| held.id.clone()).collect::<Vec<_>>() {
            self.drive(work, &other, Op::Stop).await?;
        }
        let group = self.allocations[self.index_of(id)].group.clone();
        if self.groups.iter().any(|it| it.id == group && is_unfilled(it)) {
            let arrived = work.write(async |store, lease, changes| store.arrive(lease, changes, &group).await).await?;
            self.regroup(arrived);
        }
        if self.allocations[self.index_of(id)].progress.container_id.is_none() {
            self.drive(work, id, Op::Mount).await?;
            self.drive(work, id, Op::Create).await?;
        }
        let index = self.index_of(id);
        let root = self.situation(work).root_for(&self.allocations[index]);
        let progress = &mut self.allocations[index].progress;
        progress.start = Some(Start { at: work.now(), generation: work.lease.generation, succeeded: false });
        (progress.stage, progress.used, progress.before_start) = (Stage::Starting, true, HookStage::Done);
        (progress.root, progress.has_root) = (root.map(|root| root.key), true);
        work.note(&self.allocations[index]);
        Ok(())
    }
}
