//! The largest workloads go first, each into the first bin with free capacity: open nodes, then booting nodes,
//! then nodes that are being drained, and only then a new server.

use super::world::{Fleet, Machine, Standing, World};
use super::{Obstacle, Outlook, sizing};
use crate::fleet::state::Offering;
use davit_shared::model::record::Precedence;
use davit_shared::model::spec::{Constraints, NodeSelector, Resources};
use davit_shared::policy::fit::{Candidate, Needs};
use std::cmp::Reverse;
use std::collections::BTreeMap;

#[derive(Clone, Copy)]
pub enum Origin<'a> {
    Machine(&'a Machine),
    Bought(&'a Offering),
    /// A server that would be bought, were its fleet not hindered.
    Blocked,
}

#[derive(Clone)]
pub struct Bin<'a> {
    pub origin: Origin<'a>,
    /// An index into the world's fleets.
    pub fleet: Option<usize>,
    pub is_needed: bool,
    /// Whether a workload that is waiting now would go in this bin.
    pub is_awaited: bool,
    candidate: Candidate,
    is_vacant: bool,
}

impl<'a> Bin<'a> {
    fn of_machine(machine: &'a Machine, fleet: Option<usize>) -> Self {
        Self {
            origin: Origin::Machine(machine),
            fleet,
            is_needed: false,
            is_awaited: false,
            candidate: machine.candidate.clone(),
            is_vacant: machine.is_vacant,
        }
    }

    fn of_offering(offering: &'a Offering, index: usize, fleet: &'a Fleet) -> Self {
        Self {
            origin: if fleet.hindrance.is_some() { Origin::Blocked } else { Origin::Bought(offering) },
            fleet: Some(index),
            is_needed: true,
            is_awaited: false,
            candidate: fleet.candidate_for(offering),
            is_vacant: true,
        }
    }

    fn standing(&self) -> Option<Standing> {
        match self.origin {
            Origin::Machine(machine) => Some(machine.standing),
            _ => None,
        }
    }

    /// The order in which placement fills nodes: the user's own, fullest first, and then servers by their precedence.
    /// Servers that are booting are filled as they were when they were chosen.
    fn rank(&self) -> (bool, bool, bool, Precedence, u32) {
        match self.origin {
            Origin::Machine(machine) if machine.standing == Standing::Booting => Default::default(),
            Origin::Machine(machine) if self.fleet.is_some() => {
                (true, machine.is_outdated, self.is_vacant, machine.precedence, 0)
            }
            _ => (false, false, self.is_vacant, Precedence::default(), self.candidate.free.mib),
        }
    }

    fn is_wished(&self) -> bool {
        matches!(self.origin, Origin::Blocked)
    }

    /// Whether the bin can take work with no server bought and no drain called off.
    fn is_at_hand(&self) -> bool {
        matches!(self.standing(), Some(Standing::Open | Standing::Booting))
    }

    fn is_usable(&self) -> bool {
        !matches!(self.standing(), Some(Standing::Closed | Standing::Lost))
    }

    /// How many workloads with these `needs` the bin could take.
    fn holds(&self, needs: &Needs) -> u32 {
        if self.is_usable() { self.candidate.holds(needs) } else { 0 }
    }

    /// Puts up to `count` workloads in the bin, and returns how many it took.
    fn take(&mut self, needs: &Needs, count: u32) -> u32 {
        let taken = if self.is_usable() { self.candidate.take(needs, count) } else { 0 };
        if taken > 0 {
            (self.is_needed, self.is_vacant) = (true, false);
        }
        taken
    }
}

pub struct Packing<'a> {
    world: &'a World,
    pub bins: Vec<Bin<'a>>,
    /// How many workloads find no place on an open or booting node, plus how many nodes `min` and `standby` lack.
    pub shortfall: u32,
    /// The obstacles, each with the index of the fleet that met it.
    pub obstacles: Vec<(usize, Obstacle)>,
    pub outlook: BTreeMap<String, Outlook>,
}

