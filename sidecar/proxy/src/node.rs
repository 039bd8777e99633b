//! What the node's own network says of an address.

use std::fs;
use std::net::{IpAddr, Ipv4Addr};

/// How the names of Davit's bridges and of Docker's own begin.
const BRIDGES: [&str; 4] = ["davit-", "dv", "docker", "br-"];

fn is_bridge(interface: &str) -> bool {
    BRIDGES.iter().any(|start| interface.starts_with(start))
}

/// The MAC address of a container on one of the node's bridges.
pub fn mac_of(address: IpAddr) -> Option<String> {
    let (table, address) = (fs::read_to_string("/proc/net/arp").ok()?, address.to_string());
    table.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [known, _, _, mac, _, interface] if known == address && is_bridge(interface) => Some(mac.into()),
        _ => None,
    })
}

/// Whether the address is one of the node's own, which the kernel's table lists as a host that is local.
pub fn is_own(address: Ipv4Addr) -> bool {
    let Ok(table) = fs::read_to_string("/proc/net/fib_trie") else { return true };
    let leaf = format!(" {address}\n");
    table.split("|--").any(|entry| entry.starts_with(&leaf) && entry.contains("host LOCAL"))
}

/// Whether the address is on one of the node's bridges, where the proxy could reach any container.
pub fn is_on_bridge(address: Ipv4Addr) -> bool {
    let Ok(table) = fs::read_to_string("/proc/net/route") else { return true };
    let number = |hex: &str| u32::from_str_radix(hex, 16).unwrap_or(0);
    table.lines().any(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [interface, network, _, _, _, _, _, mask, ..] if is_bridge(interface) && number(mask) != 0 => {
            u32::from_ne_bytes(address.octets()) & number(mask) == number(network)
        }
        _ => false,
    })
}
