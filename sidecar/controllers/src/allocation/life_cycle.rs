//! What to do next to an allocation, and what an observation of it means. No I/O.

use super::Setup;
use davit_shared::model::api::{CheckResult, CheckStatus, Failure};
use davit_shared::model::record::{Allocation, Exit, HookStage, Progress, Stage, Start};
use davit_shared::model::spec::{Span, Variables};
use davit_shared::model::time::Moment;
use davit_shared::model::vocabulary::{ExitCause, Phase};
use davit_shared::policy::backoff::Backoff;
use std::time::Duration;

/// With no health check and no open port, a container is ready once it has stayed up this long.
const STEADY: Duration = Duration::from_millis(500);
/// A starting container is probed under the lease for this long. After that the lease is given back between probes.
const PROBE_UNDER_LEASE: Duration = Duration::from_secs(2);
const SLOW_START_PROBE: Duration = Duration::from_millis(500);
/// The time between probes of a running container whose check fails, unless the check has an interval.
const FAILING_PROBE: Duration = Duration::from_secs(5);
/// A run at least this long resets the back-off between restarts.
pub const LONG_RUN: Duration = Duration::from_secs(60);
const RESTART_BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(300));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    /// The container exists, started or not.
    Created,
    Running,
    Paused,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Pull,
    /// Fetch the allocation's inputs.
    Fetch,
    /// Create the allocation's volumes.
    Mount,
    Create,
    BeforeStart,
    Files,
    Start,
    OnClaim,
    Pause,
    Resume,
    /// A start that no user asked for.
    Restart,
    /// Wait this long, then inspect the container and run its checks.
    Probe(Duration),
    /// Stop waiting for a restarted container to pass its checks, and call it unhealthy.
    CallUnhealthy,
    Stop,
    /// Stop the container again if something else has started it.
    KeepStopped,
    Remove,
    /// Forget the allocation without removing its container, since its node is lost.
    Abandon,
}

/// What the present holder has seen of an allocation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Observations {
    pub probes: u32,
    pub last_seen_running: Option<Moment>,
    /// Whether the container is gone from the node, though we did not remove it.
    pub missing: bool,
    pub seen_stopped: bool,
    pub seen_paused: bool,
    /// A call failed, and the node is to blame.
    pub node_failed: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Next {
    Reached,
    Act(Op),
    /// The container is still starting, and is slow enough that the lease should be given back.
    SlowStart {
        reason: String,
        look_again: Duration,
    },
    /// The container has exited. The planner judges an exit, as it does `NeverHealthy` and `Missing`.
    Exited(Exit),
    NeverHealthy(Failure),
    Missing,
}

pub fn next(goal: Goal, allocation: &Allocation, setup: &Setup, observations: Observations, now: Moment) -> Next {
    let progress = &allocation.progress;
    let owes_before_start = allocation.spec.before_start.is_some() && progress.before_start != HookStage::Done;
    let owes_files = setup.owed_files(progress).next().is_some();
    match (goal, progress.stage) {
        (_, Stage::Removing) => Next::Act(Op::Remove),
        (_, Stage::Stopping) => Next::Act(Op::Stop),
        _ if observations.missing => Next::Missing,
        (_, Stage::Placed) => Next::Act(Op::Pull),
        (_, Stage::Fetching) => Next::Act(Op::Fetch),
        (_, Stage::Mounting) => Next::Act(Op::Mount),
        (_, Stage::Creating) => Next::Act(Op::Create),
        (Goal::Created, _) => Next::Reached,
        (_, Stage::Created) if owes_before_start => Next::Act(Op::BeforeStart),
        // Files are written before the start, so that the process finds them.
        (_, Stage::Created | Stage::Stopped) if owes_files => Next::Act(Op::Files),
        (_, Stage::Created | Stage::Stopped | Stage::Starting) => Next::Act(Op::Start),
        (Goal::Paused, Stage::Paused) if observations.seen_paused => Next::Reached,
        (Goal::Paused, Stage::Running | Stage::Pausing | Stage::Paused | Stage::Resuming) => Next::Act(Op::Pause),
        (_, Stage::Pausing | Stage::Paused | Stage::Resuming) => Next::Act(Op::Resume),
        (_, Stage::Started | Stage::Claiming | Stage::Running) if observations.probes == 0 => {
            Next::Act(Op::Probe(Duration::ZERO))
        }
        (_, Stage::Started) => await_health(allocation, now),
        (_, Stage::Claiming | Stage::Running) if owes_files => Next::Act(Op::Files),
        (_, Stage::Running) if setup.owed_hook(progress).is_none() => Next::Reached,
        (_, Stage::Claiming | Stage::Running) => Next::Act(Op::OnClaim),
        (_, Stage::Exited) => progress.last_exit.clone().map_or(Next::Act(Op::Start), Next::Exited),
    }
}

