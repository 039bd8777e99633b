//! The sandbox planner: state and time in, one step out.
//!
//! A container that has been ready may hold a user's files. It is removed only by a delete, or once the container that
//! replaces it is ready. It is given up with its node only if the spec says `reschedule`, or the node is forced out. A
//! group whose volumes have been made outlives its containers, and is given up only on the same conditions, or once the
//! volumes are elsewhere; `migration` and `loss` plan that, and `root` gives each container the files of the last.

use super::migration::is_unfilled;
use super::step::{Needs, Step};
use super::wanted::Wanted;
use crate::allocation::{self, Goal, Next, Observations, Op, Setup};
use crate::replica::plan::DRAIN_RECHECK;
use davit_shared::model::id::Id;
use davit_shared::model::record::{Allocation, Condition, Exit, Group, Record, Stage};
use davit_shared::model::spec::{Restart, Shape};
use davit_shared::model::time::Moment;
use davit_shared::model::vocabulary::{Desired, ExitCause};
use std::collections::HashMap;
use std::time::Duration;

pub struct Situation<'a> {
    pub record: &'a Record,
    pub wanted: Option<&'a Wanted>,
    pub has_job: bool,
    pub groups: &'a [Group],
    pub allocations: &'a [Allocation],
    pub observations: &'a HashMap<Id, Observations>,
    /// Set when the sandbox has gone idle: until this moment, a gateway may still have a request for it.
    pub draining_until: Option<Moment>,
    /// Whether the sandbox may fill volumes now.
    pub has_turn: bool,
    /// Whether the sandbox may try to leave its node: it has not already tried in this lease.
    pub may_depart: bool,
    /// Whether the sandbox has been seen, in this lease, to have no commands running.
    pub has_no_commands: bool,
    /// The nodes that the sandbox is to leave while it sleeps.
    pub surplus_nodes: &'a [Id],
    /// Whether the node that the sandbox is moving to has been checked in this lease.
    pub is_target_checked: bool,
    pub now: Moment,
}

const DONE: Step = Step::Done { look_again: None };

pub fn plan(situation: &Situation<'_>) -> Step {
    let first = (situation.take_claim())
        .or_else(|| situation.drop_optional_move())
        .or_else(|| situation.mind_lost_root())
        .or_else(|| situation.write_off())
        .or_else(|| situation.write_off_volumes())
        .or_else(|| situation.end_given_up())
        .or_else(|| situation.change_rules())
        .or_else(|| situation.await_gateways())
        .or_else(|| situation.depart());
    let step = first.unwrap_or_else(|| match (&situation.record.desired, situation.wanted) {
        (Desired::Deleted, _) | (_, None) => {
            situation.remove(|_| true).or_else(|| situation.release(|_| false)).unwrap_or(DONE)
        }
        (_, Some(wanted)) if situation.record.parked => situation.hold(wanted),
        (Desired::Running, Some(wanted)) => situation.run(wanted),
        (Desired::Paused, Some(wanted)) => situation.tidy_up(wanted, situation.allocation_to_pause(), Goal::Paused),
        (_, Some(wanted)) => match situation.tidy_up(wanted, None, Goal::Running) {
            done @ Step::Done { .. } => situation.archive().or_else(|| situation.leave_surplus()).unwrap_or(done),
            step => step,
        },
    });
    match situation.mind_idleness(situation.mind_lost_nodes(step)) {
        // The sandbox's job ends first, and the move begins in the next lease.
        Step::Done { .. }
            if situation.has_job && situation.migrating_group().or(situation.group_on_surplus()).is_some() =>
        {
            Step::Done { look_again: Some(Duration::ZERO) }
        }
        step => step,
    }
}

pub fn is_up(allocation: &Allocation) -> bool {
    use Stage::{Claiming, Exited, Paused, Pausing, Resuming, Running, Started, Starting};
    matches!(allocation.progress.stage, Starting | Started | Claiming | Running | Pausing | Paused | Resuming | Exited)
}

