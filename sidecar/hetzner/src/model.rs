use crate::Error;
use davit_shared::model::spec::{Arch, Hardware, Shape};
use davit_shared::model::time::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::net::IpAddr;

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, Deserialize)]
pub struct Server {
    pub id: u64,
    pub name: String,
    pub status: String,
    pub created: Timestamp,
    pub labels: Labels,
    pub server_type: ServerType,
    pub location: Named,
    public_net: PublicNet,
    #[serde(default)]
    private_net: Vec<PrivateNet>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Named {
    pub id: u64,
    pub name: String,
}

#[derive(Clone, Debug, Deserialize)]
struct PublicNet {
    ipv4: Option<PublicAddress>,
    #[serde(default)]
    firewalls: Vec<AppliedFirewall>,
}

#[derive(Clone, Debug, Deserialize)]
struct PublicAddress {
    ip: IpAddr,
}

#[derive(Clone, Debug, Deserialize)]
struct AppliedFirewall {
    id: Option<u64>,
}

#[derive(Clone, Debug, Deserialize)]
struct PrivateNet {
    network: Option<u64>,
    ip: Option<IpAddr>,
}

impl Server {
    pub fn address(&self) -> Option<IpAddr> {
        self.public_net.ipv4.as_ref().map(|address| address.ip)
    }

    pub fn address_on(&self, network: u64) -> Option<IpAddr> {
        self.private_net.iter().find(|attached| attached.network == Some(network))?.ip
    }

    pub fn has_firewall(&self, firewall: u64) -> bool {
        self.public_net.firewalls.iter().any(|applied| applied.id == Some(firewall))
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct ServerType {
    pub name: String,
    cores: f64,
    /// The size of the memory, in GB.
    memory: f64,
    /// The size of the disk, in GB.
    pub disk: f64,
    architecture: String,
    #[serde(default)]
    cpu_type: String,
    #[serde(default)]
    prices: Vec<Price>,
    #[serde(default)]
    locations: Vec<Availability>,
}

#[derive(Clone, Debug, Deserialize)]
struct Availability {
    name: String,
    deprecation: Option<Deprecation>,
    available: Option<bool>,
}

#[derive(Clone, Debug, Deserialize)]
struct Deprecation {
    unavailable_after: Timestamp,
}

#[derive(Clone, Debug, Deserialize)]
struct Price {
    location: String,
    price_hourly: Amount,
}

#[derive(Clone, Debug, Deserialize)]
struct Amount {
    net: String,
}

fn hourly(prices: &[Price], location: &str) -> Option<f64> {
    prices.iter().find(|price| price.location == location)?.price_hourly.net.parse().ok()
}

impl ServerType {
    pub fn hardware(&self) -> Hardware {
        Hardware {
            size: Shape { millicores: (self.cores * 1000.0) as u32, mib: (self.memory * 1024.0) as u32 },
            arch: if self.architecture == "arm" { Arch::Arm64 } else { Arch::Amd64 },
            is_dedicated: self.cpu_type == "dedicated",
        }
    }

    /// Whether Hetzner lists the type as sold out in `location`. An order can be refused although it does not.
    pub fn is_sold_out_in(&self, location: &str) -> bool {
        self.locations.iter().any(|offered| offered.name == location && offered.available == Some(false))
    }

    /// Whether the type is sold in `location` at all.
    pub fn is_sold_in(&self, location: &str, now: Timestamp) -> bool {
        self.locations.iter().any(|offered| {
            offered.name == location && offered.deprecation.as_ref().is_none_or(|end| end.unavailable_after > now)
        })
    }

    pub fn price_per_hour(&self, location: &str) -> Option<f64> {
        hourly(&self.prices, location)
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct Pricing {
    pub currency: String,
    #[serde(default)]
    primary_ips: Vec<AddressPrices>,
}

#[derive(Clone, Debug, Deserialize)]
struct AddressPrices {
    r#type: String,
    prices: Vec<Price>,
}

impl Pricing {
    pub fn ipv4_per_hour(&self, location: &str) -> Option<f64> {
        hourly(&self.primary_ips.iter().find(|address| address.r#type == "ipv4")?.prices, location)
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct Action {
    pub id: u64,
    pub command: String,
    pub status: String,
    pub error: Option<Error>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct SshKey {
    pub id: u64,
    pub name: String,
    pub public_key: String,
    pub labels: Labels,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Firewall {
    pub id: u64,
    pub rules: Vec<Rule>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rule {
    pub direction: String,
    pub protocol: String,
    pub port: Option<String>,
    #[serde(default)]
    pub source_ips: std::collections::BTreeSet<String>,
}
