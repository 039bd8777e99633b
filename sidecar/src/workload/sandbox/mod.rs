//! A sandbox: one group, with one allocation, or two while one replaces the other.

mod plan;
#[cfg(test)]
mod plan_tests;
mod status;

use crate::allocation::{Driver, Op};
use crate::engine::{Halt, Handler, Work};
use davit_shared::api::Failure;
use davit_shared::id::Id;
use davit_shared::spec::{SandboxSpec, Spec};
use davit_shared::store::{
    Allocation, Contents, Group, GroupRequest, NewAllocation, Outcome, Park, Placement, Record, Stage,
};
use davit_shared::vocabulary::{Desired, Phase};
use plan::{Situation, Step, Wanted};
use std::time::Duration;

/// It is woken when room appears. This is in case that wake-up went to a sidecar that died.
const ROOM_BACKSTOP: Duration = Duration::from_secs(60);

pub struct SandboxWork {
    record: Record,
    /// `None` only while deleting, which must work even on a spec that a later release wrote.
    wanted: Option<Wanted>,
    has_job: bool,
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
        let has_job = snapshot.job.is_some_and(|job| job.state.is_unfinished());
        Ok(Self {
            driver: Driver::new(&snapshot.record.name),
            record: snapshot.record,
            wanted,
            has_job,
            groups,
            allocations,
        })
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
                self.groups.retain(|held| held.id != group.id);
                self.groups.push(group);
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
        self.driver.apply(work, &mut self.allocations[index], op).await?;
        if op == Op::Remove {
            self.allocations.remove(index);
        }
        Ok(())
    }

    /// Parks the generation. The allocation's intent goes in the same write.
    async fn retire(&mut self, work: &mut Work, allocation: &Id, stage: Stage, error: Option<Failure>) {
        let index = self.index_of(allocation);
        let allocation = &mut self.allocations[index];
        let error = match error {
            Some(error) => Some(self.driver.with_logs(work, allocation, error).await),
            None => None,
        };
        allocation.progress.stage = stage;
        work.note(allocation);
        (self.record.parked, self.record.error) = (true, error.clone());
        work.changes.park = Some(Park { error });
    }
}

impl Handler for SandboxWork {
    async fn run(&mut self, work: &mut Work) -> Result<Outcome, Halt> {
        loop {
            let situation = Situation {
                record: &self.record,
                wanted: self.wanted.as_ref(),
                has_job: self.has_job,
                groups: &self.groups,
                allocations: &self.allocations,
                looks: self.driver.looks(),
                now: work.now(),
            };
            let step = plan::plan(&situation);
            let (state, status) = status::of(&situation, &step);
            work.show(state, &status);
            match step {
                Step::Place { group, shape, container } => {
                    let (region, arch) =
                        self.wanted.as_ref().map(|wanted| (wanted.region.clone(), wanted.arch)).unwrap_or_default();
                    let group = GroupRequest { id: group.unwrap_or_else(|| Id::random("group")), shape, region, arch };
                    self.place(work, group, container.map(|container| NewAllocation::of(*container))).await?;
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
                Step::Retire { allocation, stage, error } => self.retire(work, &allocation, stage, error).await,
                Step::Done { look_again } => return Ok(Outcome::Done { look_again }),
            }
        }
    }

    fn park(&mut self, failure: Failure) {
        (self.record.parked, self.record.error) = (true, Some(failure));
    }
}
