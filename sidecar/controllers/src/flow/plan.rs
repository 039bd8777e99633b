//! The flow planner. From a flow's status, its containers and the time, it moves the status on and returns one act.

use super::course;
use super::course::Course;
use crate::allocation::{self, Goal, Next, Observations, Op, Setup};
use davit_shared::model::api::{Failure, FlowStatus, Step, StepEndpoint};
use davit_shared::model::id::Id;
use davit_shared::model::record::{Allocation, Stage};
use davit_shared::model::time::Moment;
use davit_shared::model::vocabulary::{ExitCause, Phase, State, StopReason};
use davit_shared::store::PublishedPort;
use std::collections::HashMap;
use std::time::Duration;

pub const MAX_SETBACKS: u32 = 3;
/// How often a waiting flow is looked at anyway. The flow is also woken when a step's container ends.
const RECHECK: Duration = Duration::from_secs(15);
/// Long logs stay on the node for this long after their step, so that a client that polls can begin to follow them.
const LINGER: Duration = Duration::from_secs(2);

pub struct Situation<'a> {
    pub course: Course<'a>,
    pub has_group: bool,
    pub is_lost: bool,
    /// The steps' allocations, at most one each. An ended step's allocation stays, for its logs, until the flow ends.
    pub allocations: &'a [Allocation],
    pub observations: &'a HashMap<Id, Observations>,
    /// The steps whose inputs have been seen on their way in this lease, and how far those have come.
    pub fetching: &'a HashMap<usize, String>,
}

/// What to do next for a flow. A step is named by its index in the spec.
#[derive(Clone, Debug, PartialEq)]
pub enum Act {
    /// Reserve capacity on a node for the whole flow.
    Reserve,
    /// Fill the step's references in, and give it an allocation.
    Place(usize),
    Drive(usize, Op),
    /// Read the results and the exit code of a step whose container is no longer running, and conclude it.
    Harvest(usize),
    /// Remove the flow's network and its private images, and give its reserved capacity back.
    Leave,
    Await {
        reason: String,
        look_again: Duration,
    },
    Done,
}

pub fn plan(situation: &Situation<'_>, status: &mut FlowStatus) -> Act {
    loop {
        let before = status.clone();
        (0..status.steps.len()).for_each(|index| situation.observe(index, &mut status.steps[index]));
        situation.course.advance(status, situation.is_sure_of_expiry(status));
        if *status == before {
            return situation.act(status);
        }
    }
}

