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
    /// How many nodes it has in each state.
    pub nodes: BTreeMap<String, u32>,
    /// Of its nodes together.
    pub capacity: Quantities,
    pub allocated: Quantities,
    /// Null for a fleet that has never had prices.
    pub cost: Option<Cost>,
    /// Every server that it pays for, or may.
    pub servers: Vec<Server>,
    pub last_decision: Option<Decision>,
    /// What is amiss, but does not stop it.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Cost {
    /// Its servers and their IPv4 addresses at Hetzner's prices, before VAT.
    pub per_hour: f64,
    pub currency: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Decision {
    pub action: FleetAction,
    pub detail: String,
    /// Since when passes have come to it.
    pub at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Server {
    /// Its node has the same.
    pub name: String,
    /// Hetzner's. Null while it is not known whether the order went through.
    pub id: Option<u64>,
    pub state: ServerState,
    pub server_type: String,
    pub location: String,
    #[schema(value_type = Option<String>)]
    pub address: Option<IpAddr>,
    /// Its paid hours count from here.
    pub created_at: Timestamp,
    pub price_per_hour: f64,
    /// The fleet would no longer buy one like it.
    pub outdated: bool,
    /// Why the last try to mend or delete it failed.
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

/// Lets one machine add itself as a node.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct JoinToken {
    /// The node that it adds.
    pub name: String,
    /// Shown only here.
    pub token: String,
    pub expires_at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Joined {
    /// The node that the token was for.
    pub name: String,
}
