//! Maintenance. Each task is one pass that returns counts. It is queued and leased like a resource,
//! so one sidecar runs it at a time, but in a lane of its own, so it never holds up a job.
//!
//! A task that finds a resource at odds with its record only wakes the resource, whose planner does the mending.

mod each_node;
mod heartbeat;
mod images;
mod monitor;
mod node_health;
mod orphans;
mod prepull;
mod recount;
mod refusals;
mod reseal;
pub mod retention;
mod spares;
mod volumes;

use crate::Work;
use davit_engine::WorkError;
use davit_shared::model::api::TaskRun;
use davit_shared::policy::network::FIREWALL_TASK;
use davit_shared::policy::status::BACKUP_TASK;
use davit_shared::store::{Outcome, RETENTION_TASK, SPARES_TASK};
use futures_util::{FutureExt, TryFutureExt};
use std::collections::BTreeMap;
use std::time::Duration;
use tokio::time::{Instant, timeout};

pub const HEARTBEAT: &str = "heartbeat";
pub const IMAGES: &str = "images";
const VOLUMES: &str = "volumes";
pub const NAMES: &[&str] = &[
    HEARTBEAT,
    FIREWALL_TASK,
    "recount",
    "orphans",
    "servers",
    IMAGES,
    "prepull",
    "reseal",
    SPARES_TASK,
    VOLUMES,
    RETENTION_TASK,
    BACKUP_TASK,
];

/// A pass that hangs is given up, so that its task runs again.
const PASS_DEADLINE: Duration = Duration::from_secs(600);
/// The time between the passes of a task that has nothing to do, or is turned off. A sidecar with other settings runs it
/// when it starts.
const IDLE_TASK: Duration = Duration::from_secs(24 * 3600);
/// A backup is followed by a rest this many times as long, so that a large Redis is not kept busy with them.
const BACKUP_REST: u32 = 10;

#[derive(Clone, Debug)]
pub struct Options {
    pub heartbeat_interval: Duration,
    pub maintenance_interval: Duration,
    pub disk_check_interval: Duration,
    /// `None` if the control plane is not backed up.
    pub backup_interval: Option<Duration>,
    /// How long finished jobs and deleted resources stay readable.
    pub retention: Duration,
    /// How long a container of ours may be without a record before it is stopped.
    pub orphan_grace: Duration,
    pub prepull: bool,
}

/// Ends a pass that another sidecar is to run again, since this sidecar could not do all of it.
#[derive(Debug, thiserror::Error)]
#[error("the pass is left to another sidecar")]
struct PassOn;

/// The error of a pass that has met a fault of this sidecar's own.
pub(crate) fn pass_on(error: WorkError) -> anyhow::Error {
    match error {
        WorkError::Store(error) => error.into(),
        _ => PassOn.into(),
    }
}

/// What a pass counted.
pub type Report = BTreeMap<String, u64>;

pub fn report<const N: usize>(counts: [(&str, usize); N]) -> Report {
    counts.into_iter().map(|(what, count)| (what.to_owned(), count as u64)).collect()
}

pub(super) async fn run(work: &mut Work, name: &str) -> Result<Outcome, WorkError> {
    let (services, started) = (work.services.clone(), Instant::now());
    let options = &services.options.tasks;
    let pass = match name {
        HEARTBEAT => heartbeat::pass(work).boxed(),
        FIREWALL_TASK => node_health::pass(work).boxed(),
        "recount" => recount::pass(work).boxed(),
        "orphans" => orphans::pass(work).boxed(),
        "servers" => crate::fleet::strays::sweep(work).boxed(),
        IMAGES => images::pass(work).boxed(),
        "prepull" => prepull::pass(work).boxed(),
        "reseal" => reseal::pass(&services).boxed(),
        SPARES_TASK => spares::pass(work).boxed(),
        VOLUMES => volumes::pass(work).boxed(),
        RETENTION_TASK => retention::pass(&services.store, options.retention).err_into().boxed(),
        BACKUP_TASK if options.backup_interval.is_none() => std::future::ready(Ok(Report::new())).boxed(),
        BACKUP_TASK => crate::backup::pass(work).boxed(),
        _ => return Err(WorkError::needs_newer_sidecar()),
    };
    let (report, error) = match work.interruptible(timeout(PASS_DEADLINE, pass)).await? {
        Ok(Ok(report)) => (report, None),
        Ok(Err(error)) if error.is::<PassOn>() => return Err(WorkError::PassOn),
        Ok(Err(error)) => (Report::new(), Some(format!("{error:#}"))),
        Err(_) => (Report::new(), Some(format!("gave up after {} s", PASS_DEADLINE.as_secs()))),
    };
    match &error {
        Some(error) => tracing::warn!(error, "the pass failed"),
        None => tracing::debug!(?report, "the pass is done"),
    }
    let (seconds, sidecar) = (started.elapsed().as_secs_f64(), services.identity.id.clone());
    let run = TaskRun { finished_at: work.now().into(), seconds, sidecar, report, error };
    work.changes.status = Some(serde_json::to_string(&run).expect("a report is plain data"));
    let interval = match name {
        HEARTBEAT => options.heartbeat_interval,
        SPARES_TASK if run.error.is_some() => options.maintenance_interval,
        SPARES_TASK => spares::next_due(work).await?.unwrap_or(IDLE_TASK),
        VOLUMES => options.disk_check_interval,
        BACKUP_TASK => options.backup_interval.unwrap_or(IDLE_TASK).max(started.elapsed() * BACKUP_REST),
        _ => options.maintenance_interval,
    };
    Ok(Outcome::Done { look_again: Some(interval) })
}
