//! Sets of capabilities: those that a node has or lacks, and those that a workload needs.

use crate::model::vocabulary::Capability;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::fmt;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Capabilities(BTreeSet<Capability>);

impl Capabilities {
    /// The capabilities that are paired with `true`.
    pub fn of(pairs: impl IntoIterator<Item = (Capability, bool)>) -> Self {
        pairs.into_iter().filter_map(|(capability, is_in)| is_in.then_some(capability)).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, capability: &Capability) -> bool {
        self.0.contains(capability)
    }

    pub fn union(self, other: Self) -> Self {
        self.into_iter().chain(other).collect()
    }

    pub fn intersection(&self, other: &Self) -> Self {
        Self(&self.0 & &other.0)
    }

    /// The capabilities that this release knows, and that are not in the set.
    pub fn complement(&self) -> Self {
        let known = Capability::WORDS.iter().map(|word| Capability::from(word.to_string()));
        known.filter(|capability| !self.contains(capability)).collect()
    }
}

impl FromIterator<Capability> for Capabilities {
    fn from_iter<I: IntoIterator<Item = Capability>>(all: I) -> Self {
        let mut set = BTreeSet::new();
        // `collect` would bring a sort into the Worker, for a set of a few words.
        set.extend(all);
        Self(set)
    }
}

impl IntoIterator for Capabilities {
    type Item = Capability;
    type IntoIter = std::collections::btree_set::IntoIter<Capability>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

/// Writes, for example, "the capabilities `exec`, `files`".
impl fmt::Display for Capabilities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.0.iter().map(|capability| format!("`{capability}`")).collect();
        write!(f, "the {} {}", if names.len() == 1 { "capability" } else { "capabilities" }, names.join(", "))
    }
}
