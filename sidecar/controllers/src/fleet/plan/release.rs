use super::packing::{Origin, Packing};
use super::world::{Fleet, Machine, Standing, World};
use super::{Obstacle, Outlook};
use davit_shared::model::id::Id;
use davit_shared::model::time::Moment;
use std::ops::Range;
use std::time::Duration;

/// Hetzner bills each hour that a server has begun.
const HOUR: Duration = Duration::from_secs(3600);
/// When in its billed hour an idle node is released. Any later, the node could not be gone in time, so it
/// stays for the next hour.
const LAST_CALL: Range<Duration> = Duration::from_secs(56 * 60)..Duration::from_secs(59 * 60 + 30);

/// Returns the node to drain now, or else the time when the next node may be drained.
pub fn choose(world: &World, index: usize, packing: &Packing<'_>) -> (Option<Id>, Option<Moment>) {
    let fleet = &world.fleets[index];
    // When work is blocked by `max`, an idle server is in the way of a server that the work could use.
    let is_blocked = packing.obstacles.contains(&(index, Obstacle::AtMax))
        && packing.outlook.values().any(|outlook| *outlook == Outlook::Blocked)
        && !fleet.is_releasing;
    let staying = fleet.staying().count();
    let unawaited = packing.bins.iter().filter(|bin| bin.fleet == Some(index) && !bin.is_awaited);
    let mut idle: Vec<_> = unawaited
        .filter_map(|bin| match bin.origin {
            Origin::Machine(machine) => Some((machine, release_time(fleet, machine, is_blocked, world.now)?)),
            _ => None,
        })
        .collect();
    idle.sort_by_key(|(machine, at)| (!goes_first(machine), *at, machine.members.len(), machine.idle_since));

    // A machine that goes first holds its turn, so that a better machine whose hour ends sooner is not
    // released instead.
    let mut gone = Vec::new();
    for (machine, at) in idle.iter().filter(|(machine, at)| goes_first(machine) || *at <= world.now) {
        gone.push(*machine);
        let is_over_max = staying + 1 - gone.len() > fleet.nodes.max as usize;
        let is_spare = || Packing::of(world, &gone).shortfall <= packing.shortfall;
        if !(is_over_max || machine.standing == Standing::Lost || is_spare()) {
            gone.pop();
        } else if *at <= world.now {
            return (machine.node.clone(), None);
        }
    }
    (None, idle.iter().map(|(_, at)| *at).filter(|at| *at > world.now).min())
}

fn goes_first(machine: &Machine) -> bool {
    machine.is_outdated || machine.standing != Standing::Open
}

fn release_time(fleet: &Fleet, machine: &Machine, is_in_the_way: bool, now: Moment) -> Option<Moment> {
    let earliest = (machine.idle_since? + fleet.scale.idle_after.0).max(now);
    if machine.standing == Standing::Lost {
        return Some(now);
    }
    let into_hour = Duration::from_millis((earliest.since(machine.created_at).as_millis() % HOUR.as_millis()) as u64);
    Some(match into_hour {
        _ if !fleet.scale.paid_hour || is_in_the_way => earliest,
        early if early < LAST_CALL.end => earliest + LAST_CALL.start.saturating_sub(early),
        late => earliest + (HOUR - late) + LAST_CALL.start,
    })
}
