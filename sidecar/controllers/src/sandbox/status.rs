//! What the API shows of a sandbox, derived from what it holds.

use super::loss::NODE_REMOVED;
use super::plan::{Situation, has_volumes, is_up};
use super::step::Step;
use crate::allocation::{Op, exit_failure, is_healthy};
use davit_shared::model::api::{Endpoint, SandboxStatus};
use davit_shared::model::record::{Allocation, Condition, Stage};
use davit_shared::model::spec::is_inline;
use davit_shared::model::vocabulary::{Desired, State};
use davit_shared::store::PublishedPort;
use std::time::Duration;

/// The sandbox's state and status, as of just before `step` is taken.
pub fn of(situation: &Situation<'_>, step: &Step) -> (State, SandboxStatus) {
    let shown = Allocation::primary(situation.current());
    let state = state(situation, shown, step);
    let mut status = shown.map(details).unwrap_or_default();
    let anchor = || situation.groups.iter().find(|group| has_volumes(group)).map(|group| group.node.name.clone());
    status.node = status.node.or_else(anchor);
    if matches!(state, State::Stopped | State::Archived) {
        status.stop_reason = Some(stop_reason(situation, shown).into());
    }
    (state, status)
}

fn state(situation: &Situation<'_>, shown: Option<&Allocation>, step: &Step) -> State {
    let record = situation.record;
    let settled = matches!(step, Step::Done { .. } | Step::Drive(_, Op::KeepStopped));
    // A sleeping sandbox is moved or archived without waking.
    let is_asleep = settled
        || (matches!(record.state, State::Stopped | State::Archived)
            || matches!(step, Step::Archive(_) | Step::Fill(_)))
            && !situation.allocations.iter().any(is_up);
    let is_on_no_node = situation.groups.iter().all(|group| group.given_up)
        && (record.sandbox().archive
            || !record.sandbox().pending_volumes.is_empty()
            || situation.restore_root().is_some_and(|root| root.snapshot.is_some()));
    let is_lost =
        |held: &Allocation| situation.condition(held) == Some(Condition::Lost) && held.progress.stage != Stage::Stopped;
    let serving = shown.filter(|held| {
        // A container that is to be reset is not `ready`, since what a caller wrote to it would be wiped.
        let owes_reset = held.progress.used && situation.pending_reset().is_some();
        // A restart that a pause overtook waits for the resume.
        let about_to_restart = record.desired != Desired::Paused && (situation.owes_restart(held) || owes_reset);
        let about_to_stop = *step == Step::Drive(held.id.clone(), Op::Stop) || about_to_restart;
        matches!(held.progress.stage, Stage::Running | Stage::Pausing | Stage::Paused | Stage::Resuming)
            && !about_to_stop
    });
    let is_wanted_up = match record.parked {
        true => situation.survivor().is_some(),
        false if record.desired == Desired::Paused => situation.allocation_to_pause().is_some(),
        false => record.desired == Desired::Running,
    };
    match serving {
        _ if record.desired == Desired::Deleted && settled => State::Deleted,
        _ if record.desired == Desired::Deleted => State::Deleting,
        _ if record.error.as_ref().is_some_and(|error| error.code == NODE_REMOVED) => State::Lost,
        _ if situation.current().any(is_lost) => State::Lost,
        // The sandbox's node is back, and its container has yet to be looked at.
        Some(held)
            if record.state == State::Lost && *step == Step::Drive(held.id.clone(), Op::Probe(Duration::ZERO)) =>
        {
            State::Lost
        }
        _ if !is_wanted_up && record.error.is_some() => State::Failed,
        _ if !is_wanted_up && is_asleep && is_on_no_node => State::Archived,
        _ if !is_wanted_up && is_asleep => State::Stopped,
        _ if !is_wanted_up => State::Stopping,
        Some(held) if matches!(held.progress.stage, Stage::Paused | Stage::Resuming) => State::Paused,
        Some(held) if is_healthy(held) => State::Ready,
        Some(_) => State::Unhealthy,
        None if record.desired == Desired::Paused && matches!(step, Step::Drive(_, Op::Stop)) => State::Stopping,
        None if situation.groups.iter().any(|group| group.reserved && !group.given_up) => State::Starting,
        None => State::Pending,
    }
}

/// Why the sandbox's state is changing, where no job says.
pub fn reason(situation: &Situation<'_>) -> Option<String> {
    situation.current().find_map(|held| {
        let failing = held.progress.checks.iter().find(|check| check.failures > 0);
        match (situation.condition(held), &held.progress.last_exit) {
            (Some(Condition::Lost), _) => Some(format!("node {} is lost", held.node.name)),
            (Some(Condition::Draining), _) if situation.may_move(held) || situation.successor().is_some() => {
                Some(format!("node {} is draining", held.node.name))
            }
            (_, Some(exit)) if held.progress.stage == Stage::Exited => Some(exit_failure(held, exit).message),
            _ => failing.map(|check| format!("health check `{}` is failing", check.name)),
        }
    })
}

fn stop_reason<'a>(situation: &Situation<'a>, shown: Option<&Allocation>) -> &'a str {
    let ended_by_itself = shown.is_some_and(|held| {
        let progress = &held.progress;
        progress.last_exit.as_ref().zip(progress.start).is_some_and(|(exit, start)| exit.at >= start.at)
    });
    match situation.record.desired {
        Desired::Stopped | Desired::Paused => situation.record.cause.as_deref().unwrap_or("user"),
        _ if ended_by_itself => "exited",
        _ => "cancelled",
    }
}

fn details(allocation: &Allocation) -> SandboxStatus {
    let progress = &allocation.progress;
    let endpoints = PublishedPort::all_of(allocation).map(|PublishedPort { port, protocol, address }| Endpoint {
        port,
        protocol,
        address: address.map(|address| address.to_string()),
        url: None,
    });
    SandboxStatus {
        node: Some(allocation.node.name.clone()),
        image: Some(allocation.spec.image.to_string()),
        container: progress.container_id.as_ref().map(|_| allocation.id.to_string()),
        secret_versions: progress
            .secrets
            .iter()
            .filter(|(name, _)| !is_inline(name))
            .map(|(name, version)| (name.clone(), version.number))
            .collect(),
        stop_reason: None,
        restarts: progress.restarts,
        last_exit: progress.last_exit.clone().map(Into::into),
        checks: progress.checks.clone(),
        endpoints: endpoints.collect(),
    }
}
