//! Keeps a sidecar from claiming again the work that it has just left to other sidecars.

use davit_shared::store::{Lane, Limits};
use std::sync::Mutex;
use std::time::Duration;
use tokio::time::Instant;

/// The other sidecars are woken at once, so this pause is enough unless they are full.
const SHORT_PAUSE: Duration = Duration::from_millis(250);

#[derive(Default)]
struct Until {
    resources: Option<Instant>,
    tasks: Option<Instant>,
    deliveries: Option<Instant>,
}

/// For each lane of the queue, until when this sidecar claims nothing from it.
#[derive(Default)]
pub struct Pauses(Mutex<Until>);

impl Pauses {
    /// Pauses a lane. Tasks are left for the longer `task_pause`. If no sidecar reaches every node, each sidecar then
    /// runs the tasks in turn on the nodes that it does reach, and none runs them in a loop.
    pub(super) fn begin(&self, lane: Lane, task_pause: Duration) {
        let (mut until, now) = (self.0.lock().expect("no holder panics"), Instant::now());
        match lane {
            Lane::Tasks => until.tasks = Some(now + task_pause),
            Lane::Deliveries => until.deliveries = Some(now + SHORT_PAUSE),
            Lane::Resources => until.resources = Some(now + SHORT_PAUSE),
        }
    }

    /// `limits` without the lanes that are paused, and how long until the first of those pauses ends.
    pub(super) fn narrow(&self, mut limits: Limits) -> (Limits, Duration) {
        let (until, now, mut soonest) = (self.0.lock().expect("no holder panics"), Instant::now(), Duration::MAX);
        let lanes = [
            (&mut limits.resources, until.resources),
            (&mut limits.tasks, until.tasks),
            (&mut limits.deliveries, until.deliveries),
        ];
        for (limit, end) in lanes {
            if let Some(end) = end.filter(|end| *end > now) {
                *limit = 0;
                soonest = soonest.min(end - now);
            }
        }
        (limits, soonest)
    }
}
