//! The cluster's clients that Davit may use, and what they add up to.

use crate::Cluster;
use crate::api::Rule;
use crate::model::or_default;
use davit_runtime::{Facts, Fault, FaultKind};
use serde::Deserialize;
use serde_json::json;
use std::collections::BTreeMap;

/// The first version that lets a job take a registry's login from a Variable, without showing it to the container.
pub const OLDEST_VERSION: [u32; 2] = [1, 11];

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Client {
    #[serde(rename = "ID")]
    pub id: String,
    pub name: String,
    pub version: String,
    datacenter: String,
    node_pool: String,
    status: String,
    scheduling_eligibility: String,
    #[serde(default, deserialize_with = "or_default")]
    pub drivers: BTreeMap<String, Driver>,
    #[serde(default, deserialize_with = "or_default")]
    node_resources: Resources,
    #[serde(default, deserialize_with = "or_default")]
    reserved_resources: Resources,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Driver {
    pub healthy: bool,
    pub health_description: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Resources {
    cpu: Cpu,
    memory: Memory,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Cpu {
    /// In MHz.
    cpu_shares: u64,
    total_cpu_cores: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Memory {
    #[serde(rename = "MemoryMB")]
    mib: u64,
}

impl Client {
    pub fn is_ready(&self) -> bool {
        self.status == "ready"
    }

    fn takes_work(&self) -> bool {
        self.is_ready()
            && self.scheduling_eligibility == "eligible"
            && self.drivers.get("docker").is_some_and(|it| it.healthy)
    }

    pub fn version_numbers(&self) -> Vec<u32> {
        self.version.split(|c: char| !c.is_ascii_digit()).map_while(|number| number.parse().ok()).collect()
    }
}

fn mean_mhz(clients: &[Client]) -> u64 {
    let sum = |of: fn(&Cpu) -> u64| clients.iter().map(|client| of(&client.node_resources.cpu)).sum::<u64>();
    (sum(|cpu| cpu.cpu_shares) / sum(|cpu| cpu.total_cpu_cores).max(1)).max(1)
}

impl Cluster {
    /// The clients that the spec selects, whatever their state. There is at least one.
    pub(crate) async fn clients(&self) -> Result<Vec<Client>, Fault> {
        let is =
            |name: &str, value: &str| format!(r#""{name}" in Attributes and Attributes["{name}"] == {}"#, json!(value));
        let (arch, pool) = (self.spec.arch().to_string(), self.spec.node_pool());
        let filter = format!("{} and {}", is("kernel.name", "linux"), is("cpu.arch", &arch));
        let call = self.api.get("nodes", Rule::ReadNodes).query("resources", true).query("filter", filter);
        let mut clients: Vec<Client> = call.list().await?.value;
        let patterns: Vec<_> =
            self.spec.datacenters.iter().filter_map(|it| glob::Pattern::new(it.as_str()).ok()).collect();
        clients.retain(|client| patterns.is_empty() || patterns.iter().any(|it| it.matches(&client.datacenter)));
        clients.retain(|client| pool == "all" || client.node_pool == pool);
        let why = format!("Nomad has no {arch} Linux client in node pool `{pool}` and `nomad.datacenters`");
        if clients.is_empty() { Err(Fault::new(FaultKind::Cluster, why)) } else { Ok(clients) }
    }

    pub(crate) async fn core_mhz(&self) -> Result<u64, Fault> {
        self.core_mhz.get_or_try_init(async || Ok(mean_mhz(&self.clients().await?))).await.copied()
    }

    pub(crate) async fn sum_clients(&self) -> Result<Facts, Fault> {
        let clients = self.clients().await?;
        let oldest = clients.iter().min_by_key(|it| (!it.is_ready(), it.version_numbers())).expect("there is a client");
        let offered = |of: fn(&Resources) -> u64| {
            let open = clients.iter().filter(|client| client.takes_work());
            open.map(|it| of(&it.node_resources).saturating_sub(of(&it.reserved_resources))).sum::<u64>()
        };
        Ok(Facts {
            allows_spares: false,
            arch: self.spec.arch(),
            millicores: (offered(|it| it.cpu.cpu_shares) * 1000 / mean_mhz(&clients)).try_into().unwrap_or(u32::MAX),
            mib: offered(|it| it.memory.mib).try_into().unwrap_or(u32::MAX),
            engine_version: oldest.version.clone(),
            disk: None,
            capabilities: Default::default(),
        })
    }
}
