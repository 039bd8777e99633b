//! What to do next to an allocation, and what an observation of it means. No I/O.

use davit_shared::api::{CheckResult, CheckStatus, Failure};
use davit_shared::spec::Span;
use davit_shared::store::{Allocation, Exit, Progress, Stage, Start};
use davit_shared::time::Moment;
use davit_shared::vocabulary::{ExitCause, Phase};
use std::time::Duration;

/// With no health check and no open port, a container is ready once it has stayed up this long.
const STEADY: Duration = Duration::from_millis(500);
/// A start is probed in hand for this long. After that the lease is given back between probes.
const PROBE_IN_HAND: Duration = Duration::from_secs(2);
const SLOW_START_PROBE: Duration = Duration::from_millis(500);
/// Between probes of a running container whose check fails, unless the check has an interval.
const FAILING_PROBE: Duration = Duration::from_secs(5);
/// A run at least this long resets the back-off between restarts.
const LONG_RUN: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    /// The container exists, started or not.
    Created,
    Running,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Pull,
    Create,
    Start,
    /// A start that no user asked for.
    Restart,
    /// Inspect it and run its checks, after a pause.
    Probe(Duration),
    /// Stop waiting for a restarted container to pass its checks, and call it unhealthy.
    CallUnhealthy,
    Stop,
    /// Stop it again if something else has started it.
    KeepStopped,
    Remove,
    /// Forget it without removing it, since its node is lost.
    Abandon,
}

/// What the present holder has seen of an allocation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Looks {
    pub probes: u32,
    /// Its container is gone from the node, though we did not remove it.
    pub missing: bool,
    pub seen_stopped: bool,
    /// A call failed, and the node is to blame.
    pub node_failed: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Next {
    Reached,
    Act(Op),
    /// Still starting, and slow enough that the lease should go back.
    SlowStart {
        reason: String,
        look_again: Duration,
    },
    /// These three are for the planner to judge.
    Exited(Exit),
    NeverHealthy(Failure),
    Missing,
}

pub fn next(goal: Goal, allocation: &Allocation, looks: Looks, now: Moment) -> Next {
    let progress = &allocation.progress;
    match (goal, progress.stage) {
        (_, Stage::Removing) => Next::Act(Op::Remove),
        (_, Stage::Stopping) => Next::Act(Op::Stop),
        _ if looks.missing => Next::Missing,
        (_, Stage::Placed) => Next::Act(Op::Pull),
        (_, Stage::Creating) => Next::Act(Op::Create),
        (Goal::Created, _) => Next::Reached,
        (_, Stage::Created | Stage::Stopped | Stage::Starting) => Next::Act(Op::Start),
        (_, Stage::Started | Stage::Running) if looks.probes == 0 => Next::Act(Op::Probe(Duration::ZERO)),
        (_, Stage::Started) => await_health(allocation, now),
        (_, Stage::Running) => Next::Reached,
        (_, Stage::Exited) => progress.last_exit.clone().map_or(Next::Act(Op::Start), Next::Exited),
    }
}

fn uptime(progress: &Progress, now: Moment) -> Duration {
    progress.start.map(|start| now.since(start.at)).unwrap_or_default()
}

fn await_health(allocation: &Allocation, now: Moment) -> Next {
    let uptime = uptime(&allocation.progress, now);
    let results = allocation.spec.checks.iter().zip(&allocation.progress.checks);
    let first_due =
        results.filter(|(_, result)| result.status == CheckStatus::Failing).min_by_key(|(check, _)| check.grace);
    match first_due {
        Some((check, result)) if uptime >= check.grace.0 => {
            let message = format!("health check `{}` did not pass in {}: {}", check.name, check.grace, result.output);
            Next::NeverHealthy(Failure::new(Phase::Health, "health_check_failed", message))
        }
        Some((check, result)) if uptime >= PROBE_IN_HAND => Next::SlowStart {
            reason: format!("health check `{}` to pass: {}", check.name, result.output),
            look_again: SLOW_START_PROBE,
        },
        // Pausing for a share of the time so far bounds both the number of probes and the delay they add.
        _ => Next::Act(Op::Probe((uptime / 5).max(Duration::from_millis(5)))),
    }
}

/// Records a probe of a container that is up. `port_is_open` matters only where there are no checks.
pub fn probed(progress: &mut Progress, mut results: Vec<CheckResult>, port_is_open: bool, now: Moment) {
    if progress.stage == Stage::Running {
        for (result, before) in results.iter_mut().zip(&progress.checks) {
            result.failures = if result.status == CheckStatus::Failing { before.failures + 1 } else { 0 };
        }
    }
    let passes = match &results[..] {
        [] => port_is_open || uptime(progress, now) >= STEADY,
        results => results.iter().all(|result| result.status == CheckStatus::Passing),
    };
    progress.checks = results;
    if passes {
        call_running(progress);
    }
}

fn call_running(progress: &mut Progress) {
    (progress.stage, progress.used) = (Stage::Running, true);
    progress.start = progress.start.map(|start| Start { succeeded: true, ..start });
}

pub fn exited(progress: &mut Progress, exit: Exit, run_mark: Option<String>) {
    let was_short = exit.cause != ExitCause::NodeRestarted && uptime(progress, exit.at) < LONG_RUN;
    progress.short_runs = if was_short { progress.short_runs + 1 } else { 0 };
    (progress.stage, progress.ended_run, progress.last_exit) = (Stage::Exited, run_mark, Some(exit));
    progress.checks.clear();
}

pub fn call_unhealthy(allocation: &mut Allocation) {
    call_running(&mut allocation.progress);
    for (check, result) in allocation.spec.checks.iter().zip(&mut allocation.progress.checks) {
        if result.status == CheckStatus::Failing {
            result.failures = check.threshold;
        }
    }
}

/// False once a check has failed as often in a row as its threshold.
pub fn is_healthy(allocation: &Allocation) -> bool {
    allocation
        .spec
        .checks
        .iter()
        .zip(&allocation.progress.checks)
        .all(|(check, result)| result.failures < check.threshold)
}

/// When a running container needs a probe of its own. Otherwise the heartbeat's is enough.
pub fn next_probe(allocation: &Allocation) -> Option<Duration> {
    let checks = allocation.spec.checks.iter().zip(&allocation.progress.checks);
    let waits = checks.filter_map(|(check, result)| {
        check
            .interval
            .map(|Span(interval)| interval)
            .or((result.status == CheckStatus::Failing).then_some(FAILING_PROBE))
    });
    waits.min()
}

pub fn exit_failure(allocation: &Allocation, exit: &Exit) -> Failure {
    let (code, message) = match exit.cause {
        ExitCause::OomKilled => (
            "oom_killed",
            format!("the container was killed for using more than {} of memory", allocation.spec.memory_limit),
        ),
        ExitCause::NodeRestarted => ("container_exited", "the container ended when its node restarted".to_owned()),
        _ => ("container_exited", format!("the container exited with code {}", exit.code)),
    };
    Failure { exit_code: Some(exit.code), logs: exit.logs.clone(), ..Failure::new(Phase::Health, code, message) }
}
