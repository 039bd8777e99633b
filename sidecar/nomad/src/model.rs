//! The parts of Nomad's answers that the driver reads.

use serde::{Deserialize, Deserializer};
use std::collections::BTreeMap;
use std::net::IpAddr;

/// Go writes an empty map or list as null.
pub fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(deserializer: D) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClientStatus {
    Pending,
    Running,
    Complete,
    Failed,
    /// The allocation's client is down or cut off.
    #[serde(other)]
    Lost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DesiredStatus {
    Run,
    Evict,
    #[serde(other)]
    Stop,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Allocation {
    #[serde(rename = "ID")]
    pub id: String,
    #[serde(rename = "JobID")]
    pub job: String,
    #[serde(rename = "NodeID")]
    pub client: String,
    #[serde(rename = "NodeName", default)]
    pub client_name: String,
    pub task_group: String,
    /// Events leave it out.
    #[serde(default)]
    pub job_version: u64,
    pub create_index: u64,
    /// Nanoseconds since 1970, by the server's clock.
    pub create_time: i64,
    pub desired_status: DesiredStatus,
    /// Why Nomad is stopping it.
    #[serde(default)]
    pub desired_description: String,
    pub client_status: ClientStatus,
    #[serde(default)]
    pub desired_transition: Transition,
    #[serde(default, deserialize_with = "or_default")]
    pub task_states: BTreeMap<String, TaskState>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct Transition {
    /// Set when a drain is taking the allocation off its client.
    pub migrate: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskStage {
    Running,
    Dead,
    #[serde(other)]
    Pending,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct TaskState {
    pub state: TaskStage,
    #[serde(default)]
    pub failed: bool,
    /// The last ten.
    #[serde(default, deserialize_with = "or_default")]
    pub events: Vec<TaskEvent>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct TaskEvent {
    pub r#type: String,
    /// Nanoseconds since 1970, by the client's clock.
    pub time: i64,
    pub display_message: String,
    pub exit_code: i64,
    #[serde(deserialize_with = "or_default")]
    pub details: BTreeMap<String, String>,
}

/// An allocation that has been read by its id.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Placed {
    pub allocated_resources: Allocated,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Allocated {
    pub shared: Shared,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Shared {
    #[serde(deserialize_with = "or_default")]
    pub ports: Vec<Port>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Port {
    pub label: String,
    pub value: u16,
    #[serde(rename = "HostIP")]
    pub host_ip: IpAddr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EvaluationStatus {
    Pending,
    Blocked,
    #[serde(other)]
    Ended,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Evaluation {
    pub status: EvaluationStatus,
    pub modify_index: u64,
    /// Why each task group could not be placed.
    #[serde(rename = "FailedTGAllocs", default, deserialize_with = "or_default")]
    pub unplaced: BTreeMap<String, PlacementMetrics>,
}

/// How many clients each reason ruled out.
#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct PlacementMetrics {
    #[serde(deserialize_with = "or_default")]
    pub constraint_filtered: BTreeMap<String, u32>,
    #[serde(deserialize_with = "or_default")]
    pub dimension_exhausted: BTreeMap<String, u32>,
    #[serde(deserialize_with = "or_default")]
    pub quota_exhausted: Vec<String>,
}