impl<'a> Situation<'a> {
    fn allocation(&self, step: &Step) -> Option<&'a Allocation> {
        self.allocations.iter().find(|held| held.task.as_ref() == Some(&step.id))
    }

    /// The allocation of the step's present run, and not an allocation that an earlier run has left.
    fn own(&self, step: &Step) -> Option<&'a Allocation> {
        self.allocation(step).filter(|_| step.run.image.is_some())
    }

    fn looks_at(&self, held: &Allocation) -> Observations {
        self.observations.get(&held.id).copied().unwrap_or_default()
    }

    fn next(&self, held: &Allocation) -> Next {
        let observations = self.looks_at(held);
        // With no check there is nothing to wait for but the container's end.
        if held.spec.checks.is_empty()
            && held.progress.stage == Stage::Started
            && observations.probes > 0
            && !observations.missing
        {
            return Next::Reached;
        }
        allocation::next(Goal::Running, held, &Setup::of_container(&held.spec), observations, self.course.now)
    }

    fn times_out_at(&self, index: usize, step: &Step) -> Option<Moment> {
        Some(Moment::from(step.run.started_at?) + self.course.spec.steps[index].timeout?.0)
    }

    /// Whether a deadline has come and, for all that has been seen, the container may have ended before it.
    fn is_unseen_since(&self, held: &Allocation, deadline: Moment) -> bool {
        let is_up = matches!(held.progress.stage, Stage::Started | Stage::Running);
        is_up && deadline <= self.course.now && self.looks_at(held).last_seen_running < Some(deadline)
    }

    /// Whether a passed deadline may end the flow. The steps may have finished in time while no sidecar was looking.
    fn is_sure_of_expiry(&self, status: &FlowStatus) -> bool {
        let Some((deadline, _)) = self.course.deadline(status) else { return true };
        let running = status.steps.iter().filter(|it| it.state == State::Running && it.run.setbacks < MAX_SETBACKS);
        !running
            .filter_map(|step| self.own(step))
            .any(|held| held.progress.stage == Stage::Exited || self.is_unseen_since(held, deadline))
    }

    /// Brings a step's status up to what is known of its container.
    fn observe(&self, index: usize, step: &mut Step) {
        let (now, held) = (self.course.now, self.own(step));
        if step.state == State::Stopping && (held.is_none() || self.is_lost) {
            let lost =
                held.map(|held| Failure::new(Phase::Run, "node_lost", format!("node {} is lost", held.node.name)));
            step.run.output_gap |= lost.is_some() && step.run.started_at.is_some();
            step.run.error = step.run.error.take().or(lost);
            step.run.stop_reason = step.run.stop_reason.take().or(self.is_lost.then_some(StopReason::NodeLost));
            return course::conclude(&self.course.spec.steps[index], step, now);
        }
        let Some(held) = held.filter(|_| matches!(step.state, State::Starting | State::Running)) else {
            return step.run.endpoints.iter_mut().for_each(|endpoint| endpoint.online = false);
        };
        let stage = held.progress.stage;
        if matches!(stage, Stage::Started | Stage::Running | Stage::Exited) {
            step.state = State::Running;
            step.run.started_at.get_or_insert(now.into());
            if held.progress.used || held.spec.checks.is_empty() {
                step.run.ready_at.get_or_insert(now.into());
            }
        }
        let online = stage == Stage::Running && allocation::is_healthy(held);
        let endpoint = |PublishedPort { port, protocol, address }| StepEndpoint {
            port,
            protocol,
            address: address.map(|address| address.to_string()).unwrap_or_default(),
            online,
            url: None,
        };
        step.run.endpoints = PublishedPort::all_of(held).map(endpoint).collect();
        // A step is late only once it has been seen running past its time-out, since it may have finished in time while
        // no sidecar was up.
        let is_late =
            self.times_out_at(index, step).is_some_and(|at| self.looks_at(held).last_seen_running >= Some(at));
        match self.next(held) {
            Next::NeverHealthy(failure) => course::fail(step, failure),
            Next::Missing => course::fail(step, allocation::missing_failure(held)),
            Next::Exited(exit) if exit.code != 0 || exit.cause == ExitCause::NodeRestarted => {
                step.run.error = Some(Failure { phase: Some(Phase::Run), ..allocation::exit_failure(held, &exit) });
            }
            Next::Exited(_) => {}
            _ if is_late => {
                let message = "it did not finish within its `timeout`";
                course::fail(step, Failure::new(Phase::Run, "step_timed_out", message));
            }
            _ => {}
        }
    }

    fn act(&self, status: &FlowStatus) -> Act {
        if status.stop_reason.is_some() && status.steps.iter().all(Step::has_ended) {
            return self.tidy(status);
        }
        if !self.has_group {
            return Act::Reserve;
        }
        // Probes take turns, and wait for all else, so that a slow start holds no other step up.
        let urgency = |act: &Act| match act {
            Act::Harvest(_) => (0, 0),
            Act::Drive(index, Op::Probe(pause)) if !pause.is_zero() => {
                (2, self.own(&status.steps[*index]).map_or(0, |held| self.looks_at(held).probes).into())
            }
            Act::Await { look_again, .. } => (3, look_again.as_millis()),
            // A create may have to wait for its node, perhaps until another step has ended.
            Act::Drive(_, Op::Probe(_) | Op::Stop | Op::Remove) => (1, 0),
            _ => (1, 1),
        };
        let expires_at = self.course.deadline(status).map(|(at, _)| at);
        let acts = status.steps.iter().enumerate().filter_map(|(index, step)| self.for_step(index, step, expires_at));
        let deadline = expires_at.map_or(RECHECK, |at| at.since(self.course.now));
        match acts.min_by_key(urgency) {
            Some(Act::Await { reason, look_again }) => Act::Await { reason, look_again: look_again.min(deadline) },
            Some(act) => act,
            None => Act::Await { reason: "its steps".into(), look_again: RECHECK },
        }
    }

    fn for_step(&self, index: usize, step: &Step, expires_at: Option<Moment>) -> Option<Act> {
        let deadlines = || expires_at.into_iter().chain(self.times_out_at(index, step));
        let wait = |what: &str, look_again: Option<Duration>| {
            let time_out = self.times_out_at(index, step).filter(|_| step.state == State::Running);
            let waits = look_again.into_iter().chain(time_out.map(|at| at.since(self.course.now)));
            Act::Await { reason: format!("step `{}`{what}", step.id), look_again: waits.fold(RECHECK, Duration::min) }
        };
        Some(match (&step.state, self.own(step)) {
            (State::Pending, _) => {
                let pause = Moment::from(step.retry_at?).since(self.course.now);
                wait(" to be run again", Some(pause).filter(|pause| !pause.is_zero()))
            }
            (State::Starting, None) if self.allocation(step).is_some() => Act::Drive(index, Op::Remove),
            (State::Starting, None) => Act::Place(index),
            (State::Stopping, Some(held)) => match held.progress.stage {
                Stage::Fetching | Stage::Starting | Stage::Started | Stage::Running | Stage::Stopping => {
                    Act::Drive(index, Op::Stop)
                }
                _ => Act::Harvest(index),
            },
            (State::Running, Some(held)) if deadlines().any(|at| self.is_unseen_since(held, at)) => {
                Act::Drive(index, Op::Probe(Duration::ZERO))
            }
            (State::Starting | State::Running, Some(held)) => match self.next(held) {
                Next::Act(Op::Fetch) if self.fetching.contains_key(&index) => {
                    wait(&format!(": {}", self.fetching[&index]), Some(allocation::PROGRESS_EVERY))
                }
                Next::Act(op) => Act::Drive(index, op),
                Next::SlowStart { reason, look_again } => wait(&format!(": {reason}"), Some(look_again)),
                Next::Reached => wait(" to end", allocation::next_probe(held)),
                _ => Act::Harvest(index),
            },
            _ => return None,
        })
    }

    fn tidy(&self, status: &FlowStatus) -> Act {
        let last_long = status.steps.iter().filter(|step| step.run.long_logs).filter_map(|step| step.run.finished_at);
        let look_again = last_long.map(|at| (Moment::from(at) + LINGER).since(self.course.now)).max();
        if let Some(look_again) = look_again.filter(|wait| !wait.is_zero()) {
            return Act::Await { reason: "step logs to be read".into(), look_again };
        }
        match status.steps.iter().enumerate().find_map(|(index, step)| Some((index, self.allocation(step)?))) {
            Some((index, held)) if self.is_lost && held.progress.stage != Stage::Placed => {
                Act::Drive(index, Op::Abandon)
            }
            Some((index, _)) => Act::Drive(index, Op::Remove),
            None if self.has_group => Act::Leave,
            None => Act::Done,
        }
    }
}
