//! The stand-in's catalogue, and how it shows things. Sizes and prices are its own.

use super::input::{CreateFirewall, CreateSshKey};
use super::project::{Action, Server};
use davit_shared::model::time::{Moment, Timestamp};
use serde_json::{Value, json};
use std::net::Ipv4Addr;

/// The id of the project's one snapshot, which is for x86.
pub const SNAPSHOT: u64 = 900;
pub const NETWORK: u64 = 7;
/// The network has a subnet in this zone alone.
pub const NETWORK_ZONE: &str = "eu-central";
const IPV4_PRICE: &str = "0.0010";
const LONG_AGO: &str = "2020-01-01T00:00:00Z";
/// The locations, each with its network zone.
const LOCATIONS: [(&str, &str); 4] =
    [("fsn1", NETWORK_ZONE), ("nbg1", NETWORK_ZONE), ("hel1", NETWORK_ZONE), ("ash", "us-east")];
/// Each server type's name, cores, memory in GB, architecture and hourly price. The last type is no longer sold.
const TYPES: [(&str, u32, u32, &str, &str); 6] = [
    ("cx23", 2, 4, "x86", "0.0050"),
    ("cx43", 8, 16, "x86", "0.0150"),
    ("cpx42", 8, 16, "x86", "0.0310"),
    ("cax11", 2, 4, "arm", "0.0060"),
    ("ccx13", 2, 8, "x86", "0.0200"),
    ("cx11", 1, 2, "x86", "0.0040"),
];

fn time(at: Moment) -> Value {
    json!(Timestamp::from(at))
}

fn price(net: &str) -> Value {
    json!({"net": net, "gross": format!("{:.4}", net.parse::<f64>().unwrap() * 1.19)})
}

fn prices(hourly: &str) -> Value {
    let monthly = price(&format!("{:.2}", hourly.parse::<f64>().unwrap() * 624.0));
    let each = |(location, _)| {
        json!({"location": location, "price_hourly": price(hourly), "price_monthly": monthly,
            "included_traffic": 0, "price_per_tb_traffic": price("1.00")})
    };
    LOCATIONS.map(each).into()
}

pub fn locations() -> impl Iterator<Item = Value> {
    (1..).zip(LOCATIONS).map(|(id, (name, zone))| {
        json!({
            "id": id, "name": name, "description": "", "country": "DE", "city": "", "latitude": 0, "longitude": 0,
            "network_zone": zone,
        })
    })
}

fn server_type(index: usize) -> Value {
    let (name, cores, memory, architecture, hourly) = TYPES[index];
    let deprecation = (index == TYPES.len() - 1).then(|| json!({"announced": LONG_AGO, "unavailable_after": LONG_AGO}));
    let cpu_type = if name.starts_with("ccx") { "dedicated" } else { "shared" };
    let locations = (1..).zip(LOCATIONS).filter(|(_, (_, zone))| architecture == "x86" || *zone == NETWORK_ZONE);
    let locations = locations.map(|(id, (name, _))| {
        json!({"id": id, "name": name, "deprecation": deprecation, "recommended": false, "available": true})
    });
    json!({
        "id": index + 1, "name": name, "description": name, "cores": cores, "memory": memory, "disk": 40,
        "deprecated": deprecation.is_some(), "prices": prices(hourly), "storage_type": "local", "cpu_type": cpu_type,
        "architecture": architecture, "locations": locations.collect::<Vec<_>>(),
    })
}

/// A server type's price, with that of an IPv4 address.
pub fn price_per_hour(server_type: &str) -> f64 {
    let (.., price) = TYPES.iter().find(|(name, ..)| *name == server_type).unwrap();
    [price, IPV4_PRICE].iter().map(|price| price.parse::<f64>().unwrap()).sum()
}

pub fn server_types() -> impl Iterator<Item = Value> {
    (0..TYPES.len()).map(server_type)
}

pub fn pricing() -> Value {
    json!({
        "currency": "EUR", "vat_rate": "19.00", "primary_ips": [{"type": "ipv4", "prices": prices(IPV4_PRICE)}],
        "floating_ips": [], "floating_ip": {"price_monthly": price("3.00")}, "server_backup": {"percentage": "20.00"},
        "image": {"price_per_gb_month": price("0.01")}, "volume": {"price_per_gb_month": price("0.04")},
        "server_types": [], "load_balancer_types": [],
    })
}

