//! What the node's own network says of an address.

use std::fs;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// How the names of Davit's bridges and of Docker's own begin.
const BRIDGES: [&str; 4] = ["davit-", "dv", "docker", "br-"];

/// A table of the kernel's that is costly to read, and seldom changes.
struct Table(&'static str, Mutex<Option<(Instant, Arc<str>)>>);

static LOCAL_ADDRESSES: Table = Table("/proc/net/fib_trie", Mutex::new(None));
static ROUTES: Table = Table("/proc/net/route", Mutex::new(None));
const TABLE_TRUSTED_FOR: Duration = Duration::from_millis(100);

impl Table {
    fn read(&self) -> Option<Arc<str>> {
        let mut known = self.1.lock().expect("no holder panics");
        if known.as_ref().is_none_or(|(at, _)| at.elapsed() > TABLE_TRUSTED_FOR) {
            *known = fs::read_to_string(self.0).ok().map(|text| (Instant::now(), text.into()));
        }
        known.as_ref().map(|(_, text)| text.clone())
    }
}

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
    let Some(table) = LOCAL_ADDRESSES.read() else { return true };
    let leaf = format!(" {address}\n");
    table.split("|--").any(|entry| entry.starts_with(&leaf) && entry.contains("host LOCAL"))
}

/// Whether the address is on one of the node's bridges, where the proxy could reach any container.
pub fn is_on_bridge(address: Ipv4Addr) -> bool {
    let Some(table) = ROUTES.read() else { return true };
    let number = |hex: &str| u32::from_str_radix(hex, 16).unwrap_or(0);
    table.lines().any(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [interface, network, _, _, _, _, _, mask, ..] if is_bridge(interface) && number(mask) != 0 => {
            u32::from_ne_bytes(address.octets()) & number(mask) == number(network)
        }
        _ => false,
    })
}
