//! Stored records, as far as Rust reads them. Lua owns their fields and keeps those it does not know.

mod allocation;
mod embedded;
mod job;
mod node;
mod reference;
mod service;
mod view;

pub use allocation::{
    Allocation, Condition, CopyKind, Exit, Group, GroupVolume, HookStage, NodeName, Progress, Source, Stage, Start,
};
pub use embedded::Embedded;
pub use job::JobRecord;
pub use node::{Amounts, ConnectionInfo, FleetName, FleetServer, FleetSummary, NodeCapacity};
pub use reference::{Project, Ref};
pub use service::{
    FreeCapacity, Home, KeptRevision, NodeStanding, ReplicaBase, ReplicaView, Required, Reservation, Resolved,
    RevisionRecord, ServiceView,
};
pub use view::{Blueprints, ResourceView};

use crate::model::access::Scope;
use crate::model::api::{Failure, ResourceName, RolloutFailure, RolloutProgress, TemplateRevision};
use crate::model::id::Id;
use crate::model::spec::{NodeSelector, Policy, Port};
use crate::model::time::Moment;
use crate::model::vocabulary::{Desired, Kind, Scheduling, State};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The record format that this release writes, and the newest that it reads.
pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, Deserialize)]
pub struct Record {
    #[serde(rename = "ref")]
    pub reference: Ref,
    pub project: Project,
    pub kind: Kind,
    pub id: Id,
    pub name: String,
    pub created_at: Moment,
    pub updated_at: Moment,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    pub state: State,
    pub desired: Desired,
    pub generation: u64,
    /// A container started for an earlier generation than this is to be restarted.
    #[serde(default)]
    pub restart_generation: u64,
    /// Whether this generation failed or was cancelled. If so, its holder tidies up and tries nothing more.
    #[serde(default)]
    pub parked: bool,
    pub waiting_for: Option<String>,
    pub error: Option<Failure>,
    /// For a node: its scheduling state, such as open or draining.
    pub scheduling: Option<Scheduling>,
    /// For a node that has joined: its capacity, and how much of that is reserved.
    #[serde(rename = "ledger")]
    pub capacity: Option<NodeCapacity>,
    /// For a node whose calls kept timing out: it takes no new work until this time.
    pub skipped_until: Option<Moment>,
    /// For a node: the fleet that it belongs to.
    pub fleet: Option<FleetName>,
    /// For a node: the server that its fleet bought for it.
    pub server: Option<FleetServer>,
    /// Whether the delete of a node, or of a fleet, gives up on what is on the node, or on the fleet's nodes.
    #[serde(default)]
    pub forced: bool,
    pub secret: Option<SecretRecord>,
    pub schedule: Option<ScheduleRecord>,
    /// The resource that a delivery is for, or that a volume belongs to.
    pub resource: Option<ResourceName>,
    /// When a delivery's day of retries began.
    pub tried_since: Option<Moment>,
    /// For a volume: the name of the node that it is on.
    pub node: Option<String>,
    pub credential: Option<KeyRecord>,

    /// Whether the sandbox is a pool member, or was one and was never claimed.
    #[serde(default)]
    pub hidden: bool,
    #[serde(default)]
    pub warm: bool,
    /// The generation that claimed the pool member, if the claim brought something for a sidecar to write.
    #[serde(default)]
    pub claimed_in: u64,
    pub template: Option<TemplateRevision>,
    /// The newest version of each of a sandbox's inline secrets.
    #[serde(default)]
    pub inline: BTreeMap<String, u64>,
    pub expires_at: Option<Moment>,
    pub active_at: Option<Moment>,
    /// Whether the sandbox has been idle for long enough that its `idle.busy` probe is to be asked.
    #[serde(default)]
    pub idle_check: bool,
    /// Why the resource is stopped, paused or deleted, where no user asked.
    pub cause: Option<String>,

    #[serde(rename = "terms", default)]
    pub admission: AdmissionFields,
    /// The stable gateway port of each container port.
    #[serde(default)]
    pub gateway_ports: BTreeMap<u16, u16>,
    /// A replica's index, or the index of the replica that a volume is for.
    pub index: Option<u32>,
    /// All the orders that a running flow has been given.
    #[serde(default)]
    pub orders: Vec<super::record::Order>,

