//! Carries out the steps that `migration` plans.

use super::SandboxWork;
use super::plan::{has_volumes, started_well};
use super::step::Needs;
use crate::allocation::Op;
use crate::volume::ARCHIVE_RECHECK;
use crate::{Work, volume};
use davit_engine::WorkError;
use davit_shared::model::api::Failure;
use davit_shared::model::id::Id;
use davit_shared::model::record::{Allocation, Condition, Group, Stage};
use davit_shared::model::vocabulary::{Desired, Phase};
use davit_shared::store::{Archiving, Migration, Outcome, Regrouped};
use std::time::Duration;

/// How long a running sandbox stays on its node after a move has failed, since each try stops the sandbox.
const STAY: Duration = Duration::from_secs(300);
const STAY_STOPPED: Duration = Duration::from_secs(60);
/// A move off a surplus node is not needed, so it is seldom tried again.
const STAY_ASLEEP: Duration = Duration::from_secs(1800);
const UPLOAD_RECHECK: Duration = Duration::from_millis(200);

/// The stored state already refuses new uploads. Those that are being written must end before the volumes are read.
pub async fn await_uploads(work: &Work) -> Result<(), WorkError> {
    match work.services.store.has_uploads(&work.lease.resource).await? {
        true => Err(WorkError::waiting("an upload to be written", UPLOAD_RECHECK)),
        false => Ok(()),
    }
}

impl SandboxWork {
    pub(super) fn group(&self, id: &Id) -> &Group {
        self.groups.iter().find(|group| group.id == *id).expect("the planner names what it was shown")
    }

    /// Takes the groups that a script returned, but keeps their conditions: scripts do not say again what is amiss with
    /// each group's node.
    pub(super) fn regroup(&mut self, Regrouped { groups, restore_root }: Regrouped) {
        self.record.sandbox_mut().restore_root = restore_root;
        let condition = |new: &Group| self.groups.iter().find(|old| old.id == new.id).and_then(|old| old.condition);
        self.groups = groups.into_iter().map(|new| Group { condition: condition(&new), ..new }).collect();
    }

    /// Reserves capacity on another node. With none free, the sandbox keeps its place in the wait queue, and is
    /// reconciled on its present node meanwhile.
    pub(super) async fn depart(&mut self, work: &mut Work, from: Id, needs: Needs) -> Result<(), WorkError> {
        let migration = Migration { takes_over: Some(from), ..Migration::default() };
        match self.place(work, needs.request(None, migration), None).await {
            Err(WorkError::Requeue(waiting)) => (self.held_up, work.keeps_place) = (Some(waiting), true),
            placed => placed?,
        }
        Ok(())
    }

    pub(super) async fn relocate(&mut self, work: &mut Work, group: Id, needs: Needs) -> Result<(), WorkError> {
        let migration =
            Migration { elsewhere: Some(Id::random("group")), has_new_constraints: true, ..Migration::default() };
        self.place(work, needs.request(Some(group), migration), None).await
    }

    pub(super) async fn await_turn(&mut self, work: &mut Work, group: &Id) -> Result<(), WorkError> {
        work.kept_semaphores = volume::fill_semaphores(self.group(group));
        work.enter(Some(Phase::Volume), &[]).await?;
        self.turn = Some(work.services.transfers.filling.take()?);
        Ok(())
    }

