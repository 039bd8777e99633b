//! The servers that a fleet may buy at Hetzner.

use super::scalar::{checked_string, scalar, word};
use super::{Arch, Cpu, Invalid, Memory, Name, Shape, unknown_word};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use utoipa::ToSchema;

const MAX_CHOICES: usize = 10;
/// Hetzner's limit for one firewall rule.
const MAX_SOURCES: usize = 100;

checked_string!(CloudName, |name| word(name, 128, "-_. "), [String, Number], "Its name at Hetzner.");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Source(IpNet);

scalar!(Source, [String], "An IP address, or a range such as `203.0.113.0/24`.");

impl FromStr for Source {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let range = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        let range = range.map_err(|_| format!("`{text}` is not an IP address, or a range such as 203.0.113.0/24"))?;
        if range != range.trunc() {
            return Err(format!("`{text}` is an address inside a range; write {} or {}", range.addr(), range.trunc()));
        }
        Ok(Self(range))
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CpuType {
    Shared,
    Dedicated,
}

scalar!(CpuType, [String], "Whether a server's cores are `shared` with other customers, or `dedicated`.");

impl FromStr for CpuType {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_lowercase().as_str() {
            "shared" => Ok(Self::Shared),
            "dedicated" => Ok(Self::Dedicated),
            _ => Err(unknown_word("type of CPU", text, &["shared", "dedicated"])),
        }
    }
}

impl fmt::Display for CpuType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Shared => "shared",
            Self::Dedicated => "dedicated",
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a range such as {min: 2, max: 8}")]
pub struct CpuRange {
    #[serde(skip_serializing_if = "Option::is_none")]
    min: Option<Cpu>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max: Option<Cpu>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a range such as {min: 4Gi, max: 32Gi}")]
pub struct MemoryRange {
    #[serde(skip_serializing_if = "Option::is_none")]
    min: Option<Memory>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max: Option<Memory>,
}

fn is_within<T: Ord>(value: T, min: Option<T>, max: Option<T>) -> bool {
    min.is_none_or(|min| min <= value) && max.is_none_or(|max| value <= max)
}

fn check_range<T: Ord + fmt::Display>(path: &str, min: Option<T>, max: Option<T>, invalid: &mut Invalid) {
    if let Some((min, max)) = min.zip(max) {
        invalid.require(min <= max, path, format_args!("its `min` ({min}) is more than its `max` ({max})"));
    }
}

/// A server type's hardware, as Hetzner lists it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hardware {
    pub size: Shape,
    pub arch: Arch,
    pub is_dedicated: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a map such as {cpu: {min: 2, max: 8}, locations: [fsn1]}")]
pub struct HetznerSpec {
    /// The server types to buy, in order of preference. Each type is tried in every location before the next.
    /// Give either these, or `cpu` or `memory`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server_types: Option<Vec<Name>>,
    /// How many cores a server may have. The fleet buys the cheapest mix of the types that are in range.
    #[serde(skip_serializing_if = "Option::is_none")]
    cpu: Option<CpuRange>,
    /// How much memory a server may have.
    #[serde(skip_serializing_if = "Option::is_none")]
    memory: Option<MemoryRange>,
    /// The servers' architecture, with `cpu` or `memory`; `amd64` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    arch: Option<Arch>,
    /// The servers' cores, with `cpu` or `memory`; either type by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    cpu_type: Option<CpuType>,
    /// The locations to buy in, in order of preference. A node's region is its location.
    pub locations: Vec<Name>,
    /// A Debian or Ubuntu image's name, or a snapshot's id; `ubuntu-24.04` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    image: Option<CloudName>,
    /// An existing private network for the servers.
    /// Ports are then published on it, so sidecars must be able to reach it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<CloudName>,
    /// The addresses that may reach SSH; any by default. The cloud firewall lets nothing but SSH in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ssh_from: Option<Vec<Source>>,
}

impl HetznerSpec {
    pub fn image(&self) -> &str {
        self.image.as_ref().map_or("ubuntu-24.04", CloudName::as_str)
    }

    /// Whether the fleet chooses its server types itself.
    pub fn is_by_size(&self) -> bool {
        self.server_types.is_none()
    }

    /// Work that names no architecture may go to any node, and many images have no Arm build. So Arm has to be asked for.
    pub fn arch(&self) -> Arch {
        self.arch.unwrap_or(Arch::Amd64)
    }

    /// Whether a fleet by size may buy a server with this hardware.
    pub fn admits(&self, Hardware { size, arch, is_dedicated }: Hardware) -> bool {
        let (cpu, memory) = (self.cpu.unwrap_or_default(), self.memory.unwrap_or_default());
        is_within(Cpu { millicores: size.millicores }, cpu.min, cpu.max)
            && is_within(Memory { mib: size.mib }, memory.min, memory.max)
            && arch == self.arch()
            && self.cpu_type.is_none_or(|wanted| is_dedicated == (wanted == CpuType::Dedicated))
    }

    fn check_size(&self, invalid: &mut Invalid) {
        let given = [
            ("hetzner.cpu", self.cpu.is_some()),
            ("hetzner.memory", self.memory.is_some()),
            ("hetzner.arch", self.arch.is_some()),
            ("hetzner.cpu_type", self.cpu_type.is_some()),
        ];
        for (path, is_given) in given {
            let why = "cannot go with `server_types`; either name the types, or give their size";
            invalid.require(!is_given || self.is_by_size(), path, why);
        }
        let has_choice = !self.is_by_size() || self.cpu.is_some() || self.memory.is_some();
        let why = "needs `cpu` or `memory`, as in {cpu: {min: 2, max: 8}}, or else `server_types`";
        invalid.require(has_choice, "hetzner", why);
        let (cpu, memory) = (self.cpu.unwrap_or_default(), self.memory.unwrap_or_default());
        check_range("hetzner.cpu", cpu.min, cpu.max, invalid);
        check_range("hetzner.memory", memory.min, memory.max, invalid);
    }

    pub(super) fn check(&self, invalid: &mut Invalid) {
        self.check_size(invalid);
        let types = self.server_types.iter().map(|names| ("hetzner.server_types", names));
        for (path, names) in types.chain([("hetzner.locations", &self.locations)]) {
            let fits = (1..=MAX_CHOICES).contains(&names.len());
            invalid.require(fits, path, format_args!("must list 1 to {MAX_CHOICES} names, not {}", names.len()));
            for (index, name) in names.iter().enumerate().take(MAX_CHOICES) {
                invalid.require(!names[..index].contains(name), path, format_args!("`{name}` is given twice"));
            }
        }
        let fits = self.ssh_from.as_ref().is_none_or(|sources| (1..=MAX_SOURCES).contains(&sources.len()));
        invalid.require(
            fits,
            "hetzner.ssh_from",
            format_args!("must list 1 to {MAX_SOURCES} ranges, the sidecars' among them"),
        );
    }
}
