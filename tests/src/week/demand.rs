use super::HOUR;
use davit_shared::model::record::Amounts;
use davit_shared::model::spec::Shape;
use fastrand::Rng;
use std::collections::VecDeque;
use std::f64::consts::{PI, TAU};

const DAY: u32 = 24 * HOUR;
const LONGEST_LIFE: u32 = 4 * HOUR;
const SMALL: Shape = Shape { millicores: 250, mib: 512 };
const USUAL: Shape = Shape { millicores: 500, mib: 1024 };
const LARGE: Shape = Shape { millicores: 1000, mib: 4096 };

/// One sandbox of the demand. Its times are in seconds.
#[derive(Clone, Copy)]
pub struct Sandbox {
    pub arrives: u32,
    pub lives: u32,
    pub shape: Shape,
}

/// A steady stream that follows the day and the week, and a burst of 20 to 200 about every three hours.
pub fn generate(seed: u64, seconds: u32) -> Vec<Sandbox> {
    let (mut rng, mut work) = (Rng::with_seed(seed), Vec::new());
    for second in 0..seconds {
        let daylight = (PI * f64::from(second % DAY) / f64::from(DAY)).sin().powi(4);
        let per_minute = 0.1 + daylight * if second / DAY % 7 < 5 { 4.0 } else { 1.0 };
        if rng.f64() < per_minute / 60.0 {
            work.push(sandbox(&mut rng, second, 600.0, 1.0));
        }
        if rng.u32(..3 * HOUR) == 0 {
            for _ in 0..rng.u32(20..=200) {
                let arrives = second + rng.u32(..120);
                work.push(sandbox(&mut rng, arrives, 900.0, 0.5));
            }
        }
    }
    work.sort_by_key(|sandbox| sandbox.arrives);
    work
}

/// A random sandbox, whose lifetime is log-normal.
fn sandbox(rng: &mut Rng, arrives: u32, median: f64, sigma: f64) -> Sandbox {
    let normal = (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (TAU * rng.f64()).cos();
    let shape = match rng.u32(..10) {
        0..3 => SMALL,
        3..9 => USUAL,
        _ => LARGE,
    };
    Sandbox { arrives, lives: ((median * (sigma * normal).exp()) as u32).clamp(1, LONGEST_LIFE), shape }
}

/// The fewest server hours that could have run every sandbox from its arrival: with the future known, boots that take
/// no time, and work that can be split between nodes and moved freely. Buying an hour only at the moment when it is
/// needed is then the best that can be done.
pub fn lower_bound(work: &[Sandbox], node: Amounts) -> usize {
    let edges =
        |sandbox: &Sandbox| [(sandbox.arrives, 1, sandbox.shape), (sandbox.arrives + sandbox.lives, -1, sandbox.shape)];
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
