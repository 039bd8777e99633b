//! A service's revisions and replicas, as the store returns them with its record.

use super::Amounts;
use super::{Condition, Embedded, Ref, SecretVersionId};
use crate::model::api::Failure;
use crate::model::id::Id;
use crate::model::spec::Capabilities;
use crate::model::spec::{Port, Shape, Span};
use crate::model::time::Moment;
use crate::model::vocabulary::{Desired, State};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// What a sidecar resolves for a revision before any replica of it is made.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Resolved {
    /// The digest of each task's image, by task. A task whose image is only on the nodes has none.
    pub digests: BTreeMap<String, String>,
    /// The addresses of the services that the revision requires, by variable.
    pub addresses: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct RevisionRecord {
    #[serde(rename = "id")]
    pub number: u64,
    pub at: Moment,
    pub actor: Option<String>,
    pub cause: String,
    pub source: Option<u64>,
    pub outcome: String,
    pub error: Option<Failure>,
    pub secrets: BTreeMap<String, SecretVersionId>,
    #[serde(rename = "pins")]
    pub resolved: Option<Embedded<Resolved>>,
    /// What was resolved for the revision that a rollback goes back to.
    pub inherited: Option<Embedded<Resolved>>,
    #[serde(default)]
    pub has_volumes: bool,
    /// The CPU and memory that each replica reserves.
    pub shape: Shape,
    #[serde(default)]
    pub ports: Vec<Port>,
}

/// A replica's `base`: its copy of its revision's secret versions, resolved values and health time-out.
#[derive(Deserialize)]
pub struct ReplicaBase {
    pub secrets: BTreeMap<String, SecretVersionId>,
    #[serde(rename = "pins")]
    pub resolved: Embedded<Resolved>,
    pub health_timeout: Option<Span>,
    /// The capabilities that the service needs beside those of its release.
    #[serde(default)]
    pub capabilities: Capabilities,
}

#[derive(Clone, Debug, Deserialize)]
pub struct NodeStanding {
    pub id: Id,
    pub name: String,
    pub condition: Option<Condition>,
    pub is_offline: bool,
    #[serde(default)]
    pub free: FreeCapacity,
    /// The capabilities that the node lacks.
    #[serde(default)]
    pub lacks: Capabilities,
}

/// A node's free capacity, which may be below zero where the node's capacity has been lowered.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct FreeCapacity {
    pub millicores: i64,
    pub mib: i64,
}

impl FreeCapacity {
    /// The amounts that would be free once a group that holds `held` had left.
    pub fn plus(self, held: Shape) -> Amounts {
        let sum = |free: i64, held: u32| held.saturating_add(free.clamp(0, u32::MAX.into()) as u32);
        Amounts { slots: 1, millicores: sum(self.millicores, held.millicores), mib: sum(self.mib, held.mib), disk: 0 }
    }
}

/// A reservation that the service itself holds.
#[derive(Clone, Debug, Deserialize)]
pub struct Reservation {
    pub group: Id,
    /// The index whose last replica left the reservation for its replacement. With no index, the reservation was taken
    /// only to be sure of a node.
    pub index: Option<u32>,
    pub condition: Option<Condition>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct ReplicaView {
    #[serde(rename = "ref")]
    pub reference: Ref,
    pub id: Id,
    pub name: String,
    pub index: u32,
    pub revision: u64,
    pub state: State,
    pub desired: Desired,
    pub created_at: Moment,
    /// When the replica came into its state.
    pub since: Moment,
    /// Whether the replica gets requests whenever it is ready.
    pub routed: bool,
    #[serde(default)]
    pub was_ready: bool,
    #[serde(default)]
    pub has_volumes: bool,
    #[serde(default)]
    pub lacks_capacity: bool,
    pub error: Option<Failure>,
    pub waiting_for: Option<String>,
    pub outlook: Option<String>,
    /// A note that the replica's node is out of reach.
    pub node_note: Option<String>,
    pub node: Option<NodeStanding>,
    /// The CPU and memory that the replica's group reserves.
    pub shape: Option<Shape>,
    pub status: Option<String>,
}

impl ReplicaView {
    pub fn is_serving(&self) -> bool {
        self.routed && self.is_ready()
    }

    pub fn is_ready(&self) -> bool {
        self.desired == Desired::Running && self.state == State::Ready
    }

    pub fn is_leaving(&self) -> bool {
        self.desired == Desired::Deleted
    }
}

/// Where an index's volumes are.
#[derive(Clone, Debug, Deserialize)]
pub struct Home {
    pub index: u32,
    pub node: NodeStanding,
}

/// A service that another is waiting for.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Required {
    pub is_up: bool,
    pub ports: Vec<Port>,
    pub gateway_ports: BTreeMap<u16, u16>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ServiceView {
    /// A counter that rises with each change that the service's holder did not make.
    pub view: u64,
    /// Whether the service is idle.
    pub asleep: bool,
    /// The revision that is aimed for.
    pub target: Option<RevisionRecord>,
    /// The last revision that was fully deployed.
    pub stable: Option<RevisionRecord>,
    /// The service's replicas, oldest first.
    pub replicas: Vec<ReplicaView>,
    pub homes: Vec<Home>,
    pub reservations: Vec<Reservation>,
    /// The required services by name, until the target revision is resolved. Those that do not exist are left out.
    pub required: BTreeMap<String, Required>,
}

#[derive(Deserialize)]
pub struct KeptRevision {
    pub revision: RevisionRecord,
    /// The fields of the service's spec that the revision holds, as canonical JSON.
    pub release: String,
}
