//! Stored records, as far as Rust reads them. Lua owns their fields and keeps those it does not know.

use super::{Bought, FleetName, FleetSummary, ServiceView};
use crate::access::Scope;
use crate::api::{Failure, TemplateRevision};
use crate::id::Id;
use crate::spec::{Arch, Blueprint, Name, NodeSelector, Policy, Port, SandboxSpec, Spec};
use crate::time::Moment;
use crate::vocabulary::{Action, Desired, Kind, Phase, Scheduling, State};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::collections::BTreeMap;
use std::fmt;

/// The record format that this release writes, and the newest that it reads.
pub const FORMAT: u32 = 1;

/// The tenant that a record belongs to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Project(String);

impl Project {
    /// Owns what belongs to no tenant: nodes, fleets, projects, their jobs, and tasks.
    pub fn system() -> Self {
        Self("_system".into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<Name> for Project {
    fn from(name: Name) -> Self {
        Self(name.to_string())
    }
}

impl Default for Project {
    fn default() -> Self {
        Self("default".into())
    }
}

/// A record's address: `project:kind:id`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Ref(String);

impl Ref {
    pub fn new(project: &Project, kind: &Kind, id: &str) -> Self {
        Self(format!("{}:{kind}:{id}", project.0))
    }

    pub fn system(kind: &Kind, id: &str) -> Self {
        Self::new(&Project::system(), kind, id)
    }

    pub fn id(&self) -> Id {
        self.0.rsplit(':').next().unwrap_or_default().into()
    }

    pub fn project(&self) -> Project {
        Project(self.0.split(':').next().unwrap_or_default().into())
    }

    pub fn kind(&self) -> Kind {
        self.0.split(':').nth(1).unwrap_or_default().to_owned().into()
    }
}

impl From<&str> for Ref {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

impl fmt::Display for Ref {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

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
    pub ledger: Option<Ledger>,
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
    pub resource: Option<crate::api::ResourceName>,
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

    #[serde(default)]
    pub terms: Exposure,
    /// By container port.
    #[serde(default)]
    pub gateway_ports: BTreeMap<u16, u16>,
    /// A replica's, or that of the replica that a volume is for.
    pub index: Option<u32>,
    /// All that a running flow has been given.
    #[serde(default)]
    pub orders: Vec<super::Order>,

    /// A sandbox is to live only in the store.
    #[serde(default)]
    pub archive: bool,
    /// By name, a sandbox's volumes that are in none of its groups.
    #[serde(default)]
    pub cargo: BTreeMap<String, Id>,
    /// A rollout has given a sandbox a revision that it has yet to be ready with.
    pub trial: Option<IgnoredAny>,

    /// A volume's, as are the next four.
    #[serde(default)]
    pub policy: Policy,
    /// MiB.
    pub used: Option<u64>,
    pub backup_at: Option<Moment>,
    /// The snapshot that it is to be filled from.
    pub seed: Option<Ref>,
    /// Why it is kept although no workload has it.
    pub kept: Option<State>,
    /// A snapshot's, as are the next two.
    pub purpose: Option<String>,
    #[serde(default)]
    pub live: bool,
    /// Its volume's owner.
    pub taken_of: Option<crate::api::ResourceName>,
    /// A rollout's, as is the next.
    #[serde(default)]
    pub progress: crate::api::RolloutProgress,
    #[serde(default)]
    pub casualties: Vec<crate::api::RolloutFailure>,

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

#[derive(Clone, Debug, Default, Deserialize)]
pub struct PoolSummary {
    pub ready: u32,
    pub starting: u32,
    pub waiting_for: Option<String>,
    pub outlook: Option<String>,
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
pub struct Ledger {
    pub capacity: Amounts,
    pub allocated: Amounts,
    pub region: Option<String>,
    pub arch: Arch,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amounts {
    pub slots: u32,
    pub millicores: u32,
    pub mib: u32,
    /// MiB, for volumes.
    #[serde(default)]
    pub disk: u64,
}

impl std::iter::Sum for Amounts {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, more| Self {
            slots: sum.slots.saturating_add(more.slots),
            millicores: sum.millicores.saturating_add(more.millicores),
            mib: sum.mib.saturating_add(more.mib),
            disk: sum.disk.saturating_add(more.disk),
        })
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct JobRecord {
    #[serde(rename = "ref")]
    pub reference: Ref,
    pub project: Project,
    pub id: Id,
    pub resource: crate::api::ResourceName,
    pub action: Action,
    pub generation: u64,
    pub state: State,
    pub attempts: u32,
    pub max_attempts: Option<u32>,
    pub lost_leases: u32,
    pub phase: Option<Phase>,
    #[serde(default)]
    pub phases: Vec<PhaseRecord>,
    pub error: Option<Failure>,
    pub created_at: Moment,
    pub started_at: Option<Moment>,
    pub finished_at: Option<Moment>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct PhaseRecord {
    pub phase: Phase,
    pub at: Moment,
}

/// A resource and a job of its, as of one instant.
#[derive(Clone, Debug, Deserialize)]
pub struct Snapshot {
    pub record: Record,
    /// Canonical JSON, written by the edge alone.
    pub spec: Option<String>,
    /// JSON, written by sidecars alone.
    pub status: Option<String>,
    pub job: Option<JobRecord>,
    /// A sandbox's copy of its template's blueprint, a service's target release, or what a replica's revision pins.
    pub base: Option<String>,
    /// A template's.
    pub pool: Option<PoolSummary>,
    /// A fleet's.
    pub fleet: Option<FleetSummary>,
    /// A service's.
    pub service: Option<ServiceView>,
    /// That of the gateways, for a flow with ports.
    pub domain: Option<String>,
    /// Where its `gateway_ports` are reached.
    pub tcp_host: Option<String>,
    /// It has left its route, and a gateway has yet to let go of it. After this, that no longer counts.
    pub draining_until: Option<Moment>,
    /// What the fleets can do about the room that it is waiting for.
    pub outlook: Option<String>,
    /// Says that its node is out of reach.
    pub node_note: Option<String>,
    /// A project's.
    pub used: Option<Charge>,
}

impl Snapshot {
    /// A sandbox's. `None` if a later release wrote them.
    pub fn blueprints(&self) -> Option<Blueprints> {
        let own = SandboxSpec::from_stored(self.spec.as_deref()?).ok()?.blueprint;
        let base = self.base.as_deref().map(Blueprint::from_stored).transpose().ok()?.unwrap_or_default();
        let has_templates_image = own.container.image.is_none() || own.container.image == base.container.image;
        let digest =
            self.record.template.as_ref().filter(|_| has_templates_image).and_then(|template| template.digest.clone());
        Some(Blueprints { whole: own.clone().over(base), own, has_template: self.base.is_some(), digest })
    }

    /// The default until a sidecar has written one.
    pub fn status<T: DeserializeOwned + Default>(&self) -> serde_json::Result<T> {
        self.status.as_deref().map_or_else(|| Ok(T::default()), serde_json::from_str)
    }
}

pub struct Blueprints {
    pub own: Blueprint,
    /// With its template's fields filled in.
    pub whole: Blueprint,
    pub has_template: bool,
    /// What the image is pinned to.
    pub digest: Option<String>,
}

/// A node's spec and status, which say how to reach it.
#[derive(Clone, Debug, Deserialize)]
pub struct WayIn {
    pub spec: String,
    pub status: Option<String>,
}

/// A value stored as a string of JSON, so that Lua carries it untouched: cjson turns `[]` into `{}`.
#[derive(Clone, Debug, PartialEq)]
pub struct Embedded<T>(pub T);

impl<T: Serialize> Serialize for Embedded<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::to_string(&self.0).map_err(serde::ser::Error::custom)?.serialize(serializer)
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Embedded<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        serde_json::from_str(&String::deserialize(deserializer)?).map(Self).map_err(serde::de::Error::custom)
    }
}

/// For `#[serde(deserialize_with)]`, on a field stored as [`Embedded`].
pub(super) fn embedded<'de, D: Deserializer<'de>, T: DeserializeOwned>(deserializer: D) -> Result<T, D::Error> {
    Embedded::deserialize(deserializer).map(|Embedded(value)| value)
}