pub fn started_well(allocation: &Allocation) -> bool {
    is_up(allocation) && allocation.progress.start.is_some_and(|start| start.succeeded)
}

fn is_taking_over(allocation: &Allocation) -> bool {
    let progress = &allocation.progress;
    progress.is_successor
        && !progress.used
        && !matches!(progress.stage, Stage::Stopping | Stage::Stopped | Stage::Removing)
}

pub fn has_volumes(group: &Group) -> bool {
    group.volumes.values().any(|volume| volume.made)
}

fn started_before(allocation: &Allocation, generation: u64) -> bool {
    allocation.progress.start.is_some_and(|start| start.generation < generation)
}

/// Whether a restart has been asked for since the allocation was last started.
pub fn predates_restart(record: &Record, allocation: &Allocation) -> bool {
    !record.parked && started_before(allocation, record.workload.restart_generation)
}

impl<'a> Situation<'a> {
    pub fn owes_restart(&self, allocation: &Allocation) -> bool {
        is_up(allocation) && predates_restart(self.record, allocation)
    }

    /// The allocation that has started well, and so keeps running although the generation has failed or been cancelled.
    pub fn survivor(&self) -> Option<&'a Allocation> {
        let find = |chosen: fn(&Allocation) -> bool| self.allocations.iter().find(|held| chosen(held));
        find(started_well).or_else(|| find(is_taking_over))
    }

    /// The allocation that a pause freezes. An allocation that is to leave its node is stopped instead.
    pub fn allocation_to_pause(&self) -> Option<&'a Allocation> {
        self.survivor().filter(|held| self.condition(held) != Some(Condition::Draining) || !self.may_move(held))
    }

    /// Whether the group has files that must not be left behind.
    pub fn is_anchored(&self, group: &Group) -> bool {
        has_volumes(group) || self.holder().is_some_and(|holder| holder.group == group.id)
    }

    pub fn group_of(&self, allocation: &Allocation) -> Option<&'a Group> {
        self.groups.iter().find(|group| group.id == allocation.group)
    }

    pub fn is_given_up(&self, allocation: &Allocation) -> bool {
        self.group_of(allocation).is_some_and(|group| group.given_up)
    }

    /// The allocations that still stand for the sandbox.
    pub fn current(&self) -> impl Iterator<Item = &'a Allocation> {
        self.allocations.iter().filter(|held| !self.is_given_up(held))
    }

    pub fn condition(&self, allocation: &Allocation) -> Option<Condition> {
        self.group_of(allocation)?.condition
    }

    /// Whether the sandbox is to stay with this group's files.
    pub fn keeps(&self, group: &'a Group) -> bool {
        let is_given_up = match group.condition {
            Some(Condition::Removed) => true,
            Some(Condition::Lost) => self.wanted.is_some_and(|wanted| wanted.reschedule),
            _ => false,
        };
        // A move that was called off leaves volumes that no container was ever ready with.
        let has_served = |group: &'a Group| !group.given_up && self.within(&group.id).any(|held| held.progress.used);
        let is_superseded = !has_served(group) && self.groups.iter().any(has_served);
        self.is_anchored(group) && self.record.desired != Desired::Deleted && !is_given_up && !is_superseded
    }

    /// Whether the group has the sandbox's files on a lost node, which may be back before the sandbox has another.
    fn may_return_to(&self, group: &Group) -> bool {
        let is_lost = group.condition == Some(Condition::Lost) && !group.given_up;
        is_lost && self.groups.len() == 1 && self.is_anchored(group) && self.record.desired != Desired::Deleted
    }

    pub fn within(&self, group: &'a Id) -> impl Iterator<Item = &'a Allocation> {
        self.allocations.iter().filter(move |held| held.group == *group)
    }

    pub fn may_move(&self, allocation: &Allocation) -> bool {
        let reschedule = self.wanted.is_some_and(|wanted| wanted.reschedule);
        match self.group_of(allocation).filter(|group| self.is_anchored(group)) {
            Some(group) => reschedule && !self.keeps(group),
            None => {
                reschedule
                    || !allocation.progress.used
                    || self.is_given_up(allocation)
                    || self.is_superseded(allocation)
            }
        }
    }

    pub fn looks_at(&self, allocation: &Allocation) -> Observations {
        self.observations.get(&allocation.id).copied().unwrap_or_default()
    }

    pub fn drive(&self, op: Op, chosen: impl Fn(&Allocation) -> bool) -> Option<Step> {
        self.allocations.iter().find(|held| chosen(held)).map(|held| Step::Drive(held.id.clone(), op))
    }

    pub fn remove(&self, doomed: impl Fn(&Allocation) -> bool) -> Option<Step> {
        self.drive(Op::Remove, |held| held.progress.stage == Stage::Removing || doomed(held))
    }

    pub fn stop(&self, chosen: impl Fn(&Allocation) -> bool) -> Option<Step> {
        self.drive(Op::Stop, |held| chosen(held) && held.progress.stage != Stage::Stopped)
    }

    /// Releases every group that is not `needed`. An empty group is forgotten.
    fn release(&self, needed: impl Fn(&'a Group) -> bool) -> Option<Step> {
        let is_kept = |group: &'a Group| self.keeps(group) || self.may_return_to(group);
        let holds_something =
            |group: &'a Group| group.reserved || self.within(&group.id).next().is_none() && !is_kept(group);
        self.groups
            .iter()
            .find(|group| !needed(group) && holds_something(group))
            .map(|group| Step::Release { group: group.id.clone(), keep: is_kept(group) })
    }

    fn reserve(&self, group: &Id, shape: Shape) -> Option<Step> {
        let holds = self.groups.iter().any(|held| held.id == *group && held.reserved && held.shape == shape);
        (!holds).then(|| Step::Place {
            group: Some(group.clone()),
            needs: Needs { shape, ..Needs::default() },
            container: None,
        })
    }

    /// Takes over a claimed pool member. This step comes before all others, so that a member is never taken for a
    /// sandbox that has been ready.
    fn take_claim(&self) -> Option<Step> {
        let is_member =
            |held: &&Allocation| !held.progress.claimed && started_before(held, self.record.sandbox().claimed_in);
        self.allocations.iter().find(is_member).map(|held| Step::Claim(held.id.clone()))
    }

    /// Waits for the gateways. A request that came just as the sandbox went idle wakes the sandbox, and so is not
    /// frozen or cut off halfway.
    fn await_gateways(&self) -> Option<Step> {
        let left = Some(self.draining_until?.since(self.now)).filter(|left| !left.is_zero())?;
        Some(Step::Wait { reason: "the gateways to let go of it".into(), look_again: left.min(DRAIN_RECHECK) })
    }

    fn mind_idleness(&self, step: Step) -> Step {
        match self.allocations.iter().find(|held| held.progress.stage == Stage::Running) {
            Some(held) if self.record.sandbox().idle_check && matches!(step, Step::Done { .. }) => {
                Step::AskBusy(held.id.clone())
            }
            _ => step,
        }
    }

    /// Under a parked generation only the survivor runs. If it has to move, it moves as it is.
    fn hold(&self, wanted: &Wanted) -> Step {
        let survivor = self.survivor();
        let moving = survivor.filter(|held| {
            let must_leave = wanted.reschedule && self.condition(held).is_some() && self.may_move(held);
            self.record.desired == Desired::Running
                && (must_leave || is_taking_over(held) || self.successor().is_some())
        });
        match moving.and_then(|held| Some((held, self.group_of(held)?))) {
            Some((held, group)) => self.run(&Wanted {
                container: held.equivalent(),
                constraints: group.constraints.clone(),
                ..wanted.clone()
            }),
            None => self.tidy_up(wanted, survivor, Goal::Running),
        }
    }

    /// Leaves nothing running or reserved, except for `kept`, which is given nothing new.
    fn tidy_up(&self, wanted: &Wanted, kept: Option<&Allocation>, goal: Goal) -> Step {
        if let Some(step) = self.successor().filter(|_| !self.has_job).and_then(|group| self.fill(group)) {
            return step;
        }
        let is_kept = |held: &Allocation| kept.is_some_and(|kept| kept.id == held.id);
        let is_in_the_way = |held: &Allocation| {
            self.is_given_up(held)
                || self.is_superseded(held)
                || self.condition(held) == Some(Condition::Draining) && self.may_move(held)
        };
        // With no job, the sandbox may have been woken because something else started its container.
        let needs_a_look = |held: &Allocation| {
            !self.has_job && self.condition(held) != Some(Condition::Lost) && !self.looks_at(held).seen_stopped
        };
        let wind_down = (self.remove(|held| !is_kept(held) && (!held.progress.used || is_in_the_way(held))))
            .or_else(|| self.stop(|held| !is_kept(held)))
            .or_else(|| self.release(|group| kept.is_some_and(|kept| kept.group == group.id)))
            .or_else(|| self.drive(Op::KeepStopped, |held| !is_kept(held) && needs_a_look(held)));
        match (wind_down, kept) {
            (Some(step), _) => step,
            (None, None) => DONE,
            // A restart would need the container's files again, and the spec that had them has been replaced.
            (None, Some(Allocation { id, progress, .. }))
                if progress.is_ephemeral
                    && progress.stage == Stage::Exited
                    && !wanted.setup.has_same_files(progress) =>
            {
                Step::Retire { allocation: id.clone(), stage: Stage::Stopped, error: self.record.error.clone() }
            }
            (None, Some(kept)) => (self.reserve(&kept.group, kept.spec.shape))
                .or_else(|| self.pursue(goal, kept, &Wanted { setup: Setup::NONE, ..wanted.clone() }))
                .unwrap_or(Step::Done { look_again: allocation::next_probe(kept) }),
        }
    }

    /// The group that the sandbox has its files in, whatever the spec asks. There is none under a parked
    /// generation, since a move then does not go by the spec.
    fn anchor(&self) -> Option<&'a Group> {
        self.groups.iter().find(|group| self.keeps(group) && !self.record.parked)
    }

    /// The group that the sandbox should be in, if it has one. An empty group is kept only for its
    /// volumes, or a container that is taking other ports; otherwise the sandbox is free to go anywhere.
    fn home(&self, wanted: &Wanted) -> Option<&'a Id> {
        let is_as_wanted = |group: &&'a Group| group.constraints.asks_for_same_nodes(&wanted.constraints);
        let has_purpose =
            |group: &&'a Group| self.within(&group.id).next().is_some() || group.shape == wanted.container.shape;
        if let Some(successor) = self.successor().filter(is_as_wanted) {
            return Some(&successor.id);
        }
        let suits = |group: &&'a Group| {
            let is_leaving = group.condition.is_some() && self.within(&group.id).all(|held| self.may_move(held));
            is_as_wanted(group)
                && !group.given_up
                && self.predecessor(group).is_none()
                && (self.keeps(group) || self.anchor().is_none() && !is_leaving && has_purpose(group))
        };
        // Two groups suit when a move is called off midway. Stay with the one that is further along.
        let standing = |group: &&'a Group| self.within(&group.id).map(|held| (is_up(held), !held.progress.used)).max();
        self.groups.iter().filter(suits).max_by_key(|group| (standing(group), &group.id)).map(|group| &group.id)
    }

    /// Whether the allocation can be the sandbox's container, as it is or once it has been amended.
    fn fits(&self, held: &Allocation, wanted: &Wanted) -> bool {
        let (progress, container) = (&held.progress, &wanted.container);
        let spec = if progress.used { held.equivalent().amended_to(container) } else { held.equivalent() };
        // Only a new container can publish another port. That costs nothing while no process runs, if the files are kept.
        let lacks_port = container.published_ports().into_iter().any(|port| held.published(port).is_none());
        let is_better_replaced = progress.used && lacks_port && wanted.keeps_root && !is_up(held);
        spec == *container
            && held.can_take_limits(container)
            && progress.replaced_in != Some(self.record.generation)
            && !is_better_replaced
            && held.can_take(&container.network)
            && self.has_right_root(held)
    }

    /// A container that is to be restarted is stopped first, so that a lower limit never meets the memory that it uses.
    fn amend(&self, held: &Allocation, wanted: &Wanted) -> Option<Step> {
        let amended = held.spec.amended_to(&wanted.container);
        let is_due = (amended != held.spec || held.progress.is_resizing) && !self.owes_restart(held);
        (is_due && self.condition(held) != Some(Condition::Lost)).then(|| Step::Amend(held.id.clone(), amended.into()))
    }

    /// A rollout lets running commands finish before it stops their container.
    fn await_commands(&self, is_outdated: impl Fn(&Allocation) -> bool) -> Option<Step> {
        let (sandbox, mut all) = (self.record.sandbox(), self.allocations.iter());
        let update =
            sandbox.pending_update.as_ref().filter(|it| !it.reverting && sandbox.has_guest && !self.has_no_commands)?;
        let left = Some(update.drain_until?.since(self.now)).filter(|left| !left.is_zero())?;
        all.find(|held| is_outdated(held) && held.progress.stage == Stage::Running)
            .map(|it| Step::AwaitCommands(it.id.clone(), left))
    }

    /// What follows when something else has removed the allocation's container.
    pub fn after_missing(&self, held: &Allocation) -> Step {
        let is_fresh_claim = held.progress.claimed && !held.progress.used;
        match (self.wanted.is_some_and(|wanted| wanted.reschedule) || is_fresh_claim) && !self.record.parked {
            true => Step::Drive(held.id.clone(), Op::Remove),
            false => {
                let error = Some(allocation::missing_failure(held));
                Step::Retire { allocation: held.id.clone(), stage: Stage::Removing, error }
            }
        }
    }

    fn run(&self, wanted: &Wanted) -> Step {
        let home = self.home(wanted);
        if let Some(group) = self.anchor().filter(|_| home.is_none()) {
            let shape = if group.reserved { group.shape.peak(wanted.container.shape) } else { wanted.container.shape };
            return Step::Relocate {
                group: group.id.clone(),
                needs: Needs { shape, constraints: wanted.constraints.clone() },
            };
        }
        let at_home = || home.into_iter().flat_map(|home| self.within(home));
        // Two allocations fit when a restart for new secrets was called off. Stay with the one that has the files.
        let current =
            at_home().filter(|held| self.fits(held, wanted)).max_by_key(|held| (held.progress.used, is_up(held)));
        let is_outdated = |held: &Allocation| current.is_none_or(|current| current.id != held.id);
        let has_snapshots = |held: &Allocation| !held.volumes.is_empty() || self.record.workload.has_snapshots;
        // A backup may have left the old container frozen,
        // and that container serves until its successor is about to start.
        let may_be_frozen = |held: &Allocation| {
            let is_unseen = self.looks_at(held).probes == 0 && self.condition(held) != Some(Condition::Lost);
            is_outdated(held) && held.progress.stage == Stage::Running && has_snapshots(held) && is_unseen
        };
        if let Some(step) = self.drive(Op::Probe(Duration::ZERO), may_be_frozen) {
            return step;
        }
        // While an old container runs beside the new one, the group reserves capacity for the larger.
        let beside = at_home().filter(|held| held.progress.stage != Stage::Stopped);
        let shape = beside.fold(wanted.container.shape, |shape, held| shape.peak(held.spec.shape));

        // The old group keeps its reservation until its volumes have been copied, in case the copy fails.
        let is_fallback = |old: &Group| {
            self.groups
                .iter()
                .any(|new| Some(&new.id) == home && new.takes_over.as_ref() == Some(&old.id) && is_unfilled(new))
        };
        let is_needed = |group: &'a Group| {
            Some(&group.id) == home
                || is_fallback(group)
                || self.within(&group.id).any(|held| held.progress.stage != Stage::Stopped)
        };
        if let Some(step) =
            self.remove(|held| is_outdated(held) && !held.progress.used).or_else(|| self.release(is_needed))
        {
            return step;
        }
        let Some(current) = current else {
            let needs = Needs { shape, constraints: wanted.constraints.clone() };
            return Step::Place { group: home.cloned(), needs, container: Some(Box::new(wanted.container.clone())) };
        };
        // The new container is made before the old one stops, so a wrong image or region costs nothing.
        (self.reserve(&current.group, shape))
            .or_else(|| self.amend(current, wanted))
            .or_else(|| self.pursue(Goal::Created, current, wanted))
            .or_else(|| self.await_commands(is_outdated))
            .or_else(|| self.stop(|held| is_outdated(held) || self.owes_restart(held)))
            .or_else(|| self.lay_root(current))
            .or_else(|| self.pursue(Goal::Running, current, wanted))
            .or_else(|| self.remove(is_outdated))
            .unwrap_or(Step::Done { look_again: allocation::next_probe(current) })
    }

    /// The allocation's next step towards the goal, or `None` once the goal is reached.
    fn pursue(&self, goal: Goal, allocation: &Allocation, wanted: &Wanted) -> Option<Step> {
        let id = allocation.id.clone();
        let may_fill = allocation::is_downloaded(allocation) && allocation.progress.stage != Stage::Removing;
        if let Some(step) = self.group_of(allocation).filter(|_| may_fill).and_then(|group| self.fill(group)) {
            return Some(step);
        }
        let asked = (self.has_job || self.record.sandbox().pending_update.is_some()) && !self.record.parked;
        let is_first_start = !allocation.progress.start.is_some_and(|start| start.succeeded);
        // The container is meant to end, and has no check that it would have had to pass first.
        let is_one_off = wanted.restart == Restart::Never && allocation.spec.checks.is_empty();
        Some(match allocation::next(goal, allocation, &wanted.setup, self.looks_at(allocation), self.now) {
            Next::Reached => return None,
            Next::Act(op) => Step::Drive(id, op),
            Next::SlowStart { reason, look_again } => Step::AwaitHealth { allocation: id, reason, look_again },
            Next::NeverHealthy(failure) if asked && is_first_start => Step::Fail(id, failure),
            Next::NeverHealthy(_) => Step::Drive(id, Op::CallUnhealthy),
            Next::Missing => self.after_missing(allocation),
            Next::Exited(exit) if exit.cause == ExitCause::NodeRestarted => Step::Drive(id, Op::Restart),
            Next::Exited(_) if asked && started_before(allocation, self.record.generation) => {
                Step::Drive(id, Op::Start)
            }
            Next::Exited(exit) if asked && !is_one_off => Step::Fail(id, allocation::exit_failure(allocation, &exit)),
            Next::Exited(exit) => self.after_exit(allocation, &exit, wanted.restart),
        })
    }

    fn after_exit(&self, allocation: &Allocation, exit: &Exit, policy: Restart) -> Step {
        let id = allocation.id.clone();
        let failure = allocation::exit_failure(allocation, exit);
        // Each restart would write more, so a sandbox that has filled its disk waits for its user.
        let has_filled_disk = matches!(exit.cause, ExitCause::DiskFull | ExitCause::NodeDiskFull);
        if has_filled_disk || policy == Restart::Never || policy == Restart::OnFailure && exit.code == 0 {
            return Step::Retire { allocation: id, stage: Stage::Stopped, error: (exit.code != 0).then_some(failure) };
        }
        match (exit.at + allocation::restart_delay(allocation.progress.short_runs)).since(self.now) {
            Duration::ZERO => Step::Drive(id, Op::Restart),
            look_again => Step::Wait { reason: format!("the pause before a restart: {}", failure.message), look_again },
        }
    }
}
