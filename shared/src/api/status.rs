use crate::id::Id;
use crate::time::{Moment, Timestamp};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;
use utoipa::ToSchema;

const CRON_SILENCE: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Status {
    /// The API's release.
    pub version: String,
    /// Labels everything that this installation makes. Null until a sidecar has first run.
    pub installation: Option<Id>,
    /// Redis's clock.
    pub time: Timestamp,
    pub queue: Queue,
    pub cron: Cron,
    pub sidecars: Vec<Sidecar>,
    pub tasks: Vec<Task>,
    /// Counts by state.
    pub sandboxes: BTreeMap<String, u64>,
    pub nodes: BTreeMap<String, u64>,
    pub jobs: BTreeMap<String, u64>,
    pub warnings: Vec<Warning>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Queue {
    /// Resources that are due and not yet claimed.
    pub depth: u64,
    /// Resources and tasks in a sidecar's hands.
    pub leased: u64,
    pub oldest_wait_seconds: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Cron {
    /// Repeats are not counted.
    pub ticks: u64,
    pub last_tick_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Sidecar {
    pub id: String,
    pub seen_at: Timestamp,
}

/// A maintenance task.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Task {
    pub name: String,
    pub running: bool,
    pub next_run_at: Option<Timestamp>,
    pub last_run: Option<TaskRun>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TaskRun {
    pub finished_at: Timestamp,
    pub seconds: f64,
    pub sidecar: String,
    /// What it counted.
    pub report: BTreeMap<String, u64>,
    pub error: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Warning {
    pub code: String,
    /// What is wrong, and the fix.
    pub message: String,
}

impl Status {
    pub(crate) fn with_warnings(mut self) -> Self {
        let silence = |since: Timestamp| Moment::from(self.time).since(since.into());
        let conditions = [
            (
                self.sidecars.is_empty(),
                "no_sidecar",
                "No sidecar has been seen. Run `davit sidecar` with the same REDIS_URL and DAVIT_PREFIX as the API.",
            ),
            (
                !self.nodes.contains_key("healthy"),
                "no_healthy_node",
                "No node is healthy. Add one with `davit node add`, or see why with `davit node ls`.",
            ),
            (
                self.cron.last_tick_at.is_some_and(|at| silence(at) > CRON_SILENCE),
                "cron_silent",
                "The minute tick has stopped. Check the Worker's cron trigger, or that `davit api` is running.",
            ),
        ];
        let warning = |(holds, code, message): (bool, &str, &str)| {
            holds.then(|| Warning { code: code.into(), message: message.into() })
        };
        self.warnings.extend(conditions.into_iter().filter_map(warning));
        self
    }
}
