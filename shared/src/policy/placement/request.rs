//! A holder's request for a placement, and the answer to it.

use crate::model::api::Failure;
use crate::model::id::Id;
use crate::model::record::{Allocation, Group, Progress, RawJson};
use crate::model::spec::{Arch, Capabilities, Constraints, Container, Cpu, Memory, PortNumber, Shape};
use crate::model::vocabulary::{Capability, Phase};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

#[derive(Clone, Debug, PartialEq)]
pub struct GroupRequest {
    pub id: Id,
    pub shape: Shape,
    pub constraints: Constraints,
    /// Whether the group needs a subnet of its own.
    pub own_network: bool,
    pub migration: Migration,
}

/// How a sandbox's group may come by its volumes, or leave its node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Migration {
    /// For a group that exists: the id of a new one to take over from it, if its node is full or draining.
    pub elsewhere: Option<Id>,
    /// For a new group: the group that it takes over from.
    pub takes_over: Option<Id>,
    /// For a group that exists: whether the request asks for other nodes than the group was placed by.
    pub has_new_constraints: bool,
    /// For a new group: whether it only takes a sleeping sandbox off a surplus node. Such a group reserves nothing but
    /// disk and joins no wait queue, so that it neither holds up other work nor has a server bought.
    pub is_optional: bool,
}

#[derive(Clone, Debug)]
pub struct NewAllocation {
    pub(super) id: Id,
    pub(super) ports: BTreeSet<PortNumber>,
    pub(super) volumes: Vec<String>,
    /// The container's image. A node that has the image is preferred.
    pub(super) image: String,
    pub task: Option<String>,
    /// Whether the container will have no neighbours in its group, and so stays off the group's network.
    pub is_alone: bool,
    /// Whether the container has an init, without which it cannot join a spare network.
    pub(super) has_init: bool,
    pub(super) spec: RawJson,
    pub(super) progress: RawJson,
}

impl NewAllocation {
    pub fn of(spec: Container, progress: Progress) -> Self {
        let ports = spec.published_ports();
        let (volumes, image) =
            (spec.volumes.iter().map(|mount| mount.name.to_string()).collect(), spec.image_by_digest().with_tag());
        Self {
            id: Id::random("alloc"),
            ports,
            volumes,
            image,
            task: None,
            is_alone: false,
            has_init: spec.init,
            spec: RawJson::of(&spec),
            progress: RawJson::of(&progress),
        }
    }
}

#[derive(Debug)]
pub enum Placement<A = Allocation> {
    Placed {
        group: Box<Group>,
        allocation: Option<Box<A>>,
    },
    /// The resource is now in a wait queue, and is woken when capacity appears.
    NoCapacity(NoCapacity),
    Unsupported(Unsupported),
}

/// Capabilities that a workload needs, and that no wait would bring.
#[derive(Debug, PartialEq, Eq)]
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
        let advice = match self.capabilities.contains(&Capability::Filesystem) {
            true => ". With `filesystem: discard` it does not need `filesystem`",
            false => "",
        };
        Failure::new(Phase::Place, "unsupported", message + advice)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct NoCapacity {
    pub lacking: Lacking,
    /// The node that the group is tied to.
    pub node: Option<String>,
    /// The architecture that the group needs.
    pub arch: Option<Arch>,
    /// The MiB that the group's volumes would reserve.
    pub disk: Option<u32>,
    /// Whether some node takes no work because its firewall does not work.
    pub unguarded: bool,
    /// The capabilities that the group needs, and that some node lacks.
    pub capabilities: Capabilities,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
    /// The node that has the volumes cannot copy them.
    Copies,
}

impl NoCapacity {
    fn any_node(&self, Constraints { region, selector, .. }: &Constraints) -> String {
        let arch = self.arch.map(|arch| format!("{arch} ")).unwrap_or_default();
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
            Lacking::Copies => format!("a way to move its volumes, since {place} lacks the capability `snapshots`"),
            Lacking::Firewall => return format!("a working firewall on {place}"),
        };
        match self.unguarded && self.node.is_none() {
            true => format!("{reason} (a node is closed because its firewall does not work)"),
            false => reason,
        }
    }
}
