//! Stable ports: those of the gateways, each of which leads to one port of a service or of a public sandbox.

use super::transaction::{Handle, Read, Transaction, command, keys, read};
use super::{network, route};
use crate::model::record::{Project, Record};
use crate::model::refusal::{Refusal, Refused};
use crate::model::vocabulary::Kind;
use davit_egress::GATEWAY_PORTS;
use std::collections::BTreeSet;

/// The gateways' ports are below the nodes' host ports, which services are barred from.
const FIRST_PORT: i64 = *GATEWAY_PORTS.start() as i64;
const PORT_COUNT: i64 = *GATEWAY_PORTS.end() as i64 + 1 - FIRST_PORT;
const HELD_PER_TENANT: i64 = 200;
const RESTING_PER_TENANT: i64 = 800;
/// A port rests for this long, after which a gateway has dropped the routes that it could not confirm.
pub const REST_MS: u64 = 3600 * 1000;
/// The field of `meta` that counts the ports that have ever been issued.
const ISSUED: &str = "gateway_ports";
/// More rested ports than one transaction can take.
const RESTED_READ: usize = 400;

/// A service that is made again under its name gets its ports back, unless another resource has needed them.
fn port_name(record: &Record, port: u16) -> String {
    let holder = if record.kind == Kind::Service { &record.name } else { record.id.as_str() };
    format!("{}:{holder}:{port}", record.project)
}

/// Checks that each of the container ports can have a port on the gateways.
pub fn check(
    tx: &Transaction,
    project: &Project,
    record: Option<Handle>,
    ports: &BTreeSet<u16>,
) -> Result<(), Refusal> {
    let is_held = |port: &&u16| record.is_some_and(|record| tx[record].workload.gateway_ports.contains_key(port));
    let missing = ports.iter().filter(|port| !is_held(port)).count() as i64;
    if missing == 0 {
        return Ok(());
    }
    let taken =
        tx.growth(|record| if record.project == *project { record.workload.gateway_ports.len() as u64 } else { 0 });
    let held = Read::field(keys::GATEWAY_PORTS_HELD, project.as_str());
    let resting = read!["COUNT_AHEAD", keys::gateway_ports_resting(project)];
    let unissued = PORT_COUNT - tx.field(keys::META, ISSUED).number();
    let rested = read!["COUNT_DUE", keys::GATEWAY_PORTS_RESTING];
    let why = if !project.is_default() && !tx.holds(Read::at_most(HELD_PER_TENANT - missing - taken, [held])) {
        format!("a project may have {HELD_PER_TENANT} ports on the gateway")
    } else if !tx.holds(Read::at_most(RESTING_PER_TENANT - 1, [resting])) {
        format!("the project has given {RESTING_PER_TENANT} of the gateway's ports back in the last hour")
    } else if missing > unissued && !tx.holds(Read::at_least(missing + taken.max(0) - unissued, [rested])) {
        format!("all {PORT_COUNT} of the gateway's ports are taken")
    } else {
        return Ok(());
    };
    Err(Refused::LimitReached.because(why).at("ports"))
}

/// Takes the port that has rested longest away from its last holder.
fn take_rested(tx: &mut Transaction) -> Option<u16> {
    let rested = tx.read(read!["DUE", keys::GATEWAY_PORTS_RESTING, RESTED_READ]).list();
    // A port that this transaction has given back to its last holder is still listed as resting.
    let is_taken =
        |port: u16| tx.growth(|record| record.workload.gateway_ports.values().any(|it| *it == port).into()) > 0;
    let with_port = |name: String| tx.field(keys::GATEWAY_PORTS, &name).parse().map(|port| (name, port));
    let (name, port) = rested.into_iter().filter_map(with_port).find(|(_, port)| !is_taken(*port))?;
    tx.write(command!["ZREM", keys::GATEWAY_PORTS_RESTING, name]);
    tx.set_field(keys::GATEWAY_PORTS, &name, None);
    Some(port)
}

fn take(tx: &mut Transaction, name: &str) -> Option<u16> {
    let (former, issued) = (tx.field(keys::GATEWAY_PORTS, name).parse(), tx.field(keys::META, ISSUED).number());
    if former.is_some() {
        tx.write(command!["ZREM", keys::GATEWAY_PORTS_RESTING, name]);
        return former;
    }
    let port = if issued < PORT_COUNT {
        tx.set_field(keys::META, ISSUED, Some((issued + 1).to_string()));
        (FIRST_PORT + issued).try_into().ok()?
    } else {
        take_rested(tx)?
    };
    tx.set_field(keys::GATEWAY_PORTS, name, Some(port.to_string()));
    Some(port)
}

fn rest(tx: &mut Transaction, record: Handle, port: u16) {
    let (name, until) = (port_name(&tx[record], port), tx.now.plus_ms(REST_MS));
    tx.write(command!["ZADD", keys::GATEWAY_PORTS_RESTING, until, name]);
    if !tx[record].project.is_default() {
        let own = keys::gateway_ports_resting(&tx[record].project);
        tx.write(command!["ZREMRANGEBYSCORE", own, "-inf", tx.now]);
        tx.write(command!["ZADD", own, until, name]);
        tx.write(command!["PEXPIRE", own, REST_MS]);
    }
}

/// Has the record hold a gateway port for each of `ports`, and for no others.
pub fn hold(tx: &mut Transaction, record: Handle, ports: &BTreeSet<u16>) {
    let held: BTreeSet<_> = tx[record].workload.gateway_ports.keys().copied().collect();
    if held != *ports {
        network::note_change(tx);
    }
    for port in ports.difference(&held) {
        let taken = take(tx, &port_name(&tx[record], *port));
        tx[record].workload.gateway_ports.extend(taken.map(|taken| (*port, taken)));
    }
    for port in held.difference(ports) {
        rest(tx, record, *port);
        tx[record].workload.gateway_ports.remove(port);
    }
    route::touch(tx, record);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::testing::installation;
    use serde_json::json;

    #[test]
    fn a_port_that_goes_back_to_its_last_holder_is_not_also_taken_as_rested() {
        let mut tx = installation();
        let sandbox = tx.ready_sandbox("a", json!({}));
        let (own, other) = (port_name(&tx[sandbox], 80), "default:other:80");
        tx.assume(Read::field(keys::META, ISSUED), &PORT_COUNT.to_string());
        tx.assume(Read::field(keys::GATEWAY_PORTS, &own), "10005");
        tx.assume(Read::field(keys::GATEWAY_PORTS, other), "10006");
        tx.assume(read!["DUE", keys::GATEWAY_PORTS_RESTING, RESTED_READ], &json!([own, other]).to_string());
        hold(&mut tx, sandbox, &[80, 81].into());
        assert_eq!(tx[sandbox].workload.gateway_ports, [(80, 10005), (81, 10006)].into());
    }
}
