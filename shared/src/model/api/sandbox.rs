use super::endpoint::GatewayUrls;
use super::{Detail, Resource};
use crate::model::domain::Domain;
use crate::model::record::{Exit, ResourceView, TemplateCopy};
use crate::model::spec::Protocol;
use crate::model::time::Timestamp;
use crate::model::vocabulary::{ExitCause, Kind};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Sandbox {
    #[serde(flatten)]
    pub resource: Resource,
    #[serde(flatten)]
    pub status: SandboxStatus,
    /// The gateway's URL for the sandbox's first HTTP port. Unless the sandbox is `public`, the URL needs a token.
    pub url: Option<String>,
    /// The gateway's URL for any of the sandbox's ports, with `{port}` in the port's place.
    pub port_url: Option<String>,
    /// Whether the sandbox is `public`, by its own spec or its template's.
    #[serde(default)]
    pub public: bool,
    /// Whether the sandbox is `protected`, by its own spec or its template's.
    #[serde(default)]
    pub protected: bool,
    /// Whether the sandbox was claimed from a pool.
    pub warm: bool,
    pub template: Option<TemplateRevision>,
    /// The id of the sandbox that this one is a fork of.
    pub forked_from: Option<crate::model::id::Id>,
    /// When the sandbox's own `backup` is next due.
    pub next_backup_at: Option<Timestamp>,
    /// When the sandbox's `ttl` deletes it. For a sandbox from E2B's API, when its timeout or its retention ends.
    pub expires_at: Option<Timestamp>,
    /// The time that `idle.after` counts from.
    pub last_active_at: Option<Timestamp>,
    /// How many connections and look-ups its egress rules have refused.
    #[serde(default)]
    pub refused_connections: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TemplateRevision {
    pub name: String,
    pub revision: u64,
    /// The digest of the template's image, if its registry gave one.
    pub digest: Option<String>,
}

/// What a sidecar last saw of a sandbox.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct SandboxStatus {
    /// The name of the node that the sandbox is on.
    pub node: Option<String>,
    /// The image of the sandbox's container.
    pub image: Option<String>,
    /// The name of the sandbox's container on the node.
    pub container: Option<String>,
    /// The version of each secret that the sandbox's container was made with, by the secret's name.
    pub secret_versions: std::collections::BTreeMap<String, u64>,
    /// Why the sandbox is stopped or archived: `user`, `idle`, `ttl`, `volume_full`, `cancelled` or `exited`.
    pub stop_reason: Option<String>,
    /// How often the sandbox's container was started again without being asked to.
    pub restarts: u32,
    /// How the sandbox's container last ended by itself.
    pub last_exit: Option<LastExit>,
    pub checks: Vec<CheckResult>,
    pub endpoints: Vec<Endpoint>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CheckResult {
    pub name: String,
    pub status: CheckStatus,
    pub output: String,
    /// How many probes in a row have failed since the container was last ready.
    pub failures: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LastExit {
    pub at: Timestamp,
    pub code: i64,
    pub cause: ExitCause,
    /// The container's last lines of output.
    pub logs: Option<String>,
}

impl From<Exit> for LastExit {
    fn from(Exit { at, code, cause, logs }: Exit) -> Self {
        Self { at: at.into(), code, cause, logs }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CheckStatus {
    Passing,
    Failing,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Endpoint {
    /// The port in the container.
    pub port: u16,
    pub protocol: Protocol,
    /// The port's `host:port`, on the node's private address, or else on the node's own loopback. A port that
    /// was added to a running sandbox has none until the sandbox next starts.
    pub address: Option<String>,
    /// The port's URL on the gateway.
    pub url: Option<String>,
}

impl Detail for Sandbox {
    const KIND: Kind = Kind::Sandbox;

    fn of(view: ResourceView) -> serde_json::Result<Self> {
        Self::under(view, None)
    }

    fn under(view: ResourceView, domain: Option<&Domain>) -> serde_json::Result<Self> {
        let (record, mut status) = (&view.record, view.status::<SandboxStatus>()?);
        let urls = GatewayUrls::of(&view, domain, record.ports());
        status.endpoints.iter_mut().for_each(|endpoint| endpoint.url = urls.url(endpoint.port, endpoint.protocol));
        Ok(Self {
            url: urls.first_url(),
            port_url: domain.map(|domain| domain.url(&format!("{}--{{port}}", record.id.to_name()), None)),
            public: record.is_public(),
            protected: record.is_protected(),
            warm: record.sandbox().warm,
            forked_from: record.sandbox().forked_from.clone(),
            next_backup_at: record.sandbox().backup_at.map(Into::into),
            template: record
                .sandbox()
                .template
                .clone()
                .map(|TemplateCopy { name, revision, digest, .. }| TemplateRevision { name, revision, digest }),
            expires_at: record.expires_at.map(Into::into),
            refused_connections: record.workload.refused_connections,
            last_active_at: record.active_at.map(Into::into),
            status,
            resource: Resource::of(view)?,
        })
    }
}
