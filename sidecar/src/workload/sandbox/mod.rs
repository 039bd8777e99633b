//! A sandbox: one group, with one allocation, or two while one replaces the other.

mod plan;
#[cfg(test)]
mod plan_tests;
mod status;

use crate::allocation::{Driver, Op};
use crate::engine::{Halt, Handler, Work};
use crate::secrets::Vault;
use davit_shared::api::Failure;
use davit_shared::id::Id;
use davit_shared::spec::{SandboxSpec, Spec};
use davit_shared::store::{
    Allocation, Contents, Group, GroupRequest, NewAllocation, Outcome, Park, Placement, Progress, Record, Stage,
};
use davit_shared::vocabulary::{Desired, Phase};
use plan::{Needs, Situation, Step, Wanted};
use std::time::Duration;

/// It is woken when room appears. This is in case that wake-up went to a sidecar that died.
const ROOM_BACKSTOP: Duration = Duration::from_secs(60);

pub struct SandboxWork {
    record: Record,
    /// `None` only while deleting, which must work even on a spec that a later release wrote.
    wanted: Option<Wanted>,
    groups: Vec<Group>,
    allocations: Vec<Allocation>,
    driver: Driver,
}

impl SandboxWork {
    pub fn new(Contents { snapshot, groups, allocations }: Contents) -> Result<Self, Halt> {
        let spec = snapshot.spec.and_then(|spec| SandboxSpec::from_stored(&spec).ok());
        let wanted = spec.as_ref().and_then(Wanted::of);
        if wanted.is_none() && snapshot.record.desired != Desired::Deleted {
            return Err(Halt::needs_newer_sidecar());
        }
        let (record, registry_secret) = (snapshot.record, spec.and_then(|spec| spec.container.registry_secret));
        Ok(Self {
            driver: Driver::new(record.project.clone(), &record.name, registry_secret),
            record,
            wanted,
            groups,
            allocations,
        })
    }

    /// A container's variables are fixed, so a restart replaces one whose secrets have newer versions.
    async fn mark_old_secrets(&mut self, work: &mut Work) -> Result<(), Halt> {
        let (services, generation) = (work.services.clone(), self.record.generation);
        if self.record.restart_generation != generation {
            return Ok(());
        }
        let vault = Vault { services: &services, project: &self.record.project, phase: Phase::Stop };
        for allocation in self.allocations.iter_mut().filter(|held| plan::predates_restart(&self.record, held)) {
            if vault.have_changed(&allocation.progress.secrets).await? {
                allocation.progress.replaced_in = Some(generation);
                work.note(allocation);
            }
        }
        Ok(())
    }

    fn index_of(&self, allocation: &Id) -> usize {
        self.allocations.iter().position(|held| held.id == *allocation).expect("the planner names what it was shown")
    }

    async fn place(
        &mut self,
        work: &mut Work,
        group: GroupRequest,
        allocation: Option<NewAllocation>,
    ) -> Result<(), Halt> {
        work.changes.phase = Some(Phase::Place);
        match work
            .write(async |store, lease, changes| store.place(lease, changes, &group, allocation.as_ref()).await)
            .await?
        {
            Placement::NoRoom(no_room) => Err(Halt::Pause(Outcome::Waiting {
                reason: no_room.reason(&group),
                look_again: ROOM_BACKSTOP,
                in_line: true,
            })),
            Placement::Placed { group, allocation } => {
                let condition =
                    self.groups.extract_if(.., |held| held.id == group.id).next().and_then(|held| held.condition);
                self.groups.push(Group { condition, ..group });
                self.allocations.extend(allocation.map(|allocation| *allocation));
                Ok(())
            }
        }
    }

    async fn release(&mut self, work: &mut Work, group: &Id) -> Result<(), Halt> {
        work.write(async |store, lease, changes| store.release(lease, changes, group).await).await?;
        self.groups.retain_mut(|held| {
            held.reserved &= held.id != *group;
            held.id != *group || self.allocations.iter().any(|allocation| allocation.group == *group)
        });
        Ok(())
    }

    async fn drive(&mut self, work: &mut Work, allocation: &Id, op: Op) -> Result<(), Halt> {
        let index = self.index_of(allocation);
        match self.driver.apply(work, &mut self.allocations[index], op).await {
            Ok(()) if matches!(op, Op::Remove | Op::Abandon) => drop(self.allocations.remove(index)),
            Err(failed @ Halt::Failed { .. }) if op == Op::Pull && self.is_free_to_leave(index) => {
                // Nothing was made on the node that failed, so the next attempt may use another.
                let mut allocation = self.allocations.remove(index);
                self.driver.apply(work, &mut allocation, Op::Remove).await?;
                self.release(work, &allocation.group).await?;
                return Err(failed);
            }
            other => other?,
        }
        Ok(())
    }

    fn is_free_to_leave(&self, index: usize) -> bool {
        let allocation = &self.allocations[index];
        let is_alone = self.allocations.iter().filter(|held| held.group == allocation.group).count() == 1;
        is_alone && self.driver.looks().get(&allocation.id).is_some_and(|looks| looks.node_failed)
    }

    /// Parks the generation. The allocation's intent goes in the same write.
    fn retire(&mut self, work: &mut Work, allocation: &Id, stage: Stage, error: Option<Failure>) {
        let index = self.index_of(allocation);
        let allocation = &mut self.allocations[index];
        // A run that has ended has left its results in its files, however short it was.
        allocation.progress.used |= stage == Stage::Stopped;
        allocation.progress.stage = stage;
        work.note(allocation);
        (self.record.parked, self.record.error) = (true, error.clone());
        work.changes.park = Some(Park { error });
    }
}

impl Handler for SandboxWork {
    async fn run(&mut self, work: &mut Work) -> Result<Outcome, Halt> {
        self.mark_old_secrets(work).await?;
        loop {
            let situation = Situation {
                record: &self.record,
                wanted: self.wanted.as_ref(),
                has_job: work.has_job,
                groups: &self.groups,
                allocations: &self.allocations,
                looks: self.driver.looks(),
                now: work.now(),
            };
            let step = plan::plan(&situation);
            let (state, status) = status::of(&situation, &step);
            work.show(state, &status);
            work.changes.reason = status::reason(&situation).or(work.changes.reason.take());
            match step {
                Step::Place { group, needs, container } => {
                    let Needs { shape, region, arch } = needs;
                    let group = GroupRequest { id: group.unwrap_or_else(|| Id::random("group")), shape, region, arch };
                    let progress = Progress { is_successor: self.record.parked, ..Progress::default() };
                    self.place(work, group, container.map(|container| NewAllocation::of(*container, progress))).await?;
                }
                Step::Release(group) => self.release(work, &group).await?,
                Step::Drive(allocation, op) => self.drive(work, &allocation, op).await?,
                Step::AwaitHealth { allocation, look_again, .. } if work.is_patient() => {
                    self.drive(work, &allocation, Op::Probe(look_again)).await?;
                }
                Step::AwaitHealth { reason, look_again, .. } | Step::Wait { reason, look_again } => {
                    return Err(Halt::waiting(reason, look_again));
                }
                Step::Fail(allocation, failure) => {
                    let allocation = &self.allocations[self.index_of(&allocation)];
                    return Err(Halt::failed(self.driver.with_logs(work, allocation, failure).await, true));
                }
                Step::Retire { allocation, stage, error } => self.retire(work, &allocation, stage, error),
                Step::Done { look_again } => return Ok(Outcome::Done { look_again }),
            }
        }
    }

    fn park(&mut self, failure: Failure) {
        (self.record.parked, self.record.error) = (true, Some(failure));
    }
}
