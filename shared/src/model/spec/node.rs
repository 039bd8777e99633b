//! A node: a machine with Docker or a Nomad cluster, and how to reach it.

use super::name::check_labels;
use super::scalar::{checked_string, scalar, word};
use super::{Admission, Cpu, Fields, Invalid, Labels, Memory, Name, Nomad, PortNumber, SecretReference, Spec, Text};
use crate::model::address::is_public;
use crate::model::vocabulary::Kind;
use data_encoding::{BASE64, BASE64_NOPAD};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use utoipa::ToSchema;

/// The index of free capacity packs a node's CPU into 20 bits.
const MAX_CPU: Cpu = Cpu { millicores: 1_024_000 };
const MAX_MEMORY: Memory = Memory { mib: 16 * 1024 * 1024 };
/// A Linux bridge has 1,023 ports.
pub(super) const MAX_SLOTS: u32 = 1000;
/// Spare networks are on the same bridge as the containers in those slots.
const MAX_SLOTS_AND_SPARES: u32 = 1016;
const MAX_SPARES: u32 = 64;
/// By default a node may have one spare network for this much of its memory.
const MIB_FOR_A_SPARE: u32 = 256;

checked_string!(SshHost, check_host, [String], "A host name or IP address.");

fn check_host(host: &str) -> Result<(), String> {
    if host.parse::<IpAddr>().is_ok() {
        return Ok(());
    }
    word(host, 253, ".-_").map_err(|why| format!("{why}; the user and port have fields of their own"))
}

checked_string!(Login, |user| word(user, 32, "._-"), [String], "A user on the node who may use Docker's socket.");

/// An OpenSSH public key without its comment, or a key's fingerprint.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostKey(String);

scalar!(HostKey, [String], "A public key (`ssh-ed25519 AAAA…`) or its fingerprint (`SHA256:…`).");

impl FromStr for HostKey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_digest = |base64: &str| BASE64_NOPAD.decode(base64.as_bytes()).is_ok_and(|digest| digest.len() == 32);
        // A key's blob begins with the length and name of its algorithm.
        let is_key = |algorithm: &str, base64: &str| {
            let blob = BASE64.decode(base64.as_bytes()).unwrap_or_default();
            blob.len() >= 51 && blob[4..].starts_with(algorithm.as_bytes())
        };
        match text.split_whitespace().collect::<Vec<_>>()[..] {
            [fingerprint] if fingerprint.strip_prefix("SHA256:").is_some_and(is_digest) => Ok(Self(fingerprint.into())),
            [algorithm, base64, ..] if is_key(algorithm, base64) => Ok(Self(format!("{algorithm} {base64}"))),
            _ => Err("must be a public key (`ssh-ed25519 AAAA…`) or a fingerprint (`SHA256:…`)"),
        }
    }
}

impl fmt::Display for HostKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a map such as {host: 203.0.113.7, user: root}")]
pub struct Ssh {
    pub host: SshHost,
    #[serde(default = "ssh_port")]
    pub port: PortNumber,
    #[serde(default = "root")]
    pub user: Login,
    /// The node's SSH host key. If it is left out, the key that the node first presents becomes its known host key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host_key: Option<HostKey>,
}

impl Ssh {
    pub fn to(host: SshHost) -> Self {
        Self { host, port: ssh_port(), user: root(), host_key: None }
    }
}

impl From<IpAddr> for SshHost {
    fn from(address: IpAddr) -> Self {
        Self(address.to_string())
    }
}

fn ssh_port() -> PortNumber {
    PortNumber(22)
}

