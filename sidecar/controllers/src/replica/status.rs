//! What a replica's service and the gateways are told of it, derived from what it holds.

use super::plan::{Situation, Step, has_finished};
use crate::allocation::is_healthy;
use davit_shared::model::api::{ReplicaStatus, TaskStatus};
use davit_shared::model::record::{Allocation, Stage};
use davit_shared::model::spec::{Role, Task};
use davit_shared::model::vocabulary::{Desired, State};
use davit_shared::store::PublishedPorts;

/// The replica's state and status, as of just before `step` is taken.
pub fn of(situation: &Situation<'_>, step: &Step) -> (State, ReplicaStatus) {
    let describe = |(task, held): (&Task, &Allocation)| TaskStatus {
        name: task.name.clone(),
        role: task.role,
        state: task_state(task, held),
        image: held.spec.image.to_string(),
        container: held.progress.container_id.as_ref().map(|_| held.id.to_string()),
        restarts: held.progress.restarts,
        last_exit: held.progress.last_exit.clone().map(Into::into),
        checks: held.progress.checks.clone(),
    };
    (state(situation, step), ReplicaStatus { tasks: situation.placed().map(describe).collect() })
}

/// The replica's published ports, with the main task's first.
pub fn published_ports(situation: &Situation<'_>) -> Option<PublishedPorts> {
    let mut placed: Vec<_> = situation.placed().collect();
    placed.sort_by_key(|(task, _)| task.role != Role::Main);
    PublishedPorts::of(placed.into_iter().map(|(_, held)| held))
}

/// Why the replica is not ready, where no error says.
pub fn reason(situation: &Situation<'_>) -> Option<String> {
    let lost = situation.group.filter(|_| situation.is_lost()).map(|group| format!("node {} is lost", group.node.name));
    let mut checks = situation.allocations.iter().flat_map(|held| &held.progress.checks);
    lost.or_else(|| Some(format!("health check `{}` is failing", checks.find(|check| check.failures > 0)?.name)))
}

fn task_state(task: &Task, held: &Allocation) -> State {
    match held.progress.stage {
        Stage::Exited if held.progress.last_exit.as_ref().is_some_and(|exit| exit.code == 0) => State::Succeeded,
        Stage::Exited => State::Failed,
        Stage::Started | Stage::Running if task.role == Role::Init => State::Running,
        Stage::Running if is_healthy(held) => State::Ready,
        Stage::Running => State::Unhealthy,
        Stage::Pausing | Stage::Paused | Stage::Resuming => State::Paused,
        Stage::Stopping | Stage::Stopped | Stage::Removing => State::Stopping,
        Stage::Starting | Stage::Started | Stage::Claiming => State::Starting,
        Stage::Placed | Stage::Fetching | Stage::Mounting | Stage::Creating | Stage::Created => State::Pending,
    }
}

fn state(situation: &Situation<'_>, step: &Step) -> State {
    let record = situation.record;
    let lasting = || situation.placed().filter(|(task, held)| task.role != Role::Init && !has_finished(task, held));
    // A helper that takes no requests and has no check may come and go.
    let needed = || lasting().filter(|(task, held)| task.role == Role::Main || !held.spec.checks.is_empty());
    let has_started =
        situation.allocations.len() == situation.tasks.len() && lasting().all(|(_, held)| held.progress.used);
    match step {
        Step::Drain(_) if record.desired == Desired::Deleted => State::Draining,
        Step::Done { .. } if record.desired == Desired::Deleted => State::Deleted,
        _ if record.desired == Desired::Deleted => State::Stopping,
        Step::Fail(..) => State::Failed,
        _ if record.parked => State::Failed,
        _ if situation.is_lost() => State::Lost,
        _ if !situation.group.is_some_and(|group| group.reserved) => State::Pending,
        Step::Done { .. } if situation.only_moves() => State::Stopped,
        _ if !has_started => State::Starting,
        _ if lasting().any(|(task, held)| task_state(task, held) == State::Paused) => State::Paused,
        // The replica's node is back, and its containers have yet to be looked at.
        _ if record.state == State::Lost && needed().any(|(_, held)| situation.looks_at(held).probes == 0) => {
            State::Lost
        }
        _ if needed().all(|(task, held)| task_state(task, held) == State::Ready) => State::Ready,
        _ => State::Unhealthy,
    }
}