    pub(super) async fn fill(&mut self, work: &mut Work, id: &Id) -> Result<(), WorkError> {
        work.enter(Some(Phase::Volume), &[]).await?;
        await_uploads(work).await?;
        let filling = volume::Filling { record: &self.record, groups: &self.groups, allocations: &self.allocations };
        let filled = match filling.fill(work, self.group(id)).await {
            Ok(()) => work.write(async |store, lease, changes| store.arrive(lease, changes, id).await).await,
            Err(error) => Err(error),
        };
        (self.turn, work.kept_semaphores) = (None, Vec::new());
        match filled {
            Ok(arrived) => self.regroup(arrived),
            Err(WorkError::Failed { failure, permanent }) => self.call_off(work, id, *failure, permanent).await?,
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// A sandbox stays where it is if the node that it is moving to cannot get its inputs.
    pub(super) async fn fetch_inputs(&mut self, work: &mut Work, allocation: &Id) -> Result<(), WorkError> {
        let group = self.allocations[self.index_of(allocation)].group.clone();
        match self.drive(work, allocation, Op::Fetch).await {
            Err(WorkError::Failed { failure, permanent }) if self.group(&group).takes_over.is_some() => {
                self.call_off(work, &group, *failure, permanent).await
            }
            fetched => fetched,
        }
    }

    /// Calls off a failed move or restore. Drops the new group unless it is anchored, so that the next try may use
    /// another node, and restarts any container that was running.
    pub(super) async fn call_off(
        &mut self,
        work: &mut Work,
        id: &Id,
        failure: Failure,
        is_permanent: bool,
    ) -> Result<(), WorkError> {
        let (old, is_kept) = (self.group(id).takes_over.clone(), has_volumes(self.group(id)));
        let was_running = self.record.desired == Desired::Running
            && self.groups.iter().any(|group| Some(&group.id) == old.as_ref() && group.reserved);
        let stay = match was_running {
            true => STAY,
            false if self.group(id).is_optional => STAY_ASLEEP,
            false => STAY_STOPPED,
        };
        let reason = format!("another try at moving it: {}", failure.message);
        for held in self.allocations.iter_mut().filter(|held| Some(&held.group) == old.as_ref()) {
            (held.progress.stays_until, held.progress.stays_because) = (Some(work.now() + stay), Some(reason.clone()));
            if was_running && held.progress.used && held.progress.stage == Stage::Stopped {
                held.progress.stage = Stage::Starting;
            }
            work.note(held);
        }
        if !is_kept {
            for placed in
                self.allocations.iter().filter(|held| held.group == *id).map(|held| held.id.clone()).collect::<Vec<_>>()
            {
                self.drive(work, &placed, Op::Remove).await?;
            }
            self.release(work, id, false).await?;
        }
        if old.is_none() || work.has_job {
            return Err(WorkError::failed(failure, is_permanent));
        }
        tracing::warn!(code = failure.code, error = failure.message, "the move has failed, and is called off");
        self.held_up = Some(Outcome::Waiting { reason, look_again: stay, in_wait_queue: false });
        Ok(())
    }

    pub(super) async fn archive(&mut self, work: &mut Work, group: &Id) -> Result<(), WorkError> {
        work.enter(Some(Phase::Snapshot), &[]).await?;
        await_uploads(work).await?;
        match work.write(async |store, lease, changes| store.archive(lease, changes, Some(group)).await).await? {
            Archiving::Done(archived) => self.regroup(*archived),
            Archiving::Waiting(reason) => return Err(WorkError::waiting(reason, ARCHIVE_RECHECK)),
            Archiving::Failed(failure) => return Err(WorkError::failed(failure, true)),
        }
        Ok(())
    }

    /// What a move that failed in an earlier lease is still waiting for.
    fn staying(&self, work: &Work) -> Option<Outcome> {
        let is_to_leave =
            |group: &Group| group.condition == Some(Condition::Draining) || self.surplus_nodes.contains(&group.node.id);
        let is_due = |held: &&Allocation| !work.has_job && is_to_leave(self.group(&held.group));
        self.allocations.iter().filter(is_due).find_map(|Allocation { progress, .. }| {
            let look_again = Some(progress.stays_until?.since(work.now())).filter(|left| !left.is_zero())?;
            Some(Outcome::Waiting { reason: progress.stays_because.clone()?, look_again, in_wait_queue: false })
        })
    }

    /// A move that began before its generation was parked goes on, although the survivor is stopped for it.
    pub(super) fn mark_successors(&mut self, work: &mut Work) {
        let has_survivor = self.allocations.iter().any(started_well);
        for held in self.allocations.iter_mut().filter(|_| self.record.parked && has_survivor) {
            let takes_over = self.groups.iter().any(|group| group.id == held.group && group.takes_over.is_some());
            if takes_over && !held.progress.is_successor {
                held.progress.is_successor = true;
                work.note(held);
            }
        }
    }

    /// How a lease ends when there is nothing more to do, but perhaps a move that could not be made.
    pub(super) fn rest(&mut self, work: &Work, look_again: Option<Duration>) -> Outcome {
        let stays = self.allocations.iter().filter_map(|held| Some(held.progress.stays_until?.since(work.now())));
        let soonest = stays.filter(|left| !left.is_zero()).chain(look_again).min();
        match self.held_up.take().or_else(|| self.staying(work)) {
            Some(Outcome::Waiting { reason, look_again, in_wait_queue }) => Outcome::Waiting {
                reason,
                look_again: soonest.map_or(look_again, |it| it.min(look_again)),
                in_wait_queue,
            },
            Some(Outcome::Done { look_again }) => {
                Outcome::Done { look_again: soonest.into_iter().chain(look_again).min() }
            }
            _ => Outcome::Done { look_again: soonest },
        }
    }
}
