//! [`Networks`] for a Docker engine: its bridges.
//!
//! Sandboxes share one bridge, and single-container replicas share another; on both, containers cannot reach each
//! other. A group of several containers has its own bridge, on a subnet that Davit assigns, since Docker's pools
//! hold only 31 networks.

use crate::fault::{OrAbsent, of_ssh, within};
use crate::{CHANGE_DEADLINE, DockerNode, READ_DEADLINE, labels};
use bollard::models::{Ipam, IpamConfig, NetworkCreateRequest};
use bollard::query_parameters::ListNetworksOptions;
use davit_runtime::{Fault, FaultKind, Network, Networks};
use davit_shared::model::api::Firewall;
use davit_shared::model::id::Id;
use davit_shared::model::record::Ref;
use ipnet::IpNet;
use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;
use tokio::time::{Instant, timeout};

/// Linux's limit for an interface's name.
const BRIDGE_NAME_LENGTH: usize = 15;
/// The address range for groups, which `firewall.sh` also names. It is cut into 1,024 subnets.
const GROUP_POOL: Ipv4Addr = Ipv4Addr::new(10, 213, 0, 0);
const GROUP_HOST_BITS: u32 = 6;
const ADDRESSES_TRUSTED_FOR: Duration = Duration::from_secs(10);
/// A name that stops resolving keeps its addresses this long, so that a resolver's failure closes no port.
const ADDRESSES_KEPT_FOR: Duration = Duration::from_secs(3600);

pub type Resolved = HashMap<String, (Vec<IpAddr>, Instant)>;

pub fn name(installation: &Id, network: &Network) -> String {
    match network {
        Network::Sandboxes => installation.to_name(),
        Network::Services => format!("{}-services", installation.to_name()),
        Network::Group { id, .. } => id.to_name(),
    }
}

pub fn is_of_group(address: IpAddr) -> bool {
    matches!(address, IpAddr::V4(address) if address.octets()[..2] == GROUP_POOL.octets()[..2])
}

pub fn sandbox_bridge(installation: &Id) -> String {
    installation.to_name().chars().take(BRIDGE_NAME_LENGTH).collect()
}

/// The prefix of the name of every bridge except the sandboxes', so that one firewall rule matches them all.
pub fn service_bridges(installation: &Id) -> String {
    let random = installation.as_str().rsplit('_').next().unwrap_or_default();
    format!("dv{random:.7}-")
}

fn request(installation: &Id, network: &Network) -> NetworkCreateRequest {
    let (bridge, subnet, owner) = match network {
        Network::Sandboxes => (sandbox_bridge(installation), None, None),
        Network::Services => (format!("{}all", service_bridges(installation)), None, None),
        Network::Group { subnet, owner, .. } => {
            let first = Ipv4Addr::from_bits(GROUP_POOL.to_bits() + (u32::from(*subnet) << GROUP_HOST_BITS));
            let range = format!("{first}/{}", Ipv4Addr::BITS - GROUP_HOST_BITS);
            (format!("{}{subnet}", service_bridges(installation)), Some(range), Some(owner))
        }
    };
    NetworkCreateRequest {
        name: name(installation, network),
        driver: Some("bridge".into()),
        // The firewall is for IPv4 alone, and an engine can be set to give new networks IPv6.
        enable_ipv6: Some(false),
        labels: Some(labels::of_resource(installation, owner)),
        options: Some(HashMap::from([
            ("com.docker.network.bridge.name".into(), bridge),
            ("com.docker.network.bridge.enable_icc".into(), subnet.is_some().to_string()),
        ])),
        ipam: subnet.map(|subnet| Ipam {
            config: Some(vec![IpamConfig { subnet: Some(subnet), ..Default::default() }]),
            ..Default::default()
        }),
        ..Default::default()
    }
}

