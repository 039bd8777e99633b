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
pub use node::{Amounts, Bought, ConnectionInfo, FleetName, FleetSummary, NodeCapacity};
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
    /// This generation failed or was cancelled: tidy up after it, and try nothing more.
    #[serde(default)]
    pub parked: bool,
    pub waiting_for: Option<String>,
    pub error: Option<Failure>,
    /// Nodes only.
    pub scheduling: Option<Scheduling>,
    /// Nodes only, once they have joined.
    #[serde(rename = "ledger")]
    pub capacity: Option<NodeCapacity>,
    /// Nodes only: calls to it kept timing out, so it takes no new work until then.
    pub skipped_until: Option<Moment>,
    /// Nodes only, as is the next.
    pub fleet: Option<FleetName>,
    pub server: Option<Bought>,
    /// Its delete gives up on what is on it, or on its nodes.
    #[serde(default)]
    pub forced: bool,
    pub secret: Option<SecretRecord>,
    pub schedule: Option<ScheduleRecord>,
    /// What a delivery is for, or a volume belongs to.
    pub resource: Option<ResourceName>,
    /// When a delivery's day of retries began.
    pub tried_since: Option<Moment>,
    /// A volume's, by name.
    pub node: Option<String>,
    pub credential: Option<KeyRecord>,

    /// It is a pool member, or was one and was never claimed.
    #[serde(default)]
    pub hidden: bool,
    #[serde(default)]
    pub warm: bool,
    /// The generation that claimed it, if that brought something for a sidecar to write.
    #[serde(default)]
    pub claimed_in: u64,
    pub template: Option<TemplateRevision>,
    /// The newest version of each of a sandbox's inline secrets.
    #[serde(default)]
    pub inline: BTreeMap<String, u64>,
    pub expires_at: Option<Moment>,
    pub active_at: Option<Moment>,
    /// It has been idle for long enough, and its `idle.busy` probe is to be asked.
    #[serde(default)]
    pub idle_check: bool,
    /// Why it is stopped, paused or deleted, where no user asked.
    pub cause: Option<String>,

    #[serde(rename = "terms", default)]
    pub admission: Exposure,
    /// By container port.
    #[serde(default)]
    pub gateway_ports: BTreeMap<u16, u16>,
    /// A replica's, or that of the replica that a volume is for.
    pub index: Option<u32>,
    /// All that a running flow has been given.
    #[serde(default)]
    pub orders: Vec<super::record::Order>,

    /// A sandbox is to live only in the store.
    #[serde(default)]
    pub archive: bool,
    /// By name, a sandbox's volumes that are in none of its groups.
    #[serde(default, rename = "cargo")]
    pub pending_volumes: BTreeMap<String, Id>,
    /// A rollout has given a sandbox a revision that it has yet to be ready with.
    #[serde(rename = "trial")]
    pub pending_update: Option<IgnoredAny>,

    /// A volume's, as are the next four.
    #[serde(default)]
    pub policy: Policy,
    /// MiB.
    pub used: Option<u64>,
    pub backup_at: Option<Moment>,
    /// The snapshot that it is to be filled from.
    #[serde(rename = "seed")]
    pub restore_source: Option<Ref>,
    /// Why it is kept although no workload has it.
    pub kept: Option<State>,
    /// A snapshot's, as are the next two.
    pub purpose: Option<String>,
    #[serde(default)]
    pub live: bool,
    /// Its volume's owner.
    pub taken_of: Option<ResourceName>,
    /// A rollout's, as is the next.
    #[serde(default)]
    pub progress: RolloutProgress,
    #[serde(default, rename = "casualties")]
    pub failures: Vec<RolloutFailure>,

    /// A template's, a service's newest, the one that a replica runs, or the one that a rollout moves to.
    #[serde(default)]
    pub revision: u64,
    /// Templates only, as is the next.
    pub image: Option<ImageRecord>,
    /// When it was last applied. Its image is checked again after that.
    pub recheck_at: Option<Moment>,
}

impl Record {
    /// Of a node.
    pub fn is_selected_by(&self, selector: &NodeSelector) -> bool {
        selector.admits(self.fleet.as_ref().map(|fleet| fleet.name.as_str()), &self.labels)
    }
}

/// Of a sandbox's or a service's terms, what the API shows.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Exposure {
    pub ports: Vec<Port>,
    pub public: bool,
    pub protected: bool,
}

#[derive(Clone, Debug, Deserialize)]
pub struct KeyRecord {
    pub scope: Scope,
    pub digest: String,
}

/// What a template's image was found to be.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ImageRecord {
    /// The registry's.
    pub digest: Option<String>,
    /// The digest; or else the id of a local image; or else empty.
    pub identity: String,
    pub checked_at: Moment,
}

/// What a project uses, or may.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct Charge {
    pub sandboxes: Option<u64>,
    pub millicores: Option<u64>,
    pub mib: Option<u64>,
    /// Bytes in Redis.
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

/// It names a step or a stage.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub step: Option<String>,
    pub stage: Option<String>,
    /// Otherwise it is to stop.
    pub restart: bool,
}

/// One value for good: a secret that is deleted and made again counts from 1, under another id.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SecretVersionId {
    pub secret: Id,
    #[serde(rename = "version")]
    pub number: u64,
}
