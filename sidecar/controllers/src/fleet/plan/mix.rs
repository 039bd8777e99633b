//! Finds the cheapest servers that hold some work.
//!
//! This is bin packing, so no quick search is sure to find the best. A beam search adds one server at a time, fills it
//! with the largest workloads first, and goes on from the few mixes that promise to cost least.

use davit_shared::policy::fit::{Candidate, Needs};
use std::collections::BTreeSet;

const BEAM_WIDTH: usize = 8;

/// A server that could be bought.
pub struct Choice {
    pub candidate: Candidate,
    pub price: f64,
}

/// What one workload takes at best, if it shares a server only with its like.
struct Share {
    price: f64,
    servers: f64,
}

#[derive(Clone, Default)]
struct Mix {
    /// Indexes into the choices.
    servers: Vec<usize>,
    price: f64,
    /// How many of each workload have no place yet.
    left: Vec<u32>,
}

impl Mix {
    /// `None` if the server would hold nothing.
    fn with(&self, index: usize, choice: &Choice, work: &[(&Needs, u32)]) -> Option<Self> {
        let mut server = choice.candidate.clone();
        let after =
            |((needs, _), left): (&(&Needs, u32), &u32)| if *left == 0 { 0 } else { left - server.take(needs, *left) };
        let left: Vec<_> = work.iter().zip(&self.left).map(after).collect();
        let servers = || self.servers.iter().copied().chain([index]).collect();
        (left != self.left).then(|| Self { servers: servers(), price: self.price + choice.price, left })
    }

    fn is_complete(&self) -> bool {
        self.left.iter().all(|left| *left == 0)
    }

    /// How many servers past `most` the mix would need in the end, and then what it would cost. Lower is better.
    fn outlook(&self, shares: &[Share], most: usize) -> (f64, f64) {
        let rest = |of: fn(&Share) -> f64| {
            shares.iter().zip(&self.left).map(|(it, left)| of(it) * f64::from(*left)).sum::<f64>()
        };
        let excess = rest(|share| share.servers) - (most - self.servers.len()) as f64;
        (if excess > 1e-9 { excess } else { 0.0 }, self.price + rest(|share| share.price))
    }
}

fn share(needs: &Needs, choices: &[Choice]) -> Share {
    let each = |of: fn(&Choice) -> f64| {
        let shares = choices.iter().map(|choice| of(choice) / f64::from(choice.candidate.holds(needs)));
        shares.fold(f64::INFINITY, f64::min)
    };
    Share { price: each(|choice| choice.price), servers: each(|_| 1.0) }
}

/// Returns up to `most` servers, as indexes into `choices`, in the order in which they are filled. If that many cannot hold
/// all the work, they hold as much as they can. `work` has the largest first, and each fits some choice. Between equal
/// prices, fewer servers win, and then earlier choices.
pub fn cheapest(choices: &[Choice], work: &[(&Needs, u32)], most: usize) -> Vec<usize> {
    let shares: Vec<_> = work.iter().map(|(needs, _)| share(needs, choices)).collect();
    let mut beam = vec![Mix { left: work.iter().map(|(_, count)| *count).collect(), ..Mix::default() }];
    let mut best: Option<Mix> = None;
    for _ in 0..most {
        let mut unfinished = Vec::new();
        for mix in &beam {
            for next in choices.iter().enumerate().filter_map(|(index, choice)| mix.with(index, choice, work)) {
                match best.as_ref().is_none_or(|best| next.price < best.price - 1e-9) {
                    true if next.is_complete() => best = Some(next),
                    true => unfinished.push((next.outlook(&shares, most), next)),
                    false => {}
                }
            }
        }
        unfinished.sort_by(|(a, _), (b, _)| a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1)));
        let mut seen = BTreeSet::new();
        beam = unfinished
            .into_iter()
            .map(|(_, mix)| mix)
            .filter(|mix| seen.insert(mix.left.clone()))
            .take(BEAM_WIDTH)
            .collect();
    }
    best.or(beam.into_iter().next()).map(|mix| mix.servers).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use davit_shared::model::record::Amounts;

    /// Small, medium and large servers, whose memory costs less as they grow.
    fn choices() -> Vec<Choice> {
        let choice = |(cores, mib, price): (u32, u32, f64)| {
            let free = Amounts { slots: 100, millicores: cores * 1000, mib, disk: 0 };
            Choice { candidate: Candidate { free, ..Candidate::default() }, price }
        };
        [(2, 3584, 6.0), (4, 7424, 10.0), (8, 15_104, 16.0)].map(choice).into()
    }

    fn needs(millicores: u32, mib: u32) -> Needs {
        Needs { millicores, mib, ..Needs::default() }
    }

    #[test]
    fn the_rest_goes_on_a_small_server_unless_one_larger_costs_less_or_the_places_run_out() {
        for (count, most, expected) in [
            (1, 9, vec![0]),
            (4, 9, vec![1]),
            (8, 9, vec![2]),
            (17, 9, vec![2, 0]),
            (20, 9, vec![2, 1]),
            (43, 2, vec![2, 2]),
            (1, 0, vec![]),
        ] {
            let mut mix = cheapest(&choices(), &[(&needs(100, 1024), count)], most);
            mix.sort_by(|a, b| b.cmp(a));
            assert_eq!(mix, expected, "{count} in {most}");
        }
        let mut dear = choices();
        dear[2].price = 100.0;
        assert_eq!(cheapest(&dear, &[(&needs(100, 1024), 14)], 9), [1, 1]);
        assert_eq!(cheapest(&dear, &[(&needs(100, 1024), 14)], 1), [2]);
    }

    /// The lowest price, by trying every way to share the workloads out among servers.
    fn lowest_price(choices: &[Choice], work: &[Needs]) -> f64 {
        let members = |set: usize| work.iter().enumerate().filter(move |(index, _)| set >> index & 1 == 1);
        let alone = |set: usize| {
            let holds = |choice: &&Choice| {
                let mut server = choice.candidate.clone();
                members(set).all(|(_, needs)| server.take(needs, 1) == 1)
            };
            choices.iter().filter(holds).map(|choice| choice.price).fold(f64::INFINITY, f64::min)
        };
        let mut lowest = vec![0.0];
        for set in 1..1usize << work.len() {
            let parts = (1..set).filter(|part| part & set == *part);
            lowest.push(parts.map(|part| lowest[part] + lowest[set - part]).fold(alone(set), f64::min));
        }
        lowest[lowest.len() - 1]
    }

    #[test]
    fn a_mix_holds_all_the_work_and_costs_little_more_than_the_best_there_is() {
        let (mut rng, choices, mut paid, mut lowest) = (fastrand::Rng::with_seed(3), choices(), 0.0, 0.0);
        for _ in 0..200 {
            let mut work: Vec<_> =
                (0..rng.usize(1..8)).map(|_| needs(rng.u32(1..12) * 250, rng.u32(1..16) * 512)).collect();
            work.sort_by_key(|needs| std::cmp::Reverse((needs.mib, needs.millicores)));
            let mix = cheapest(&choices, &work.iter().map(|needs| (needs, 1)).collect::<Vec<_>>(), 20);
            let mut servers: Vec<_> = mix.iter().map(|index| choices[*index].candidate.clone()).collect();
            assert!(work.iter().all(|needs| servers.iter_mut().any(|server| server.take(needs, 1) == 1)));
            paid += mix.iter().map(|index| choices[*index].price).sum::<f64>();
            lowest += lowest_price(&choices, &work);
        }
        assert!(paid >= lowest && paid <= lowest * 1.02, "{paid} beside {lowest}");
    }
}
