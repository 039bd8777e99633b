//! Runs the rules of [`crate::policy`] against Redis. Each change is one commit, and so is atomic. `docs/protocol.md` has
//! the key layout and the argument for each guarantee.
//!
//! - `commit`: plans a transaction, and has Redis check and write it. `script`: calls Lua.
//! - `requests`, `marking`, `events`, `usage`, `status`: what the edge does for users. `joining`: how new machines report in.
//! - `leases`: how a sidecar takes work, and ends it. `holder`: its writes in between.
//! - `calls`, `pipe`: calls into containers. `direct`: those that a gateway makes. `routes`, `certificates`: what gateways serve.
//! - `e2b`, `builds`: what only E2B's API asks for.
//! - `nodes`, `secrets`, `sidecars`, `spares`, `upkeep`: maintenance that needs no lease.
//! - `migration`: upgrades what an earlier release stored. `dump`, `restore`: the control plane's backups.
//! - `transport`, `topology`: reaching Redis, alone or with Sentinel or Cluster.

mod builds;
mod calls;
mod certificates;
mod commit;
mod direct;
mod dump;
mod e2b;
mod events;
mod holder;
mod joining;
mod leases;
mod marking;
mod migration;
mod network;
mod nodes;
mod pipe;
mod requests;
mod restore;
mod routes;
mod script;
mod secrets;
mod sidecars;
mod spares;
mod status;
pub mod topology;
mod transport;
mod upkeep;
mod usage;
mod volumes;
mod window;

pub use crate::model::record::{PublishedPort, PublishedPorts};
pub use crate::model::refusal::{Refusal, Refused};
pub use crate::policy::call::{Call, Callee, KeptLogs, LogQuery, WriteStage};
pub use crate::policy::direct::{Grant, Location};
pub use crate::policy::kinds::build::BuildChange;
pub use crate::policy::kinds::e2b::Connect;
pub use crate::policy::kinds::fleet::{FleetChange, ForceLevel};
pub use crate::policy::kinds::joining::Ticket;
pub use crate::policy::kinds::node::{NodeReport, Offer};
pub use crate::policy::kinds::node_upkeep::{FoundContainer, NodeAllocation, Occupant, Orphans};
pub use crate::policy::kinds::pool::{Member, PoolChange, PoolView};
pub use crate::policy::kinds::rollout::{RolloutStep, RolloutView, Target};
pub use crate::policy::kinds::schedule::{Firing, Timer};
pub use crate::policy::kinds::secret::{FoundSecret, SecretVersion, StaleSeal};
pub use crate::policy::kinds::service::{NewReplica, ServiceChange};
pub use crate::policy::kinds::survey::{NodeView, OtherFleet, Survey, Waiting};
pub use crate::policy::kinds::tokens::TokenChange;
pub use crate::policy::placement::spares::{SPARES_TASK, SpareStep, start_semaphore};
pub use crate::policy::placement::{
    GroupRequest, Lacking, Migration, NewAllocation, NoCapacity, Placement, Unsupported,
};
pub use crate::policy::queue::claim::{Claim, Contents};
pub use crate::policy::queue::ending::{AfterFailure, Ending, Outcome};
pub use crate::policy::queue::holder::{Changes, Park, PresentImage};
pub use crate::policy::queue::job::DEFAULT_ATTEMPTS;
pub use crate::policy::queue::wait_queue::Semaphore;
pub use crate::policy::queue::{Lane, Lease, LeaseStatus};
pub use crate::policy::request::{Caller, Request, Verb, WriteOptions};
pub use crate::policy::retention::RETENTION_TASK;
pub use crate::policy::route::{
    Activity, Audience, BackendRecord, GatewayReport, Readiness, Route, RouteChange, RoutePage,
};
pub use crate::policy::volumes::adopt::{Adopted, Adoption, Found};
pub use crate::policy::volumes::archive::Archiving;
pub use crate::policy::volumes::hold::{PACKED_SNAPSHOT, Part, Subject};
pub use crate::policy::volumes::pending::Regrouped;
pub use crate::policy::volumes::root::{holder_among, salvage_id};
pub use crate::policy::volumes::volume::Measured;
pub use calls::{CallOptions, Opened, StreamBudget, TakenCall};
pub use commit::Cache;
pub use davit_guest_protocol::{Frame, Tag};
pub use direct::DirectCall;
pub use dump::{Dump, DumpStep, KeyCommand, Loading, Position};
pub use events::{Direction, EventCursor, EventPage, EventQuery};
pub use leases::{ClaimRequest, Claimed, LEASE, Limits};
pub use pipe::{CallError, CallHandle, Pipe, PipeError};
pub use requests::{Filter, History, Listed, Listing, Tokens, Written};
pub use secrets::StaleSeals;
pub use transport::{Transport, Unreachable};
pub use upkeep::{DueSchedules, Tick};
pub use usage::UsageQuery;

use crate::model::access::{Credential, Scope};
use crate::model::record::Ref;
use crate::model::trace::TraceParent;
use crate::policy::transaction::keys;
use futures_util::lock::Mutex;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

#[derive(Clone)]
pub struct Store {
    transport: Arc<dyn Transport>,
    prefix: Prefix,
    bearer: Option<Arc<Bearer>>,
    replicas: u8,
    trace: Option<TraceParent>,
    /// Whether the store works while Redis is closed to others, as a migration's and a restore's do.
    ignores_format: bool,
    cache: Arc<Cache>,
    /// Transactions that have met a conflict take turns with this lock, so that they do not go on undoing each other.
    contended: Arc<Mutex<()>>,
}

/// The key that one request came with.
struct Bearer {
    credential: Credential,
    presented: AtomicBool,
}

impl Store {
    pub fn new(transport: Arc<dyn Transport>, prefix: Prefix) -> Self {
        Self {
            transport,
            prefix,
            bearer: None,
            replicas: 0,
            trace: None,
            ignores_format: false,
            cache: Arc::default(),
            contended: Arc::default(),
        }
    }

    /// Has the store guess from a cache that outlives it. A Worker makes a store for each request.
    pub fn with_cache(self, cache: Arc<Cache>) -> Self {
        Self { cache, ..self }
    }

    /// Sets how many Redis replicas [`Self::durable`] waits for.
    pub fn with_replicas(self, replicas: u8) -> Self {
        Self { replicas, ..self }
    }

    /// The store for a request whose jobs belong under this span.
    pub fn with_trace(self, trace: Option<TraceParent>) -> Self {
        Self { trace, ..self }
    }

    /// The store for a request that writes. Each script's answer is held until the replicas have the write.
    pub fn durable(self) -> Self {
        if self.replicas == 0 {
            return self;
        }
        let (meta, replicas) = (self.prefix.key(keys::META), self.replicas);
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
                self.exchange(&commit::Call::default(), None).await.map(drop)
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
    /// The request was declined, and changed nothing.
    #[error("{}", .0.message)]
    Refused(Refusal),
    #[error("the record {0} is damaged")]
    Damaged(Ref),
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
