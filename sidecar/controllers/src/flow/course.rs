//! Decides which of a flow's steps run, stop or are skipped, and how the flow ends. This module knows of no container.

use crate::allocation::restart_delay;
use davit_shared::model::api::{Failure, FlowStatus, Step, StepRun};
use davit_shared::model::record::Order;
use davit_shared::model::spec::{FlowSpec, Graph, Link, Restart, Span, StepSpec, Until};
use davit_shared::model::time::Moment;
use davit_shared::model::vocabulary::{Phase, State, StopReason};

pub struct Course<'a> {
    pub spec: &'a FlowSpec,
    pub graph: &'a Graph,
    /// All the stop and restart orders that the flow has been given.
    pub orders: &'a [Order],
    /// Why something other than the flow's steps wants the flow to end.
    pub interruption: Option<StopReason>,
    pub now: Moment,
}

/// Whether a dependency lets a step start.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Leave {
    Never,
    NotYet,
    Now,
}

impl Course<'_> {
    /// Moves the status on as far as it goes with nothing done on the node. A step that is to begin is left
    /// `starting`, with no `image`. The flow's deadline counts only with `may_expire`.
    pub fn advance(&self, status: &mut FlowStatus, may_expire: bool) {
        for order in self.orders.iter().skip(status.orders_taken).filter(|_| status.stop_reason.is_none()) {
            let is_named =
                |step: &&mut Step| order.step.as_ref() == Some(&step.id) || order.stage.as_ref() == Some(&step.stage);
            let act = if order.restart { restart } else { |step: &mut Step| stop(step, StopReason::User) };
            status.steps.iter_mut().filter(is_named).for_each(act);
        }
        status.orders_taken = status.orders_taken.max(self.orders.len());
        loop {
            let before: Vec<_> = status.steps.iter().map(|step| step.state.clone()).collect();
            status.stop_reason = status.stop_reason.take().or_else(|| self.reason_to_end(status, may_expire));
            let unended = (0..before.len()).filter(|index| !status.steps[*index].has_ended());
            let active = unended.map(|index| self.graph.stage_of[index]).min().filter(|_| status.stop_reason.is_none());
            status.stage = active.map(|stage| self.graph.stages[stage].clone());
            match (&status.stop_reason, active) {
                (Some(reason), _) => status.steps.iter_mut().for_each(|step| stop(step, reason.clone())),
                (None, Some(stage)) if status.started_at.is_some() => self.advance_stage(stage, &mut status.steps),
                _ => {}
            }
            if status.steps.iter().map(|step| &step.state).eq(&before) {
                return;
            }
        }
    }

    /// When the sooner of the flow's `ttl` and `timeout` runs out, and which of the two that is.
    pub fn deadline(&self, status: &FlowStatus) -> Option<(Moment, StopReason)> {
        let started = Moment::from(status.started_at?);
        let limits = [(self.spec.ttl, StopReason::Ttl), (self.spec.timeout, StopReason::Timeout)];
        let ends = limits.into_iter().filter_map(|(limit, reason)| Some((started + limit.map(|Span(it)| it)?, reason)));
        ends.min_by_key(|(at, _)| *at)
    }

    fn reason_to_end(&self, status: &FlowStatus, may_expire: bool) -> Option<StopReason> {
        let due = self.deadline(status).filter(|(at, _)| may_expire && *at <= self.now).map(|(_, reason)| reason);
        match () {
            () if culprit(self.spec, status).is_some() => Some(StopReason::StepFailed),
            () if status.steps.iter().all(Step::has_ended) => Some(StopReason::Completed),
            () => self.interruption.clone().or(due),
        }
    }

    fn advance_stage(&self, stage: usize, steps: &mut [Step]) {
        let members = || (0..self.spec.steps.len()).filter(|index| self.graph.stage_of[*index] == stage);
        let is_done = members().all(|index| self.spec.steps[index].background || steps[index].has_ended());
        for index in members() {
            let links = &self.graph.links[index];
            let leave = links.iter().map(|link| leave(link, &steps[link.step])).min().unwrap_or(Leave::Now);
            let is_bereft = links.iter().any(|link| link.stop_with && steps[link.step].has_ended());
            let step = &mut steps[index];
            let is_due = step.retry_at.is_none_or(|at| Moment::from(at) <= self.now);
            match step.state {
                _ if is_done => stop(step, StopReason::StageDone),
                _ if is_bereft => stop(step, StopReason::DependencyEnded),
                State::Pending if leave == Leave::Never => stop(step, StopReason::DependencyEnded),
                State::Pending if leave == Leave::Now && is_due => {
                    (step.state, step.retry_at, step.run) = (State::Starting, None, StepRun::default());
                    step.attempts += 1;
                }
                _ => {}
            }
        }
    }
}

