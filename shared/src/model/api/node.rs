use super::{Detail, Resource};
use crate::model::record::{Amounts, ResourceView};
use crate::model::time::Timestamp;
use crate::model::vocabulary::{Capability, Desired, Kind, Scheduling};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Node {
    #[serde(flatten)]
    pub resource: Resource,
    #[serde(flatten)]
    pub detail: NodeDetail,
    #[serde(flatten)]
    pub status: NodeStatus,
}

/// A node's place in scheduling.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct NodeDetail {
    pub scheduling: Scheduling,
    pub region: Option<String>,
    pub arch: Option<String>,
    /// The node's capabilities, such as `pause` and `volumes`. The list is empty until the node has joined.
    #[serde(default)]
    pub capabilities: Vec<Capability>,
    pub fleet: Option<String>,
    /// Hetzner's id for the node's server, if a fleet bought it.
    pub server_id: Option<u64>,
    /// Whether the node's fleet would no longer buy a server like this one. Such a node is the first to go.
    pub outdated: bool,
    /// The node's total capacity, which is zero until the node has joined.
    pub capacity: Quantities,
    pub allocated: Quantities,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Quantities {
    pub slots: u32,
    /// CPU, in cores.
    pub cpu: f64,
    /// Memory, in MiB.
    pub memory: u32,
    /// Disk space for volumes, in MiB.
    #[serde(default)]
    pub disk: u64,
}

impl From<Amounts> for Quantities {
    fn from(amounts: Amounts) -> Self {
        Self {
            slots: amounts.slots,
            cpu: f64::from(amounts.millicores) / 1000.0,
            memory: amounts.mib,
            disk: amounts.disk,
        }
    }
}

/// What a sidecar last saw of a node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct NodeStatus {
    /// The node's known SSH host key.
    pub host_key: Option<String>,
    /// The public half of the SSH key that a sidecar last logged in with.
    pub accepted_key: Option<String>,
    pub docker_version: Option<String>,
    /// On a Nomad cluster: the oldest version among the clients that are used.
    pub nomad_version: Option<String>,
    /// The file system that Docker keeps its data on, where that can be read.
    pub disk: Option<Disk>,
    /// The state of the node's firewall. Null until the node has been reached.
    pub firewall: Option<Firewall>,
    /// Since when the node has not been reached.
    pub failing_since: Option<Timestamp>,
    /// How many checks of the node have failed in a row.
    pub checks_failed: u32,
    /// How many checks of the node have passed in a row.
    pub checks_passed: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Disk {
    pub used_percent: u32,
    /// The free space, in MiB.
    pub free: u64,
    #[serde(default)]
    pub total: u64,
}

/// The firewall that bars sandboxes from the node itself, and from private addresses.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Firewall {
    pub active: bool,
    /// Why the firewall is not active.
    pub error: Option<String>,
}

impl Detail for Node {
    const KIND: Kind = Kind::Node;

    fn of(view: ResourceView) -> serde_json::Result<Self> {
        let (record, node) = (&view.record, view.record.node());
        let capacity = node.capacity.as_ref();
        let detail = NodeDetail {
            scheduling: match record.desired {
                Desired::Deleted => Scheduling::Draining,
                _ => node.scheduling.clone().unwrap_or(Scheduling::Open),
            },
            region: capacity.and_then(|capacity| capacity.region.clone()),
            arch: capacity.map(|capacity| capacity.arch.to_string()),
            capabilities: capacity.into_iter().flat_map(|capacity| capacity.capabilities.clone()).collect(),
            fleet: node.fleet.as_ref().map(|fleet| fleet.name.clone()),
            server_id: node.server.as_ref().map(|server| server.id),
            outdated: node.server.as_ref().is_some_and(|server| server.outdated),
            capacity: capacity.map(|capacity| capacity.total).unwrap_or_default().into(),
            allocated: capacity.map(|capacity| capacity.allocated).unwrap_or_default().into(),
        };
        Ok(Self { detail, status: view.status()?, resource: Resource::of(view)? })
    }
}
