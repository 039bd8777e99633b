//! Chooses the servers that a fleet by size buys.

use super::mix::{self, Choice};
use super::world::{Fleet, Standing};
use crate::fleet::state::{Offering, price_of_memory};
use davit_shared::model::record::Amounts;
use davit_shared::policy::fit::Needs;
use std::cmp::Reverse;
use std::collections::BTreeSet;

/// Up to `most` servers for `work`, which has the largest first. With `may_replace`, a larger server is chosen if it
/// would save more on the fleet's others than it costs.
pub fn choose<'a>(fleet: &'a Fleet, work: &[(&Needs, u32)], most: usize, may_replace: bool) -> Vec<&'a Offering> {
    let regions: BTreeSet<_> =
        work.iter().filter_map(|(needs, _)| Some(needs.constraints.region.as_ref()?.as_str())).collect();
    let mut seen = BTreeSet::new();
    // A type's first location is its cheapest, so another is of use only to work that names it.
    let offerings: Vec<_> = (fleet.offerings.iter().filter(|offering| !fleet.sold_out.contains(&offering.key())))
        .filter(|offering| {
            seen.insert((&offering.server_type, offering.arch)) || regions.contains(offering.location.as_str())
        })
        .collect();
    let choice =
        |offering: &&Offering| Choice { candidate: fleet.candidate_for(offering), price: offering.price_per_hour };
    let choices: Vec<_> = offerings.iter().map(choice).collect();
    let mix: Vec<_> = mix::cheapest(&choices, work, most).into_iter().map(|chosen| offerings[chosen]).collect();
    if !may_replace {
        return mix;
    }

    // Load that grows slowly would otherwise be met with one small server after another, each expensive for its size.
    let price: f64 = mix.iter().map(|offering| offering.price_per_hour).sum();
    let net_price = |offering: &'a Offering| Some((offering.price_per_hour - saving(fleet, offering, work)?, offering));
    let best = offerings.into_iter().filter_map(net_price).min_by(|(a, _), (b, _)| a.total_cmp(b));
    best.filter(|(net, _)| *net < price - 1e-9).map_or(mix, |(_, offering)| vec![offering])
}

/// The hourly price of the more expensive servers whose place this one could take, beside holding all the work. Placement
/// prefers it to those, so they empty. `None` if it cannot hold the work.
fn saving(fleet: &Fleet, offering: &Offering, work: &[(&Needs, u32)]) -> Option<f64> {
    let mut server = fleet.candidate_for(offering);
    work.iter().all(|(needs, count)| server.take(needs, *count) == *count).then_some(())?;
    let own_price = price_of_memory(offering.price_per_hour, offering.size);
    let mut expensive: Vec<_> = (fleet.machines.iter())
        .filter(|machine| {
            matches!(machine.standing, Standing::Open | Standing::Booting) && machine.precedence.price > own_price
        })
        .collect();
    expensive.sort_by_key(|machine| Reverse(machine.precedence));
    let mut saving = 0.0;
    for machine in expensive {
        // A server that is booting was bought for work that is waiting, so it counts as full, with one workload.
        let total = machine.total;
        let free = match machine.standing {
            Standing::Booting => Amounts { slots: total.slots.saturating_sub(1), ..Amounts::default() },
            _ => machine.candidate.free,
        };
        let load = Needs {
            millicores: total.millicores.saturating_sub(free.millicores),
            mib: total.mib.saturating_sub(free.mib),
            ..Needs::default()
        };
        let slots = total.slots.saturating_sub(free.slots);
        if slots > 0 && server.free.slots >= slots && server.take(&load, 1) == 1 {
            server.free.slots -= slots - 1;
            saving += machine.price_per_hour;
        }
    }
    Some(saving)
}
