//! What is found on the host.

use super::remote::Remote;
use crate::init::folder::{FILES, Folder};
use anyhow::{Context, Result};
use data_encoding::BASE64;
use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

/// The user's own changes to the compose file. It is read, and never written.
pub const OVERRIDE: &str = "compose.override.yaml";

#[derive(Clone, Copy, Default)]
pub struct Process {
    pub is_running: bool,
    pub is_healthy: bool,
    /// Whether an earlier run has left a standby running.
    pub has_standby: bool,
}

pub struct Facts {
    pub login: String,
    pub folder_path: String,
    /// The host's end of the SSH connection.
    pub ssh: SocketAddr,
    pub name: String,
    pub arch: String,
    pub memory_mib: u64,
    pub host_key: String,
    pub has_apt: bool,
    pub addresses: BTreeSet<IpAddr>,
    /// The address of Docker's default bridge.
    pub bridge: Option<IpAddr>,
    /// The program that listens on each port.
    pub listeners: BTreeMap<u16, String>,
    /// The digest of the `davit` that is installed.
    pub program: Option<String>,
    pub images: BTreeSet<String>,
    pub is_docker_up: bool,
    pub has_containers: bool,
    /// The image of the sidecar's container, running or not.
    pub sidecar_image: Option<String>,
    /// Whether the running Redis has ports published. `None` if it is not running.
    pub is_redis_open: Option<bool>,
    pub has_certificate: bool,
    /// Whether the store in the host's folder has any snapshot.
    pub has_snapshots: bool,
    pub sidecar: Process,
    pub gateway: Process,
    /// Whether the running gateway lets another listen on its ports. The first release's did not.
    pub gateway_shares_ports: bool,
    /// The folder's files. It has none if there is no installation.
    pub folder: Folder,
}

/// The addresses in what `ip -o address` prints.
fn addresses(listing: &str) -> impl Iterator<Item = IpAddr> {
    listing.lines().filter_map(|line| line.split_whitespace().nth(3)?.split('/').next()?.parse().ok())
}

/// A line of `ss -Hltnp`.
fn listener(line: &str) -> Option<(u16, String)> {
    let port = line.split_whitespace().nth(3)?.rsplit(':').next()?.parse().ok()?;
    Some((port, line.split('"').nth(1).unwrap_or("another program").into()))
}

impl Facts {
    pub async fn gather(remote: &Remote) -> Result<Self> {
        let words = Vec::from_iter(["facts", OVERRIDE].into_iter().chain(FILES.map(|(name, ..)| name)));
        let printed = remote.call(&words).await?;
        // A login script may print lines of its own.
        let decode = |line: &str| {
            let (name, value) = line.split_once(' ')?;
            Some((name.to_owned(), String::from_utf8_lossy(&BASE64.decode(value.as_bytes()).ok()?).into_owned()))
        };
        let all: BTreeMap<_, _> = printed.lines().filter_map(decode).collect();
        let text = |name: &str| all.get(name).map_or("", |text| text.trim());
        let has = |name: &str| !text(name).is_empty();
        let process = |name: &str| Process {
            is_running: has(&format!("running_{name}")),
            is_healthy: has(&format!("healthy_{name}")),
            has_standby: has(&format!("standby_{name}")),
        };
        let mut own_end = text("connection").split(' ').skip(2);
        let ssh = (|| Some(SocketAddr::new(own_end.next()?.parse().ok()?, own_end.next()?.parse().ok()?)))();
        let files = all.iter().filter_map(|(name, text)| Some((name.strip_prefix("file:")?.to_owned(), text.clone())));
        Ok(Self {
            login: text("login").into(),
            folder_path: text("folder").into(),
            ssh: ssh.context("the host's sshd does not set SSH_CONNECTION")?,
            name: text("name").into(),
            arch: text("arch").into(),
            memory_mib: text("memory").parse::<u64>().context("the host does not say how much memory it has")? >> 10,
            host_key: text("host_key").into(),
            has_apt: has("apt"),
            addresses: addresses(text("addresses")).collect(),
            bridge: addresses(text("bridge")).next(),
            listeners: text("listeners").lines().filter_map(listener).collect(),
            program: text("program").split_whitespace().next().map(Into::into),
            images: text("images").lines().map(Into::into).collect(),
            is_docker_up: has("docker"),
            has_containers: has("containers"),
            sidecar_image: has("sidecar_image").then(|| text("sidecar_image").into()),
            is_redis_open: has("redis_network").then(|| text("redis_network") != "host"),
            has_certificate: has("certificate"),
            has_snapshots: has("snapshots"),
            sidecar: process("sidecar"),
            gateway: process("gateway"),
            gateway_shares_ports: text("gateway_command").contains("--reuse-port"),
            folder: Folder(files.collect()),
        })
    }
}
