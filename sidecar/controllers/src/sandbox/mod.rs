//! A sandbox: one group, with one allocation, or two while one replaces the other.

mod failover;
mod lay;
mod loss;
mod migrate;
mod migration;
mod plan;
#[cfg(test)]
mod plan_tests;
mod root;
mod rules;
mod status;
mod step;
mod surplus;
mod wanted;

use crate::allocation::{self, Driver, DriverConfig, Op, Setup, placement};
use crate::secrets::Vault;
use crate::{Handler, Work};
use davit_engine::WorkError;
use davit_shared::model::api::Failure;
use davit_shared::model::id::Id;
use davit_shared::model::record::{Allocation, Group, Progress, Record, Stage};
use davit_shared::model::sparse::without_defaults;
use davit_shared::model::spec::{Container, Restart, is_input_volume};
use davit_shared::model::time::Moment;
use davit_shared::model::vocabulary::{Desired, Phase, State};
use davit_shared::store::{Contents, GroupRequest, Migration, NewAllocation, Outcome, Park, PublishedPorts};
use plan::Situation;
use std::time::Duration;
use step::Step;
use tokio::sync::OwnedSemaphorePermit;
use wanted::Wanted;

const COMMANDS_RECHECK: Duration = Duration::from_millis(500);

pub struct SandboxWork {
    record: Record,
    /// What the spec asks for. `None` only while deleting, which must work even on a spec that a later release wrote.
    wanted: Option<Wanted>,
    groups: Vec<Group>,
    allocations: Vec<Allocation>,
    draining_until: Option<Moment>,
    driver: Driver,
    /// The sandbox's turn to fill volumes, while it holds one.
    turn: Option<OwnedSemaphorePermit>,
    /// Why the sandbox could not leave its node in this lease.
    held_up: Option<Outcome>,
    has_no_commands: bool,
    surplus_nodes: Vec<Id>,
    is_target_checked: bool,
}

impl SandboxWork {
    pub fn new(Contents { view, groups, allocations, surplus_nodes, .. }: Contents) -> Result<Self, WorkError> {
        let wanted = view.blueprints().and_then(|blueprints| Wanted::of(blueprints, &view.record));
        if wanted.is_none() && view.record.desired != Desired::Deleted {
            return Err(WorkError::needs_newer_sidecar());
        }
        let (record, draining_until) = (view.record, view.draining_until);
        let driver = Driver::new(DriverConfig {
            project: record.project.clone(),
            hostname: record.name.clone(),
            registry_secret: wanted.as_ref().and_then(|wanted| wanted.registry_secret.clone()),
            setup: wanted.as_ref().map_or(Setup::NONE, |wanted| wanted.setup.clone()),
            group: None,
            disposable: record.hidden,
            is_member: record.hidden,
            exact_output: wanted.as_ref().is_some_and(|wanted| wanted.restart == Restart::Never),
        });
        Ok(Self {
            driver,
            record,
            wanted,
            groups,
            allocations,
            draining_until,
            turn: None,
            held_up: None,
            has_no_commands: false,
            surplus_nodes,
            is_target_checked: false,
        })
    }

    /// A container's variables are fixed. So the container is replaced when one of the sandbox's inline secrets has a
    /// new value, and by a restart when a stored secret has.
    async fn mark_old_secrets(&mut self, work: &mut Work) -> Result<(), WorkError> {
        let (services, record) = (work.services.clone(), &self.record);
        if record.desired != Desired::Running || record.parked {
            return Ok(());
        }
        let vault =
            Vault { services: &services, project: &record.project, owner: &record.reference, phase: Phase::Stop };
        for allocation in &mut self.allocations {
            let is_restarting =
                record.workload.restart_generation == record.generation && plan::predates_restart(record, allocation);
            let mut suspects = allocation.progress.secrets.clone();
            suspects.retain(|name, version| {
                is_restarting || record.secret_version(name).is_some_and(|newest| newest != version.number)
            });
            if suspects.is_empty() {
                continue;
            }
            if vault.have_changed(&suspects).await? {
                allocation.progress.replaced_in = Some(record.generation);
            } else {
                for (name, version) in &mut allocation.progress.secrets {
                    version.number = record.secret_version(name).unwrap_or(version.number);
                }
            }
            work.note(allocation);
        }
        Ok(())
    }

    fn claim(&mut self, work: &mut Work, allocation: &Id) {
        let (index, overlay) = (self.index_of(allocation), self.wanted.as_ref().map(|wanted| wanted.variables.clone()));
        allocation::claimed(&mut self.allocations[index].progress, overlay.unwrap_or_default());
        work.note(&self.allocations[index]);
    }

