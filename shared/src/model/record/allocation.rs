//! Groups and allocations: what a resource holds on nodes.

use super::embedded::embedded;
use crate::model::api::CheckResult;
use crate::model::id::Id;
use crate::model::spec::{Arch, Container, Name, NodeSelector, PortNumber, Shape, Variables};
use crate::model::time::Moment;
use crate::model::vocabulary::ExitCause;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeName {
    pub id: Id,
    pub name: String,
}

/// Allocations placed together. It pins them to its node, whether or not it holds a reservation.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Group {
    pub id: Id,
    pub node: NodeName,
    pub reserved: bool,
    pub shape: Shape,
    /// What it was placed by.
    pub region: Option<Name>,
    pub arch: Option<Arch>,
    #[serde(default)]
    pub selector: NodeSelector,
    /// Of its node, as of the claim.
    pub condition: Option<Condition>,
    /// By name. It keeps those that its allocations no longer mount.
    #[serde(default)]
    pub volumes: BTreeMap<String, GroupVolume>,
    /// Which of its node's subnets is its own, if it has several containers.
    pub subnet: Option<u16>,
    /// The group that the sandbox is moving from, until their volumes have been copied.
    pub takes_over: Option<Id>,
    /// Its volumes are elsewhere now, so its containers never run again.
    #[serde(default)]
    pub given_up: bool,
    /// Of a volume's own groups, any but that of its home.
    pub copy: Option<CopyKind>,
}

impl Group {
    /// Its node is lost, or has been forced out.
    pub fn is_lost(&self) -> bool {
        matches!(self.condition, Some(Condition::Lost | Condition::Removed))
    }

    /// Those of its volumes that have yet to be filled.
    pub fn unfilled(&self) -> impl Iterator<Item = (&String, &Id, &Source)> {
        self.volumes.iter().filter_map(|(name, listed)| Some((name, &listed.id, listed.source.as_ref()?)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CopyKind {
    Filling,
    /// A container that is on its way out still mounts it.
    Left,
    /// It is to be removed.
    Stale,
}

/// What a volume is filled from.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Node(NodeName),
    Snapshot(Id),
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct GroupVolume {
    pub id: Id,
    /// It has been created on the node, and so may hold a user's files.
    pub made: bool,
    pub source: Option<Source>,
}

/// What is amiss with a node, as far as it concerns the groups on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    /// What may move should.
    Draining,
    /// It has been offline for longer than the grace period.
    Lost,
    /// It was forced out, and is not coming back.
    Removed,
}

/// One container on one node.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Allocation {
    pub id: Id,
    pub group: Id,
    pub node: NodeName,
    /// The node's address that its ports are published on.
    pub address: IpAddr,
    /// By container port.
    pub host_ports: BTreeMap<u16, u16>,
    /// By name, as of when it was placed.
    #[serde(default)]
    pub volumes: BTreeMap<String, GroupVolume>,
    /// Its name in its replica. A sandbox's has none.
    pub task: Option<String>,
    /// Its group's.
    pub subnet: Option<u16>,
    #[serde(deserialize_with = "embedded")]
    pub spec: Container,
    #[serde(deserialize_with = "embedded")]
    pub progress: Progress,
}

impl Allocation {
    /// Its container's own, under those that a claim brought.
    pub fn variables(&self) -> Variables {
        self.progress.overlay.over(&self.spec.variables)
    }

    /// The container that would stand in for it.
    pub fn equivalent(&self) -> Container {
        Container { variables: self.variables(), ..self.spec.clone() }
    }

    /// Where a container port is published.
    pub fn published(&self, port: PortNumber) -> Option<SocketAddr> {
        self.host_ports.get(&port.0).map(|host_port| SocketAddr::new(self.address, *host_port))
    }
}

/// How far an allocation has come. The stages that end in -ing are intents, stored before the act:
/// whoever finds one finishes it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// Nothing has been made on the node.
    #[default]
    Placed,
    /// The image is there, and its volumes may be.
    Mounting,
    /// Those are there, and a container may be.
    Creating,
    Created,
    Starting,
    /// Started, and not yet healthy.
    Started,
    /// Healthy for the first time, or just claimed, and not ready until it has been set up.
    Claiming,
    /// It has been healthy since it started. Its checks say whether it still is.
    Running,
    Pausing,
    Paused,
    Resuming,
    /// It ended by itself, and keeps its reservation until its planner decides.
    Exited,
    Stopping,
    Stopped,
    Removing,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    pub stage: Stage,
    pub container_id: Option<String>,
    /// The latest start that was asked for.
    pub start: Option<Start>,
    /// The engine's mark of the run that last ended. Any other mark means a start has happened.
    pub ended_run: Option<String>,
    /// It has been ready, so it may hold a user's files and is never thrown away unasked.
    pub used: bool,
    pub checks: Vec<CheckResult>,
    pub last_exit: Option<Exit>,
    /// Starts that no user asked for.
    pub restarts: u32,
    /// Runs in a row that were short, for the back-off.
    pub short_runs: u32,
    /// The secrets that its container is made with, by name.
    pub secrets: BTreeMap<String, super::SecretVersionId>,
    /// The generation whose restart found one of them changed, and so replaces it.
    pub replaced_in: Option<u64>,
    /// It was placed under a parked generation, to take over from one whose node is going.
    pub is_successor: bool,
    /// The variables that a claim brought to a container that was already running.
    #[serde(skip_serializing_if = "Variables::is_empty")]
    pub overlay: Variables,
    /// A digest of each file that has been written into it, by path.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, String>,
    /// A digest of what its `on_claim` hook last ran for.
    #[serde(rename = "greeted")]
    pub claim_hook_ran: Option<String>,
    /// How often that hook may have been started since it last ended.
    pub on_claim_tries: u32,
    pub before_start: HookStage,
    pub hook_started: Option<Moment>,
    /// It was a pool member, and its claim has been seen.
    pub claimed: bool,
    /// A move has failed, and since each try stops it, the next is not before this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stays_until: Option<Moment>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stays_because: Option<String>,
    /// The container has had its stop signal, and is killed if it still runs at this time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kill_at: Option<Moment>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HookStage {
    /// Its container may exist, and may have run.
    #[default]
    Owed,
    /// Its container may still exist.
    Passed,
    Done,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exit {
    pub at: Moment,
    pub code: i64,
    pub cause: ExitCause,
    pub logs: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Start {
    pub at: Moment,
    /// The generation that asked for it. A restart by policy keeps the one before it.
    pub generation: u64,
    /// It became ready. That too outlasts a restart by policy.
    pub succeeded: bool,
}
