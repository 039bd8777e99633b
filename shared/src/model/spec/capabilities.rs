//! Sets of capabilities: those that a node has, and those that a workload needs.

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

    /// The capabilities of this set that are not in `other`.
    pub fn without(&self, other: &Self) -> Self {
        self.iter().filter(|capability| !other.contains(capability)).cloned().collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Capability> {
        self.0.iter()
    }

    /// All the capabilities that this release knows.
    pub fn all() -> Self {
        Capability::WORDS.iter().map(|word| Capability::from(word.to_string())).collect()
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
