//! Groups and allocations: what a resource holds on nodes.

use super::{Progress, RawJson, Stage};
use crate::model::id::Id;
use crate::model::sparse::sparse;
use crate::model::spec::{Constraints, Container, NetworkSpec, Port, PortNumber, Protocol, Shape, Variables};
use crate::model::time::Moment;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeName {
    pub id: Id,
    pub name: String,
}

sparse! {
    /// Allocations that are placed together. A group ties them to its node, whether or not it holds a reservation.
    pub struct Group {
        pub id: Id,
        pub node: NodeName,
        pub reserved: bool,
        pub shape: Shape,
        /// The constraints that the group was placed by.
        pub constraints: Constraints,
        /// The condition of the group's node, as of the claim.
        #[serde(skip)]
        pub condition: Option<Condition>,
        /// The group's volumes, by name. The group keeps volumes that its allocations no longer mount.
        pub volumes: GroupVolumes,
        /// Which of the node's subnets is the group's own, if the group has several containers.
        pub subnet: Option<u16>,
        /// The group that the sandbox is moving from, until their volumes have been copied.
        pub takes_over: Option<Id>,
        /// Whether that move only takes the sandbox off a surplus node, and so may be dropped.
        pub is_optional: bool,
        /// Whether the group's volumes are elsewhere now, so that its containers never run again.
        pub given_up: bool,
        /// The volumes that the group had when it was given up.
        pub left: GroupVolumes,
        /// When the group's owner was deleted, after which its reservation is about to be free.
        pub vacating_since: Option<Moment>,
        /// For a volume's own group: which kind of copy it stands for. `None` for the volume's home.
        pub copy: Option<CopyKind>,
        /// For a volume's own group: the MiB of its node's disk that it reserves.
        pub disk: u32,
        /// For a service's own group: the index whose next replica gets the reservation.
        pub index: Option<u32>,
    }
}

pub type GroupVolumes = BTreeMap<String, GroupVolume>;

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CopyKind {
    Filling,
    /// A container that is on its way out still mounts the copy.
    Left,
    /// The copy is to be removed.
    Stale,
}

/// What a volume is filled from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Node(NodeName),
    Snapshot(Id),
    /// The container on this node that has the sandbox's root filesystem.
    Container(NodeName),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupVolume {
    pub id: Id,
    /// Whether the volume has been created on the node, and so may hold a user's files.
    pub made: bool,
    /// Whether the volume began empty and no container has been ready with it, so that it may take the image's files.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_blank: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
}

/// What is amiss with a node, as far as it concerns the groups on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Allocation<Spec = Container, Status = Progress> {
    /// The name of the allocation's field in its record's hash has the id.
    #[serde(skip)]
    pub id: Id,
    pub group: Id,
    pub node: NodeName,
    /// The node's address that the container's ports are published on. It is unspecified on a node of several machines.
    pub address: IpAddr,
    /// The host port of each container port.
    pub host_ports: BTreeMap<u16, u16>,
    /// The allocation's volumes by name, as of when the allocation was placed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub volumes: GroupVolumes,
    /// The name of the allocation's task in a replica, or of its step in a flow. A sandbox's allocation has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    /// The subnet of the allocation's group, unless its container has no neighbours there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subnet: Option<u16>,
    /// Whether the allocation took a spare network, and with that its id and its host ports.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_spare: bool,
    pub spec: Spec,
    pub progress: Status,
}

/// An allocation as a record holds it. Only a sidecar reads its spec and its progress, so they stay text.
pub type StoredAllocation = Allocation<RawJson, RawJson>;

impl StoredAllocation {
    /// `None` if a later release wrote the allocation.
    pub fn parse(&self) -> Option<Allocation> {
        let Self { id, group, node, address, host_ports, volumes, task, subnet, has_spare, spec, progress } =
            self.clone();
        let (spec, progress) = (spec.parse().ok()?, progress.parse().ok()?);
        Some(Allocation { id, group, node, address, host_ports, volumes, task, subnet, has_spare, spec, progress })
    }
}

/// A container's port, and where its node publishes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PublishedPort {
    pub port: u16,
    #[serde(default, skip_serializing_if = "crate::model::sparse::is_default")]
    pub protocol: Protocol,
    /// `None` for a port that was added while the container ran. It is reached through the guest.
    pub address: Option<SocketAddr>,
}