impl DockerNode {
    /// The node's own address on Docker's default bridge.
    pub async fn default_bridge_address(&self) -> Option<IpAddr> {
        let ranges = self.docker.inspect_network("bridge", None).await.ok()?.ipam?.config?;
        // An engine's first start leaves the gateway out, which is then the range's first address.
        let first = |range: &IpamConfig| range.subnet.as_ref()?.parse::<IpNet>().ok()?.hosts().next();
        ranges.iter().find_map(|range| range.gateway.as_ref().and_then(|it| it.parse().ok()).or_else(|| first(range)))
    }

    /// The id of each of the installation's networks, with the resource that it is for if it belongs to one group.
    async fn list_networks(&self, installation: &Id) -> Result<Vec<(String, Option<Ref>)>, Fault> {
        let ours = ListNetworksOptions { filters: Some(labels::filter(installation)) };
        let networks = within(READ_DEADLINE, self.docker.list_networks(Some(ours))).await?;
        Ok(networks.into_iter().filter_map(|found| Some((found.id?, labels::resource(&found.labels?)))).collect())
    }

    pub(super) async fn remove_networks(
        &self,
        installation: &Id,
        is_doomed: impl Fn(Option<&Ref>) -> bool,
    ) -> Result<(), Fault> {
        for (id, _) in self.list_networks(installation).await?.iter().filter(|(_, owner)| is_doomed(owner.as_ref())) {
            within(CHANGE_DEADLINE, self.docker.remove_network(id).or_absent()).await?;
        }
        Ok(())
    }
}

#[async_trait::async_trait]
impl Networks for DockerNode {
    async fn exists(&self, installation: &Id, network: &Network) -> Result<bool, Fault> {
        let name = name(installation, network);
        Ok(within(READ_DEADLINE, self.docker.inspect_network(&name, None).or_absent()).await?.is_some())
    }

    /// Looks for the network before creating it, since old engines let two networks share a name.
    async fn create(&self, installation: &Id, network: &Network) -> Result<(), Fault> {
        if !self.exists(installation, network).await? {
            within(CHANGE_DEADLINE, self.docker.create_network(request(installation, network))).await?;
        }
        Ok(())
    }

    async fn owners(&self, installation: &Id) -> Result<Vec<Ref>, Fault> {
        Ok(self.list_networks(installation).await?.into_iter().filter_map(|(_, owner)| owner).collect())
    }

    async fn remove(&self, installation: &Id, owner: &Ref) -> Result<(), Fault> {
        self.remove_networks(installation, |found| found == Some(owner)).await
    }

    async fn ensure_firewall(&self, installation: &Id) -> Result<Firewall, Fault> {
        Ok(self.install_firewall(installation, true).await?.firewall)
    }

    async fn resolve(&self, host: &str) -> Result<Vec<IpAddr>, Fault> {
        let known = || self.resolved.lock().expect("no holder panics");
        if let Ok(address) = host.parse() {
            return Ok(vec![address]);
        }
        known().retain(|_, (_, at)| at.elapsed() < ADDRESSES_KEPT_FOR);
        let last = known().get(host).cloned();
        if let Some((addresses, _)) = last.as_ref().filter(|(_, at)| at.elapsed() < ADDRESSES_TRUSTED_FOR) {
            return Ok(addresses.clone());
        }
        // A tenant can choose a name whose servers are slow, which is no fault of the node's.
        let found = timeout(READ_DEADLINE, self.link.resolve(host)).await.unwrap_or(Ok(Vec::new()));
        let addresses = found.map_err(of_ssh)?;
        if addresses.is_empty() {
            return Ok(last.map(|(addresses, _)| addresses).unwrap_or_default());
        }
        known().insert(host.into(), (addresses.clone(), Instant::now()));
        Ok(addresses)
    }

    async fn lacks_address(&self, address: IpAddr) -> Result<bool, Fault> {
        let silent = |why: String| Fault::new(FaultKind::Unreachable, format!("could not list its addresses: {why}"));
        let lacks = timeout(READ_DEADLINE, self.link.lacks_address(address)).await;
        lacks.map_err(|late| silent(late.to_string()))?.map_err(|error| silent(error.to_string()))
    }
}
