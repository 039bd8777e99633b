//! Why a request or a write is declined, with nothing changed.

use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
pub struct Refusal {
    pub code: Refused,
    pub message: String,
    /// The field at fault, if one is.
    pub path: Option<String>,
    /// How long to wait before trying again, in seconds.
    pub retry_after: Option<u64>,
}

impl Refusal {
    /// Names the field at fault.
    pub fn at(self, path: impl Into<String>) -> Self {
        Self { path: Some(path.into()), ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Refused {
    NotFound,
    NameTaken,
    Deleted,
    GenerationMismatch,
    IdempotencyConflict,
    JobEnded,
    NotCancellable,
    NotRetryable,
    NewerFormat,
    NoGateway,
    Upgrading,
    Restoring,
    OnHold,
    SecretMissing,
    LimitReached,
    Overlap,
    TemplateMissing,
    ProjectMissing,
    FleetMissing,
    HostTaken,
    DomainNotVerified,
    UnknownStep,
    UnknownStage,
    StageNotActive,
    RequiresCycle,
    InvalidSpec,
    ManagedByFleet,
    Immutable,
    ProjectNotEmpty,
    VolumeInUse,
    VolumeMissing,
    VolumeUnavailable,
    SnapshotMissing,
    SnapshotInUse,
    RevisionMissing,
    DiskFull,
    Protected,
    NotLost,
    QuotaExceeded,
    RedisFull,
    NotRunning,
    Unsupported,
    Unauthorized,
    Forbidden,
    RateLimited,
    StreamBudget,
    NoSidecar,
    SidecarLost,
    CallEnded,
    AlreadyRun,
    LeaseLost,
    Interrupted,
}

impl Refused {
    pub fn because(self, message: impl Into<String>) -> Refusal {
        Refusal { code: self, message: message.into(), path: None, retry_after: None }
    }
}

/// Writes the refusal as the API's `code`.
impl std::fmt::Display for Refused {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        serde::Serialize::serialize(self, f)
    }
}
