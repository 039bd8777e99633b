//! Admission fields: the parts of a request that the store's rules act on. A record keeps them beside its spec, so that
//! no rule has to parse a spec, which a later release may have written.

use super::inherit::{Inherit, inherited};
use super::{Capabilities, IdleAction, Memory, Name, Origin, Policy, Port, RecoveryFields, Shape, Span};
use crate::model::id::Id;
use crate::model::keyring::Sealed;
use crate::model::record::KeyRecord;
use crate::model::sparse::sparse;
use crate::model::time::Moment;
use crate::model::vocabulary::{Capability, Kind};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// The policies of volumes, by name.
pub type Policies = BTreeMap<String, Policy>;

#[derive(Clone, Debug, Default)]
pub enum Admission {
    #[default]
    None,
    /// For a sandbox or a template.
    Workload(Box<Workload>),
    Recovery(RecoveryFields),
    /// The earlier filesystem that a sandbox is reset to, if it is not to the bare image.
    Reset(Option<String>),
    Service(Box<ServiceFields>, Box<ReleaseFields>),
    Flow(FlowFields),
    Fleet(FleetFields),
    /// A node's Nomad namespace, if it is a cluster.
    Node(Option<String>),
    Project(Limits),
    Key(KeyRecord),
    Secret(Sealed),
    /// When a schedule is next due.
    Schedule(Option<Moment>),
    Snapshot(SnapshotFields),
    Rollout(RolloutFields),
}

#[derive(Clone, Debug, Default)]
pub struct Workload {
    pub template: Option<Name>,
    pub fields: SandboxFields,
    /// The resources that a container of this spec reserves on its node.
    pub shape: Shape,
    /// Digests of the fields that a running container cannot change.
    pub fixed: BTreeMap<String, String>,
    /// Whether a pool member may serve the request.
    pub warm: bool,
    /// Whether the spec has its own `env`, `secrets`, `files` or `network`, which a pool member has yet to be given.
    pub needs_setup: bool,
    pub pool_max: u32,
    pub origins: Vec<Origin>,
}

inherited! {
    /// The admission fields of a sandbox. In a sandbox's own, a field that is `None` comes from its template.
    #[derive(Deserialize)]
    #[serde(default)]
    pub struct SandboxFields {
        pub millicores: Option<u32>,
        pub mib: Option<u32>,
        /// The spec's `resources.disk`, in MiB.
        pub disk: Option<u32>,
        /// In milliseconds; zero for never.
        pub ttl: Option<u64>,
        pub idle: Option<IdleRule>,
        pub ports: Option<Vec<Port>>,
        pub public: Option<super::Public>,
        pub volumes: Option<Policies>,
        /// Which of `volumes` are writable inputs. `None` if the spec has no `inputs`.
        pub input_volumes: Option<Vec<String>>,
        pub protected: Option<bool>,
        pub filesystem: Option<super::Filesystem>,
        pub backup: Option<Policy>,
        /// The snapshot that the image is made from.
        pub snapshot_image: Option<Id>,
        pub network: super::NetworkFields,
    }
}

impl IdleRule {
    pub(super) fn archives(&self) -> bool {
        self.after > 0 && self.action == IdleAction::Archive
    }
}

impl SandboxFields {
    /// These fields, with those that they leave out taken from a template's. `volumes` and `inputs` are inherited apart.
    pub fn over(self, base: Self) -> Self {
        let declared = |fields: &Self| {
            let mut volumes = fields.volumes.clone()?;
            fields.input_volumes.iter().flatten().for_each(|name| _ = volumes.remove(name));
            Some(volumes).filter(|volumes| !volumes.is_empty())
        };
        let (volumes, all) = (declared(&self).or_else(|| declared(&base)), self.inherit(base));
        Self { volumes: super::volume::with_copies(volumes, all.input_volumes.iter().flatten().cloned()), ..all }
    }

    /// Whether the declared ports need no token.
    pub fn is_public(&self) -> bool {
        self.public.is_some_and(|open| open != super::Public::None)
    }

