//! Reservations on nodes. Choosing a node and reserving on it are one script, so no node can be overcommitted.

use super::script::script;
use super::{Changes, Error, Lease, Store};
use crate::model::api::Failure;
use crate::model::id::Id;
use crate::model::record::{Allocation, Amounts, Embedded, Group, Progress};
use crate::model::spec::{Arch, Capabilities, Constraints, Container, Cpu, Memory, Name, PortNumber, Shape};
use crate::model::vocabulary::Phase;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::collections::BTreeSet;
use std::net::IpAddr;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct GroupRequest {
    pub id: Id,
    pub shape: Shape,
    #[serde(flatten)]
    pub constraints: Constraints,
    /// Whether the group needs a subnet of its own.
    pub own_network: bool,
    #[serde(flatten)]
    pub migration: Migration,
}

/// How a sandbox's group may come by its volumes, or leave its node.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Migration {
    /// For a group that exists: the id of a new one to take over from it, if its node is full or draining.
    pub elsewhere: Option<Id>,
    /// For a new group: the group that it takes over from.
    pub takes_over: Option<Id>,
    /// Whether a volume that stands in for a lost one begins as the lost volume's newest snapshot.
    pub is_replacement: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct NewAllocation {
    id: Id,
    ports: BTreeSet<PortNumber>,
    volumes: Vec<Name>,
    /// The container's image. A node that has the image is preferred.
    image: String,
    pub task: Option<String>,
    spec: Embedded<Container>,
    progress: Embedded<Progress>,
}

