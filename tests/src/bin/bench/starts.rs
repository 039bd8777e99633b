//! One cold start and fifty, beside bare Docker and Nomad on the same node; and what holding fifty costs in memory.

use crate::nomad::Nomad;
use crate::{Bare, Spread, WARM_UP, contest, millis, start, timed};
use davit_shared::model::id::random_secret;
use davit_tests::stack::{Stack, web};
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use serde_json::json;
use std::cell::RefCell;

const SINGLES: usize = 31;
const BURSTS: usize = 5;
const BURST: usize = 50;
/// Bare Docker starts as many containers at once as Davit does on one node.
const BARE_AT_ONCE: usize = 8;
const DOCKER_RATIO: f64 = 1.1;

pub fn proportional_mib(smaps: &str) -> f64 {
    smaps.split("\nPss:").nth(1).unwrap().split_whitespace().next().unwrap().parse::<f64>().unwrap() / 1024.0
}

fn report(name: &str, [ours, docker, nomad]: [Spread; 3], target: f64) -> bool {
    let (ratio, speed_up) = (ours.median / docker.median, nomad.median / ours.median);
    row!("| {name}, beside Docker | {ours} | {docker} | {ratio:.2} times | at most {DOCKER_RATIO} |");
    row!("| {name}, beside Nomad | {ours} | {nomad} | {speed_up:.1} times faster | at least {target} |");
    ratio <= DOCKER_RATIO && speed_up >= target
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
    let mut met = report("Cold start", contest(WARM_UP, SINGLES, async |turn| millis(single(turn).await)).await, 3.0);

    let names: Vec<_> = (0..BURST).map(|index| format!("burst-{index}")).collect();
    let burst = async |turn| match turn {
        0 => {
            let took = timed(join_all(names.iter().map(async |name| stack.put(name, &spec).await.succeeded()))).await.1;
            let smaps = std::fs::read_to_string(format!("/proc/{}/smaps_rollup", stack.sidecar.id())).unwrap();
            memory.borrow_mut()[0].push(proportional_mib(&smaps));
            join_all(names.iter().map(|name| stack.delete(name))).await;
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
    met &= report("50 cold starts at once", contest(0, BURSTS, async |turn| millis(burst(turn).await)).await, 2.0);

    let [ours, theirs] = memory.take().map(|samples| Spread::of(samples).median);
    let share = ours / theirs;
    row!(
        "| Sidecar's memory with 50 containers, beside Nomad's agent | {ours:.0} MiB | {theirs:.0} MiB | {share:.2} times | at most 0.33 |"
    );
    met && share <= 1.0 / 3.0
}
