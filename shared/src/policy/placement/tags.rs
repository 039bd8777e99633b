//! Tags are facts about a node, as words. `nodes:TAG` has the nodes with each, so that Redis can test for one.

use crate::model::record::Record;
use crate::model::spec::{Capabilities, Constraints, NodeSelector};
use crate::policy::kinds::node;

/// A node that is not being deleted has either joined or not.
pub const JOINED: &str = "joined";
pub const JOINING: &str = "joining";
/// The node takes new work.
pub const OPEN: &str = "open";
pub const UNGUARDED: &str = "unguarded";
/// The node's fleet could do without it.
pub const SURPLUS: &str = "surplus";
pub const CAN_EXEC: &str = "can:exec";

pub fn of_capabilities(capabilities: &Capabilities) -> impl Iterator<Item = String> {
    capabilities.iter().map(|capability| format!("can:{capability}"))
}

fn of_labels<'a>(fleet: Option<&str>, labels: impl IntoIterator<Item = (&'a String, &'a String)>) -> Vec<String> {
    let labels = labels.into_iter().map(|(name, value)| format!("label:{name}={value}"));
    labels.chain(fleet.map(|fleet| format!("fleet:{fleet}"))).collect()
}

fn of_location(region: Option<&str>, arch: Option<impl std::fmt::Display>) -> impl Iterator<Item = String> {
    region.map(|region| format!("region:{region}")).into_iter().chain(arch.map(|arch| format!("arch:{arch}")))
}

pub fn of_selector(NodeSelector { fleet, labels }: &NodeSelector) -> Vec<String> {
    of_labels(fleet.as_ref().map(|fleet| fleet.as_str()), labels)
}

/// The tags of the nodes that the constraints ask for, whatever their capabilities.
pub fn of_constraints(Constraints { region, arch, selector, .. }: &Constraints) -> impl Iterator<Item = String> {
    of_location(region.as_ref().map(|region| region.as_str()), *arch).chain(of_selector(selector))
}

pub fn of_node(record: &Record) -> Vec<String> {
    let details = record.node();
    let Some(capacity) = details.capacity.as_ref().filter(|_| !record.is_deleted()) else {
        return (!record.is_deleted()).then(|| JOINING.into()).into_iter().collect();
    };
    let flags = [
        (JOINED, true),
        (OPEN, node::takes_new_work(record)),
        (UNGUARDED, details.unguarded),
        (SURPLUS, details.is_surplus),
    ];
    (flags.into_iter().filter(|(_, is_set)| *is_set).map(|(tag, _)| tag.into()))
        .chain(of_labels(details.fleet.as_ref().map(|fleet| fleet.name.as_str()), &record.labels))
        .chain(of_location(capacity.region.as_deref(), Some(capacity.arch)))
        .chain(of_capabilities(&capacity.capabilities))
        .collect()
}
