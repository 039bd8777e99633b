//! The fit test: whether a node can take a workload.
//!
//! A reservation has Redis make the same test, as the requirements that `placement::requirements` writes.

use crate::model::record::{Amounts, FleetName, NodeCapacity, Record};
use crate::model::spec::{Arch, Capabilities, Constraints, Shape};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A workload's needs of a node, beside a slot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Needs {
    pub millicores: u32,
    pub mib: u32,
    #[serde(default)]
    pub disk: u64,
    #[serde(default)]
    pub constraints: Constraints,
}

impl Needs {
    pub fn new(Shape { millicores, mib }: Shape, constraints: Constraints) -> Self {
        Self { millicores, mib, disk: 0, constraints }
    }

    /// How many workloads with these needs the `free` amounts have capacity for, whatever their constraints.
    pub fn times_in(&self, free: Amounts) -> u32 {
        let times = |free: u64, each: u64| free.checked_div(each).unwrap_or(u64::MAX);
        let by_cpu = times(free.millicores.into(), self.millicores.into());
        let by_memory = times(free.mib.into(), self.mib.into());
        by_cpu.min(by_memory).min(times(free.disk, self.disk)).min(free.slots.into()) as u32
    }
}

/// A node that has joined, or a server that could become one.
#[derive(Clone, Debug, Default)]
pub struct Candidate {
    pub fleet: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub region: Option<String>,
    pub arch: Option<Arch>,
    pub capabilities: Capabilities,
    pub free: Amounts,
}

impl Candidate {
    pub fn new(fleet: Option<&FleetName>, labels: &BTreeMap<String, String>, capacity: &NodeCapacity) -> Self {
        Self {
            fleet: fleet.map(|fleet| fleet.name.clone()),
            labels: labels.clone(),
            region: capacity.region.clone(),
            arch: Some(capacity.arch),
            capabilities: capacity.capabilities.clone(),
            free: capacity.free(),
        }
    }

    /// The candidate in the record of a node's view. `None` until the node has joined.
    pub fn of_node(record: &Record) -> Option<Self> {
        Some(Self::new(record.node().fleet.as_ref(), &record.labels, record.node().capacity.as_ref()?))
    }

    pub fn meets(&self, Constraints { region, arch, selector, capabilities }: &Constraints) -> bool {
        region.as_ref().is_none_or(|region| Some(region.as_str()) == self.region.as_deref())
            && arch.is_none_or(|arch| Some(arch) == self.arch)
            && selector.admits(self.fleet.as_deref(), &self.labels)
            && capabilities.without(&self.capabilities).is_empty()
    }

    /// How many workloads with these needs fit on the node.
    pub fn holds(&self, needs: &Needs) -> u32 {
        if self.meets(&needs.constraints) { needs.times_in(self.free) } else { 0 }
    }

    /// Reserves capacity for up to `count` workloads, and returns how many fitted.
    pub fn take(&mut self, needs: &Needs, count: u32) -> u32 {
        let taken = self.holds(needs).min(count);
        self.free.slots -= taken;
        self.free.millicores -= taken * needs.millicores;
        self.free.mib -= taken * needs.mib;
        self.free.disk -= u64::from(taken) * needs.disk;
        taken
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::vocabulary::Capability;
    use serde_json::json;

    #[test]
    fn a_node_holds_as_many_as_its_scarcest_amount_allows_and_none_that_it_does_not_suit() {
        let node = Candidate {
            fleet: Some("eu".into()),
            labels: [("disk".into(), "ssd".into())].into(),
            region: Some("fsn1".into()),
            arch: Some(Arch::Arm64),
            capabilities: Capabilities::from_iter([Capability::Exec, Capability::Volumes]),
            free: Amounts { slots: 8, millicores: 3000, mib: 1000, disk: 50 },
        };
        let cases = [
            (json!({}), 8),
            (json!({"millicores": 1000}), 3),
            (json!({"mib": 500}), 2),
            (json!({"mib": 1001}), 0),
            (json!({"disk": 50}), 1),
            (json!({"region": "fsn1", "arch": "arm64", "selector": {"fleet": "eu", "labels": {"disk": "ssd"}}}), 8),
            (json!({"region": "hel1"}), 0),
            (json!({"arch": "amd64"}), 0),
            (json!({"selector": {"fleet": "us"}}), 0),
            (json!({"selector": {"labels": {"disk": "hdd"}}}), 0),
            (json!({"capabilities": ["exec", "volumes"]}), 8),
            (json!({"capabilities": ["exec", "pause"]}), 0),
        ];
        for (given, expected) in cases {
            let mut needs = json!({"millicores": 0, "mib": 0, "constraints": given});
            needs.as_object_mut().unwrap().extend(given.as_object().unwrap().clone());
            assert_eq!(node.holds(&serde_json::from_value(needs).unwrap()), expected, "{given}");
        }
    }
}
