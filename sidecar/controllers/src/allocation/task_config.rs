//! Describes an allocation's containers to a driver. No I/O.

use davit_runtime::{Network, Owner, TaskConfig, VolumeMount};
use davit_shared::model::record::{Allocation, Ref};
use davit_shared::model::spec::Mount;
use davit_shared::model::vocabulary::Kind;
use std::collections::BTreeMap;
use std::net::SocketAddr;

pub fn network(allocation: &Allocation, owner: &Ref) -> Network {
    match (allocation.subnet, &allocation.task) {
        (Some(subnet), _) => Network::Group { id: allocation.group.clone(), subnet, owner: owner.clone() },
        (None, Some(_)) => Network::Services,
        (None, None) => Network::Sandboxes,
    }
}

/// The allocation's own container. `secrets` has each secret's value, by the secret's name.
pub fn of(allocation: &Allocation, owner: &Owner, hostname: &str, secrets: &BTreeMap<String, String>) -> TaskConfig {
    let spec = &allocation.spec;
    let mount = |Mount { name, path }: &Mount| {
        let listed = allocation.volumes.get(name.as_str())?;
        let volume = Ref::new(&owner.resource.project(), &Kind::Volume, listed.id.as_str());
        Some(VolumeMount { volume, path: format!("/{}", path.relative()), takes_image_files: listed.is_blank })
    };
    let publish = |(port, host_port): (&u16, &u16)| (*port, SocketAddr::new(allocation.address, *host_port));
    let aliases = match (allocation.subnet, &allocation.task) {
        (Some(_), Some(task)) => [task].into_iter().chain(&spec.aliases).cloned().collect(),
        _ => Vec::new(),
    };
    TaskConfig {
        name: allocation.id.to_string(),
        owner: owner.clone(),
        group: allocation.group.clone(),
        group_volumes: Vec::new(),
        group_shape: spec.shape,
        node: allocation.node.id.clone(),
        hostname: hostname.into(),
        image: spec.image_by_digest(),
        credentials: None,
        guest_key: None,
        entrypoint: spec.entrypoint.clone(),
        arguments: spec.arguments.clone(),
        workdir: spec.workdir.as_ref().map(ToString::to_string),
        user: spec.user.as_ref().map(ToString::to_string),
        stop_signal: spec.stop.signal(),
        env: spec.variables.values(secrets),
        network: network(allocation, &owner.resource),
        aliases,
        ports: allocation.host_ports.iter().map(publish).collect(),
        mounts: spec.volumes.iter().filter_map(mount).collect(),
        shape: spec.shape,
        memory_limit: spec.memory_limit,
        gpu: spec.gpu,
        init: spec.init,
        sudo: spec.sudo,
        exact_output: false,
    }
}

/// The container that runs the allocation's `before_start` hook. It is like the allocation's `own`, with no ports.
pub fn of_hook(allocation: &Allocation, own: TaskConfig) -> TaskConfig {
    TaskConfig {
        name: own.owner.hook_name(),
        entrypoint: allocation.spec.before_start.clone(),
        arguments: None,
        ports: BTreeMap::new(),
        ..own
    }
}
