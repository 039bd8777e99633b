use crate::model::id::Id;
use crate::model::time::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use utoipa::ToSchema;

/// The installation's status. Only an operator sees the installation's own parts. For others they are empty, or zero.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Status {
    /// The API's release.
    pub version: String,
    /// The id that labels everything that this installation makes. Null until a sidecar has first run.
    pub installation: Option<Id>,
    /// Redis's clock.
    pub time: Timestamp,
    /// Whether the caller is an operator.
    pub operator: bool,
    pub project: ProjectStatus,
    pub queue: Queue,
    pub cron: Cron,
    pub sidecars: Vec<Sidecar>,
    #[serde(default)]
    pub gateways: Vec<Gateway>,
    pub tasks: Vec<Task>,
    /// How many sandboxes are in each state.
    pub sandboxes: BTreeMap<String, u64>,
    #[serde(default)]
    pub services: BTreeMap<String, u64>,
    #[serde(default)]
    pub flows: BTreeMap<String, u64>,
    pub nodes: BTreeMap<String, u64>,
    pub fleets: BTreeMap<String, u64>,
    pub jobs: BTreeMap<String, u64>,
    pub schedules: BTreeMap<String, u64>,
    pub deliveries: BTreeMap<String, u64>,
    pub warnings: Vec<Warning>,
}

/// The caller's project.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ProjectStatus {
    pub name: String,
    pub quota: super::Usage,
    pub used: super::Usage,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Queue {
    /// Resources that are due and not yet claimed.
    pub depth: u64,
    /// Resources and tasks in a sidecar's hands.
    pub leased: u64,
    pub oldest_wait_seconds: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Cron {
    /// How many minute ticks there have been. Repeats of a tick are not counted.
    pub ticks: u64,
    pub last_tick_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Sidecar {
    #[serde(flatten)]
    #[schema(inline)]
    pub identity: SidecarIdentity,
    pub seen_at: Timestamp,
}

/// What a sidecar says of itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct SidecarIdentity {
    pub id: String,
    pub version: String,
    /// The id of the sidecar's `DAVIT_SECRET_KEY`.
    pub secret_key: Option<String>,
    /// The public half of the sidecar's SSH key, which nodes must accept.
    pub ssh_public_key: Option<String>,
    /// Where the sidecar keeps snapshots: its `DAVIT_STORE_URL`, and any endpoint.
    pub store: Option<String>,
    pub started_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Gateway {
    pub id: String,
    pub version: String,
    /// The host of the gateway's `DAVIT_DOMAIN`.
    pub domain: Option<String>,
    /// The host at which the gateway says that its forwarded ports are reached.
    pub tcp_host: Option<String>,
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
    /// What the run counted.
    pub report: BTreeMap<String, u64>,
    pub error: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Warning {
    pub code: String,
    /// What is wrong, and the fix.
    pub message: String,
}

/// The last day, as the minute tick has seen it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct History {
    /// The samples, oldest first.
    pub items: Vec<Sample>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Sample {
    pub at: Timestamp,
    pub queue: Queue,
    /// The total capacity of the nodes that the last heartbeat reached.
    pub capacity: super::Quantities,
    pub allocated: super::Quantities,
}
