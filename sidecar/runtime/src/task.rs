//! The description of a container, from which a driver can make it without reading any record.

use crate::{CacheMount, Credentials, Network, Program};
use davit_shared::model::id::Id;
use davit_shared::model::record::Ref;
use davit_shared::model::spec::{Cpu, Image, Isolation, Memory, Shape};
use std::collections::BTreeMap;
use std::net::SocketAddr;

/// A container to create. It has no `Debug`, since `env` holds the values of secrets.
pub struct TaskConfig {
    /// The container's name, which no other container on the node may have.
    pub name: String,
    pub owner: Owner,
    /// The group that the container is placed with.
    pub group: Id,
    /// All of the group's volumes, whichever of its containers mount them.
    pub group_volumes: Vec<Id>,
    /// The CPU and memory that are reserved for the whole group.
    pub group_shape: Shape,
    pub node: Id,
    pub hostname: String,
    /// The image, by digest where that is known.
    pub image: Image,
    /// The login for the image, for a driver that fetches images itself.
    pub credentials: Option<Credentials>,
    /// The key for the container's guest, for a driver whose containers are ephemeral. Their ids must be their names.
    pub guest_key: Option<String>,
    /// `None` leaves the image's own value, here and in `arguments`, `workdir`, `user` and `stop_signal`.
    pub entrypoint: Option<Vec<String>>,
    pub arguments: Option<Vec<String>>,
    pub workdir: Option<String>,
    pub user: Option<String>,
    pub stop_signal: Option<String>,
    pub env: BTreeMap<String, String>,
    pub network: Network,
    /// Whether a spare network has been made for a container of this name. The driver may use it.
    pub has_spare: bool,
    /// The names by which the other containers on a group's network reach this one.
    pub aliases: Vec<String>,
    /// The node's address to publish each container port on.
    pub ports: BTreeMap<u16, SocketAddr>,
    pub mounts: Vec<VolumeMount>,
    pub inputs: Vec<CacheMount>,
    pub limits: Limits,
    /// The limit on the container's root filesystem, for a driver that has to know it from the start.
    pub disk_limit: Option<Memory>,
    /// The monitor's program, for a driver that has to ask its monitor before it makes a container.
    pub monitor: Program,
    pub isolation: Isolation,
    /// Whether the container gets the node's GPUs.
    pub gpu: bool,
    /// Whether an init process is PID 1, in place of the entrypoint.
    pub init: bool,
    /// Whether setuid programs work.
    pub sudo: bool,
    /// Whether the container's log must keep bytes that are not UTF-8.
    pub exact_output: bool,
}

/// A container's reservation, and its limits on memory and CPU.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    /// The CPU and memory that are reserved for the container.
    pub shape: Shape,
    pub memory: Memory,
    pub cpu: Option<Cpu>,
}

pub struct VolumeMount {
    pub volume: Ref,
    /// The absolute path in the container.
    pub path: String,
    /// Whether the volume, if it is empty, is given what the image has at that path.
    pub takes_image_files: bool,
}

/// The installation, resource and allocation that a container belongs to. A driver keeps them with the container.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    pub installation: Id,
    pub resource: Ref,
    pub allocation: Id,
}

impl Owner {
    /// The name of the container that runs the allocation's `before_start` hook.
    pub fn hook_name(&self) -> String {
        format!("{}-before-start", self.allocation)
    }

    /// The name of the container that fetches the allocation's inputs.
    pub fn fetcher_name(&self) -> String {
        format!("{}-fetcher", self.allocation)
    }

    /// The name of a container that a driver may make, and never start, to prepare the allocation's own container.
    pub fn scratch_name(&self) -> String {
        format!("{}-scratch", self.allocation)
    }
}
