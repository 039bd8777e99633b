//! A node's host ports, and its subnets.

use crate::model::id::Id;
use crate::model::record::{Project, Record};
use crate::policy::transaction::{Handle, Transaction, command, keys, read};
use davit_egress::HOST_PORTS;

/// Host ports are below Linux's ephemeral range.
const FIRST: i64 = *HOST_PORTS.start() as i64;
pub const COUNT: i64 = *HOST_PORTS.end() as i64 + 1 - FIRST;
/// How many of a node's ports one tenant may have, in use and resting together.
pub const PER_TENANT: i64 = COUNT / 4;
pub const SUBNETS: i64 = 1024;
const REST_MS: u64 = 3600 * 1000;

/// The fields of `issued:NODE`: how many ports have ever been issued, and the subnet that was issued last.
pub const PORTS_ISSUED: &str = "ports";
pub const LAST_SUBNET: &str = "subnet";

/// Every port is issued once before any is issued again.
fn next_ports(tx: &mut Transaction, node: Handle, count: usize) -> Vec<u16> {
    let Record { id, created_at, .. } = &tx[node];
    let (key, resting, start) = (keys::issued(id), keys::resting_ports(id), created_at.0);
    let issued = tx.field(&key, PORTS_ISSUED).number();
    let last = (issued + count as i64).min(COUNT);
    // The first port varies, so that a machine that is added again does not begin with the ports that it issued before.
    let mut ports: Vec<_> = (issued + 1..=last).map(|number| (FIRST + (start + number) % COUNT) as u16).collect();
    tx.set_field(&key, PORTS_ISSUED, Some(last.to_string()));
    if ports.len() < count {
        for port in tx.read(read!["DUE", resting, count - ports.len()]).list() {
            tx.write(command!["ZREM", resting, port]);
            ports.extend(port.parse::<u16>());
        }
    }
    ports
}

/// Counts ports that are in use against their project's share.
pub fn charge(tx: &mut Transaction, node: &Id, project: &Project, ports: &[u16]) {
    for port in ports.iter().filter(|_| !project.is_default()) {
        tx.write(command!["ZADD", keys::port_share(node, project), "+inf", port]);
        tx.write(command!["SADD", keys::port_shares(node), project]);
    }
}

/// Takes ports that the node has been found to have free.
pub fn take(tx: &mut Transaction, node: Handle, project: &Project, count: usize) -> Vec<u16> {
    let ports = if count > 0 { next_ports(tx, node, count) } else { Vec::new() };
    charge(tx, &tx[node].id.clone(), project, &ports);
    ports
}

/// Takes ports for a spare network. They rest with no end until the spare is taken or dropped.
pub fn set_aside(tx: &mut Transaction, node: Handle, count: usize) -> Vec<u16> {
    let ports = take(tx, node, &Project::default(), count);
    ports.iter().for_each(|port| tx.write(command!["ZADD", keys::resting_ports(&tx[node].id), "+inf", port]));
    ports
}

/// Gives a project the ports that were set aside for a spare network.
pub fn hand_over(tx: &mut Transaction, node: &Id, project: &Project, ports: &[u16]) {
    ports.iter().for_each(|port| tx.write(command!["ZREM", keys::resting_ports(node), port]));
    charge(tx, node, project, ports);
}

/// A port rests so that a client with a stale address cannot reach the port's next user. A port that was never served
/// has no such client.
pub fn give_back(tx: &mut Transaction, node: &Id, project: &Project, port: u16, was_served: bool) {
    let free_at = tx.now.plus_ms(if was_served { REST_MS } else { 0 });
    tx.write(command!["ZADD", keys::resting_ports(node), free_at, port]);
    if !project.is_default() {
        tx.write(command!["ZADD", keys::port_share(node, project), free_at, port]);
        tx.write(command!["ZREMRANGEBYSCORE", keys::port_share(node, project), "-inf", tx.now]);
    }
}

/// Has the next subnets come from the far side of the node's range, since groups that have no record may have those
/// that follow the last one on record.
pub fn skip_subnets(tx: &mut Transaction, node: &Id) {
    let Some(node) = crate::policy::kinds::node::get(tx, node) else { return };
    let skipped = (last_subnet(tx, &tx[node]) + SUBNETS / 2) % SUBNETS;
    tx.set_field(&keys::issued(&tx[node].id), LAST_SUBNET, Some(skipped.to_string()));
}

fn last_subnet(tx: &Transaction, node: &Record) -> i64 {
    tx.field(&keys::issued(&node.id), LAST_SUBNET).parse().unwrap_or(node.created_at.0)
}

/// Subnets are issued in turn, so that a subnet whose network was left on a lost node is not soon wanted again.
pub fn take_subnet(tx: &mut Transaction, node: Handle) -> Option<u16> {
    let id = &tx[node].id;
    let taken = tx.read(read!["SMEMBERS", keys::subnets(id)]).list();
    let last = last_subnet(tx, &tx[node]);
    let subnet =
        (1..=SUBNETS).map(|step| (last + step) % SUBNETS).find(|subnet| !taken.contains(&subnet.to_string()))?;
    tx.set_field(&keys::issued(id), LAST_SUBNET, Some(subnet.to_string()));
    subnet.try_into().ok()
}
