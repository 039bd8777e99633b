//! Lets a simulation decide the time and the random numbers on its own thread, so that a seed replays exactly.
//!
//! Only the tests turn the `simulation` feature on. A released binary and the Worker have none of this.

use crate::model::time::Moment;
use std::cell::OnceCell;

thread_local! {
    static CLOCK: OnceCell<Box<dyn Fn() -> Moment>> = const { OnceCell::new() };
}

/// From now on, this thread's ids, keys and jitter follow from `seed`, and [`Moment::now`] reads `clock`.
pub fn begin(seed: u64, clock: impl Fn() -> Moment + 'static) {
    fastrand::seed(seed);
    assert!(CLOCK.with(|cell| cell.set(Box::new(clock))).is_ok(), "a thread runs one simulation");
}

pub fn is_running() -> bool {
    CLOCK.with(|cell| cell.get().is_some())
}

pub(crate) fn now() -> Option<Moment> {
    CLOCK.with(|cell| cell.get().map(|clock| clock()))
}
