//! The options that every container gets. A spec can loosen them only by `sudo`.

use crate::{labels, logs, networks};
use bollard::models::{
    ContainerCreateBody, ContainerUpdateBody, DeviceRequest, EndpointSettings, HealthConfig, HostConfig, Mount,
    MountType, MountVolumeOptions, NetworkingConfig, PortBinding, PortMap,
};
use davit_runtime::{CacheMount, Limits, MAX_PROCESSES, TaskConfig, VolumeMount, linux_capabilities};
use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;

/// A cap is a quota and not a number of CPUs, which the engine refuses if the node has fewer.
const CPU_PERIOD_MICROSECONDS: i64 = 100_000;
const NO_QUOTA: i64 = -1;

fn mounts(task: &TaskConfig) -> Vec<Mount> {
    let mount = |VolumeMount { volume, path, takes_image_files }: &VolumeMount| Mount {
        typ: Some(MountType::VOLUME),
        source: Some(volume.id().to_string()),
        target: Some(path.clone()),
        // The labels are for a volume that the engine finds missing and makes again, so that it is still known to be
        // ours.
        volume_options: Some(MountVolumeOptions {
            labels: Some(labels::of_resource(&task.owner.installation, Some(volume))),
            no_copy: Some(!takes_image_files),
            ..Default::default()
        }),
        ..Default::default()
    };
    let input = |CacheMount { cached, path, is_writable }: &CacheMount| Mount {
        typ: Some(MountType::VOLUME),
        source: Some(cached.name()),
        target: Some(path.clone()),
        read_only: Some(!is_writable),
        volume_options: Some(MountVolumeOptions {
            labels: Some(labels::of_input(&task.owner.installation)),
            no_copy: Some(true),
            ..Default::default()
        }),
        ..Default::default()
    };
    task.mounts.iter().map(mount).chain(task.inputs.iter().map(input)).collect()
}

/// The request that `docker run --gpus all` makes.
fn every_gpu() -> DeviceRequest {
    DeviceRequest { count: Some(-1), capabilities: Some(vec![vec!["gpu".into()]]), ..Default::default() }
}

/// The options that the engine can change while a container runs.
pub fn limits(Limits { shape, memory: memory_limit, cpu }: Limits) -> ContainerUpdateBody {
    ContainerUpdateBody {
        cpu_shares: Some(i64::from(shape.millicores) * 1024 / 1000),
        cpu_period: Some(CPU_PERIOD_MICROSECONDS),
        cpu_quota: Some(cpu.map_or(NO_QUOTA, |cpu| i64::from(cpu.millicores) * CPU_PERIOD_MICROSECONDS / 1000)),
        memory_reservation: Some(i64::from(shape.mib) << 20),
        memory: Some(memory_limit.bytes()),
        memory_swap: Some(memory_limit.bytes()),
        ..Default::default()
    }
}

pub fn port_bindings(ports: &BTreeMap<u16, SocketAddr>) -> PortMap {
    let binding = |(port, published): (&u16, &SocketAddr)| {
        let host =
            PortBinding { host_ip: Some(published.ip().to_string()), host_port: Some(published.port().to_string()) };
        (format!("{port}/tcp"), Some(vec![host]))
    };
    ports.iter().map(binding).collect()
}

pub fn create_body(task: &TaskConfig) -> ContainerCreateBody {
    let ContainerUpdateBody { cpu_shares, cpu_period, cpu_quota, memory_reservation, memory, memory_swap, .. } =
        limits(task.limits);
    let bindings = port_bindings(&task.ports);
    let network = networks::name(&task.owner.installation, &task.network);
    let named = (!task.aliases.is_empty()).then(|| {
        let endpoint = EndpointSettings { aliases: Some(task.aliases.clone()), ..Default::default() };
        NetworkingConfig { endpoints_config: Some(HashMap::from([(network.clone(), endpoint)])) }
    });
    ContainerCreateBody {
        networking_config: named,
        image: Some(task.image.with_tag()),
        hostname: Some(task.hostname.clone()),
        entrypoint: task.entrypoint.clone(),
        cmd: task.arguments.clone(),
        env: Some(task.env.iter().map(|(name, value)| format!("{name}={value}")).collect()),
        working_dir: task.workdir.clone(),
        user: task.user.clone(),
        labels: Some(labels::of_container(task)),
        exposed_ports: Some(bindings.keys().cloned().collect()),
        stop_signal: task.stop_signal.clone(),
        // Davit runs the spec's checks; the image's own health check would only cost CPU.
        healthcheck: Some(HealthConfig { test: Some(vec!["NONE".into()]), ..Default::default() }),
        host_config: Some(HostConfig {
            network_mode: Some(network),
            port_bindings: Some(bindings),
            mounts: Some(mounts(task)),
            device_requests: task.gpu.then(|| vec![every_gpu()]),
            init: Some(task.init),
            security_opt: (!task.sudo).then(|| vec!["no-new-privileges".into()]),
            cap_drop: Some(vec!["ALL".into()]),
            cap_add: Some(linux_capabilities(task.sudo).map(ToString::to_string).collect()),
            pids_limit: Some(MAX_PROCESSES.into()),
            cpu_shares,
            cpu_period: cpu_period.filter(|_| task.limits.cpu.is_some()),
            cpu_quota: cpu_quota.filter(|_| task.limits.cpu.is_some()),
            memory_reservation,
            memory,
            memory_swap,
            // This size is only a ceiling: what is in `/dev/shm` counts against the memory limit.
            shm_size: Some(task.limits.memory.bytes()),
            log_config: Some(logs::config(task.exact_output)),
            ..Default::default()
        }),
        ..Default::default()
    }
}
