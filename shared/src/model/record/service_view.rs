//! A service's revisions and replicas, as the store returns them with its record.

use super::{Amounts, Condition, Ref, RevisionRecord};
use crate::model::api::Failure;
use crate::model::id::Id;
use crate::model::spec::{Capabilities, Port, Shape};
use crate::model::time::Moment;
use crate::model::vocabulary::{Desired, State};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default)]
pub struct NodeStanding {
    pub id: Id,
    pub name: String,
    pub condition: Option<Condition>,
    pub is_offline: bool,
    pub free: FreeCapacity,
    pub capabilities: Capabilities,
}

/// A node's free capacity, which may be below zero where the node's capacity has been lowered.
#[derive(Clone, Copy, Debug, Default)]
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
#[derive(Clone, Debug)]
pub struct Reservation {
    pub group: Id,
    /// The index whose last replica left the reservation for its replacement. With no index, the reservation was taken
    /// only to be sure of a node.
    pub index: Option<u32>,
    pub condition: Option<Condition>,
}

#[derive(Clone, Debug, Default)]
pub struct ReplicaView {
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
    pub was_ready: bool,
    pub has_volumes: bool,
    pub lacks_capacity: bool,
    pub migration: Option<super::ReplicaMigration>,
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
#[derive(Clone, Debug)]
pub struct Home {
    pub index: u32,
    pub node: NodeStanding,
}

/// A service that another is waiting for.
#[derive(Clone, Debug, Default)]
pub struct Required {
    pub is_up: bool,
    pub ports: Vec<Port>,
    pub gateway_ports: BTreeMap<u16, u16>,
}

#[derive(Clone, Debug, Default)]
pub struct ServiceView {
    /// A counter that rises with each change that the service's holder did not make.
    pub view: u64,
    /// Whether the service is idle.
    pub asleep: bool,
    /// With `autoscale`: how many replicas the load has called for.
    pub scaled_to: Option<u32>,
    /// The revision that is aimed for.
    pub target: Option<RevisionRecord>,
    /// The last revision that was fully deployed.
    pub stable: Option<RevisionRecord>,
    /// The service's replicas, oldest first.
    pub replicas: Vec<ReplicaView>,
    pub homes: Vec<Home>,
    /// The indexes that are not to be moved yet, and until when.
    pub stays_until: BTreeMap<u32, Moment>,
    pub reservations: Vec<Reservation>,
    /// The required services by name, until the target revision is resolved. Those that do not exist are left out.
    pub required: BTreeMap<String, Required>,
}

pub struct KeptRevision {
    pub revision: RevisionRecord,
    /// The fields of the service's spec that the revision holds, as canonical JSON.
    pub release: String,
}
