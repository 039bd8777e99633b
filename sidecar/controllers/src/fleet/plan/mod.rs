//! The autoscale planner. From the fleets, the nodes, the waiting work and the time, it decides what one fleet does.
//!
//! Every fleet plans the whole [`World`] in the same way, and carries out its own share. So two fleets that
//! could both hold a workload do not both buy for it.
//!
//! - `world`: the input, read from a survey.
//! - `packing`: fits the demand into what exists, and then into what could be bought.
//! - `sizing`: what a fleet by size buys. `mix` finds the cheapest servers that hold some work.
//! - `surplus`: which nodes sleeping sandboxes are to leave.
//! - `release`: which idle node goes, and when.

mod mix;
mod packing;
mod release;
mod sizing;
mod surplus;
#[cfg(test)]
mod tests;
mod world;

pub use world::{Fleet, Hindrance, World};

use super::state::Offering;
use davit_shared::model::id::Id;
use davit_shared::model::time::Moment;
use davit_shared::policy::fit::Needs;
use packing::{Origin, Packing};
use std::collections::BTreeMap;
use world::Standing;

#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    /// Nodes whose drain is called off.
    pub reopen: Vec<Id>,
    pub buy: Vec<Offering>,
    /// Why the fleet buys less than is needed.
    pub obstacle: Option<Obstacle>,
    /// The nodes that the fleet could do without.
    pub surplus: Vec<Id>,
    /// One idle node to drain.
    pub retire: Option<Id>,
    /// The outlook for each wait queue whose work no node has free capacity for.
    pub outlook: BTreeMap<String, Outlook>,
    /// When time alone would let another node go.
    pub next_release: Option<Moment>,
}

/// Why a fleet buys less than is needed. The variants are in order of importance, the most important first.
#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    /// The fleet would buy this many servers, but for its [`Hindrance`].
    Hindered(usize),
    SoldOut,
    AtMax,
    /// The fleet will buy this many more servers as its allowance returns.
    Paced(usize),
    /// No server type of any fleet could hold a workload with these needs.
    TooLarge(Needs),
}

impl Obstacle {
    fn rank(&self) -> u8 {
        match self {
            Self::Hindered(_) => 0,
            Self::SoldOut => 1,
            Self::AtMax => 2,
            Self::Paced(_) => 3,
            Self::TooLarge(_) => 4,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outlook {
    Coming,
    Blocked,
    TooLarge,
}

/// Plans for one fleet. `fleet` is an index into the world's fleets.
pub fn plan(world: &World, fleet: usize) -> Plan {
    let (packing, own) = (Packing::of(world, &[]), &world.fleets[fleet]);
    let (mut plan, mut wished) = (Plan::default(), 0);
    for bin in packing.bins.iter().filter(|bin| bin.fleet == Some(fleet)) {
        match bin.origin {
            Origin::Machine(machine) if machine.standing == Standing::Retiring && bin.is_needed => {
                plan.reopen.extend(machine.node.clone());
            }
            Origin::Bought(offering) => plan.buy.push(offering.clone()),
            Origin::Blocked => wished += 1,
            Origin::Machine(_) => {}
        }
    }
    let deferred = plan.buy.len().saturating_sub(own.allowance);
    plan.buy.truncate(own.allowance);
    let met = packing.obstacles.iter().filter(|(index, _)| *index == fleet).map(|(_, obstacle)| obstacle.clone());
    let more =
        [(wished > 0).then_some(Obstacle::Hindered(wished)), (deferred > 0).then_some(Obstacle::Paced(deferred))];
    plan.obstacle = met.chain(more.into_iter().flatten()).min_by_key(Obstacle::rank);
    if own.is_active && plan.buy.is_empty() && plan.reopen.is_empty() {
        (plan.retire, plan.next_release) = release::choose(world, fleet, &packing);
        plan.surplus = surplus::choose(own);
    }
    Plan { outlook: packing.outlook, ..plan }
}
