//! What gateways serve and report, and the tokens that open a sandbox's URLs.

use super::requests::merged;
use super::script::script;
use super::{Caller, Error, Store};
use crate::model::id::Id;
use crate::model::record::{Allocation, ConnectionInfo, Embedded, Project, Ref, ResourceView, TokenRecord};
use crate::model::spec::{Port, Protocol};
use crate::model::time::Moment;
use crate::model::vocabulary::{Kind, State};
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::collections::BTreeMap;
use std::net::SocketAddr;

/// A container's port, and where its node publishes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PublishedPort {
    pub port: u16,
    pub protocol: Protocol,
    pub address: SocketAddr,
}

impl PublishedPort {
    pub fn all_of(allocation: &Allocation) -> impl Iterator<Item = Self> {
        allocation.spec.ports.iter().filter_map(|Port { port, protocol }| {
            Some(Self { port: port.0, protocol: *protocol, address: allocation.published(*port)? })
        })
    }
}

/// Where a sandbox or a replica answers, when its state says that it does.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PublishedPorts {
    pub node: Id,
    pub ports: Embedded<Vec<PublishedPort>>,
}

impl PublishedPorts {
    /// The published ports of allocations that are on one node. `None` if there is no allocation.
    pub fn of<'a>(allocations: impl IntoIterator<Item = &'a Allocation>) -> Option<Self> {
        let mut allocations = allocations.into_iter().peekable();
        let node = allocations.peek()?.node.id.clone();
        Some(Self { node, ports: Embedded(allocations.flat_map(PublishedPort::all_of).collect()) })
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct BackendRecord {
    /// The id of the sandbox or of the replica.
    pub id: Id,
    pub node: Id,
    pub ports: Embedded<Vec<PublishedPort>>,
}

/// What becomes of a request that finds no backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Readiness {
    /// The request is held, since a backend is expected.
    Open,
    /// The request is held, and wakes the resource.
    Asleep,
    #[serde(other)]
    Closed,
}

/// Who may use a route's host names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Audience {
    Public,
    Token,
    /// The route has no host names.
    #[serde(other)]
    Internal,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Route {
    pub project: Project,
    pub kind: Kind,
    pub id: Id,
    pub name: String,
    pub state: State,
    pub standing: Readiness,
    pub access: Audience,
    /// How long the resource may go unused before it is idle, in milliseconds.
    pub idle_after: Option<u64>,
    #[serde(default)]
    pub hosts: Vec<String>,
    /// The ports in the resource's spec. During a deploy, a backend may have others.
    #[serde(default)]
    pub ports: Vec<Port>,
    /// The stable gateway port of each container port.
    #[serde(default)]
    pub gateway_ports: BTreeMap<u16, u16>,
    #[serde(default)]
    pub tokens: Vec<TokenRecord>,
    #[serde(default)]
    pub backends: Vec<BackendRecord>,
}

#[derive(Debug, Deserialize)]
pub struct RouteChange {
    #[serde(rename = "ref")]
    pub resource: Ref,
    /// The resource's route. `None` once the resource is deleted.
    pub route: Option<Route>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct GatewayReport {
    pub version: String,
    pub domain: Option<String>,
    pub tcp_host: Option<String>,
    /// The gateway has every route as of this version.
    pub seen: u64,
    /// The backends that have left the gateway's routes, and still have requests in flight.
    pub busy: BTreeMap<Id, bool>,
}

#[derive(Debug, Deserialize)]
pub struct RoutePage {
    pub installation: Option<Id>,
    pub now: Moment,
    #[serde(default)]
    pub changes: Vec<RouteChange>,
    pub nodes: BTreeMap<Id, ConnectionInfo>,
    pub cursor: u64,
    pub more: bool,
    /// The resources that had requests, and that the project's quota keeps from waking.
    #[serde(default)]
    pub unwoken: Vec<Ref>,
    /// Whether a draining resource is waiting for gateways to report what they have seen.
    pub awaited: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TokenChange {
    /// `ttl` is in milliseconds.
    Mint {
        id: Id,
        digest: String,
        ttl: u64,
    },
    Revoke(String),
    RevokeAll(bool),
}

#[derive(Deserialize)]
pub struct Tokens {
    pub view: ResourceView,
    /// The tokens that the change was about; with no change, all the tokens that are valid.
    #[serde(default)]
    pub tokens: Vec<TokenRecord>,
}

impl Store {
    /// The channel that carries a hint when a route has changed.
    pub fn route_channel(&self) -> String {
        self.prefix.key("routes")
    }

    /// Stores a gateway's report, and reads a page of changed routes. The `active` resources have had requests, which
    /// wakes those that are idle.
    pub async fn sync_gateway(
        &self,
        id: &str,
        report: &GatewayReport,
        after: u64,
        active: &[Ref],
    ) -> Result<RoutePage, Error> {
        let args = json!({"id": id, "report": report, "after": after, "active": active, "actor": "gateway"});
        self.run(script!("gateway_sync"), args).await
    }

    /// Forgets a gateway, so that no drain waits for it.
    pub async fn sign_gateway_off(&self, id: &str) -> Result<(), Error> {
        self.run(script!("gateway_sync"), json!({"id": id, "active": []})).await
    }

    pub async fn tokens(
        &self,
        caller: &Caller,
        kind: &Kind,
        target: &str,
        change: Option<TokenChange>,
    ) -> Result<Tokens, Error> {
        self.run(script!("tokens"), merged(change, json!({"project": caller.project, "kind": kind, "target": target})))
            .await
    }
}