fn image(id: u64, name: Option<&str>, architecture: &str) -> Value {
    json!({
        "id": id, "type": if name.is_some() { "system" } else { "snapshot" }, "status": "available", "name": name,
        "description": "", "image_size": null, "disk_size": 5, "created": LONG_AGO, "created_from": null,
        "bound_to": null, "os_flavor": "ubuntu", "os_version": "24.04", "protection": {"delete": false},
        "deprecated": null, "deleted": null, "labels": {}, "architecture": architecture,
    })
}

/// A system image has the same name for each architecture, and a snapshot has no name.
pub fn images() -> [Value; 3] {
    let ubuntu = Some("ubuntu-24.04");
    [image(1, ubuntu, "x86"), image(2, ubuntu, "arm"), image(SNAPSHOT, None, "x86")]
}

pub fn network() -> Value {
    let subnet =
        json!({"type": "cloud", "ip_range": "10.88.0.0/16", "network_zone": NETWORK_ZONE, "gateway": "10.88.0.1"});
    json!({
        "id": NETWORK, "name": "backend", "ip_range": "10.88.0.0/16", "subnets": [subnet], "routes": [], "servers": [],
        "protection": {"delete": false}, "labels": {}, "created": LONG_AGO, "expose_routes_to_vswitch": false,
    })
}

impl Server {
    pub fn address(&self) -> Ipv4Addr {
        Ipv4Addr::from_bits(Ipv4Addr::new(10, 88, 0, 0).to_bits() + u32::from(self.host))
    }

    /// The token with which the server's bootstrap reports to `/v1/join`, if it was given one.
    pub fn join_token(&self) -> Option<String> {
        Some(self.user_data.split_once("token='")?.1.split('\'').next()?.to_owned()).filter(|token| !token.is_empty())
    }

    pub fn private_address(&self) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.address().to_bits() + 100)
    }
}

pub fn server(server: &Server) -> Value {
    let location = locations().find(|location| location["name"] == server.location);
    // As at Hetzner, the network is attached only once the server has been made.
    let attached = server.network.filter(|_| server.status != "initializing");
    json!({
        "id": server.id, "name": server.name, "status": server.status, "created": time(server.created),
        "public_net": {
            "ipv4": {"ip": server.address(), "blocked": false, "dns_ptr": ""}, "ipv6": null, "floating_ips": [],
            "firewalls": server.firewalls.iter().map(|id| json!({"id": id, "status": "applied"})).collect::<Vec<_>>(),
        },
        "private_net": Vec::from_iter(attached.map(|id| json!({"network": id, "ip": server.private_address()}))),
        "server_type": server_type(TYPES.iter().position(|(name, ..)| *name == server.server_type).unwrap()),
        "location": location, "image": null, "iso": null, "rescue_enabled": false,
        "locked": server.status == "initializing", "backup_window": null, "outgoing_traffic": null,
        "ingoing_traffic": null, "included_traffic": null, "labels": server.labels, "primary_disk_size": 40,
        "protection": {"delete": server.is_protected, "rebuild": server.is_protected},
    })
}

pub fn action(id: u64, action: &Action, now: Moment) -> Value {
    let has_ended = action.ends <= now && action.started < now || action.command == "apply_firewall";
    let error = action.error.filter(|_| has_ended).map(|code| json!({"code": code, "message": "injected"}));
    let ended_as = if error.is_some() { "error" } else { "success" };
    json!({
        "id": id, "command": action.command, "status": if has_ended { ended_as } else { "running" },
        "started": time(action.started), "finished": has_ended.then(|| time(action.ends)),
        "progress": if has_ended { 100 } else { 0 }, "error": error,
        "resources": Vec::from_iter((action.server != 0).then(|| json!({"id": action.server, "type": "server"}))),
    })
}

pub fn ssh_key(id: u64, key: &CreateSshKey, now: Moment) -> Value {
    json!({
        "id": id, "name": key.name, "fingerprint": format!("{id:02x}"), "public_key": key.public_key,
        "labels": key.labels, "created": time(now),
    })
}

pub fn firewall(id: u64, firewall: &CreateFirewall, now: Moment) -> Value {
    json!({
        "id": id, "name": firewall.name, "labels": firewall.labels, "created": time(now), "rules": firewall.rules,
        "applied_to": [],
    })
}
