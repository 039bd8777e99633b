//! What a fleet is billed over simulated weeks, beside the least that hindsight allows.

use davit_tests::hetzner::price_per_hour;
use davit_tests::week::{BY_SIZE, Demand, ONE_TYPE, Replayed, SERVER_TYPE, replay};

const WEEKS: u64 = 5;
const HOURS: u32 = 7 * 24;
const BILLED_RATIO: f64 = 1.15;
const BILLED_RATIO_OF_SHORT_LIVES: f64 = 1.25;
const CALLS_AN_HOUR: usize = 1800;

/// Prints one row, and returns whether its calls are within their target, and its bill within `target` if there is one.
async fn row(name: &str, (spec, demand): (&str, Demand), target: Option<f64>) -> bool {
    let mut weeks = Vec::new();
    for seed in 1..=WEEKS {
        weeks.push(replay(spec, demand, seed, HOURS).await);
    }
    let total = |of: fn(&Replayed) -> usize| weeks.iter().map(of).sum::<usize>();
    let (hours, bound, bill) =
        (total(|it| it.billed_hours), total(|it| it.lower_bound), weeks.iter().map(|it| it.bill));
    let bill: f64 = bill.sum();
    let price = price_per_hour(SERVER_TYPE);
    let each = weeks.iter().map(|week| week.bill / price / week.lower_bound as f64);
    let (ratio, least, most) =
        (bill / price / bound as f64, each.clone().fold(f64::MAX, f64::min), each.fold(0.0, f64::max));
    let mut waits: Vec<_> = weeks.iter().flat_map(|week| week.waits.clone()).collect();
    waits.sort();
    let [median, high, longest] = [50, 95, 100].map(|percent| waits[(waits.len() - 1) * percent / 100]);
    let busiest = weeks.iter().flat_map(|week| week.calls.clone()).max().unwrap();
    let [asleep, waking] =
        [total(|it| it.moves[0]), total(|it| it.moves[1])].map(|it| it * 100 / total(|it| it.wakes).max(1));
    println!(
        "| {name} | {} | {hours} | {bound} | {ratio:.3} ({least:.3} to {most:.3}) | {median} s, {high} s, {longest} s | {asleep}, {waking} | {busiest} |",
        waits.len()
    );
    if let Some(target) = target {
        println!("| Its target | | | | at most {target} | | | under {CALLS_AN_HOUR} |");
    }
    target.is_none_or(|target| ratio <= target) && busiest < CALLS_AN_HOUR
}

pub async fn weeks() -> bool {
    println!("{WEEKS} simulated weeks of bursty demand\n");
    println!(
        "| Demand | Starts | Billed hours | Lower bound | Bill over the bound's | Wait: median, 95%, most | Moves in 100 sleeps: asleep, on waking | Most calls in an hour |"
    );
    println!("| --- | --- | --- | --- | --- | --- | --- | --- |");
    let mut met = row("With sandboxes that sleep", (ONE_TYPE, Demand::WithSleepers), Some(BILLED_RATIO)).await;
    met &= row("Short lives alone", (ONE_TYPE, Demand::Short), Some(BILLED_RATIO_OF_SHORT_LIVES)).await;
    met &= row("With some that never sleep", (ONE_TYPE, Demand::WithAlwaysOn), None).await;
    met &= row("The first, in a fleet by size", (BY_SIZE, Demand::WithSleepers), None).await;
    println!();
    met
}
