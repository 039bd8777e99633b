//! Groups and allocations: what a resource holds on nodes.

use super::embedded::embedded;
use crate::model::api::CheckResult;
use crate::model::id::Id;
use crate::model::spec::{Constraints, Container, PortNumber, Shape, Variables};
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

/// Allocations that are placed together. A group ties them to its node, whether or not it holds a reservation.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Group {
    pub id: Id,
    pub node: NodeName,
    pub reserved: bool,
    pub shape: Shape,
    /// The constraints that the group was placed by.
    #[serde(flatten)]
    pub constraints: Constraints,
    /// The condition of the group's node, as of the claim.
    pub condition: Option<Condition>,
    /// The group's volumes, by name. The group keeps volumes that its allocations no longer mount.
    #[serde(default)]
    pub volumes: BTreeMap<String, GroupVolume>,
    /// Which of the node's subnets is the group's own, if the group has several containers.
    pub subnet: Option<u16>,
    /// The group that the sandbox is moving from, until their volumes have been copied.
    pub takes_over: Option<Id>,
    /// Whether the group's volumes are elsewhere now, so that its containers never run again.
    #[serde(default)]
    pub given_up: bool,
    /// For a volume's own group: which kind of copy it stands for. `None` for the volume's home.
    pub copy: Option<CopyKind>,
}

impl Group {
    /// Whether the group's node is lost, or has been forced out.
    pub fn is_lost(&self) -> bool {
        matches!(self.condition, Some(Condition::Lost | Condition::Removed))
    }

    /// The group's volumes that have yet to be filled.
    pub fn unfilled(&self) -> impl Iterator<Item = (&String, &Id, &Source)> {
        self.volumes.iter().filter_map(|(name, listed)| Some((name, &listed.id, listed.source.as_ref()?)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CopyKind {
    Filling,
    /// A container that is on its way out still mounts the copy.
    Left,
    /// The copy is to be removed.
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
    /// Whether the volume has been created on the node, and so may hold a user's files.
    pub made: bool,
    pub source: Option<Source>,
}

/// What is amiss with a node, as far as it concerns the groups on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    /// The node is being drained, so whatever may move off it should.
    Draining,
    /// The node has been offline for longer than the grace period.
    Lost,
    /// The node was forced out, and is not coming back.
    Removed,
}

/// One container on one node.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Allocation {
    pub id: Id,
    pub group: Id,
    pub node: NodeName,
    /// The node's address that the container's ports are published on.
    pub address: IpAddr,
    /// The host port of each container port.
    pub host_ports: BTreeMap<u16, u16>,
    /// The allocation's volumes by name, as of when the allocation was placed.
    #[serde(default)]
    pub volumes: BTreeMap<String, GroupVolume>,
    /// The name of the allocation's task in a replica, or of its step in a flow. A sandbox's allocation has none.
    pub task: Option<String>,
    /// The subnet of the allocation's group.
    pub subnet: Option<u16>,
    #[serde(deserialize_with = "embedded")]
    pub spec: Container,
    #[serde(deserialize_with = "embedded")]
    pub progress: Progress,
}

impl Allocation {
    /// The container's own variables, overridden by those that a claim brought.
    pub fn variables(&self) -> Variables {
        self.progress.overlay.over(&self.spec.variables)
    }

    /// The spec of a container that would stand in for this allocation.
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
    /// The image is on the node, and the allocation's volumes may be.
    Mounting,
    /// The image and the volumes are on the node, and a container may be.
    Creating,
    Created,
    Starting,
    /// The container has started, and is not yet healthy.
    Started,
    /// The container is healthy for the first time, or just claimed, and is not ready until it has been provisioned.
    Claiming,
    /// The container has been healthy since it started. Its checks say whether it still is.
    Running,
    Pausing,
    Paused,
    Resuming,
    /// The container ended by itself, and keeps its reservation until its planner decides.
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
    /// Whether the container has been ready. If so, it may hold a user's files and is never thrown away unasked.
    pub used: bool,
    pub checks: Vec<CheckResult>,
    pub last_exit: Option<Exit>,
    /// Starts that no user asked for.
    pub restarts: u32,
    /// Runs in a row that were short, for the back-off.
    pub short_runs: u32,
    /// The secrets that the allocation's container is made with, by name.
    pub secrets: BTreeMap<String, super::SecretVersionId>,
    /// The generation whose restart found that one of `secrets` had changed, and so replaces the allocation.
    pub replaced_in: Option<u64>,
    /// Whether the allocation was placed under a parked generation, to take over from one whose node is going.
    pub is_successor: bool,
    /// The variables that a claim brought to a container that was already running.
    #[serde(skip_serializing_if = "Variables::is_empty")]
    pub overlay: Variables,
    /// A digest of each file that has been written into the container, by path.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, String>,
    /// A digest of what the container's `on_claim` hook last ran for.
    #[serde(rename = "greeted")]
    pub claim_hook_ran: Option<String>,
    /// How often the `on_claim` hook may have been started since it last ended.
    pub on_claim_tries: u32,
    pub before_start: HookStage,
    pub hook_started: Option<Moment>,
    /// Whether the sandbox was a pool member, and its claim has been seen.
    pub claimed: bool,
    /// After a failed migration, the next try is not before this time, since each try stops the container.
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
    /// The hook's container may exist, and may have run.
    #[default]
    Owed,
    /// The hook has passed, and its container may still exist.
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
    /// The generation that asked for the start. A restart by policy keeps the generation of the start before it.
    pub generation: u64,
    /// Whether the container became ready. A restart by policy keeps this too.
    pub succeeded: bool,
}
