//! The queue protocol: each method is one Lua script, and so one atomic change. `docs/protocol.md`
//! has the key layout and the argument for each guarantee.
//!
//! - `requests`: what the edge does for users.
//! - `leases`: how a sidecar takes work, and ends it.
//! - `placement`: reservations on nodes.
//! - `calls`, `pipe`: exec, logs, stats and files.
//! - `pools`: warm pools, and idleness.
//! - `services`, `routes`: deploys, and what gateways serve.
//! - `fleets`, `joining`: what autoscaling sees and changes, and how new machines report in.
//! - `events`, `secrets`, `schedules`, `nodes`, `status`: reading and mending each of those.
//! - `volumes`, `rollouts`, `usage`: snapshots and migrations, a template's sandboxes, and what is billed.
//! - `upkeep`: the minute tick, and retention.
//! - `transport`, `topology`: reaching Redis, alone or with Sentinel or Cluster.

mod calls;
mod events;
mod fleets;
mod flows;
mod joining;
mod leases;
mod nodes;
mod pipe;
mod placement;
mod pools;
mod requests;
mod rollouts;
mod routes;
mod schedules;
mod script;
mod secrets;
mod services;
mod sidecars;
mod status;
pub mod topology;
mod transport;
mod upkeep;
mod usage;
mod volumes;

pub use calls::{Abandoned, Call, Callee, KeptLogs, LogQuery, Opened, StreamBudget, TakenCall, WriteStage};
pub use events::{Direction, EventCursor, EventPage, EventQuery};
pub use fleets::{FleetChange, ForceLevel, NodeView, OtherFleet, Survey, Waiting};
pub use joining::Ticket;
pub use leases::{
    AfterFailure, Changes, Claim, ClaimRequest, Claimed, Contents, Ending, LEASE, Lane, Lease, LeaseStatus, Limits,
    Outcome, Park, PresentImage, Semaphore,
};
pub use nodes::{FoundContainer, NodeAllocation, Occupant, Orphans};
pub use pipe::{CallError, CallHandle, FileHead, Frame, Pipe, PipeError, Tag};
pub use placement::{
    GroupRequest, Lacking, Migration, NewAllocation, NoCapacity, NodeReport, Offer, Placement, Unsupported,
};
pub use pools::{Member, PoolChange, PoolView};
pub use requests::{Caller, DEFAULT_ATTEMPTS, Filter, Listing, Request, Verb, WriteOptions, Written};
pub use rollouts::{RolloutStep, RolloutView, Target};
pub use routes::{
    Audience, BackendRecord, GatewayReport, PublishedPort, PublishedPorts, Readiness, Route, RouteChange, RoutePage,
    TokenChange, Tokens,
};
pub use schedules::{DueSchedules, Firing, Timer};
pub use secrets::{FoundSecret, SecretVersion, StaleSeal, StaleSeals};
pub use services::{History, NewReplica, ServiceChange};
pub use transport::{Transport, Unreachable};
pub use upkeep::{RETENTION_TASK, Tick};
pub use usage::UsageQuery;
pub use volumes::{Adopted, Adoption, Archiving, Found, VolumeLocation};

use crate::model::access::{Credential, Scope};
use serde::Deserialize;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

#[derive(Clone)]
pub struct Store {
    transport: Arc<dyn Transport>,
    prefix: Prefix,
    bearer: Option<Arc<Bearer>>,
    replicas: u8,
}

/// The key that one request came with.
struct Bearer {
    credential: Credential,
    presented: AtomicBool,
}

impl Store {
    pub fn new(transport: Arc<dyn Transport>, prefix: Prefix) -> Self {
        Self { transport, prefix, bearer: None, replicas: 0 }
    }

    /// Sets how many Redis replicas [`Self::durable`] waits for.
    pub fn with_replicas(self, replicas: u8) -> Self {
        Self { replicas, ..self }
    }

    /// The store for a request that writes. Each script's answer is held until the replicas have the write.
    pub fn durable(self) -> Self {
        if self.replicas == 0 {
            return self;
        }
        let (meta, replicas) = (self.prefix.key("meta"), self.replicas);
        Self { transport: Arc::new(transport::Replicated { inner: self.transport, meta, replicas }), ..self }
    }

    /// The store for one request. Each script runs only if the key is good, and the first script counts against the
    /// rate limit.
    pub fn with_key(&self, credential: Credential) -> Self {
        Self { bearer: Some(Arc::new(Bearer { credential, presented: AtomicBool::new(false) })), ..self.clone() }
    }

    /// Checks the key, unless a script already has.
    pub async fn admit(&self) -> Result<(), Error> {
        match &self.bearer {
            Some(bearer) if !bearer.presented.load(Ordering::Relaxed) => {
                self.run(script::script!("admit"), serde_json::json!({})).await
            }
            _ => Ok(()),
        }
    }

    /// The arguments that `lib/admit.lua` reads. An operator has no rate limit, and so cannot be shut out by one.
    fn present_key(&self) -> [&str; 2] {
        let Some(bearer) = &self.bearer else { return ["", ""] };
        let Credential { project, scope, digest } = &bearer.credential;
        let counts = !bearer.presented.swap(true, Ordering::Relaxed) && *scope != Scope::Operator;
        [digest, if counts { project.as_str() } else { "" }]
    }

    /// The channel that carries a hint when work is due. The message lists the refs whose holders are interrupted.
    pub fn wake_channel(&self) -> String {
        self.prefix.key("wake")
    }
}

/// The start of every key of one installation. It holds a hash tag, so that the keys share a Cluster slot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Prefix(String);

impl Prefix {
    pub fn key(&self, name: &str) -> String {
        format!("{}:{name}", self.0)
    }
}

impl Default for Prefix {
    fn default() -> Self {
        Self("{davit}".into())
    }
}

impl FromStr for Prefix {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let tag = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or(text);
        if tag.is_empty() || !tag.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c)) {
            return Err("must be letters, digits and `-_.:`, as in `staging` or `{staging}`");
        }
        Ok(Self(format!("{{{tag}}}")))
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// Redis could not be reached, or cannot serve now. A write may or may not have happened.
    #[error("Redis is unavailable: {0}")]
    Unavailable(String),
    /// The script declined, and changed nothing.
    #[error("{}", .0.message)]
    Refused(Refusal),
    #[error("Redis gave an unexpected answer: {0}")]
    Unexpected(String),
}

impl Error {
    pub fn refusal(&self) -> Option<Refused> {
        match self {
            Self::Refused(refusal) => Some(refusal.code),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct Refusal {
    pub code: Refused,
    pub message: String,
    /// The field at fault, if one is.
    pub path: Option<String>,
    /// How long to wait before trying again, in seconds.
    pub retry_after: Option<u64>,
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
    SecretMissing,
    LimitReached,
    Overlap,
    TemplateMissing,
    ProjectMissing,
    FleetMissing,
    HostTaken,
    UnknownStep,
    UnknownStage,
    StageNotActive,
    RequiresCycle,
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

/// Writes the refusal as the API's `code`.
impl std::fmt::Display for Refused {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        serde::Serialize::serialize(self, f)
    }
}
