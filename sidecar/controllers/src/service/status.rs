//! How a service stands once its planner has nothing to change.

use super::migration::is_standing_by;
use super::plan::{Plan, ReplicaSlot, Situation};
use davit_shared::model::id::Id;
use davit_shared::model::record::{Condition, ReplicaView, Reservation};
use davit_shared::model::spec::IdleAction;
use davit_shared::model::vocabulary::{Desired, Phase, State};

pub struct Standing {
    pub state: State,
    /// What the service has yet to do, if anything, and in which phase.
    pub waiting_for: Option<(Phase, String)>,
    /// Whether the service's job, if it has one, is over.
    pub is_done: bool,
    /// A reservation that no replica is about to take over.
    pub spare_reservation: Option<Id>,
    /// How many of the first indexes have been served.
    pub established: u32,
}

fn awaited(replica: &ReplicaView) -> (Phase, String) {
    let (phase, what) = match replica.state {
        State::Draining => (Phase::Route, "to finish its requests"),
        _ if replica.is_leaving() => (Phase::Stop, "to stop"),
        _ if replica.desired == Desired::Paused => (Phase::Pause, "to pause"),
        _ if replica.lacks_capacity => (Phase::Place, "to be given room"),
        State::Lost => (Phase::Health, "and its node to return"),
        _ => (Phase::Health, "to be ready"),
    };
    (phase, format!("replica {} of revision {} {what}", replica.name, replica.revision))
}

/// `blocked` is what keeps the service's target revision from being resolved. `established` is how many of its
/// first indexes had been served when it was last looked at.
pub fn of(situation: &Situation<'_>, plan: &Plan, blocked: Option<&str>, established: u32) -> Standing {
    let (record, replicas, slots) = (situation.record, &situation.view.replicas, situation.slots());
    let awake = &slots[..situation.awake() as usize];
    let is_unsettled = |replacement: &&ReplicaView| match replacement.desired {
        Desired::Paused => replacement.state != State::Paused,
        _ => !replacement.is_ready(),
    };
    let unsettled = slots.iter().filter_map(|slot| slot.replacement).find(is_unsettled);
    let waiting_for = (blocked.map(|reason| (Phase::Requires, reason.to_owned())))
        .or_else(|| unsettled.or_else(|| replicas.iter().find(|replica| replica.is_leaving())).map(awaited))
        .or_else(|| plan.hindrance.clone().map(|reason| (Phase::Place, reason)))
        .or_else(|| {
            awake
                .iter()
                .find(|slot| slot.replacement.is_none())
                .map(|slot| (Phase::Place, format!("the turn of replica {}", slot.index)))
        });

    let is_in_motion = |replica: &ReplicaView| {
        let is_reachable = !replica.node.as_ref().is_some_and(|node| node.is_offline);
        is_reachable && (replica.is_leaving() || !replica.was_ready && !replica.lacks_capacity)
    };
    // A request that has failed ends when what it began is undone, or as undone as it can be for now.
    let is_done = waiting_for.is_none() || record.parked && !replicas.iter().any(is_in_motion);
    let idle_action = situation.spec.and_then(|spec| spec.idle.as_ref()).map(|idle| idle.action);
    let established = awake.iter().take_while(|slot| slot.index < established || slot.is_served()).count() as u32;
    // Growing with its load is no fault of a service, unless a new replica has failed.
    let autoscale = situation.spec.and_then(|spec| spec.autoscale).map(|it| it.rule());
    let is_being_added = |slot: &ReplicaSlot<'_>| {
        let has_failed = plan.setbacks.iter().any(|setback| setback.index == slot.index);
        autoscale.is_some_and(|rule| slot.index >= rule.min.max(established)) && !has_failed
    };
    let state = match record.desired {
        Desired::Deleted if replicas.is_empty() => State::Deleted,
        Desired::Deleted => State::Deleting,
        Desired::Stopped if replicas.iter().all(is_standing_by) => State::Stopped,
        Desired::Stopped => State::Stopping,
        _ if situation.is_deploying() && !slots.is_empty() || situation.has_job && !is_done => State::Deploying,
        _ if situation.aim().is_none() => State::Failed,
        _ if slots.is_empty() => State::Stopped,
        _ if awake.is_empty() && waiting_for.is_some() => record.state.clone(),
        _ if awake.is_empty() && idle_action == Some(IdleAction::Pause) => State::Paused,
        _ if awake.is_empty() => State::Stopped,
        _ if awake.iter().all(|slot| slot.is_served() || is_being_added(slot)) => State::Ready,
        _ if record.state == State::Starting && plan.setbacks.is_empty() => State::Starting,
        _ => State::Degraded,
    };
    let is_awaited = |reservation: &&Reservation| {
        let is_there = matches!(reservation.condition, None | Some(Condition::Draining));
        is_there && awake.iter().any(|slot| Some(slot.index) == reservation.index && slot.replacement.is_none())
    };
    let spare_reservation = situation
        .view
        .reservations
        .iter()
        .find(|reservation| !is_awaited(reservation))
        .map(|reservation| reservation.group.clone());
    Standing { state, waiting_for, is_done, spare_reservation, established }
}
