//! Tells a node, and the rest of a group, that a container's IP address has a new MAC address.
//!
//! Docker gives a freed IP address to the next container. Before version 28 it announces nothing, since its own MAC
//! addresses follow from the IP address. Davit's do not, so the node would send to the old one for up to a minute.

use crate::fault::{OrAbsent, of_ssh, within};
use crate::{DockerNode, READ_DEADLINE};
use davit_runtime::{Fault, FaultKind};
use davit_ssh::Link;
use std::net::IpAddr;
use tokio::time::timeout;

/// Takes an IP address, a MAC address and, for a container that has neighbours, the path of its network namespace.
/// The third word of a route is its interface. Setting an interface's address, even to what it is, makes Linux send a
/// gratuitous ARP: no other packet replaces an entry that is less than a second old.
const ANNOUNCE: &str = r#"
    PATH=$PATH:/usr/sbin:/sbin
    as_root() { "$@" 2>/dev/null || sudo -n "$@"; }
    address=$1 mac=$2 namespace=$3
    set -- $(ip -o route get "$address")
    as_root ip neighbour replace "$address" lladdr "$mac" nud reachable dev "$3"
    [ -z "$namespace" ] || as_root nsenter --net="$namespace" sh -c '
        echo 1 > /proc/sys/net/ipv4/conf/eth0/arp_notify && ip link set eth0 address "$0"' "$mac""#;

impl DockerNode {
    /// Call after a start. It fails only if the node is lost: on one where it cannot work, no container has a MAC address
    /// of Davit's.
    pub(super) async fn announce(&self, container: &str) -> Result<(), Fault> {
        if matches!(self.link, Link::Local) {
            return Ok(());
        }
        let found = within(READ_DEADLINE, self.docker.inspect_container(container, None).or_absent()).await?;
        let settings = found.and_then(|found| found.network_settings).unwrap_or_default();
        let network = settings.networks.and_then(|all| all.into_values().next()).unwrap_or_default();
        let Some((address, mac)) = network.ip_address.and_then(|it| it.parse::<IpAddr>().ok()).zip(network.mac_address)
        else {
            return Ok(());
        };
        let namespace = settings.sandbox_key.filter(|_| crate::networks::is_of_group(address)).unwrap_or_default();
        let set = timeout(READ_DEADLINE, self.link.shell(ANNOUNCE, &[&address.to_string(), &mac, &namespace])).await;
        let set = set.map_err(|_| Fault::new(FaultKind::TimedOut, "the node's shell did not answer in time"))?;
        set.map_err(of_ssh)?;
        Ok(())
    }
}
