use super::HOUR;
use davit_shared::model::record::Amounts;
use davit_shared::model::spec::Shape;
use fastrand::Rng;
use std::collections::VecDeque;
use std::f64::consts::{PI, TAU};

const DAY: u32 = 24 * HOUR;
const LONGEST_LIFE: u32 = 4 * HOUR;
pub const LONGEST_RUN: u32 = 8 * HOUR;
const SMALL: Shape = Shape { millicores: 250, mib: 512 };
const USUAL: Shape = Shape { millicores: 500, mib: 1024 };
const LARGE: Shape = Shape { millicores: 1000, mib: 4096 };

/// One stretch of time for which a sandbox runs. Its times are in seconds.
#[derive(Clone, Copy)]
pub struct Run {
    pub sandbox: usize,
    pub arrives: u32,
    pub lives: u32,
    pub shape: Shape,
    /// Whether the sandbox sleeps afterwards, until its next run. Otherwise it is deleted.
    pub sleeps: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Demand {
    /// A steady stream that follows the day and the week, and a burst of 20 to 200 about every three hours.
    Short,
    /// Also, for each 25 of the stream, a sandbox that lives for about a day and sleeps between its runs.
    WithSleepers,
    /// The same, but one in ten of those never sleeps.
    WithAlwaysOn,
}

pub fn generate(demand: Demand, seed: u64, seconds: u32) -> Vec<Run> {
    // The short runs are the same for each kind of demand.
    let (mut rng, mut long_rng, mut work) = (Rng::with_seed(seed), Rng::with_seed(!seed), Vec::new());
    for second in 0..seconds {
        let daylight = (PI * f64::from(second % DAY) / f64::from(DAY)).sin().powi(4);
        let per_second = (0.1 + daylight * if second / DAY % 7 < 5 { 4.0 } else { 1.0 }) / 60.0;
        if rng.f64() < per_second {
            work.push(short_run(&mut rng, work.len(), second, (600.0, 1.0)));
        }
        if rng.u32(..3 * HOUR) == 0 {
            for _ in 0..rng.u32(20..=200) {
                let arrives = second + rng.u32(..120);
                work.push(short_run(&mut rng, work.len(), arrives, (900.0, 0.5)));
            }
        }
        if demand != Demand::Short && long_rng.f64() < per_second / 25.0 {
            let ends = (second + log_normal(&mut long_rng, (DAY.into(), 1.0))).min(seconds);
            let (sandbox, shape) = (work.len(), shape(&mut long_rng));
            let whole = Run { sandbox, arrives: second, lives: ends - second, shape, sleeps: false };
            match demand == Demand::WithAlwaysOn && long_rng.u32(..10) == 0 {
                true => work.push(whole),
                false => work.extend(between_sleeps(&mut long_rng, whole)),
            }
        }
    }
    work.sort_by_key(|run| run.arrives);
    work
}

fn log_normal(rng: &mut Rng, (median, sigma): (f64, f64)) -> u32 {
    let normal = (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (TAU * rng.f64()).cos();
    ((median * (sigma * normal).exp()) as u32).max(1)
}

fn shape(rng: &mut Rng) -> Shape {
    match rng.u32(..10) {
        0..3 => SMALL,
        3..9 => USUAL,
        _ => LARGE,
    }
}

fn short_run(rng: &mut Rng, sandbox: usize, arrives: u32, life: (f64, f64)) -> Run {
    let lives = log_normal(rng, life).min(LONGEST_LIFE);
    Run { sandbox, arrives, lives, shape: shape(rng), sleeps: false }
}

/// Cuts a sandbox's life into runs of about half an hour, with sleeps of about three hours between them.
fn between_sleeps(rng: &mut Rng, whole: Run) -> Vec<Run> {
    let (mut runs, mut arrives, ends) = (Vec::new(), whole.arrives, whole.arrives + whole.lives);
    while arrives < ends {
        let lives = log_normal(rng, (1800.0, 1.0)).min(LONGEST_RUN);
        let wakes = arrives + lives + log_normal(rng, ((3 * HOUR).into(), 1.0));
        runs.push(Run { arrives, lives, sleeps: wakes < ends, ..whole });
        arrives = wakes;
    }
    runs
}

/// The fewest server hours that could have run every sandbox from its arrival: with the future known, boots that take
/// no time, and work that can be split between nodes and moved freely. Buying an hour only at the moment when it is
/// needed is then the best that can be done. A sandbox that sleeps is taken to need no server.
pub fn lower_bound(work: &[Run], node: Amounts) -> usize {
    let edges = |run: &Run| [(run.arrives, 1, run.shape), (run.arrives + run.lives, -1, run.shape)];
    let mut edges: Vec<(u32, i32, Shape)> = work.iter().flat_map(edges).collect();
    edges.sort_by_key(|(at, ..)| *at);
    let (end, mut edges) = (edges.last().map_or(0, |(at, ..)| *at), edges.into_iter().peekable());
    let (mut load, mut paid_until, mut hours) = ([0i32; 3], VecDeque::new(), 0);
    for second in 0..end {
        while let Some((_, sign, Shape { millicores, mib })) = edges.next_if(|(at, ..)| *at <= second) {
            load.iter_mut().zip([1, millicores, mib]).for_each(|(total, amount)| *total += sign * amount as i32);
        }
        let nodes = load
            .iter()
            .zip([node.slots, node.millicores, node.mib])
            .map(|(total, each)| total.unsigned_abs().div_ceil(each));
        let needed = nodes.max().unwrap_or_default() as usize;
        paid_until.retain(|until| *until > second);
        hours += needed.saturating_sub(paid_until.len());
        paid_until.resize(needed.max(paid_until.len()), second + HOUR);
    }
    hours
}
