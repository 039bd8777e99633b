//! The sandbox planner: state and time in, one step out.
//!
//! A container that has been ready may hold a user's files. It is removed only by a delete, or once
//! the container that replaces it is ready.

use crate::allocation::{self, Goal, Looks, Next, Op};
use davit_shared::api::Failure;
use davit_shared::id::Id;
use davit_shared::spec::{Arch, Container, Name, Restart, SandboxSpec, Shape};
use davit_shared::store::{Allocation, Exit, Group, Record, Stage};
use davit_shared::time::Moment;
use davit_shared::vocabulary::{Desired, ExitCause, Phase};
use std::collections::HashMap;
use std::time::Duration;

const FIRST_RESTART_DELAY: Duration = Duration::from_secs(1);
const LONGEST_RESTART_DELAY: Duration = Duration::from_secs(300);

/// What the spec asks for.
#[derive(Clone, Debug)]
pub struct Wanted {
    pub container: Container,
    pub region: Option<Name>,
    pub arch: Option<Arch>,
    pub restart: Restart,
}

impl Wanted {
    pub fn of(spec: &SandboxSpec) -> Option<Self> {
        let restart = spec.container.restart.unwrap_or_default();
        Some(Self { container: spec.container.resolve()?, region: spec.region.clone(), arch: spec.arch, restart })
    }
}

pub struct Situation<'a> {
    pub record: &'a Record,
    pub wanted: Option<&'a Wanted>,
    pub has_job: bool,
    pub groups: &'a [Group],
    pub allocations: &'a [Allocation],
    pub looks: &'a HashMap<Id, Looks>,
    pub now: Moment,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Reserve `shape` for a group, or for a new one, and perhaps add a container to it.
    Place {
        group: Option<Id>,
        shape: Shape,
        container: Option<Box<Container>>,
    },
    Release(Id),
    Drive(Id, Op),
    /// A start that is slow to pass its checks.
    AwaitHealth {
        allocation: Id,
        reason: String,
        look_again: Duration,
    },
    /// The back-off before a restart.
    Wait {
        reason: String,
        look_again: Duration,
    },
    /// Fail the job, with this allocation's last lines.
    Fail(Id, Failure),
    /// Park the generation, and move the allocation to `stage`.
    Retire {
        allocation: Id,
        stage: Stage,
        error: Option<Failure>,
    },
    Done {
        look_again: Option<Duration>,
    },
}

const DONE: Step = Step::Done { look_again: None };

pub fn plan(situation: &Situation<'_>) -> Step {
    match (&situation.record.desired, situation.wanted) {
        (Desired::Deleted, _) | (_, None) => {
            situation.remove(|_| true).or_else(|| situation.release(None)).unwrap_or(DONE)
        }
        (_, Some(wanted)) if situation.record.parked => situation.tidy_up(wanted, situation.survivor()),
        (Desired::Running, Some(wanted)) => situation.run(wanted),
        (_, Some(wanted)) => situation.tidy_up(wanted, None),
    }
}

fn is_up(allocation: &Allocation) -> bool {
    matches!(allocation.progress.stage, Stage::Starting | Stage::Started | Stage::Running | Stage::Exited)
}

fn started_before(allocation: &Allocation, generation: u64) -> bool {
    is_up(allocation) && allocation.progress.start.is_some_and(|start| start.generation < generation)
}

impl<'a> Situation<'a> {
    pub fn owes_restart(&self, allocation: &Allocation) -> bool {
        !self.record.parked && started_before(allocation, self.record.restart_generation)
    }