/// A step that has failed here was allowed to, or else the flow would be ending.
fn leave(link: &Link, on: &Step) -> Leave {
    let is_met = match link.until {
        _ if matches!(on.state, State::Pending | State::Stopping) => false,
        Until::Started => on.run.started_at.is_some(),
        Until::Ready => on.run.ready_at.is_some() || on.state == State::Succeeded,
        Until::Succeeded => matches!(on.state, State::Succeeded | State::Failed),
    };
    match (is_met, on.has_ended()) {
        (true, _) => Leave::Now,
        (false, true) => Leave::Never,
        (false, false) => Leave::NotYet,
    }
}

fn stop(step: &mut Step, reason: StopReason) {
    step.state = match step.state {
        State::Pending if step.attempts == 0 => State::Skipped,
        State::Pending => State::Stopped,
        State::Starting | State::Running => State::Stopping,
        // Whatever the step was being stopped for, it is not to run again.
        State::Stopping if step.run.stop_reason.as_ref().is_none_or(|it| *it == StopReason::Restart) => State::Stopping,
        _ => return,
    };
    (step.run.stop_reason, step.retry_at) = (Some(reason), None);
}

fn restart(step: &mut Step) {
    (step.runs_ended, step.retry_at) = (0, None);
    match step.state {
        State::Pending => {}
        _ if step.has_ended() => step.state = State::Pending,
        _ => (step.state, step.run.stop_reason) = (State::Stopping, Some(StopReason::Restart)),
    }
}

/// Marks the step to be stopped, after which it counts as failed.
pub fn fail(step: &mut Step, failure: Failure) {
    step.state = State::Stopping;
    step.run.error.get_or_insert(failure);
}

/// Sets the next state of a step whose run is over: the step has exited, has been stopped, or never began.
pub fn conclude(spec: &StepSpec, step: &mut Step, now: Moment) {
    let (has_failed, run) = (step.run.error.is_some(), &mut step.run);
    run.finished_at = Some(now.into());
    run.endpoints.iter_mut().for_each(|endpoint| endpoint.online = false);
    let runs_again = match spec.restart() {
        Restart::Never => has_failed && step.runs_ended < spec.retries(),
        policy => run.started_at.is_some() && (has_failed || policy == Restart::Always),
    };
    step.state = match &run.stop_reason {
        Some(StopReason::Restart) => State::Pending,
        None if runs_again => {
            step.runs_ended += 1;
            step.retry_at = Some((now + restart_delay(step.runs_ended + 1)).into());
            State::Pending
        }
        _ if has_failed => State::Failed,
        Some(_) => State::Stopped,
        None => State::Succeeded,
    };
}

fn culprit<'a>(spec: &FlowSpec, status: &'a FlowStatus) -> Option<&'a Step> {
    let failed = spec.steps.iter().zip(&status.steps).filter(|(_, step)| step.state == State::Failed);
    failed
        .filter(|(spec, _)| !spec.allow_failure)
        .map(|(_, step)| step)
        .min_by_key(|it| it.run.finished_at.map(Moment::from))
}

/// The final state that the flow's `stop_reason` gives it, and the flow's error.
pub fn outcome(spec: &FlowSpec, status: &FlowStatus) -> (State, Option<Failure>) {
    let failed = |code, message: String| (State::Failed, Some(Failure::new(Phase::Run, code, message)));
    match &status.stop_reason {
        Some(StopReason::Completed | StopReason::Ttl) => (State::Succeeded, None),
        Some(StopReason::StepFailed) => {
            let error = culprit(spec, status).and_then(|step| {
                let error = step.run.error.clone()?;
                Some(Failure { message: format!("step `{}`: {}", step.id, error.message), ..error })
            });
            (State::Failed, error)
        }
        Some(StopReason::Timeout) => failed("flow_timed_out", "it did not finish within its `timeout`".into()),
        Some(StopReason::NodeLost) => {
            failed("node_lost", format!("node {} is lost", status.node.as_deref().unwrap_or_default()))
        }
        Some(StopReason::VolumeFull) => failed("volume_full", "one of its volumes has grown past its `size`".into()),
        Some(StopReason::LeaseLost) => failed("lease_lost", "the sidecar working on it kept going away".into()),
        // The flow's record already has the error that names the capabilities.
        Some(StopReason::Unsupported) => (State::Failed, None),
        _ => (State::Stopped, None),
    }
}