fn root() -> Login {
    Login("root".into())
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a map such as {slots: 40}")]
pub struct Capacity {
    /// How many workloads may run at once; by default 100, or 1,000 on Nomad.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slots: Option<u32>,
    /// The CPU that workloads may reserve; by default what the node has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<Cpu>,
    /// The memory that workloads may reserve; by default what the node has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Memory>,
    /// The disk space that volumes may reserve; by default three quarters of Docker's disk.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk: Option<Memory>,
}

impl Capacity {
    pub const DEFAULT_SLOTS: u32 = 100;

    /// How many MiB volumes may reserve on a disk of `mib` MiB. The rest is for images and containers.
    pub fn disk_share(mib: u64) -> u64 {
        mib / 4 * 3
    }

    fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct NodeSpec {
    /// How to reach the node over SSH. A node has one of `ssh`, `nomad` and `local`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ssh: Option<Ssh>,
    /// The Nomad cluster that the node is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nomad: Option<Nomad>,
    /// With `true`, the node is the Docker engine of the machine that runs `davit dev`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub local: bool,
    /// With `false`, the node takes work even while its firewall does not work. A `local` node has no firewall.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub firewall: Option<bool>,
    /// The address that ports are published on and dialled at directly. Without one, ports stay on the node's loopback.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub private_address: Option<IpAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub region: Option<Name>,
    /// The fleet that the node belongs to, which must have no `hetzner` section.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fleet: Option<Name>,
    #[serde(skip_serializing_if = "Capacity::is_default")]
    pub capacity: Capacity,
    /// The most networks that are made ahead on the node, so that containers start sooner. By default it is one for each
    /// 256 MiB of memory, up to 64.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spare_networks: Option<u32>,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    #[schema(value_type = BTreeMap<String, Text>)]
    pub labels: Labels,
}

impl NodeSpec {
    /// Reads the spec of a machine that is to report in.
    /// The spec may leave out `ssh`, since the report says where the machine is.
    pub fn awaiting_report(body: &[u8]) -> Result<Self, Invalid> {
        let mut fields = Fields::parse(body)?;
        let spec = Self::read(&mut fields);
        let mut invalid = fields.finish();
        invalid.require(!spec.local, "local", "cannot be set for a machine that joins");
        invalid.require(spec.nomad.is_none(), "nomad", "cannot be set for a machine that joins");
        spec.check_common_fields(&mut invalid);
        invalid.or(spec)
    }

    /// Whether the node is closed to work while its firewall does not work.
    pub fn needs_firewall(&self) -> bool {
        self.firewall.unwrap_or(!self.local)
    }

    /// What the node offers, given how much CPU and memory it has.
    pub fn offer(&self, millicores: u32, mib: u32) -> (u32, Cpu, Memory) {
        let slots = if self.nomad.is_some() { MAX_SLOTS } else { Capacity::DEFAULT_SLOTS };
        (
            self.capacity.slots.unwrap_or(slots),
            self.capacity.cpu.unwrap_or(Cpu { millicores }.min(MAX_CPU)),
            self.capacity.memory.unwrap_or(Memory { mib }.min(MAX_MEMORY)),
        )
    }

    /// How many spare networks the node may have, given how much memory it has.
    pub fn spare_limit(&self, mib: u32) -> u32 {
        let wanted = self.spare_networks.unwrap_or((mib / MIB_FOR_A_SPARE).min(MAX_SPARES));
        wanted.min(MAX_SLOTS_AND_SPARES.saturating_sub(self.capacity.slots.unwrap_or(Capacity::DEFAULT_SLOTS)))
    }

    fn check_common_fields(&self, invalid: &mut Invalid) {
        if let Some(address) = self.private_address.map(|address| address.to_canonical()) {
            invalid.require(
                !is_public(address) && !address.is_unspecified() && !address.is_multicast(),
                "private_address",
                format_args!("{address} is not a private address, and published ports bypass the node's firewall"),
            );
        }
        invalid.require_between("capacity.slots", self.capacity.slots, 1, MAX_SLOTS);
        invalid.require_between("capacity.cpu", self.capacity.cpu, Cpu { millicores: 10 }, MAX_CPU);
        invalid.require_between("capacity.memory", self.capacity.memory, Memory { mib: 8 }, MAX_MEMORY);
        invalid.require_between("capacity.disk", self.capacity.disk, Memory { mib: 1 }, Memory { mib: u32::MAX });
        invalid.require_between("spare_networks", self.spare_networks, 0, MAX_SPARES);
        check_labels("labels", &self.labels, invalid);
    }
}

impl Spec for NodeSpec {
    const KIND: Kind = Kind::Node;

    fn read(fields: &mut Fields<'_>) -> Self {
        Self {
            ssh: fields.take("ssh"),
            nomad: fields.take("nomad"),
            local: fields.take_or_default("local"),
            firewall: fields.take("firewall"),
            private_address: fields.take("private_address"),
            region: fields.take("region"),
            fleet: fields.take("fleet"),
            capacity: fields.take_or_default("capacity"),
            spare_networks: fields.take("spare_networks"),
            labels: fields.take_or_default("labels"),
        }
    }

    fn check(&self, invalid: &mut Invalid) {
        invalid.require(self.local || self.ssh.is_some() || self.nomad.is_some(), "ssh", "is required");
        if let Some(nomad) = &self.nomad {
            invalid.require(!self.local && self.ssh.is_none(), "nomad", "cannot be set together with `ssh` or `local`");
            let why = "cannot be set together with `nomad`, since each client has its own; use `nomad.host_network`";
            invalid.require(self.private_address.is_none(), "private_address", why);
            nomad.check(invalid);
        }
        invalid.require(!self.local || self.ssh.is_none(), "local", "cannot be set together with `ssh`");
        let why = "cannot be true on a `local` node, since `davit dev` leaves its machine's firewall alone";
        invalid.require(!self.local || !self.needs_firewall(), "firewall", why);
        self.check_common_fields(invalid);
    }

    fn admission(&self) -> Admission {
        Admission::Node(self.nomad.as_ref().map(|nomad| nomad.namespace().into()))
    }

    fn secret_references(&self) -> Vec<SecretReference> {
        self.nomad.as_ref().map(Nomad::secret_references).unwrap_or_default()
    }

    fn labels(&self) -> &Labels {
        &self.labels
    }

    fn fleet(&self) -> Option<&Name> {
        self.fleet.as_ref()
    }
}
