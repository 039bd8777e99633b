//! Maintenance. Each task is one pass that returns counts. It is queued and leased like a resource,
//! so one sidecar runs it at a time, but in a lane of its own, so it never holds up a job.

pub mod retention;

use super::{Halt, Work};
use davit_shared::api::TaskRun;
use davit_shared::store::{Outcome, RETENTION_TASK};
use std::collections::BTreeMap;
use std::time::Duration;
use tokio::time::{Instant, timeout};

pub const NAMES: &[&str] = &[RETENTION_TASK];

/// A pass that hangs is given up, so that its task runs again.
const PASS_DEADLINE: Duration = Duration::from_secs(600);

#[derive(Clone, Debug)]
pub struct Options {
    pub maintenance_interval: Duration,
    /// How long finished jobs and deleted resources stay readable.
    pub retention: Duration,
}

/// What a pass counted.
pub type Report = BTreeMap<String, u64>;

pub(super) async fn run(work: &mut Work, name: &str) -> Result<Outcome, Halt> {
    let (services, started) = (work.services.clone(), Instant::now());
    let options = &services.options.tasks;
    let (pass, interval) = match name {
        RETENTION_TASK => (retention::pass(&services.store, options.retention), options.maintenance_interval),
        _ => return Err(Halt::needs_newer_sidecar()),
    };
    let (report, error) = match work.interruptible(timeout(PASS_DEADLINE, pass)).await? {
        Ok(Ok(report)) => (report, None),
        Ok(Err(error)) => (Report::new(), Some(error.to_string())),
        Err(_) => (Report::new(), Some(format!("gave up after {} s", PASS_DEADLINE.as_secs()))),
    };
    if let Some(error) = &error {
        tracing::warn!(error, "the pass failed");
    }
    let seconds = started.elapsed().as_secs_f64();
    let run = TaskRun { finished_at: work.now().into(), seconds, sidecar: services.id.clone(), report, error };
    work.changes.status = Some(serde_json::to_string(&run).expect("a report is plain data"));
    Ok(Outcome::Done { look_again: Some(interval) })
}
