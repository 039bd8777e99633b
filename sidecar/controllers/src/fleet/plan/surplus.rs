//! Finds the nodes that are worth emptying of sleeping sandboxes. One that woke there would keep the server for
//! another hour, and one that slept on would keep it for good.

use super::world::{Fleet, Machine, Standing};
use davit_shared::model::id::Id;
use davit_shared::model::record::Amounts;

/// Goes through the nodes in the order in which placement fills them, and keeps enough for the fleet's whole load. Of the
/// rest, those that are at most half full are surplus.
pub fn choose(fleet: &Fleet) -> Vec<Id> {
    let mut open: Vec<_> = fleet.machines.iter().filter(|machine| machine.standing == Standing::Open).collect();
    open.sort_by_key(|machine| (machine.is_outdated, machine.precedence));
    let (mut kept, mut surplus) = (Amounts::default(), Vec::new());
    for (index, machine) in open.into_iter().enumerate() {
        if index < fleet.nodes.min as usize || !exceeds(kept, fleet.load) {
            kept = [kept, machine.total].into_iter().sum();
        } else if is_half_empty(machine) {
            surplus.extend(machine.node.clone());
        }
    }
    surplus
}

fn exceeds(capacity: Amounts, load: Amounts) -> bool {
    capacity.slots > load.slots
        && capacity.millicores > load.millicores
        && capacity.mib > load.mib
        && capacity.disk >= load.disk
}

fn is_half_empty(Machine { total, candidate, .. }: &Machine) -> bool {
    let free = candidate.free;
    [(free.slots, total.slots), (free.millicores, total.millicores), (free.mib, total.mib)]
        .into_iter()
        .all(|(free, total)| free >= total.div_ceil(2))
}