    async fn ask_busy(&mut self, work: &mut Work, allocation: &Id) -> Result<(), WorkError> {
        let allocation = &self.allocations[self.index_of(allocation)];
        let probe = self.wanted.as_ref().and_then(|wanted| wanted.busy_probe.as_ref());
        let busy = self.driver.is_busy(work, allocation, probe).await?;
        self.record.sandbox_mut().idle_check = false;
        work.write(async |store, lease, changes| store.report_busy(lease, changes, busy).await).await
    }

    async fn await_commands(&mut self, work: &mut Work, allocation: &Id, left: Duration) -> Result<(), WorkError> {
        let index = self.index_of(allocation);
        let count = self.driver.count_commands(work, &self.allocations[index]).await?;
        self.has_no_commands = count == 0;
        let waiting = || WorkError::waiting(format!("{count} of its commands to finish"), left.min(COMMANDS_RECHECK));
        self.has_no_commands.then_some(()).ok_or_else(waiting)
    }

    fn new_allocation(&self, container: Container) -> NewAllocation {
        let has_volume = |name: &String| {
            let is_filled = |group: &Group| group.volumes.get(name).is_some_and(|it| it.made || it.source.is_some());
            self.groups.iter().any(is_filled) || self.record.sandbox().pending_volumes.contains_key(name)
        };
        // A writable input begins with its source's files, and not with those of the root filesystem.
        let names = container.volumes.iter().map(|mount| mount.name.to_string());
        let names = names.filter(|name| !is_input_volume(name));
        // A new sandbox has no files to put in them.
        let has_files =
            self.allocations.iter().any(|held| held.progress.used) || self.groups.iter().any(plan::has_volumes);
        let has_files = has_files || self.record.sandbox().restore_root.as_ref().is_some_and(|root| !root.is_stand_in);
        let is_still_new = |name: &String| {
            let has_served = self.allocations.iter().any(|held| held.progress.used && held.volumes.contains_key(name));
            self.record.sandbox().new_volumes.contains(name) && !has_served
        };
        let is_new = |name: &String| has_files && !has_volume(name) || is_still_new(name);
        let new_volumes = names.filter(|name| self.keeps_root() && is_new(name)).collect();
        NewAllocation::of(container, Progress { is_successor: self.record.parked, new_volumes, ..Progress::default() })
    }

    fn situation(&self, work: &Work) -> Situation<'_> {
        Situation {
            record: &self.record,
            wanted: self.wanted.as_ref(),
            has_job: work.has_job,
            groups: &self.groups,
            allocations: &self.allocations,
            observations: self.driver.observations(),
            draining_until: self.draining_until,
            has_turn: self.turn.is_some(),
            may_depart: self.held_up.is_none(),
            has_no_commands: self.has_no_commands,
            surplus_nodes: &self.surplus_nodes,
            is_target_checked: self.is_target_checked,
            now: work.now(),
        }
    }

    fn index_of(&self, allocation: &Id) -> usize {
        self.allocations.iter().position(|held| held.id == *allocation).expect("the planner names what it was shown")
    }

    async fn place(
        &mut self,
        work: &mut Work,
        group: GroupRequest,
        allocation: Option<NewAllocation>,
    ) -> Result<(), WorkError> {
        let (group, allocation) = placement::place(work, &group, allocation).await?;
        let condition = self.groups.extract_if(.., |held| held.id == group.id).next().and_then(|held| held.condition);
        self.groups.push(Group { condition, ..group });
        self.allocations.extend(allocation);
        Ok(())
    }

    async fn release(&mut self, work: &mut Work, group: &Id, keep: bool) -> Result<(), WorkError> {
        work.write(async |store, lease, changes| store.release(lease, changes, group, keep).await).await?;
        self.groups.retain_mut(|held| {
            held.reserved &= held.id != *group;
            held.id != *group || keep || self.allocations.iter().any(|allocation| allocation.group == *group)
        });
        Ok(())
    }

    async fn drive(&mut self, work: &mut Work, allocation: &Id, op: Op) -> Result<(), WorkError> {
        let index = self.index_of(allocation);
        self.mind_files(work, &self.allocations[index], op).await?;
        self.driver.config.group = self.groups.iter().find(|group| group.id == self.allocations[index].group).cloned();
        match self.driver.apply(work, &mut self.allocations[index], op).await {
            Ok(()) if matches!(op, Op::Remove | Op::Abandon) => drop(self.allocations.remove(index)),
            Ok(()) if op == Op::Mount => {
                let mounted = &self.allocations[index];
                let volumes = self
                    .groups
                    .iter_mut()
                    .filter(|group| group.id == mounted.group)
                    .flat_map(|group| &mut group.volumes);
                volumes.for_each(|(name, volume)| volume.made |= mounted.volumes.contains_key(name));
            }
            Err(failed @ WorkError::Failed { .. }) if op == Op::Pull && self.is_free_to_leave(index) => {
                // Nothing was made on the node that failed, so the next attempt may use another.
                let mut allocation = self.allocations.remove(index);
                self.driver.apply(work, &mut allocation, Op::Remove).await?;
                self.release(work, &allocation.group, false).await?;
                return Err(failed);
            }
            other => other?,
        }
        Ok(())
    }

    fn is_free_to_leave(&self, index: usize) -> bool {
        let allocation = &self.allocations[index];
        let is_alone = self.allocations.iter().filter(|held| held.group == allocation.group).count() == 1;
        let is_anchored = self.groups.iter().any(|group| group.id == allocation.group && plan::has_volumes(group));
        is_alone
            && !is_anchored
            && self.driver.observations().get(&allocation.id).is_some_and(|observations| observations.node_failed)
    }

    /// Parks the generation. The allocation's intent goes in the same write.
    fn retire(&mut self, work: &mut Work, allocation: &Id, stage: Stage, error: Option<Failure>) {
        let index = self.index_of(allocation);
        let allocation = &mut self.allocations[index];
        // A run that has ended has left its results in its files, however short it was.
        allocation.progress.used |= stage == Stage::Stopped;
        allocation.progress.stage = stage;
        work.note(allocation);
        self.give_up(work, error);
    }

    fn give_up(&mut self, work: &mut Work, error: Option<Failure>) {
        (self.record.parked, self.record.error) = (true, error.clone());
        work.changes.park = Some(Park { error });
    }
}