impl<'a> Packing<'a> {
    /// Packs the world as it would be with the `gone` machines released, and their pool members needing another place.
    pub fn of(world: &'a World, gone: &[&'a Machine]) -> Self {
        let bought = world.fleets.iter().enumerate();
        let bought = bought.flat_map(|(index, fleet)| fleet.within_max().map(move |machine| (machine, Some(index))));
        let mut bins: Vec<_> = (bought.chain(world.others.iter().map(|machine| (machine, None))))
            .filter(|(machine, _)| !gone.iter().any(|gone| gone.node == machine.node))
            .map(|(machine, fleet)| Bin::of_machine(machine, fleet))
            .collect();
        bins.sort_by_key(|bin| (bin.standing(), bin.rank()));
        let mut packing = Self { world, bins, shortfall: 0, obstacles: Vec::new(), outlook: BTreeMap::new() };

        let waiting = world.demand.iter().map(|waiting| (&waiting.needs, waiting.count, Some(&waiting.queue)));
        let moving = gone.iter().flat_map(|machine| &machine.members).map(|needs| (needs, 1, None));
        let mut wanted: Vec<_> = waiting.chain(moving).collect();
        wanted.sort_by_key(|(needs, _, queue)| (Reverse((needs.mib, needs.millicores)), *queue));
        let work: Vec<_> = wanted.iter().map(|(needs, count, _)| (*needs, *count)).collect();
        for (index, (needs, count, queue)) in wanted.into_iter().enumerate() {
            let outlook = packing.place(needs, count, &work[index + 1..]);
            packing.outlook.extend(queue.cloned().zip(outlook));
        }
        packing.bins.iter_mut().for_each(|bin| bin.is_awaited = bin.is_needed);
        for (index, fleet) in world.fleets.iter().enumerate().filter(|(_, fleet)| fleet.is_active) {
            packing.place(&packing.spare_slot(index), fleet.scale.spare_slots, &[]);
            packing.keep(index, fleet.nodes.standby, |bin| bin.is_vacant && bin.is_usable());
            packing.keep(index, fleet.nodes.min, |bin| bin.standing() != Some(Standing::Lost));
        }
        packing
    }

    /// Places `count` workloads and returns their outlook, or `None` if open nodes have capacity for them all.
    /// `later` is the work that will be placed next.
    fn place(&mut self, needs: &Needs, mut count: u32, later: &[(&Needs, u32)]) -> Option<Outlook> {
        let mut outlook = None;
        self.shortfall += count;
        for wishing in [false, true] {
            let mut next = 0;
            while count > 0 && (next < self.bins.len() || self.buy((needs, count), later, wishing, |_| true)) {
                let bin = &mut self.bins[next];
                let taken = if bin.is_wished() == wishing { bin.take(needs, count) } else { 0 };
                if taken > 0 && bin.standing() != Some(Standing::Open) {
                    outlook = Some(if wishing { Outlook::Blocked } else { Outlook::Coming });
                }
                self.shortfall -= if bin.is_at_hand() { taken } else { 0 };
                (count, next) = (count - taken, next + 1);
            }
        }
        if count > 0 { self.note_obstacles(needs, |_| true) } else { outlook }
    }

    /// The fleet's offerings that could hold a workload with these `needs`, each in a new bin.
    fn candidates(&self, index: usize, needs: &Needs) -> impl Iterator<Item = (&'a Offering, Bin<'a>)> {
        let fleet = &self.world.fleets[index];
        let bins = fleet.offerings.iter().map(move |offering| (offering, Bin::of_offering(offering, index, fleet)));
        bins.filter(|(_, bin)| bin.holds(needs) > 0)
    }

    /// How many servers this packing has added to the fleet.
    fn added(&self, index: usize) -> usize {
        self.bins.iter().filter(|bin| bin.fleet == Some(index) && bin.standing().is_none()).count()
    }

    /// How many more servers the fleet's `max` allows.
    fn places_left(&self, index: usize) -> usize {
        let fleet = &self.world.fleets[index];
        (fleet.nodes.max.saturating_sub(fleet.held) as usize).saturating_sub(self.added(index))
    }

    /// The first of the fleets `asked` that can supply a bin for the workload, and its first offering that would do.
    fn supplier(&self, needs: &Needs, wishing: bool, asked: impl Fn(usize) -> bool) -> Option<(usize, &'a Offering)> {
        self.world.fleets.iter().enumerate().find_map(|(index, fleet)| {
            let may = asked(index) && fleet.hindrance.is_some() == wishing && self.places_left(index) > 0;
            let mut offerings = self.candidates(index, needs).map(|(offering, _)| offering);
            Some((index, offerings.find(|offering| may && !fleet.sold_out.contains(&offering.key()))?))
        })
    }

    /// Adds bins for work that the others have no capacity for. Returns false if no fleet that is `asked` can supply one.
    fn buy(
        &mut self,
        work: (&Needs, u32),
        later: &[(&Needs, u32)],
        wishing: bool,
        asked: impl Fn(usize) -> bool,
    ) -> bool {
        let Some((index, first)) = self.supplier(work.0, wishing, &asked) else { return false };
        let fleet = &self.world.fleets[index];
        let offerings = match fleet.is_by_size {
            true => {
                let mut all = self.unplaced(later);
                all.retain(|(needs, _)| self.supplier(needs, wishing, &asked).is_some_and(|(its, _)| its == index));
                all.insert(0, work);
                // The same servers must not be replaced twice in one plan, and a server that stands by replaces none.
                let may_replace = self.added(index) == 0 && *work.0 != Needs::default();
                sizing::choose(fleet, &all, self.places_left(index), may_replace)
            }
            false => vec![first],
        };
        self.bins.extend(offerings.iter().map(|offering| Bin::of_offering(offering, index, fleet)));
        !offerings.is_empty()
    }

    /// The part of `work` that the bins so far have no capacity for.
    fn unplaced<'w>(&self, work: &[(&'w Needs, u32)]) -> Vec<(&'w Needs, u32)> {
        let mut bins = self.bins.clone();
        let left = |(needs, count): &(&'w Needs, u32)| {
            (*needs, bins.iter_mut().fold(*count, |left, bin| left - bin.take(needs, left)))
        };
        work.iter().map(left).filter(|(_, left)| *left > 0).collect()
    }

    /// Notes why none of the fleets `asked` can supply a bin. Returns `None` if the workload selects none of them.
    fn note_obstacles(&mut self, needs: &Needs, asked: impl Fn(usize) -> bool) -> Option<Outlook> {
        let fleets = self.world.fleets.iter().enumerate();
        let selected = fleets.filter(|(index, fleet)| {
            asked(*index) && needs.constraints.selector.admits(Some(&fleet.name), &fleet.labels)
        });
        let (able, unable): (Vec<_>, Vec<_>) =
            selected.map(|(index, _)| index).partition(|index| self.candidates(*index, needs).next().is_some());
        if able.is_empty() {
            self.obstacles.extend(unable.iter().map(|index| (*index, Obstacle::TooLarge(needs.clone()))));
            return unable.first().map(|_| Outlook::TooLarge);
        }
        for index in able {
            self.obstacles
                .push((index, if self.places_left(index) == 0 { Obstacle::AtMax } else { Obstacle::SoldOut }));
        }
        Some(Outlook::Blocked)
    }

    /// The needs of a spare slot: the average size on the fleet's nodes, since a slot with no memory beside
    /// it is of no use.
    fn spare_slot(&self, index: usize) -> Needs {
        let (fleet, default) = (&self.world.fleets[index], Resources::default().shape());
        let selector = NodeSelector { fleet: fleet.name.parse().ok(), ..NodeSelector::default() };
        Needs {
            millicores: fleet.load.millicores.checked_div(fleet.load.slots).unwrap_or(default.millicores),
            mib: fleet.load.mib.checked_div(fleet.load.slots).unwrap_or(default.mib),
            disk: 0,
            constraints: Constraints { selector, ..Constraints::default() },
        }
    }

    /// Sees to it that the fleet has `wanted` nodes for which `counts` is true.
    fn keep(&mut self, index: usize, wanted: u32, counts: impl Fn(&Bin<'_>) -> bool) {
        let mut found: Vec<_> = self.bins.iter_mut().filter(|bin| bin.fleet == Some(index) && counts(bin)).collect();
        let is_leaving = |bin: &Bin<'_>| bin.standing() == Some(Standing::Retiring);
        let at_hand = found.iter().filter(|bin| bin.standing().is_some() && !is_leaving(bin)).count() as u32;
        found.sort_by_key(|bin| is_leaving(bin) && !bin.is_needed);
        found.iter_mut().take(wanted as usize).for_each(|bin| bin.is_needed = true);
        let missing = wanted.saturating_sub(found.len() as u32);
        self.shortfall += wanted.saturating_sub(at_hand);
        let (any, is_hindered) = (Needs::default(), self.world.fleets[index].hindrance.is_some());
        if !(0..missing).all(|_| self.buy((&any, 1), &[], is_hindered, |asked| asked == index)) {
            self.note_obstacles(&any, |asked| asked == index);
        }
    }
}