/// Whether the allocation has no container yet, not even a fetcher, and so is removed without a call to its node.
/// A spare network that it took is left to the task `spares`.
pub fn has_no_container(allocation: &Allocation) -> bool {
    let stage = allocation.progress.stage;
    stage == Stage::Placed || stage == Stage::Mounting && allocation.spec.inputs.is_empty()
}

/// Whether the image and the inputs are on the node. Until they are, an older container is left to run.
pub fn is_downloaded(allocation: &Allocation) -> bool {
    !matches!(allocation.progress.stage, Stage::Placed | Stage::Fetching)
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
        Some((check, result)) if uptime >= PROBE_UNDER_LEASE => Next::SlowStart {
            reason: format!("health check `{}` to pass: {}", check.name, result.output),
            look_again: SLOW_START_PROBE,
        },
        // Pausing for a share of the time so far bounds both the number of probes and the delay they add.
        _ => Next::Act(Op::Probe((uptime / 5).max(Duration::from_millis(2)))),
    }
}

/// Records a probe of a container that is up. `port_is_open` matters only where there are no checks.
pub fn probed(progress: &mut Progress, setup: &Setup, mut results: Vec<CheckResult>, port_is_open: bool, now: Moment) {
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
    match progress.stage {
        Stage::Started if passes && (!progress.used || progress.is_ephemeral) && setup.owes_anything(progress) => {
            progress.stage = Stage::Claiming
        }
        Stage::Started if passes => call_running(progress),
        _ => {}
    }
}

/// Records that a pool member has been claimed with something to write. Until that is written, the member counts as
/// never having been ready.
pub fn claimed(progress: &mut Progress, overlay: Variables) {
    (progress.claimed, progress.overlay, progress.used) = (true, overlay, false);
    progress.start = progress.start.map(|start| Start { succeeded: false, ..start });
    if progress.stage == Stage::Running {
        progress.stage = Stage::Claiming;
    }
}

pub fn call_running(progress: &mut Progress) {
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

/// How soon a running container needs a probe of its own. `None` if the heartbeat's probe is enough.
pub fn next_probe(allocation: &Allocation) -> Option<Duration> {
    let checks = allocation.spec.checks.iter().zip(&allocation.progress.checks);
    let waits = checks.filter_map(|(check, result)| {
        check
            .interval
            .map(|Span(interval)| interval)
            .or((result.status == CheckStatus::Failing).then_some(FAILING_PROBE))
    });
    waits.min().filter(|_| allocation.progress.stage == Stage::Running)
}

pub fn exit_failure(allocation: &Allocation, exit: &Exit) -> Failure {
    let (code, message) = match exit.cause {
        ExitCause::OomKilled => (
            "oom_killed",
            format!("the container was killed for using more than {} of memory", allocation.spec.memory_limit),
        ),
        ExitCause::DiskFull => {
            let limit = allocation.spec.disk_limit.map(|limit| format!(" of {limit}")).unwrap_or_default();
            ("disk_full", format!("the container was killed for writing more than its `resources.disk`{limit}"))
        }
        ExitCause::NodeDiskFull => {
            ("disk_full", format!("the container was killed for filling the disk of node {}", allocation.node.name))
        }
        ExitCause::NodeRestarted => ("container_exited", "the container ended when its node restarted".to_owned()),
        _ => ("container_exited", format!("the container exited with code {}", exit.code)),
    };
    let message = allocation.spec.with_hint(message, exit.logs.as_deref());
    Failure { exit_code: Some(exit.code), logs: exit.logs.clone(), ..Failure::new(Phase::Health, code, message) }
}

pub fn missing_failure(allocation: &Allocation) -> Failure {
    let message = format!("its container was removed from node {} by something else", allocation.node.name);
    Failure::new(Phase::Start, "container_missing", message)
}

/// The first restart is at once. Each further short run doubles the pause.
pub fn restart_delay(short_runs: u32) -> Duration {
    RESTART_BACKOFF.after(short_runs.saturating_sub(1))
}