impl Handler for SandboxWork {
    async fn run(&mut self, work: &mut Work) -> Result<Outcome, WorkError> {
        self.catch_up(work).await?;
        crate::volume::apply_changed_sizes(work, &self.record).await?;
        self.mark_old_secrets(work).await?;
        self.mark_successors(work);
        loop {
            let situation = self.situation(work);
            let step = plan::plan(&situation);
            let (state, status) = status::of(&situation, &step);
            let is_asleep = matches!(state, State::Stopped | State::Archived);
            work.show(state, &without_defaults(&status));
            work.changes.backend = PublishedPorts::of(Allocation::primary(situation.current()));
            work.changes.reason = status::reason(&situation).or(work.changes.reason.take());
            let migration = match &step {
                Step::Place { group, .. } => situation.migration(group.as_ref(), Id::random("group")),
                _ => Migration::default(),
            };
            if is_asleep {
                self.record.state = State::Stopped;
            }
            match step {
                Step::Place { group, needs, container } => {
                    let allocation = container.map(|container| self.new_allocation(*container));
                    self.place(work, needs.request(group, migration), allocation).await?;
                }
                Step::Depart { from, needs } => self.depart(work, from, needs).await?,
                Step::LeaveSurplus { from, needs } => self.leave_surplus(work, from, needs).await?,
                Step::CheckTarget(group) => self.check_target(work, &group).await?,
                Step::AwaitTurn(group) => self.await_turn(work, &group).await?,
                Step::Fill(group) => self.fill(work, &group).await?,
                Step::Archive(group) => self.archive(work, &group).await?,
                Step::Release { group, keep } => self.release(work, &group, keep).await?,
                Step::Claim(allocation) => self.claim(work, &allocation),
                Step::AskBusy(allocation) => self.ask_busy(work, &allocation).await?,
                Step::Relocate { group, needs } => self.relocate(work, group, needs).await?,
                Step::Amend(allocation, amended) => {
                    let index = self.index_of(&allocation);
                    self.driver.amend(work, &mut self.allocations[index], *amended).await?;
                }
                Step::LayRoot(allocation, root) => self.lay_root(work, &allocation, root).await?,
                Step::SetRootLost(is_lost) => self.set_root_lost(work, is_lost).await?,
                Step::AwaitCommands(allocation, left) => self.await_commands(work, &allocation, left).await?,
                Step::Drive(allocation, Op::Fetch) => self.fetch_inputs(work, &allocation).await?,
                Step::Drive(allocation, op) => self.drive(work, &allocation, op).await?,
                Step::AwaitHealth { allocation, look_again, .. } if work.is_patient() => {
                    self.drive(work, &allocation, Op::Probe(look_again)).await?;
                }
                Step::AwaitHealth { reason, look_again, .. } | Step::Wait { reason, look_again } => {
                    return Err(WorkError::waiting(reason, look_again));
                }
                Step::Fail(allocation, failure) => {
                    let allocation = &self.allocations[self.index_of(&allocation)];
                    return Err(WorkError::failed(self.driver.with_logs(work, allocation, failure).await, true));
                }
                Step::Retire { allocation, stage, error } => self.retire(work, &allocation, stage, error),
                Step::Park(failure) => self.give_up(work, Some(failure)),
                Step::Done { look_again } => return Ok(self.rest(work, look_again)),
            }
        }
    }

    fn park(&mut self, failure: Failure) {
        (self.record.parked, self.record.error) = (true, Some(failure));
    }
}
