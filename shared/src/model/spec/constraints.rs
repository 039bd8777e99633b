//! Which nodes a workload may run on, whatever capacity they have free.

use super::{Arch, Capabilities, Name};
use crate::model::sparse::sparse;
use std::collections::BTreeMap;
use std::fmt;

sparse! {
    #[derive(Eq)]
    pub struct Constraints {
        pub region: Option<Name>,
        pub arch: Option<Arch>,
        pub selector: NodeSelector,
        pub capabilities: Capabilities,
    }
}

impl Constraints {
    /// Whether both ask for the same region, architecture, fleet and labels.
    pub fn asks_for_same_nodes(&self, other: &Self) -> bool {
        self.region == other.region && self.arch == other.arch && self.selector == other.selector
    }
}

sparse! {
    #[derive(Eq)]
    pub struct NodeSelector {
        pub fleet: Option<Name>,
        /// The labels that a node must have, all of them.
        pub labels: BTreeMap<String, String>,
    }
}

impl NodeSelector {
    pub fn admits(&self, fleet: Option<&str>, labels: &BTreeMap<String, String>) -> bool {
        self.fleet.as_ref().is_none_or(|wanted| Some(wanted.as_str()) == fleet)
            && self.labels.iter().all(|(key, value)| labels.get(key) == Some(value))
    }
}

/// Writes the words that follow "a node" in a message, or nothing if any node will do.
impl fmt::Display for NodeSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(fleet) = &self.fleet {
            write!(f, " of fleet {fleet}")?;
        }
        let labels: Vec<_> = self.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        if labels.is_empty() { Ok(()) } else { write!(f, " labelled {}", labels.join(",")) }
    }
}
