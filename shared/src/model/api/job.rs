use crate::model::id::Id;
use crate::model::record::JobRecord;
use crate::model::time::Timestamp;
use crate::model::vocabulary::{Action, Kind, Phase, State};
use serde::{Deserialize, Serialize};
use std::fmt;
use utoipa::ToSchema;

/// The handle on one request to change a resource.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Job {
    pub id: Id,
    pub resource: ResourceName,
    pub action: Action,
    /// The generation that the request gave its resource.
    pub generation: u64,
    pub state: State,
    /// How many attempts have begun. Waiting and lost leases cost no attempt.
    pub attempts: u32,
    /// The most attempts that the job may make. Null for a delete, which is retried without limit.
    pub max_attempts: Option<u32>,
    pub lost_leases: u32,
    pub phase: Option<Phase>,
    /// The job's last 50 phases, oldest first.
    pub phases: Vec<PhaseEntry>,
    /// Why the job failed or, while it is being retried, why its last attempt did.
    pub error: Option<Failure>,
    pub created_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ResourceName {
    pub kind: Kind,
    pub id: Id,
    pub name: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PhaseEntry {
    pub phase: Phase,
    pub at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Failure {
    pub phase: Option<Phase>,
    /// A stable error code, for programs. Later releases may add codes.
    pub code: String,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i64>,
    /// The container's last lines of output.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logs: Option<String>,
}

impl Failure {
    pub fn new(phase: Phase, code: &str, message: impl Into<String>) -> Self {
        Self { phase: Some(phase), ..Self::bare(code, message) }
    }

    /// A failure that is in no phase.
    pub fn bare(code: &str, message: impl Into<String>) -> Self {
        Self { phase: None, code: code.into(), message: message.into(), exit_code: None, logs: None }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.phase {
            Some(phase) => write!(f, "{} ({}, in phase {phase})", self.message, self.code),
            None => write!(f, "{} ({})", self.message, self.code),
        }
    }
}

impl From<JobRecord> for Job {
    fn from(job: JobRecord) -> Self {
        Self {
            id: job.id,
            resource: job.resource,
            action: job.action,
            generation: job.generation,
            state: job.state,
            attempts: job.attempts,
            max_attempts: job.max_attempts,
            lost_leases: job.lost_leases,
            phase: job.phase,
            phases: job
                .phases
                .into_iter()
                .map(|entry| PhaseEntry { phase: entry.phase, at: entry.at.into() })
                .collect(),
            error: job.error,
            created_at: job.created_at.into(),
            started_at: job.started_at.map(Into::into),
            finished_at: job.finished_at.map(Into::into),
        }
    }
}