    /// What was running before the generation that failed or was cancelled, and still is.
    pub fn survivor(&self) -> Option<&'a Allocation> {
        self.allocations.iter().find(|held| held.progress.used && started_before(held, self.record.generation))
    }

    fn next(&self, goal: Goal, allocation: &Allocation) -> Next {
        allocation::next(goal, allocation, self.looks.get(&allocation.id).copied().unwrap_or_default(), self.now)
    }

    fn remove(&self, doomed: impl Fn(&Allocation) -> bool) -> Option<Step> {
        let doomed = self.allocations.iter().find(|held| held.progress.stage == Stage::Removing || doomed(held))?;
        Some(Step::Drive(doomed.id.clone(), Op::Remove))
    }

    fn stop(&self, chosen: impl Fn(&Allocation) -> bool) -> Option<Step> {
        let to_stop =
            self.allocations.iter().find(|held| chosen(held) && self.next(Goal::Stopped, held) != Next::Reached)?;
        Some(Step::Drive(to_stop.id.clone(), Op::Stop))
    }

    /// Releases every group but `kept`. An empty one is forgotten.
    fn release(&self, kept: Option<&Id>) -> Option<Step> {
        let is_empty = |group: &Group| !self.allocations.iter().any(|held| held.group == group.id);
        let spare = self.groups.iter().find(|group| Some(&group.id) != kept && (group.reserved || is_empty(group)))?;
        Some(Step::Release(spare.id.clone()))
    }

    fn reserve(&self, group: &Id, shape: Shape) -> Option<Step> {
        let holds = self.groups.iter().any(|held| held.id == *group && held.reserved && held.shape == shape);
        (!holds).then(|| Step::Place { group: Some(group.clone()), shape, container: None })
    }

    /// Leaves nothing running or reserved, except for `kept`.
    fn tidy_up(&self, wanted: &Wanted, kept: Option<&Allocation>) -> Step {
        let wind_down = (self.remove(|held| !held.progress.used))
            .or_else(|| self.stop(|held| Some(&held.id) != kept.map(|kept| &kept.id)))
            .or_else(|| self.release(kept.map(|kept| &kept.group)));
        match (wind_down, kept) {
            (Some(step), _) => step,
            (None, None) => DONE,
            (None, Some(kept)) => (self.reserve(&kept.group, kept.spec.shape))
                .or_else(|| self.pursue(Goal::Running, kept, wanted))
                .unwrap_or(Step::Done { look_again: allocation::next_probe(kept) }),
        }
    }

    fn run(&self, wanted: &Wanted) -> Step {
        let home = self.groups.iter().find(|group| group.region == wanted.region && group.arch == wanted.arch);
        let home = home.map(|group| &group.id);
        let current = self.allocations.iter().find(|held| Some(&held.group) == home && held.spec == wanted.container);
        let is_outdated = |held: &Allocation| Some(&held.id) != current.map(|current| &current.id);
        // While an old container runs beside the new one, the group holds room for the larger.
        let beside =
            self.allocations.iter().filter(|held| Some(&held.group) == home && held.progress.stage != Stage::Stopped);
        let shape = beside.fold(wanted.container.shape, |shape, held| shape.peak(held.spec.shape));

        // A move to another region gives its room back first, or one slot would never be enough.
        let make_way = (self.remove(|held| is_outdated(held) && !held.progress.used))
            .or_else(|| self.stop(|held| Some(&held.group) != home))
            .or_else(|| self.release(home));
        if let Some(step) = make_way {
            return step;
        }
        let Some(current) = current else {
            return Step::Place { group: home.cloned(), shape, container: Some(Box::new(wanted.container.clone())) };
        };
        // The new image is pulled before the old container stops, so a wrong name costs nothing.
        (self.reserve(&current.group, shape))
            .or_else(|| self.pursue(Goal::Created, current, wanted))
            .or_else(|| self.stop(|held| is_outdated(held) || self.owes_restart(held)))
            .or_else(|| self.pursue(Goal::Running, current, wanted))
            .or_else(|| self.remove(is_outdated))
            .unwrap_or(Step::Done { look_again: allocation::next_probe(current) })
    }

    /// `None` once the goal is reached.
    fn pursue(&self, goal: Goal, allocation: &Allocation, wanted: &Wanted) -> Option<Step> {
        let id = allocation.id.clone();
        let asked = self.has_job && !self.record.parked;
        Some(match self.next(goal, allocation) {
            Next::Reached => return None,
            Next::Act(op) => Step::Drive(id, op),
            Next::SlowStart { reason, look_again } => Step::AwaitHealth { allocation: id, reason, look_again },
            Next::NeverHealthy(failure) if asked => Step::Fail(id, failure),
            Next::NeverHealthy(_) => Step::Drive(id, Op::CallUnhealthy),
            Next::Missing => {
                let message = format!("its container was removed from node {} by something else", allocation.node.name);
                let error = Some(Failure::new(Phase::Start, "container_missing", message));
                Step::Retire { allocation: id, stage: Stage::Removing, error }
            }
            Next::Exited(exit) if exit.cause == ExitCause::NodeRestarted => Step::Drive(id, Op::Restart),
            Next::Exited(_) if asked && started_before(allocation, self.record.generation) => {
                Step::Drive(id, Op::Start)
            }
            Next::Exited(exit) if asked => Step::Fail(id, allocation::exit_failure(allocation, &exit)),
            Next::Exited(exit) => self.after_exit(allocation, &exit, wanted.restart),
        })
    }

    fn after_exit(&self, allocation: &Allocation, exit: &Exit, policy: Restart) -> Step {
        let id = allocation.id.clone();
        let failure = allocation::exit_failure(allocation, exit);
        if policy == Restart::Never || policy == Restart::OnFailure && exit.code == 0 {
            return Step::Retire { allocation: id, stage: Stage::Stopped, error: (exit.code != 0).then_some(failure) };
        }
        match (exit.at + restart_delay(allocation.progress.short_runs)).since(self.now) {
            Duration::ZERO => Step::Drive(id, Op::Restart),
            look_again => Step::Wait { reason: format!("the pause before a restart: {}", failure.message), look_again },
        }
    }
}

/// The first restart is at once. Each further short run doubles the pause.
fn restart_delay(short_runs: u32) -> Duration {
    let doubled = |doublings: u32| FIRST_RESTART_DELAY.saturating_mul(2_u32.saturating_pow(doublings));
    short_runs.checked_sub(2).map_or(Duration::ZERO, doubled).min(LONGEST_RESTART_DELAY)
}
