//! The fit test, as tests for Redis to make of a node. They are made again at the commit, so no node is overbooked
//! however many holders place at once. `lua/lib/capacity.lua` has the format.

use super::{Lacking, ports, tags};
use crate::model::id::Id;
use crate::model::record::Project;
use crate::model::spec::Capabilities;
use crate::policy::fit::Needs;
use crate::policy::kinds::node;
use crate::policy::transaction::{Read, Transaction, Value, keys, read, to_json};
use serde::Deserialize;
use serde::de::IntoDeserializer;

/// A test of a node, and what the node lacks if it fails.
pub type Requirement = (Lacking, Read);

/// The word for the node's own id.
const NODE: [&str; 2] = ["", ""];

/// The word for one of the node's keys: the parts that come before and after its id.
pub fn key_of_node(key: impl FnOnce(&'static str) -> String) -> [String; 2] {
    let key = key("\n");
    let (before, after) = key.split_once('\n').expect("the key has the node's id in it");
    [before.into(), after.into()]
}

fn has_tag(tag: &str) -> Read {
    read!["IS_MEMBER", keys::nodes(tag), NODE]
}

fn tagged(lacking: Lacking, tags: impl Iterator<Item = String>) -> impl Iterator<Item = Requirement> {
    tags.map(move |tag| (lacking, Read::at_least(1, [has_tag(&tag)])))
}

/// A need of nothing is always met, even where the node's capacity has been lowered past its reservations.
pub fn amount(lacking: Lacking, name: &str, needed: u64) -> Option<Requirement> {
    (needed > 0).then(|| (lacking, Read::at_least(needed as i64, [read!["HGET", key_of_node(keys::free), name]])))
}

/// All of the fit test but its disk.
pub fn of_needs(needs: &Needs, takes_slot: bool) -> Vec<Requirement> {
    let [slots, millicores, mib, _] = node::AMOUNTS;
    tagged(Lacking::Nodes, tags::of_constraints(&needs.constraints))
        .chain(tagged(Lacking::Capability, tags::of_capabilities(&needs.constraints.capabilities)))
        .chain(amount(Lacking::Slots, slots, takes_slot.into()))
        .chain(amount(Lacking::Memory, mib, needs.mib.into()))
        .chain(amount(Lacking::Cpu, millicores, needs.millicores.into()))
        .collect()
}

pub fn disk(mib: u64) -> Option<Requirement> {
    let [.., disk] = node::AMOUNTS;
    amount(Lacking::Disk, disk, mib)
}

pub fn firewall() -> Requirement {
    (Lacking::Firewall, Read::at_most(0, [has_tag(tags::UNGUARDED)]))
}

pub fn not_surplus() -> Requirement {
    (Lacking::Nodes, Read::at_most(0, [has_tag(tags::SURPLUS)]))
}

pub fn ports(project: &Project, count: usize) -> Vec<Requirement> {
    let taken = [
        read!["HGET", key_of_node(keys::free), node::USED_PORTS],
        read!["COUNT_AHEAD", key_of_node(keys::resting_ports)],
    ];
    let own = read!["COUNT_AHEAD", key_of_node(|node| keys::port_share(node, project))];
    let of_tenant = (!project.is_default()).then(|| Read::at_most(ports::PER_TENANT - count as i64, [own]));
    let tests = of_tenant.into_iter().chain([Read::at_most(ports::COUNT - count as i64, taken)]);
    tests.filter(|_| count > 0).map(|test| (Lacking::Ports, test)).collect()
}

pub fn subnet() -> Requirement {
    (Lacking::Ports, Read::at_most(ports::SUBNETS - 1, [read!["SCARD", key_of_node(keys::subnets)]]))
}

pub fn as_json(requirements: &[Requirement]) -> String {
    let each = requirements.iter().map(|(lacking, test)| Read::of_json(&[to_json(lacking), test.0.clone()]).0);
    Read::of_json(&each.collect::<Vec<_>>()).0
}

/// The requirements that the node of a pool member must meet for a claim that needs these capabilities.
pub fn of_claim(capabilities: &Capabilities) -> String {
    let tags = [tags::OPEN.into()].into_iter().chain(tags::of_capabilities(capabilities));
    as_json(&tagged(Lacking::Nodes, tags).collect::<Vec<_>>())
}

pub fn parse(lacking: &Value) -> Option<Lacking> {
    Lacking::deserialize(IntoDeserializer::<serde::de::value::Error>::into_deserializer(lacking.as_str())).ok()
}

/// The node's lack, by the first requirement that it fails.
pub fn lacking(tx: &Transaction, node: &Id, requirements: &[Requirement]) -> Option<Lacking> {
    parse(&tx.read(Read::of_json(&[to_json("LACKS"), to_json(node), as_json(requirements)])))
}