impl NewAllocation {
    pub fn of(spec: Container, progress: Progress) -> Self {
        let ports = spec.published_ports();
        let (volumes, image) =
            (spec.volumes.iter().map(|mount| mount.name.clone()).collect(), spec.image_by_digest().with_tag());
        Self {
            id: Id::random("alloc"),
            ports,
            volumes,
            image,
            task: None,
            spec: Embedded(spec),
            progress: Embedded(progress),
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Placement {
    Placed {
        group: Box<Group>,
        allocation: Option<Box<Allocation>>,
    },
    /// The resource is now in a wait queue, and is woken when capacity appears.
    NoCapacity(NoCapacity),
    Unsupported(Unsupported),
}

/// Capabilities that a workload needs, and that no wait would bring.
#[derive(Debug, PartialEq, Eq, Deserialize)]
pub struct Unsupported {
    pub capabilities: Capabilities,
    /// The node that the group is tied to. With `None`, no node has all the capabilities.
    pub node: Option<String>,
}

impl Unsupported {
    pub fn failure(&self) -> Failure {
        let message = match &self.node {
            Some(node) => format!("it needs {}, which its node {node} lacks", self.capabilities),
            None => format!("it needs a node with {}, and there is none", self.capabilities),
        };
        Failure::new(Phase::Place, "unsupported", message)
    }
}

#[derive(Debug, PartialEq, Eq, Deserialize)]
pub struct NoCapacity {
    pub lacking: Lacking,
    /// The node that the group is tied to.
    pub node: Option<String>,
    /// The MiB that the group's volumes would reserve.
    pub disk: Option<u32>,
    /// Whether some node takes no work because its firewall does not work.
    #[serde(default)]
    pub unguarded: bool,
    /// The capabilities that the group needs, and that some node lacks.
    #[serde(default)]
    pub capabilities: Capabilities,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Lacking {
    Nodes,
    /// The nodes that have free capacity lack a capability.
    Capability,
    Slots,
    Memory,
    Cpu,
    Ports,
    Disk,
    /// There is free capacity, but other workloads of the same shape have waited longer.
    Turn,
    NodeOffline,
    NodeClosed,
    Firewall,
}

impl NoCapacity {
    fn any_node(&self, Constraints { region, arch, selector, .. }: &Constraints) -> String {
        let arch = arch.map(|arch| format!("{arch} ")).unwrap_or_default();
        let region = region.as_ref().map(|region| format!(" in region {region}")).unwrap_or_default();
        let able = if self.capabilities.is_empty() { String::new() } else { format!(" with {}", self.capabilities) };
        format!("a healthy {arch}node{selector}{region}{able}")
    }

    /// What the resource is `waiting_for`.
    pub fn reason(&self, wanted: &GroupRequest) -> String {
        let place =
            self.node.as_ref().map_or_else(|| self.any_node(&wanted.constraints), |name| format!("node {name}"));
        let Shape { millicores, mib } = wanted.shape;
        let reason = match self.lacking {
            Lacking::Nodes => format!("{place}; there is none that is open for work"),
            Lacking::Capability => format!("free capacity on {place}"),
            Lacking::Slots => format!("a free slot on {place}"),
            Lacking::Memory => format!("{} of free memory on {place}", Memory { mib }),
            Lacking::Cpu => format!("{} of free cpu on {place}", Cpu { millicores }),
            Lacking::Disk => format!("{} of unreserved disk on {place}", Memory { mib: self.disk.unwrap_or(0) }),
            Lacking::Ports => format!("free host ports on {place}"),
            Lacking::Turn => format!("a free slot on {place}, after those that have waited longer"),
            Lacking::NodeOffline => format!("{place}, which is offline"),
            Lacking::NodeClosed => format!("{place}, which is closed to new work"),
            Lacking::Firewall => return format!("a working firewall on {place}"),
        };
        match self.unguarded && self.node.is_none() {
            true => format!("{reason} (a node is closed because its firewall does not work)"),
            false => reason,
        }
    }
}

/// What a node that was reached has to offer.
#[derive(Clone, Debug, Serialize)]
pub struct Offer {
    pub capacity: Amounts,
    pub region: Option<Name>,
    pub arch: Arch,
    /// The capabilities that the node lacks.
    #[serde(skip_serializing_if = "Capabilities::is_empty")]
    pub lacks: Capabilities,
    /// The address at which the node publishes ports.
    pub address: IpAddr,
}

/// What a look at a node found.
#[derive(Clone, Debug, Default, Serialize)]
pub struct NodeReport {
    /// What the node has to offer, if it was reached.
    pub offer: Option<Offer>,
    pub error: Option<Failure>,
    /// Whether the node's groups are to be given up on.
    pub lost: bool,
    /// Whether the node should have a firewall, and has none.
    pub unguarded: bool,
}

impl Store {
    pub async fn place(
        &self,
        lease: &Lease,
        changes: &Changes,
        group: &GroupRequest,
        allocation: Option<&NewAllocation>,
    ) -> Result<Placement, Error> {
        let args = json!({"lease": lease, "changes": changes, "group": group, "allocation": allocation});
        self.run(script!("place"), args).await
    }

    /// Gives a group's reservation back, and forgets the group if it has no allocation, unless `keep` is set.
    pub async fn release(&self, lease: &Lease, changes: &Changes, group: &Id, keep: bool) -> Result<(), Error> {
        self.run(script!("release"), json!({"lease": lease, "changes": changes, "group": group, "keep": keep})).await
    }

    /// Forgets an allocation. Call this only once the allocation's container was seen to be gone.
    pub async fn forget(&self, lease: &Lease, changes: &Changes, allocation: &Allocation) -> Result<(), Error> {
        let was_started = allocation.progress.start.is_some();
        let args = json!({"lease": lease, "changes": changes, "allocation": allocation.id, "was_started": was_started});
        self.run(script!("forget"), args).await
    }

    /// Forgets an allocation on a lost node. Its container is removed if the node returns.
    pub async fn abandon(&self, lease: &Lease, changes: &Changes, allocation: &Id) -> Result<(), Error> {
        self.run(
            script!("forget"),
            json!({"lease": lease, "changes": changes, "allocation": allocation, "abandon": true}),
        )
        .await
    }

    /// Stores a node's report, under a lease on the node. Answers with how many groups are on the node.
    pub async fn report_node(&self, lease: &Lease, changes: &Changes, report: &NodeReport) -> Result<u32, Error> {
        self.run(script!("report_node"), super::requests::merged(report, json!({"lease": lease, "changes": changes})))
            .await
    }
}
