//! The replica planner: state and time in, one step out.
//!
//! A replica only goes forward. When its main task ends it fails, and its service makes another; so nothing here
//! updates it. Before it starts, it may have to fill its volumes: from a snapshot, or from a draining node.

use crate::allocation::{self, Goal, Next, Observations, Op, Setup};
use davit_shared::model::api::Failure;
use davit_shared::model::id::Id;
use davit_shared::model::record::{Allocation, Exit, Group, Record, Stage};
use davit_shared::model::spec::{Restart, Role, Task};
use davit_shared::model::time::Moment;
use davit_shared::model::vocabulary::{Desired, ExitCause, Phase};
use std::collections::HashMap;
use std::time::Duration;

pub const NODE_RESTARTED: &str = "node_restarted";

/// A draining resource is woken when the last gateway lets go. This recheck is for a gateway that has died, which only
/// falls silent.
pub const DRAIN_RECHECK: Duration = Duration::from_secs(1);
/// This recheck is only a fallback: the replica is woken when the init task ends.
const INIT_RECHECK: Duration = Duration::from_secs(2);
/// This recheck is only a fallback: the replica is woken when its node returns, and when its service gives it up.
const LOST_RECHECK: Duration = Duration::from_secs(600);

pub struct Situation<'a> {
    pub record: &'a Record,
    /// The tasks, in the order that they start. There are none if the replica is leaving and its spec cannot be read.
    pub tasks: &'a [Task],
    pub group: Option<&'a Group>,
    /// The group that stands for the volumes on the node that they are moving from.
    pub former: Option<&'a Group>,
    pub allocations: &'a [Allocation],
    pub observations: &'a HashMap<Id, Observations>,
    pub draining_until: Option<Moment>,
    pub now: Moment,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Add the task at this position, reserving capacity for all the tasks if that has not been done.
    Place(usize),
    Drive(Id, Op),
    /// Reserve disk for the volumes on another node, with nothing to run there.
    PlaceVolumes,
    /// Tell the service that the replica has its capacity and its images.
    ReportPrepared,
    /// Wait for the index's earlier replica to go.
    AwaitVolumes,
    Fill,
    /// Forget the group on the node that the volumes have left, or are no longer to leave.
    ReleaseFormer,
    /// Remove the group's network, and release the group's reservation.
    Leave,
    /// Wait, since gateways may still have requests for the replica.
    Drain(Duration),
    /// Wait for this allocation, which is to be probed after `look_again`.
    Await {
        allocation: Id,
        reason: String,
        look_again: Duration,
    },
    /// Fail the replica, with this allocation's last log lines.
    Fail(Id, Failure),
    Done {
        look_again: Option<Duration>,
    },
}

pub fn plan(situation: &Situation<'_>) -> Step {
    let Situation { record, tasks, draining_until, now, .. } = situation;
    let drain =
        draining_until.filter(|until| until > now && record.desired != Desired::Running && !situation.is_lost());
    match drain {
        Some(until) => Step::Drain(until.since(*now).min(DRAIN_RECHECK)),
        None if record.desired == Desired::Deleted => situation.leave(),
        None if record.parked => Step::Done { look_again: None },
        None if situation.is_lost() => Step::Done { look_again: Some(LOST_RECHECK) },
        None if situation.former.is_some_and(|former| former.given_up) => Step::ReleaseFormer,
        None if situation.only_moves() => match situation.group {
            None => Step::PlaceVolumes,
            Some(_) => situation.fill().unwrap_or(Step::Done { look_again: None }),
        },
        None => match tasks.iter().position(|task| situation.allocation(task).is_none()) {
            Some(unplaced) => Step::Place(unplaced),
            None => situation.fill().unwrap_or_else(|| situation.run()),
        },
    }
}

/// Whether an init or helper task has exited and is not to be started again.
pub fn has_finished(task: &Task, allocation: &Allocation) -> bool {
    let exit = allocation.progress.last_exit.as_ref().filter(|_| allocation.progress.stage == Stage::Exited);
    exit.filter(|exit| exit.cause != ExitCause::NodeRestarted).is_some_and(|exit| match (task.role, task.restart) {
        (Role::Init, _) | (Role::Helper, Restart::OnFailure) => exit.code == 0,
        (Role::Helper, Restart::Never) => exit.code == 0 || allocation.progress.used,
        _ => false,
    })
}