impl PublishedPort {
    pub fn all_of(allocation: &Allocation) -> impl Iterator<Item = Self> {
        allocation.spec.ports.iter().map(|Port { port, protocol }| Self {
            port: port.0,
            protocol: *protocol,
            address: allocation.published(*port),
        })
    }
}

/// Where a sandbox, a replica or a flow answers, when its state says that it does.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PublishedPorts {
    pub node: Id,
    pub ports: Vec<PublishedPort>,
}

impl PublishedPorts {
    /// The published ports of allocations that are on one node. `None` if there is no allocation.
    pub fn of<'a>(allocations: impl IntoIterator<Item = &'a Allocation>) -> Option<Self> {
        let mut allocations = allocations.into_iter().peekable();
        let node = allocations.peek()?.node.id.clone();
        Some(Self { node, ports: allocations.flat_map(PublishedPort::all_of).collect() })
    }
}

impl Allocation {
    /// An allocation that stands for a container on a group's node, with no ports and no volumes. It is never stored.
    pub fn unplaced(group: &Group, spec: Container) -> Self {
        Self {
            id: Id::random("alloc"),
            group: group.id.clone(),
            node: group.node.clone(),
            address: std::net::Ipv4Addr::UNSPECIFIED.into(),
            host_ports: BTreeMap::new(),
            volumes: GroupVolumes::new(),
            task: None,
            subnet: None,
            has_spare: false,
            spec,
            progress: Progress::default(),
        }
    }

    /// The allocation that represents a sandbox, out of all that the sandbox has.
    pub fn primary<'a>(allocations: impl IntoIterator<Item = &'a Self>) -> Option<&'a Self> {
        allocations.into_iter().max_by_key(|held| match held.progress.stage {
            Stage::Running | Stage::Pausing | Stage::Paused | Stage::Resuming => 3,
            Stage::Removing => 0,
            Stage::Stopped => 1,
            _ => 2,
        })
    }

    /// The variables that came after the container was made, which its guest gives to each process that it starts.
    pub fn late_variables(&self) -> Variables {
        let trust = if self.progress.lacks_trust { self.spec.trust_variables() } else { Variables::default() };
        self.progress.overlay.over(&trust)
    }

    /// All that a process in the container is to have: the spec's variables, and those that Davit sets.
    pub fn environment(&self) -> Variables {
        let addresses = Variables { env: self.progress.addresses.clone(), ..Variables::default() };
        self.variables().over(&addresses).over(&self.spec.trust_variables())
    }

    /// The version of the late variables, which the container's guest must have. A new guest has version 0.
    pub fn setup_version(&self) -> u64 {
        let late = self.late_variables();
        if late.is_empty() {
            return 0;
        }
        let inputs = serde_json::to_vec(&(&late, &self.progress.secrets)).expect("it is plain data");
        u64::from_be_bytes(*Sha256::digest(inputs).first_chunk().expect("a digest is longer"))
    }

    /// The container's own variables, overridden by those that a claim brought.
    pub fn variables(&self) -> Variables {
        self.progress.overlay.over(&self.spec.variables)
    }

    /// Whether the allocation's container can be held to these rules without being replaced.
    pub fn can_take(&self, network: &NetworkSpec) -> bool {
        self.progress.takes_rules || self.progress.container_id.is_none() || !network.needs_enforcing()
    }

    pub fn is_under_gvisor(&self) -> bool {
        self.progress.confinement.is_some_and(|it| it.isolation == crate::model::spec::Isolation::Gvisor)
    }

    /// Whether the container can be given the limits of `wanted`. Nomad can change none in place, and gVisor only disk.
    pub fn can_take_limits(&self, wanted: &Container) -> bool {
        (!self.progress.is_ephemeral || self.spec.has_same_limits(wanted))
            && (!self.is_under_gvisor() || self.spec.has_same_cpu_and_memory(wanted))
    }

    /// The spec of a container that would stand in for this allocation.
    pub fn equivalent(&self) -> Container {
        Container { variables: self.variables(), ..self.spec.clone() }
    }

    /// Where a container port is published, if that is known yet.
    pub fn published(&self, port: PortNumber) -> Option<SocketAddr> {
        let (address, ports) = match &self.progress.published {
            Some(published) => (published.guest.ip(), &published.ports),
            None => (self.address, &self.host_ports),
        };
        ports.get(&port.0).filter(|_| !address.is_unspecified()).map(|host_port| SocketAddr::new(address, *host_port))
    }
}
