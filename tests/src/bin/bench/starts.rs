//! One cold start and fifty, beside bare Docker and Nomad on the same node; and what holding fifty costs in memory.

use crate::nomad::Nomad;
use crate::{Bare, Spread, WARM_UP, contest, millis, rest, start, timed};
use davit_shared::model::id::random_secret;
use davit_tests::lab::image;
use davit_tests::stack::{Stack, web};
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use serde_json::json;
use std::cell::{OnceCell, RefCell};
use std::time::Duration;
use tokio::time::sleep;

const SINGLES: usize = 31;
const FEW: usize = 11;
const BURSTS: usize = 5;
const BURST: usize = 50;
/// Bare Docker starts as many containers at once as Davit does on one node.
const BARE_AT_ONCE: usize = 8;

pub fn proportional_mib(smaps: &str) -> f64 {
    smaps.split("\nPss:").nth(1).unwrap().split_whitespace().next().unwrap().parse::<f64>().unwrap() / 1024.0
}

fn report(name: &str, [ours, docker, nomad]: [Spread; 3], docker_ratio: f64, target: f64) -> bool {
    let (ratio, speed_up) = (ours.median / docker.median, nomad.median / ours.median);
    row!("| {name}, beside Docker | {ours} | {docker} | {ratio:.2} times | at most {docker_ratio} |");
    row!("| {name}, beside Nomad | {ours} | {nomad} | {speed_up:.1} times faster | at least {target} |");
    ratio <= docker_ratio && speed_up >= target
}

/// What a start costs where no spare network helps. These rows have no target.
async fn without_spares(stack: &Stack, bare: &Bare) {
    let (spec, no_init) = (web(json!({})), web(json!({"init": false})));
    stack.put("again", &spec).await.succeeded();
    let measure = async |turn| match turn {
        0 => start(stack, &no_init).await,
        1 => bare.cold_start(stack).await,
        _ => {
            let (started, took) = timed(stack.act("again", "start")).await;
            assert_eq!(stack.fetch(&started.succeeded()).await.unwrap(), image::PAGE);
            stack.act("again", "stop").await.succeeded();
            sleep(Duration::from_millis(300)).await;
            took
        }
    };
    stack.act("again", "stop").await.succeeded();
    rest(stack).await;
    let [own, docker, again] = contest(1, FEW, async |turn| millis(measure(turn).await)).await;
    stack.delete("again").await;
    for (name, ours) in
        [("Cold start with no spare network", own), ("Start of a stopped sandbox that had a spare", again)]
    {
        row!("| {name}, beside Docker | {ours} | {docker} | {:.2} times | |", ours.median / docker.median);
    }
}

pub async fn beside_docker_and_nomad(stack: &mut Stack, bare: &Bare) -> bool {
    stack.restart_sidecar(&[("DAVIT_LOG", "warn")]);
    let (stack, spec, memory) = (&*stack, web(json!({})), RefCell::new([Vec::new(), Vec::new()]));
    let (nomad, others) = (Nomad::start(stack).await, stack.nodes[0].containers().await.len());
    let by_nomad = async |count| {
        let name = random_secret();
        let took = nomad.run(&name, count).await;
        memory.borrow_mut()[1].extend((count == BURST).then(|| nomad.memory_mib()));
        nomad.purge(&name, others).await;
        took
    };
    let single = async |turn| match turn {
        0 => start(stack, &spec).await,
        1 => bare.cold_start(stack).await,
        _ => by_nomad(1).await,
    };
    let mut met =
        report("Cold start", contest(WARM_UP, SINGLES, async |turn| millis(single(turn).await)).await, 0.65, 3.0);

    without_spares(stack, bare).await;

    let names: Vec<_> = (0..BURST).map(|index| format!("burst-{index}")).collect();
    let first_burst = OnceCell::new();
    let burst = async |turn| match turn {
        0 => {
            let took = timed(join_all(names.iter().map(async |name| stack.put(name, &spec).await.succeeded()))).await.1;
            first_burst.get_or_init(|| millis(took));
            let smaps = std::fs::read_to_string(format!("/proc/{}/smaps_rollup", stack.sidecar.id())).unwrap();
            memory.borrow_mut()[0].push(proportional_mib(&smaps));
            join_all(names.iter().map(|name| stack.delete(name))).await;
            rest(stack).await;
            took
        }
        1 => {
            let starts = stream::iter(&names).map(|_| bare.start(stack)).buffer_unordered(BARE_AT_ONCE);
            let (started, took) = timed(starts.collect::<Vec<_>>()).await;
            join_all(started.iter().map(|(id, _)| bare.remove(id))).await;
            took
        }
        _ => by_nomad(BURST).await,
    };
    let bursts = contest(0, BURSTS, async |turn| millis(burst(turn).await)).await;
    let (first, docker) = (first_burst.get().unwrap(), &bursts[1]);
    row!(
        "| The first 50 at once, with one spare network | {first:.0} ms | {docker} | {:.2} times | |",
        first / docker.median
    );
    met &= report("50 cold starts at once", bursts, 0.75, 2.0);

    let [ours, theirs] = memory.take().map(|samples| Spread::of(samples).median);
    let share = ours / theirs;
    row!(
        "| Sidecar's memory with 50 containers, beside Nomad's agent | {ours:.0} MiB | {theirs:.0} MiB | {share:.2} times | at most 0.33 |"
    );
    met && share <= 1.0 / 3.0
}