impl<'a> Situation<'a> {
    pub fn allocation(&self, task: &Task) -> Option<&'a Allocation> {
        self.allocations.iter().find(|held| held.task.as_ref() == Some(&task.name))
    }

    pub fn placed(&self) -> impl Iterator<Item = (&'a Task, &'a Allocation)> {
        self.tasks.iter().filter_map(|task| Some((task, self.allocation(task)?)))
    }

    pub fn is_lost(&self) -> bool {
        self.group.is_some_and(Group::is_lost)
    }

    pub fn looks_at(&self, allocation: &Allocation) -> Observations {
        self.observations.get(&allocation.id).copied().unwrap_or_default()
    }

    /// Removes the main task first, so that its helpers run until it has ended.
    fn leave(&self) -> Step {
        let last_started = self.placed().last().map(|(_, allocation)| allocation).or(self.allocations.first());
        match last_started {
            Some(held) if self.is_lost() && held.progress.stage != Stage::Placed => {
                Step::Drive(held.id.clone(), Op::Abandon)
            }
            Some(held) => Step::Drive(held.id.clone(), Op::Remove),
            None if self.group.is_some() => Step::Leave,
            None if self.former.is_some() => Step::ReleaseFormer,
            None => Step::Done { look_again: None },
        }
    }

    pub fn only_moves(&self) -> bool {
        self.record.replica().migration.is_some_and(|migration| migration.only_moves)
    }

    /// The next step in filling the volumes, or `None` once they are whole. The images and inputs come first.
    fn fill(&self) -> Option<Step> {
        self.group.filter(|group| group.unfilled().next().is_some() || group.takes_over.is_some())?;
        if let Some(held) = self.allocations.iter().find(|held| !allocation::is_downloaded(held)) {
            let op = if held.progress.stage == Stage::Placed { Op::Pull } else { Op::Fetch };
            return Some(Step::Drive(held.id.clone(), op));
        }
        Some(match self.record.replica().migration.filter(|migration| !migration.may_copy) {
            Some(migration) if migration.is_prepared => Step::AwaitVolumes,
            Some(_) => Step::ReportPrepared,
            None => Step::Fill,
        })
    }

    fn run(&self) -> Step {
        let goal = if self.record.desired == Desired::Paused { Goal::Paused } else { Goal::Running };
        let lasting = || self.placed().filter(|(task, _)| task.role != Role::Init);
        let is_unstarted = |held: &Allocation| matches!(held.progress.stage, Stage::Created | Stage::Starting);
        // All tasks are started before any is waited for, since a helper's check may need the main task.
        let in_turn = (self.placed().find_map(|(task, held)| self.pursue(Goal::Created, task, held)))
            .or_else(|| self.placed().find_map(|(task, held)| self.initialise(task, held)))
            .or_else(|| {
                lasting().filter(|(_, held)| is_unstarted(held)).find_map(|(task, held)| self.pursue(goal, task, held))
            });
        if let Some(step) = in_turn {
            return step;
        }
        let urgency = |step: &Step| match step {
            Step::Fail(..) => (0, None),
            Step::Await { look_again, .. } => (2, Some(*look_again)),
            Step::Done { look_again } => (3, *look_again),
            _ => (1, None),
        };
        let probes = lasting().filter(|_| goal == Goal::Running).filter_map(|(_, held)| allocation::next_probe(held));
        let steps = lasting().filter_map(|(task, held)| self.pursue(goal, task, held));
        let all = steps.chain(probes.map(|pause| Step::Done { look_again: Some(pause) }));
        all.min_by_key(urgency).unwrap_or(Step::Done { look_again: None })
    }

    /// The next step for an init task that has yet to succeed, or `None` for any other task.
    fn initialise(&self, task: &Task, held: &Allocation) -> Option<Step> {
        if task.role != Role::Init || has_finished(task, held) {
            return None;
        }
        self.pursue(Goal::Running, task, held).or_else(|| {
            let left = (held.progress.start?.at + task.timeout.0).since(self.now);
            let (allocation, name) = (held.id.clone(), &task.name);
            Some(if left.is_zero() {
                let message = format!("init task `{name}` did not finish in {}", task.timeout);
                Step::Fail(allocation, Failure::new(Phase::Start, "init_timed_out", message))
            } else {
                let reason = format!("init task `{name}` to finish");
                Step::Await { allocation, reason, look_again: left.min(INIT_RECHECK) }
            })
        })
    }

    /// The task's next step towards the goal, or `None` once the goal is reached.
    fn pursue(&self, goal: Goal, task: &Task, held: &Allocation) -> Option<Step> {
        let id = held.id.clone();
        let fail = |mut failure: Failure| {
            if self.tasks.len() > 1 {
                failure.message = format!("task `{}`: {}", task.name, failure.message);
            }
            Step::Fail(held.id.clone(), failure)
        };
        Some(match allocation::next(goal, held, &Setup::of_container(&held.spec), self.looks_at(held), self.now) {
            Next::Reached => return None,
            Next::Act(op) => Step::Drive(id, op),
            Next::SlowStart { reason, look_again } => Step::Await { allocation: id, reason, look_again },
            Next::NeverHealthy(_) if held.progress.used => Step::Drive(id, Op::CallUnhealthy),
            Next::NeverHealthy(failure) => fail(failure),
            Next::Missing => fail(allocation::missing_failure(held)),
            Next::Exited(_) if has_finished(task, held) => return None,
            Next::Exited(exit) if exit.cause == ExitCause::NodeRestarted => {
                fail(Failure { code: NODE_RESTARTED.into(), ..allocation::exit_failure(held, &exit) })
            }
            Next::Exited(_) if task.role == Role::Helper && goal == Goal::Paused => return None,
            Next::Exited(exit) if task.role == Role::Helper && held.progress.used => self.restart(held, &exit),
            Next::Exited(exit) => fail(allocation::exit_failure(held, &exit)),
        })
    }

    fn restart(&self, held: &Allocation, exit: &Exit) -> Step {
        match (exit.at + allocation::restart_delay(held.progress.short_runs)).since(self.now) {
            Duration::ZERO => Step::Drive(held.id.clone(), Op::Restart),
            pause => Step::Done { look_again: Some(pause) },
        }
    }
}
