use super::endpoint::Frontage;
use super::{Detail, Resource};
use crate::model::domain::Domain;
use crate::model::record::{Exit, ResourceView};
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
    /// Of its first HTTP port, on the gateway. Unless it is `public`, that needs a token.
    pub url: Option<String>,
    /// By its own spec, or its template's.
    #[serde(default)]
    pub public: bool,
    /// Likewise.
    #[serde(default)]
    pub protected: bool,
    /// It was claimed from a pool.
    pub warm: bool,
    pub template: Option<TemplateRevision>,
    /// When its `ttl` deletes it.
    pub expires_at: Option<Timestamp>,
    /// What `idle.after` counts from.
    pub last_active_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TemplateRevision {
    pub name: String,
    pub revision: u64,
    /// What the template's image was, where its registry said.
    pub digest: Option<String>,
}

/// What a sidecar last saw of a sandbox.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct SandboxStatus {
    /// The name of the node that it is on.
    pub node: Option<String>,
    /// The image of its container.
    pub image: Option<String>,
    /// The name of its container on the node.
    pub container: Option<String>,
    /// The version of each secret that its container was made with, by the secret's name.
    pub secret_versions: std::collections::BTreeMap<String, u64>,
    /// Why it is stopped or archived: `user`, `idle`, `volume_full`, `cancelled` or `exited`.
    pub stop_reason: Option<String>,
    /// How often its container was started again without being asked to.
    pub restarts: u32,
    /// How its container last ended by itself.
    pub last_exit: Option<LastExit>,
    pub checks: Vec<CheckResult>,
    pub endpoints: Vec<Endpoint>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CheckResult {
    pub name: String,
    pub status: CheckStatus,
    pub output: String,
    /// Probes in a row that have failed since it was last ready.
    pub failures: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LastExit {
    pub at: Timestamp,
    pub code: i64,
    pub cause: ExitCause,
    /// Its last lines of output.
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
    /// In the container.
    pub port: u16,
    pub protocol: Protocol,
    /// `host:port`, on the node's private address, or else on the node's own loopback.
    pub address: String,
    /// On the gateway.
    pub url: Option<String>,
}

impl Detail for Sandbox {
    const KIND: Kind = Kind::Sandbox;

    fn of(view: ResourceView) -> serde_json::Result<Self> {
        Self::under(view, None)
    }

    fn under(view: ResourceView, domain: Option<&Domain>) -> serde_json::Result<Self> {
        let (record, mut status) = (&view.record, view.status::<SandboxStatus>()?);
        let frontage = Frontage::of(&view, domain, &record.admission.ports);
        status.endpoints.iter_mut().for_each(|endpoint| endpoint.url = frontage.url(endpoint.port, endpoint.protocol));
        Ok(Self {
            url: frontage.first_url(),
            public: record.admission.public,
            protected: record.admission.protected,
            warm: record.warm,
            template: record.template.clone(),
            expires_at: record.expires_at.map(Into::into),
            last_active_at: record.active_at.map(Into::into),
            status,
            resource: Resource::of(view)?,
        })
    }
}
