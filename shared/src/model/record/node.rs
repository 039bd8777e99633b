//! The types inside the records of nodes and fleets.

use crate::model::id::Id;
use crate::model::spec::{Arch, Capabilities};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Deserialize)]
pub struct NodeCapacity {
    #[serde(rename = "capacity")]
    pub total: Amounts,
    pub allocated: Amounts,
    pub region: Option<String>,
    pub arch: Arch,
    /// The capabilities that the node lacks.
    #[serde(default)]
    pub lacks: Capabilities,
}

impl NodeCapacity {
    /// The unreserved amounts. One is zero where the node's capacity has been lowered past its reservations.
    pub fn free(&self) -> Amounts {
        let (total, allocated) = (self.total, self.allocated);
        Amounts {
            slots: total.slots.saturating_sub(allocated.slots),
            millicores: total.millicores.saturating_sub(allocated.millicores),
            mib: total.mib.saturating_sub(allocated.mib),
            disk: total.disk.saturating_sub(allocated.disk),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amounts {
    pub slots: u32,
    pub millicores: u32,
    pub mib: u32,
    /// Disk space for volumes, in MiB.
    #[serde(default)]
    pub disk: u64,
}

impl std::iter::Sum for Amounts {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, more| Self {
            slots: sum.slots.saturating_add(more.slots),
            millicores: sum.millicores.saturating_add(more.millicores),
            mib: sum.mib.saturating_add(more.mib),
            disk: sum.disk.saturating_add(more.disk),
        })
    }
}

/// A node's spec and status, which say how to reach it.
#[derive(Clone, Debug, Deserialize)]
pub struct ConnectionInfo {
    pub spec: String,
    pub status: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct FleetName {
    pub id: Id,
    pub name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct FleetSummary {
    pub states: BTreeMap<String, u32>,
    pub capacity: Amounts,
    pub allocated: Amounts,
}

/// What a node's record keeps of the server that a fleet bought for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FleetServer {
    /// The server's id, as text, since Lua's JSON keeps only 14 digits of a number.
    pub id: String,
    pub outdated: bool,
    /// Whether the server reports to `/v1/join`. Otherwise it is asked over SSH.
    pub reports: bool,
}
