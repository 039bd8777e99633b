//! Which nodes a workload may run on, whatever capacity they have free.

use super::{Arch, Capabilities, Name};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Constraints {
    #[serde(deserialize_with = "stored_word")]
    pub region: Option<Name>,
    #[serde(deserialize_with = "stored_word")]
    pub arch: Option<Arch>,
    pub selector: NodeSelector,
    #[serde(skip_serializing_if = "Capabilities::is_empty")]
    pub capabilities: Capabilities,
}

impl Constraints {
    /// Whether both ask for the same region, architecture, fleet and labels.
    pub fn asks_for_same_nodes(&self, other: &Self) -> bool {
        self.region == other.region && self.arch == other.arch && self.selector == other.selector
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeSelector {
    #[serde(deserialize_with = "stored_word")]
    pub fleet: Option<Name>,
    /// The labels that a node must have, all of them.
    pub labels: BTreeMap<String, String>,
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

/// Constraints are flattened into stored records, where a scalar's own reader cannot have the raw JSON that it needs.
fn stored_word<'de, D: Deserializer<'de>, T: FromStr<Err: fmt::Display>>(from: D) -> Result<Option<T>, D::Error> {
    Option::<String>::deserialize(from)?.map(|word| word.parse().map_err(D::Error::custom)).transpose()
}
