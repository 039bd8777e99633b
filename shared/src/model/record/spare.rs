//! Spare networks: those that are made ahead on a node, so that a container starts without waiting for its own.

use crate::model::id::Id;
use crate::model::sparse::sparse;
use crate::model::time::Moment;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

sparse! {
    /// What is fixed when a network is made, and so has to be as a container needs it.
    pub struct SpareClass {
        /// The container's ports that are published.
        pub ports: BTreeSet<u16>,
        /// Whether it is for a flow's step, which is on another bridge than a sandbox.
        pub is_for_step: bool,
    }

    /// A node's spare networks.
    pub struct Spares {
        /// The oldest is first.
        pub held: Vec<Spare>,
        /// The spares that have yet to be made.
        pub wanted: Vec<SpareClass>,
        /// The spares that were taken by an allocation that never made its container, and have yet to be removed.
        pub dropped: Vec<Id>,
        /// Redis's replication id when those that are held were made.
        pub made_under: Option<String>,
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spare {
    /// The id of the allocation that takes the spare.
    pub id: Id,
    /// The node's address that the ports are published on.
    pub address: IpAddr,
    /// The host port of each container port.
    pub host_ports: BTreeMap<u16, u16>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_for_step: bool,
    pub is_ready: bool,
    /// When the spare became ready, or until then when it was begun.
    pub since: Moment,
}

impl Spare {
    pub fn is_of(&self, class: &SpareClass) -> bool {
        self.is_for_step == class.is_for_step && self.host_ports.keys().eq(&class.ports)
    }
}
