//! The minute tick, retention, and the installation's status.

use super::script::{checked, script};
use super::{Caller, Embedded, Error, Store};
use crate::api::{Cron, Queue, Sidecar, Status, Task, TaskRun};
use crate::id::Id;
use crate::time::Moment;
use crate::vocabulary::Kind;
use serde::Deserialize;
use serde_json::json;
use std::collections::BTreeMap;
use std::time::Duration;

pub const RETENTION_TASK: &str = "retention";

/// A live sidecar claims at least every 5 s.
const SIDECAR_SILENCE: Duration = Duration::from_secs(15);

#[derive(Debug, PartialEq, Eq, Deserialize)]
pub struct Tick {
    pub leases_freed: u32,
}

#[derive(Deserialize)]
struct Readings {
    installation: Option<Id>,
    now: Moment,
    ticks: u64,
    last_tick: Option<Moment>,
    due: u64,
    oldest_due: Option<Moment>,
    leased: u64,
    #[serde(default)]
    sidecars: Vec<SidecarReading>,
    counts: BTreeMap<Kind, BTreeMap<String, u64>>,
    #[serde(default)]
    tasks: Vec<TaskReading>,
}

#[derive(Deserialize)]
struct SidecarReading {
    id: String,
    seen_at: Moment,
}

#[derive(Deserialize)]
struct TaskReading {
    name: String,
    running: bool,
    due: Option<Moment>,
    last_run: Option<Embedded<TaskRun>>,
}

impl Store {
    /// `scheduled` is the tick's own time, which its repeats share. `None` for a repeat.
    pub async fn tick(&self, scheduled: Moment) -> Result<Option<Tick>, Error> {
        self.run(script!("tick"), json!({"minute": scheduled.0 / 60_000, "tasks": [RETENTION_TASK]})).await
    }

    /// Erases up to `limit` records that were retired longer ago than `retention`.
    pub async fn purge(&self, retention: Duration, limit: u32) -> Result<u32, Error> {
        self.run(script!("purge"), json!({"retention_ms": retention.as_millis(), "limit": limit})).await
    }

    pub async fn ping(&self) -> Result<(), Error> {
        checked(self.last_reply(vec![redis::cmd("PING")], None).await?).map(drop)
    }

    pub async fn status(&self, caller: &Caller) -> Result<Status, Error> {
        let of_kind = |kind: Kind| {
            let count = |project| json!({"project": project, "kind": kind, "states": kind.states()});
            caller.projects(&kind).into_iter().map(count).collect::<Vec<_>>()
        };
        let counts = [Kind::Sandbox, Kind::Node, Kind::Job].map(of_kind).concat();
        let args = json!({"counts": counts, "sidecar_silence_ms": SIDECAR_SILENCE.as_millis()});
        Ok(self.run::<Readings>(script!("status"), args).await?.into())
    }
}

impl From<Readings> for Status {
    fn from(mut readings: Readings) -> Self {
        let mut counts = |kind| readings.counts.remove(&kind).unwrap_or_default();
        let (sandboxes, nodes, jobs) = (counts(Kind::Sandbox), counts(Kind::Node), counts(Kind::Job));
        let oldest_wait = readings.oldest_due.map(|due| readings.now.since(due)).unwrap_or_default();
        let sidecar = |reading: SidecarReading| Sidecar { id: reading.id, seen_at: reading.seen_at.into() };
        let task = |reading: TaskReading| Task {
            name: reading.name,
            running: reading.running,
            next_run_at: reading.due.map(Into::into),
            last_run: reading.last_run.map(|Embedded(run)| run),
        };
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            installation: readings.installation,
            time: readings.now.into(),
            queue: Queue {
                depth: readings.due,
                leased: readings.leased,
                oldest_wait_seconds: oldest_wait.as_secs_f64(),
            },
            cron: Cron { ticks: readings.ticks, last_tick_at: readings.last_tick.map(Into::into) },
            sidecars: readings.sidecars.into_iter().map(sidecar).collect(),
            tasks: readings.tasks.into_iter().map(task).collect(),
            sandboxes,
            nodes,
            jobs,
            warnings: Vec::new(),
        }
        .with_warnings()
    }
}
