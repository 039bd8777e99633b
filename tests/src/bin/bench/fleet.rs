//! What a fleet is billed over simulated weeks, beside the least that hindsight allows.

use davit_tests::week::{BY_SIZE, Demand, ONE_TYPE, Replayed, replay};

const WEEKS: u64 = 5;
const HOURS: u32 = 7 * 24;
const BILLED_RATIO: f64 = 1.15;
const CALLS_AN_HOUR: usize = 1800;

/// Prints one row, and returns the ratio of the bill to the lower bound's, and the most calls in an hour.
async fn row(name: &str, (spec, demand): (&str, Demand), price: &mut Option<f64>) -> (f64, usize) {
    let mut weeks = Vec::new();
    for seed in 1..=WEEKS {
        weeks.push(replay(spec, demand, seed, HOURS).await);
    }
    let total = |of: fn(&Replayed) -> usize| weeks.iter().map(of).sum::<usize>();
    let (hours, bound, bill) =
        (total(|it| it.billed_hours), total(|it| it.lower_bound), weeks.iter().map(|it| it.bill));
    let bill: f64 = bill.sum();
    let price = *price.get_or_insert(bill / hours as f64);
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
    (ratio, busiest)
}

pub async fn weeks() -> bool {
    println!("{WEEKS} simulated weeks of bursty demand\n");
    println!(
        "| Demand | Starts | Billed hours | Lower bound | Bill over the bound's | Wait: median, 95%, most | Moves in 100 sleeps: asleep, on waking | Most calls in an hour |"
    );
    println!("| --- | --- | --- | --- | --- | --- | --- | --- |");
    // The first row's servers are all of the type that the lower bound counts in, so it gives that type's price.
    let price = &mut None;
    let (ratio, busiest) = row("With sandboxes that sleep", (ONE_TYPE, Demand::WithSleepers), price).await;
    println!("| Its target | | | | at most {BILLED_RATIO} | | | under {CALLS_AN_HOUR} |");
    row("Short lives alone", (ONE_TYPE, Demand::Short), price).await;
    row("With some that never sleep", (ONE_TYPE, Demand::WithAlwaysOn), price).await;
    row("The first, in a fleet by size", (BY_SIZE, Demand::WithSleepers), price).await;
    println!();
    ratio <= BILLED_RATIO && busiest < CALLS_AN_HOUR
}