    /// The capabilities that each field needs, of those that can change with no new container. Such a change never comes
    /// to placement.
    pub fn capabilities_by_field(&self) -> [(&'static str, Capabilities); 5] {
        let keeps_root = self.filesystem != Some(super::Filesystem::Discard);
        let for_policy = |policy: &Policy| {
            let freezes = policy.every.is_some() && policy.live != Some(true);
            let is_read = policy.every.is_some() || policy.size.is_some();
            Capabilities::of([(Capability::Snapshots, is_read), (Capability::Pause, freezes)])
        };
        let archives = self.volumes.is_some() && self.idle.as_ref().is_some_and(IdleRule::archives);
        let for_idling = self.idle.as_ref().map(|idle| idle.capabilities.clone()).unwrap_or_default();
        [
            ("idle", for_idling.union(Capabilities::of([(Capability::Snapshots, archives)]))),
            ("volumes", self.volumes.iter().flat_map(|all| all.values()).flat_map(for_policy).collect()),
            ("filesystem", Capabilities::of([(Capability::Filesystem, keeps_root)])),
            ("network", Capabilities::of([(Capability::Egress, self.network.need_enforcing())])),
            ("backup", self.backup.iter().flat_map(for_policy).collect()),
        ]
    }

    /// What a pool member's node must have, for a claim with these fields.
    pub fn capabilities(&self) -> Capabilities {
        self.capabilities_by_field().into_iter().flat_map(|(_, needed)| needed).collect()
    }
}

sparse! {
    pub struct IdleRule {
        /// In milliseconds; zero for never.
        pub after: u64,
        pub action: IdleAction,
        pub has_probe: bool,
        /// The capabilities that the action and the probe need of a node.
        pub capabilities: Capabilities,
    }

    /// The admission fields of the part of a service's spec that no revision holds.
    pub struct ServiceFields {
        /// The most replicas that the service may have, which with `autoscale` is its `max`.
        pub replicas: u32,
        pub autoscale: Option<AutoscaleRule>,
        pub hosts: Vec<String>,
        pub ports: Vec<Port>,
        pub volumes: Option<Policies>,
        pub public: bool,
        pub reschedule: bool,
        pub protected: bool,
        pub idle: Option<IdleRule>,
        /// In milliseconds.
        pub drain_timeout: u64,
        pub health_timeout: Option<Span>,
    }

    #[derive(Copy)]
    pub struct AutoscaleRule {
        pub min: u32,
        pub max: u32,
        pub requests: u32,
        /// In milliseconds.
        pub cooldown: u64,
    }

    pub struct FlowFields {
        /// The CPU and memory that count against the quota.
        pub charged: Shape,
        pub disk: RootDisk,
        pub public: bool,
        pub has_ports: bool,
        pub steps: Vec<StepName>,
        pub volumes: Option<Policies>,
    }

    /// The limits on the root filesystems of a replica's tasks, or of a flow's steps.
    #[derive(Copy)]
    pub struct RootDisk {
        /// The sum of the limits, in MiB.
        pub mib: u64,
        /// Whether each container has a limit.
        pub is_bounded: bool,
    }

    pub struct StepName {
        pub id: String,
        pub stage: String,
    }

    #[derive(Copy)]
    pub struct FleetFields {
        /// Whether the fleet buys its nodes.
        pub buys: bool,
        pub keeps_spare_capacity: bool,
    }

    /// A project's limits. `None` is no limit, except that `stored_mib` has a default.
    pub struct Limits {
        pub sandboxes: Option<u64>,
        pub millicores: Option<u64>,
        pub mib: Option<u64>,
        pub disk_mib: Option<u64>,
        pub stored_mib: Option<u64>,
        /// How many requests may be made in how many milliseconds.
        pub rate: Option<(u32, u64)>,
        /// The project's [`ProjectRules`](super::ProjectRules) as JSON, unless those are the default.
        pub rules: Option<String>,
    }
}

impl FromIterator<Option<Memory>> for RootDisk {
    fn from_iter<I: IntoIterator<Item = Option<Memory>>>(limits: I) -> Self {
        limits.into_iter().fold(Self { mib: 0, is_bounded: true }, |sum, limit| Self {
            mib: sum.mib + limit.map_or(0, |limit| u64::from(limit.mib)),
            is_bounded: sum.is_bounded && limit.is_some(),
        })
    }
}

/// The admission fields of what a service's revision runs.
#[derive(Clone, Debug)]
pub struct ReleaseFields {
    /// The release, as canonical JSON.
    pub text: String,
    /// The CPU and memory that each replica counts against the quota.
    pub charged: Shape,
    pub disk: RootDisk,
    /// The CPU and memory that each replica reserves.
    pub shape: Shape,
    /// The tasks' names, in the order that they start.
    pub tasks: Vec<String>,
    pub has_volumes: bool,
    pub requires: BTreeSet<String>,
    pub secrets: BTreeSet<String>,
    /// The snapshots and kept volumes that a new service's volumes begin as.
    pub origins: Vec<Origin>,
}

#[derive(Clone, Debug)]
pub struct SnapshotFields {
    /// Whether the snapshot is of a volume or of a sandbox.
    pub kind: Kind,
    /// The id or the name of that volume or sandbox.
    pub target: String,
    pub live: bool,
    pub purpose: Purpose,
}

/// Why a snapshot was taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    #[default]
    Manual,
    Backup,
    Archive,
    /// The snapshot stays on its node, until the forks that it was taken for have their files.
    Fork,
}

impl std::fmt::Display for Purpose {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug)]
pub struct RolloutFields {
    /// The template's id or name.
    pub template: String,
    pub revision: Option<u64>,
    pub selector: BTreeMap<String, String>,
    /// In milliseconds.
    pub drain_timeout: u64,
}
