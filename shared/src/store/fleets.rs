//! What a fleet's holder sees of the nodes and of the work that waits for them, and what it may change.

use super::requests::merged;
use super::script::script;
use super::{Changes, Error, Lease, Request, Store};
use crate::model::api::Failure;
use crate::model::id::Id;
use crate::model::record::{Amounts, FleetName, FleetServer, NodeCapacity};
use crate::model::time::Moment;
use crate::model::vocabulary::{Desired, FleetAction, State};
use crate::policy::fit::Needs;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::collections::BTreeMap;

/// The fleets, the nodes and the work that waits for them, as of one instant.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Survey {
    /// The other fleets that buy servers.
    pub fleets: Vec<OtherFleet>,
    /// The nodes of `fleets` and of the fleet that asks, and the other nodes with the most free capacity.
    pub nodes: Vec<NodeView>,
    pub demand: Vec<Waiting>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct OtherFleet {
    pub id: Id,
    pub name: String,
    pub desired: Desired,
    pub generation: u64,
    pub spec: String,
    pub status: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct NodeView {
    pub id: Id,
    pub name: String,
    pub fleet: Option<FleetName>,
    pub labels: BTreeMap<String, String>,
    pub state: State,
    pub error: Option<Failure>,
    pub waiting_for: Option<String>,
    /// The node's capacity, once it has joined.
    pub capacity: Option<NodeCapacity>,
    /// The capacity that sandboxes that have just been deleted are about to give back.
    pub vacating: Amounts,
    /// Whether the node is open: no user has closed it, and it has host ports left.
    pub open: bool,
    /// Since when the node's fleet has been draining it.
    pub retiring_since: Option<Moment>,
    pub leaving: bool,
    pub forced: bool,
    pub lost: bool,
    /// Whether the node holds no group at all.
    pub empty: bool,
    /// Whether the node holds a user's volume or workload, stopped or not. Always true for a node in no fleet.
    pub used: bool,
    /// When a user's workload or volume last left the node.
    pub used_at: Option<Moment>,
    /// What each pool member on the node needs. Empty if the node is `used`.
    #[serde(default)]
    pub members: Vec<Needs>,
}

impl NodeView {
    pub fn is_in(&self, fleet: &Id) -> bool {
        self.fleet.as_ref().is_some_and(|own| own.id == *fleet)
    }
}

/// Workloads of one shape that are in a wait queue for any node.
#[derive(Clone, Debug, Deserialize)]
pub struct Waiting {
    pub queue: String,
    pub needs: Needs,
    pub count: u32,
}

/// Whose workloads a node's removal gives up on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ForceLevel {
    Nothing,
    /// Pool members are given up on, as long as nothing else is on the node.
    Members,
    Everything,
}

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "do", rename_all = "snake_case")]
pub enum FleetChange {
    /// Only the status is stored.
    Nothing,
    /// Lets the server of this name report in, once.
    Ticket {
        name: String,
        digest: String,
    },
    /// Adds a server's node, or brings it up to date.
    RegisterNode {
        request: Box<Request>,
        server: FleetServer,
    },
    /// Drains a node, unless a user's workload has come to it.
    Retire {
        node: Id,
    },
    /// Calls off a `Retire`, and opens the node again if it was open before.
    Reopen {
        node: Id,
    },
    Remove {
        node: Id,
        force: ForceLevel,
    },
    /// Wakes a node, so that it is checked.
    Check {
        node: Id,
    },
    /// Wakes the task that looks for servers with no record.
    Sweep,
    /// Writes an event, whose `reason` is in the changes.
    Announce {
        action: FleetAction,
    },
    /// Ends a pass, and stores the fleet's error and what each wait queue has to expect.
    Conclude {
        error: Option<Failure>,
        outlook: BTreeMap<String, String>,
    },
}

impl Store {
    pub async fn survey(&self, fleet: &Id) -> Result<Survey, Error> {
        self.run(script!("survey"), json!({"fleet": fleet})).await
    }

    pub async fn reconcile_fleet(&self, lease: &Lease, changes: &Changes, change: &FleetChange) -> Result<(), Error> {
        self.run(script!("reconcile_fleet"), merged(change, json!({"lease": lease, "changes": changes}))).await
    }
}
