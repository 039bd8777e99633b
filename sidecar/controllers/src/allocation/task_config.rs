//! Describes an allocation's containers to a driver. No I/O.

use davit_fetcher_protocol::{CACHE_FOLDER, Cached};
use davit_runtime::{CacheMount, FETCHER_PATH, Limits, Network, Owner, TaskConfig, VolumeMount};
use davit_shared::model::record::{Allocation, GroupVolume, Ref};
use davit_shared::model::spec::{
    Confinement, Container, Image, InputMount, Isolation, Memory, Mount, ProjectRules, is_input_volume,
};
use davit_shared::model::vocabulary::Kind;
use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

/// A fetcher's memory limit is at least this, since its allocation's may be too small for a long listing.
const FETCHER_MEMORY: Memory = Memory { mib: 256 };

fn volume_ref(owner: &Owner, listed: &GroupVolume) -> Ref {
    Ref::new(&owner.resource.project(), &Kind::Volume, listed.id.as_str())
}

pub fn network(allocation: &Allocation, owner: &Ref) -> Network {
    match (allocation.subnet, &allocation.task) {
        (Some(subnet), _) => Network::Group { id: allocation.group.clone(), subnet, owner: owner.clone() },
        (None, Some(_)) => Network::Services,
        (None, None) => Network::Sandboxes,
    }
}

/// The node's address for each container port.
pub fn published(address: IpAddr, host_ports: &BTreeMap<u16, u16>) -> BTreeMap<u16, SocketAddr> {
    host_ports.iter().map(|(port, host_port)| (*port, SocketAddr::new(address, *host_port))).collect()
}

pub fn limits(spec: &Container, confinement: Confinement) -> Limits {
    Limits { shape: spec.shape, memory: spec.memory_limit, cpu: confinement.cpu_limit }
}

/// The allocation's own container. `secrets` has each secret's value, by the secret's name.
pub fn of(allocation: &Allocation, owner: &Owner, hostname: &str, secrets: &BTreeMap<String, String>) -> TaskConfig {
    let (spec, confinement) = (&allocation.spec, allocation.progress.confinement.unwrap_or_default());
    let mount = |Mount { name, path }: &Mount| {
        let listed = allocation.volumes.get(name.as_str())?;
        let volume = volume_ref(owner, listed);
        Some(VolumeMount { volume, path: format!("/{}", path.relative()), takes_image_files: listed.is_blank })
    };
    let input = |input: &InputMount| {
        let cached = allocation.progress.inputs.get(input.path.as_str()).filter(|_| input.volume.is_none())?;
        Some(CacheMount { cached: cached.clone(), path: input.path.to_string(), is_writable: false })
    };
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
        env: allocation.environment().values(secrets),
        network: network(allocation, &owner.resource),
        has_spare: allocation.has_spare,
        aliases,
        ports: published(allocation.address, &allocation.host_ports),
        mounts: spec.volumes.iter().filter_map(mount).collect(),
        inputs: spec.inputs.iter().filter_map(input).collect(),
        limits: limits(spec, confinement),
        disk_limit: spec.disk_limit,
        monitor: davit_guest_client::monitor,
        isolation: confinement.isolation,
        gpu: spec.gpu,
        init: spec.init,
        sudo: spec.sudo,
        exact_output: false,
    }
}

/// The container that runs the allocation's `before_start` hook. It is like the allocation's `own`, with no ports.
/// It may be made long after that, so it goes by the project's present `rules`.
pub fn of_hook(allocation: &Allocation, own: TaskConfig, rules: &ProjectRules) -> TaskConfig {
    let confinement = rules.confine(&allocation.spec);
    TaskConfig {
        limits: limits(&allocation.spec, confinement),
        isolation: confinement.isolation,
        name: own.owner.hook_name(),
        entrypoint: allocation.spec.before_start.clone(),
        arguments: None,
        has_spare: false,
        ports: BTreeMap::new(),
        ..own
    }
}

/// The volumes of the writable inputs that have yet to be given their files, by name.
pub fn input_copies(allocation: &Allocation) -> impl Iterator<Item = (&String, &GroupVolume)> {
    allocation.volumes.iter().filter(|(name, listed)| listed.is_blank && is_input_volume(name))
}

pub fn inputs_to_fetch(allocation: &Allocation) -> impl Iterator<Item = &InputMount> {
    let is_blank = |name: &str| input_copies(allocation).any(|(blank, _)| blank == name);
    allocation.spec.inputs.iter().filter(move |input| input.volume.as_ref().is_none_or(|name| is_blank(name.as_str())))
}

/// Where a fetcher mounts the volume of a writable input.
pub fn copy_path(volume: &str) -> String {
    format!("/copies/{volume}")
}

/// A fetcher is under the same firewall as its allocation. It keeps off a group's own network, where a tenant's
/// container could answer for any host name, and so stall a download that other projects wait for.
pub fn network_of_fetcher(allocation: &Allocation) -> Network {
    if allocation.task.is_some() { Network::Services } else { Network::Sandboxes }
}

/// The container that fetches the allocation's inputs. It may write to the versions that it is `given`.
pub fn of_fetcher(allocation: &Allocation, owner: &Owner, image: Image, given: BTreeSet<Cached>) -> TaskConfig {
    let copy = |(name, listed): (&String, &GroupVolume)| VolumeMount {
        volume: volume_ref(owner, listed),
        path: copy_path(name),
        takes_image_files: false,
    };
    let cache =
        |cached: Cached| CacheMount { path: format!("/{CACHE_FOLDER}/{}", cached.name()), cached, is_writable: true };
    TaskConfig {
        name: owner.fetcher_name(),
        owner: owner.clone(),
        group: allocation.group.clone(),
        group_volumes: Vec::new(),
        group_shape: allocation.spec.shape,
        node: allocation.node.id.clone(),
        hostname: "fetcher".into(),
        image,
        credentials: None,
        guest_key: None,
        entrypoint: Some(vec![FETCHER_PATH.into()]),
        arguments: None,
        workdir: None,
        user: None,
        stop_signal: None,
        env: BTreeMap::new(),
        network: network_of_fetcher(allocation),
        has_spare: false,
        aliases: Vec::new(),
        ports: BTreeMap::new(),
        mounts: input_copies(allocation).map(copy).collect(),
        inputs: given.into_iter().map(cache).collect(),
        limits: Limits {
            shape: allocation.spec.shape,
            memory: allocation.spec.memory_limit.max(FETCHER_MEMORY),
            cpu: None,
        },
        disk_limit: None,
        monitor: davit_guest_client::monitor,
        isolation: Isolation::Container,
        gpu: false,
        init: true,
        sudo: false,
        exact_output: false,
    }
}
