//! The minute tick, and retention.

use super::script::script;
use super::{Error, Store};
use crate::model::time::Moment;
use serde::Deserialize;
use serde_json::json;
use std::time::Duration;

pub const RETENTION_TASK: &str = "retention";

#[derive(Debug, PartialEq, Eq, Deserialize)]
pub struct Tick {
    pub leases_freed: u32,
}

impl Store {
    /// Runs the minute tick. `scheduled` is the tick's own time, which its repeats share. Answers `None` for a repeat.
    pub async fn tick(&self, scheduled: Moment) -> Result<Option<Tick>, Error> {
        self.run(script!("tick"), json!({"minute": scheduled.0 / 60_000, "tasks": [RETENTION_TASK]})).await
    }

    /// Erases up to `limit` records that were retired longer ago than `retention`.
    pub async fn purge(&self, retention: Duration, limit: u32) -> Result<u32, Error> {
        self.run(script!("purge"), json!({"retention_ms": retention.as_millis(), "limit": limit})).await
    }
}
