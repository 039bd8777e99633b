//! The options that every container gets. A spec can loosen them only by `sudo`.

use crate::{labels, networks};
use bollard::models::{
    ContainerCreateBody, DeviceRequest, EndpointSettings, HealthConfig, HostConfig, HostConfigLogConfig, Mount,
    MountType, MountVolumeOptions, NetworkingConfig, PortBinding,
};
use davit_runtime::{Launch, Network, VolumeOwner};
use std::collections::HashMap;

/// These capabilities are enough for an image that starts as root, sets up its files and drops to another user.
const CAPABILITIES: &[&str] =
    &["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "NET_BIND_SERVICE", "SETGID", "SETUID"];
/// Without this capability, sudo and sshd complain or fail at each use.
const FOR_SUDO: &str = "AUDIT_WRITE";
const MAX_PROCESSES: i64 = 2048;

fn strings<const N: usize>(pairs: [(&str, &str); N]) -> HashMap<String, String> {
    pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect()
}

fn mounts(launch: &Launch<'_>) -> Vec<Mount> {
    let mount = |wanted: &davit_shared::model::spec::Mount| {
        let id = &launch.allocation.volumes.get(wanted.name.as_str())?.id;
        let owner = VolumeOwner { installation: &launch.owner.installation, project: launch.project, id, tag: None };
        Some(Mount {
            typ: Some(MountType::VOLUME),
            source: Some(id.to_string()),
            target: Some(format!("/{}", wanted.path.relative())),
            // The labels are for a volume that the engine finds missing and makes again, so that it is still known to
            // be ours.
            volume_options: Some(MountVolumeOptions { labels: Some(labels::of_volume(&owner)), ..Default::default() }),
            ..Default::default()
        })
    };
    launch.allocation.spec.volumes.iter().filter_map(mount).collect()
}

/// The request that `docker run --gpus all` makes.
fn every_gpu() -> DeviceRequest {
    DeviceRequest { count: Some(-1), capabilities: Some(vec![vec!["gpu".into()]]), ..Default::default() }
}

pub fn create_body(launch: &Launch<'_>) -> ContainerCreateBody {
    let (allocation, spec) = (launch.allocation, &launch.allocation.spec);
    let binding = |(port, host_port): (&u16, &u16)| {
        let host =
            PortBinding { host_ip: Some(allocation.address.to_string()), host_port: Some(host_port.to_string()) };
        (format!("{port}/tcp"), Some(vec![host]))
    };
    let bindings: HashMap<_, _> = allocation.host_ports.iter().filter(|_| !launch.is_hook).map(binding).collect();
    let (entrypoint, cmd) = if launch.is_hook {
        (spec.before_start.clone(), None)
    } else {
        (spec.entrypoint.clone(), spec.arguments.clone())
    };
    let network = networks::name(&launch.owner.installation, &Network::of(allocation, &launch.owner.resource));
    let named = allocation.task.clone().filter(|_| allocation.subnet.is_some()).map(|task| {
        let endpoint = EndpointSettings { aliases: Some([&[task], &spec.aliases[..]].concat()), ..Default::default() };
        NetworkingConfig { endpoints_config: Some(HashMap::from([(network.clone(), endpoint)])) }
    });
    ContainerCreateBody {
        networking_config: named,
        image: Some(spec.image_by_digest().with_tag()),
        hostname: Some(launch.hostname.into()),
        entrypoint,
        cmd,
        env: Some(
            spec.variables.values(launch.secrets).iter().map(|(name, value)| format!("{name}={value}")).collect(),
        ),
        working_dir: spec.workdir.as_ref().map(ToString::to_string),
        user: spec.user.as_ref().map(ToString::to_string),
        labels: Some(labels::of_container(launch)),
        exposed_ports: Some(bindings.keys().cloned().collect()),
        stop_signal: spec.stop.signal(),
        // Davit runs the spec's checks; the image's own health check would only cost CPU.
        healthcheck: Some(HealthConfig { test: Some(vec!["NONE".into()]), ..Default::default() }),
        host_config: Some(HostConfig {
            network_mode: Some(network),
            port_bindings: Some(bindings),
            mounts: Some(mounts(launch)),
            device_requests: spec.gpu.then(|| vec![every_gpu()]),
            init: Some(spec.init),
            security_opt: (!spec.sudo).then(|| vec!["no-new-privileges".into()]),
            cap_drop: Some(vec!["ALL".into()]),
            cap_add: Some(CAPABILITIES.iter().chain(spec.sudo.then_some(&FOR_SUDO)).map(ToString::to_string).collect()),
            pids_limit: Some(MAX_PROCESSES),
            cpu_shares: Some(i64::from(spec.shape.millicores) * 1024 / 1000),
            memory_reservation: Some(i64::from(spec.shape.mib) << 20),
            memory: Some(spec.memory_limit.bytes()),
            memory_swap: Some(spec.memory_limit.bytes()),
            // This size is only a ceiling: what is in `/dev/shm` counts against the memory limit.
            shm_size: Some(spec.memory_limit.bytes()),
            log_config: Some(HostConfigLogConfig {
                typ: Some("json-file".into()),
                config: Some(strings([("max-size", "10m"), ("max-file", "3")])),
            }),
            ..Default::default()
        }),
        ..Default::default()
    }
}
