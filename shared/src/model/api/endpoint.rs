//! Where the gateway serves a resource's ports.

use crate::model::domain::{Domain, label};
use crate::model::id::Id;
use crate::model::record::{ResourceView, TokenRecord};
use crate::model::spec::{Port, Protocol};
use crate::model::time::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The name of the query parameter that carries a token in a URL, and of the token's cookie.
pub const TOKEN_PARAMETER: &str = "davit_token";
/// The prefix that tells a token in `Authorization` from the container's own credentials.
pub const TOKEN_PREFIX: &str = "dvt_";

/// A token that gives access to a sandbox's URLs.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub id: Id,
    /// The token's value. Only the response that created the token has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    /// The sandbox's `url` with the token in it, for a browser. Only the response that created the token has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
}

impl From<TokenRecord> for Token {
    fn from(TokenRecord { id, created_at, expires_at, .. }: TokenRecord) -> Self {
        Self { id, token: None, url: None, created_at: created_at.into(), expires_at: expires_at.into() }
    }
}

pub(super) struct GatewayUrls<'a> {
    view: &'a ResourceView,
    domain: Option<&'a Domain>,
    first_http: Option<u16>,
}

impl<'a> GatewayUrls<'a> {
    pub fn of(view: &'a ResourceView, domain: Option<&'a Domain>, ports: &[Port]) -> Self {
        let first_http = ports.iter().find(|port| port.protocol != Protocol::Tcp).map(|port| port.port.0);
        Self { view, domain, first_http }
    }

    pub fn first_url(&self) -> Option<String> {
        self.url(self.first_http?, Protocol::Http)
    }

    pub fn url(&self, port: u16, protocol: Protocol) -> Option<String> {
        if protocol == Protocol::Tcp {
            return self.address(port).map(|address| format!("tcp://{address}"));
        }
        let record = &self.view.record;
        let label = label(&record.project, &record.kind, &record.id, &record.name);
        Some(self.domain?.url(&label, Some(port).filter(|port| Some(*port) != self.first_http)))
    }

    pub fn address(&self, port: u16) -> Option<String> {
        Some(format!("{}:{}", self.view.tcp_host.as_ref()?, self.view.record.workload.gateway_ports.get(&port)?))
    }
}
