//! The types inside the records of nodes and fleets.

use crate::model::id::Id;
use crate::model::sparse::sparse;
use crate::model::spec::{Arch, Capabilities};
use crate::model::time::Moment;
use crate::model::vocabulary::Scheduling;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::net::IpAddr;

sparse! {
    pub struct NodeRecord {
        /// `None` is the same as open.
        pub scheduling: Option<Scheduling>,
        /// The node's capacity, once it has joined.
        pub capacity: Option<NodeCapacity>,
        /// Whether a call to the node has failed, or its last check found a fault. If so it takes no new work.
        pub suspect: bool,
        /// Whether the node's last check did not reach it.
        pub unreachable: bool,
        /// Whether the node has been offline for so long that its groups are given up on.
        pub lost: bool,
        /// Whether the node should have a firewall, and has none.
        pub unguarded: bool,
        /// Set if the node's calls kept timing out. It takes no new work until this time.
        pub skipped_until: Option<Moment>,
        /// How many spare networks the node may have.
        pub spare_limit: u32,
        pub fleet: Option<FleetName>,
        /// The namespace that the node's work is in, if it is a Nomad cluster.
        pub namespace: Option<String>,
        /// The server that the node's fleet bought for it.
        pub server: Option<FleetServer>,
        /// Since when the node's fleet has been draining it.
        pub retiring_since: Option<Moment>,
        /// Whether the node's fleet may call its own drain off.
        pub may_reopen: bool,
        /// Whether the node's fleet could do without it. Sandboxes that sleep on such a node move off it.
        pub is_surplus: bool,
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeCapacity {
    pub total: Amounts,
    /// The reserved amounts. They are counted apart from the record, and filled in only for a view.
    #[serde(skip)]
    pub allocated: Amounts,
    pub region: Option<String>,
    pub arch: Arch,
    pub capabilities: Capabilities,
    /// The address at which the node publishes ports.
    pub address: IpAddr,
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
#[derive(Clone, Debug)]
pub struct ConnectionInfo {
    pub spec: String,
    pub status: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FleetName {
    pub id: Id,
    pub name: String,
}

#[derive(Clone, Debug, Default)]
pub struct FleetSummary {
    pub states: BTreeMap<String, u32>,
    pub capacity: Amounts,
    pub allocated: Amounts,
}

/// What a node's record keeps of the server that a fleet bought for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FleetServer {
    pub id: u64,
    pub outdated: bool,
    /// Whether the server reports to `/v1/join`. Otherwise it is asked over SSH.
    pub reports: bool,
    /// `None` for a server of an earlier release, until its fleet's next pass.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub precedence: Option<Precedence>,
}

/// Of two servers, work goes to the one with the lower precedence, so that the other is left to empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Precedence {
    /// What an hour of a GiB of the server's memory costs, in hundred-thousandths of its currency.
    pub price: u16,
    pub created_at: Moment,
}
