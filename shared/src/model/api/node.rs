use super::{Detail, Resource};
use crate::model::record::{Amounts, ResourceView};
use crate::model::time::Timestamp;
use crate::model::vocabulary::{Desired, Kind, Scheduling};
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
    pub fleet: Option<String>,
    /// Hetzner's, if its fleet bought it.
    pub server_id: Option<u64>,
    /// Its fleet would no longer buy one like it, so it is the first to go.
    pub outdated: bool,
    /// Zero until the node has joined.
    pub capacity: Quantities,
    pub allocated: Quantities,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Quantities {
    pub slots: u32,
    /// Cores.
    pub cpu: f64,
    /// MiB.
    pub memory: u32,
    /// MiB, for volumes.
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
    /// The pinned SSH host key.
    pub host_key: Option<String>,
    /// The public half of the SSH key that a sidecar last logged in with.
    pub accepted_key: Option<String>,
    pub docker_version: Option<String>,
    /// The file system that Docker keeps its data on, where that can be read.
    pub disk: Option<Disk>,
    /// Null until it has been reached.
    pub firewall: Option<Firewall>,
    /// Since when it has not been reached.
    pub failing_since: Option<Timestamp>,
    /// Checks in a row that have failed, and that have passed.
    pub checks_failed: u32,
    pub checks_passed: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Disk {
    pub used_percent: u32,
    /// MiB.
    pub free: u64,
    #[serde(default)]
    pub total: u64,
}

/// What bars sandboxes from the node itself, and from private addresses.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Firewall {
    pub active: bool,
    /// Why not.
    pub error: Option<String>,
}

impl Detail for Node {
    const KIND: Kind = Kind::Node;

    fn of(view: ResourceView) -> serde_json::Result<Self> {
        let (record, capacity) = (&view.record, view.record.capacity.as_ref());
        let detail = NodeDetail {
            scheduling: match record.desired {
                Desired::Deleted => Scheduling::Draining,
                _ => record.scheduling.clone().unwrap_or(Scheduling::Open),
            },
            region: capacity.and_then(|capacity| capacity.region.clone()),
            arch: capacity.map(|capacity| capacity.arch.to_string()),
            fleet: record.fleet.as_ref().map(|fleet| fleet.name.clone()),
            server_id: record.server.as_ref().and_then(|server| server.id.parse().ok()),
            outdated: record.server.as_ref().is_some_and(|server| server.outdated),
            capacity: capacity.map(|capacity| capacity.total).unwrap_or_default().into(),
            allocated: capacity.map(|capacity| capacity.allocated).unwrap_or_default().into(),
        };
        Ok(Self { detail, status: view.status()?, resource: Resource::of(view)? })
    }
}