    /// Whether a sandbox is to live only in the snapshot store.
    #[serde(default)]
    pub archive: bool,
    /// A sandbox's volumes that are in none of its groups, by name.
    #[serde(default, rename = "cargo")]
    pub pending_volumes: BTreeMap<String, Id>,
    /// Set if a rollout has given a sandbox a revision that the sandbox has yet to be ready with.
    #[serde(rename = "trial")]
    pub pending_update: Option<IgnoredAny>,

    /// For a volume: its size, retention and backup settings.
    #[serde(default)]
    pub policy: Policy,
    /// For a volume: how much it holds, in MiB.
    pub used: Option<u64>,
    /// For a volume: when its next backup is due.
    pub backup_at: Option<Moment>,
    /// For a volume: the snapshot that it is to be restored from.
    #[serde(rename = "seed")]
    pub restore_source: Option<Ref>,
    /// For a volume: why it is kept although no workload has it.
    pub kept: Option<State>,
    /// For a snapshot: why it was taken, which is `manual`, `backup` or `archive`.
    pub purpose: Option<String>,
    /// For a snapshot: whether it is taken without freezing the containers that mount its volume.
    #[serde(default)]
    pub live: bool,
    /// For a snapshot: the owner of its volume.
    pub taken_of: Option<ResourceName>,
    /// For a rollout: the counts of its sandboxes.
    #[serde(default)]
    pub progress: RolloutProgress,
    /// For a rollout: the latest sandboxes that failed to update.
    #[serde(default, rename = "casualties")]
    pub failures: Vec<RolloutFailure>,

    /// A template's revision, a service's newest, the one that a replica runs, or the one that a rollout moves to.
    #[serde(default)]
    pub revision: u64,
    /// For a template: what its image was last resolved to.
    pub image: Option<ImageRecord>,
    /// For a template: when it was last applied. Its image is checked again after that.
    pub recheck_at: Option<Moment>,
}

impl Record {
    /// Whether the selector admits this record, which is a node's.
    pub fn is_selected_by(&self, selector: &NodeSelector) -> bool {
        selector.admits(self.fleet.as_ref().map(|fleet| fleet.name.as_str()), &self.labels)
    }
}

/// The admission fields of a sandbox or a service that the API shows.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct AdmissionFields {
    pub ports: Vec<Port>,
    pub public: bool,
    pub protected: bool,
}

#[derive(Clone, Debug, Deserialize)]
pub struct KeyRecord {
    pub scope: Scope,
    pub digest: String,
}

/// The result of looking up a template's image tag in its registry.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ImageRecord {
    /// The digest that the registry gave for the image.
    pub digest: Option<String>,
    /// The digest; or else the id of a local image; or else empty.
    pub identity: String,
    pub checked_at: Moment,
}

/// Amounts that count against a project's quota: either its usage or its limits.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct Charge {
    pub sandboxes: Option<u64>,
    pub millicores: Option<u64>,
    pub mib: Option<u64>,
    /// The bytes that are stored in Redis.
    pub stored: Option<u64>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub struct SecretRecord {
    pub version: u64,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct ScheduleRecord {
    pub next_at: Option<Moment>,
    #[serde(default)]
    pub runs: Vec<RunRecord>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct RunRecord {
    pub at: Moment,
    pub due_at: Option<Moment>,
    pub outcome: String,
    pub state: Option<State>,
    pub reason: Option<String>,
    pub sandbox: Option<String>,
    pub flow: Option<String>,
    pub job: Option<Id>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct TokenRecord {
    pub id: Id,
    pub digest: String,
    pub created_at: Moment,
    pub expires_at: Moment,
}

/// A request to stop or restart a part of a flow. It names a step or a stage.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub step: Option<String>,
    pub stage: Option<String>,
    /// Whether the step or stage is to restart. Otherwise it is to stop.
    pub restart: bool,
}

/// Identifies one value of a secret for good: a secret that is deleted and made again counts from 1, under another id.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SecretVersionId {
    pub secret: Id,
    #[serde(rename = "version")]
    pub number: u64,
}
