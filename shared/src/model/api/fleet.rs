use super::{Detail, Quantities, Resource};
use crate::model::record::ResourceView;
use crate::model::time::Timestamp;
use crate::model::vocabulary::{FleetAction, Kind, ServerState};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::net::IpAddr;
use utoipa::ToSchema;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Fleet {
    #[serde(flatten)]
    pub resource: Resource,
    /// How many nodes the fleet has in each state.
    pub nodes: BTreeMap<String, u32>,
    /// The total capacity of the fleet's nodes.
    pub capacity: Quantities,
    pub allocated: Quantities,
    /// What the fleet costs. Null for a fleet that has never had prices.
    pub cost: Option<Cost>,
    /// Every server that the fleet pays for, or may be paying for.
    pub servers: Vec<Server>,
    pub last_decision: Option<Decision>,
    /// Problems that do not stop the fleet.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Cost {
    /// The hourly cost of the fleet's servers and their IPv4 addresses at Hetzner's prices, before VAT.
    pub per_hour: f64,
    pub currency: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Decision {
    pub action: FleetAction,
    pub detail: String,
    /// When the fleet came to this decision. Repeating the decision does not change the time.
    pub at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Server {
    /// The server's name, which is also its node's name.
    pub name: String,
    /// Hetzner's id for the server. Null while it is not known whether the order went through.
    pub id: Option<u64>,
    pub state: ServerState,
    pub server_type: String,
    pub location: String,
    #[schema(value_type = Option<String>)]
    pub address: Option<IpAddr>,
    /// When the server was created. Its paid hours count from this time.
    pub created_at: Timestamp,
    pub price_per_hour: f64,
    /// Whether the fleet would no longer buy a server like this one.
    pub outdated: bool,
    /// Why the last try to repair or delete the server failed.
    pub error: Option<String>,
}

/// The part of a fleet's status that the API shows.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Shown {
    servers: Vec<Server>,
    currency: Option<String>,
    last_decision: Option<Decision>,
    warnings: Vec<String>,
}

impl Detail for Fleet {
    const KIND: Kind = Kind::Fleet;

    fn of(mut view: ResourceView) -> serde_json::Result<Self> {
        let Shown { servers, currency, last_decision, warnings } = view.status()?;
        let summary = view.fleet.take().unwrap_or_default();
        let per_hour = servers.iter().fold(0.0, |sum, server| sum + server.price_per_hour);
        Ok(Self {
            nodes: summary.states,
            capacity: summary.capacity.into(),
            allocated: summary.allocated.into(),
            cost: currency.map(|currency| Cost { per_hour: (per_hour * 1e6).round() / 1e6, currency }),
            servers,
            last_decision,
            warnings,
            resource: Resource::of(view)?,
        })
    }
}

/// A token that lets one machine add itself as a node.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct JoinToken {
    /// The name of the node that the token adds.
    pub name: String,
    /// The token's value, which is shown only in this response.
    pub token: String,
    pub expires_at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Joined {
    /// The node that the token was for.
    pub name: String,
}
