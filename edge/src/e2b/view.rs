//! A sandbox as the SDKs see it.

use super::network::{EVERYTHING, Rules};
use crate::auth::Session;
use crate::error::ApiError;
use axum::http::StatusCode;
use davit_shared::model::access::KeyRef;
use davit_shared::model::domain::Domain;
use davit_shared::model::e2b::{ENVD_VERSION, access_tokens, traffic_tokens};
use davit_shared::model::keyring::{KeyError, Keyring};
use davit_shared::model::record::{Record, ResourceView, RunStage, TimeoutAction};
use davit_shared::model::spec::{Cpu, Egress, Public};
use davit_shared::model::time::{Moment, Timestamp};
use davit_shared::model::vocabulary::State;
use davit_shared::policy::e2b::{is_running, timeout_of};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The SDKs need an end for each sandbox, so one that has none is given the start of the year 9999.
const NEVER: Moment = Moment(253_370_764_800_000);

/// The parts of a sandbox's spec, or of its template's, that its record does not have.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored {
    image: Option<String>,
    resources: Resources,
    network: Rules,
}

#[derive(Default, Deserialize)]
struct Resources {
    cpu_max: Option<Cpu>,
}

impl Stored {
    fn of(view: &ResourceView) -> Result<Self, ApiError> {
        let read = |json: &Option<String>| serde_json::from_str::<Self>(json.as_deref().unwrap_or("{}"));
        let (own, base) =
            (read(&view.spec).map_err(ApiError::internal)?, read(&view.base).map_err(ApiError::internal)?);
        Ok(Self {
            image: own.image,
            resources: Resources { cpu_max: own.resources.cpu_max.or(base.resources.cpu_max) },
            network: Rules {
                egress: own.network.egress.or(base.network.egress),
                allow: own.network.allow.or(base.network.allow),
                deny: own.network.deny.or(base.network.deny),
            },
        })
    }
}

/// The fields of a sandbox that E2B's answers have in common.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    #[serde(rename = "sandboxID")]
    sandbox_id: String,
    /// The template's name, or the image of a sandbox that has no template.
    #[serde(rename = "templateID")]
    template_id: String,
    alias: String,
    /// The SDKs require this field, and no longer use it.
    #[serde(rename = "clientID")]
    client_id: &'static str,
    envd_version: &'static str,
    domain: Option<String>,
    /// The sandbox's `cpu_max`, or else its `cpu`, in whole cores.
    pub cpu_count: u32,
    #[serde(rename = "memoryMB")]
    memory_mb: u32,
}

pub fn template_of(record: &Record) -> Option<&str> {
    record.sandbox().template.as_ref().map(|template| template.name.as_str())
}

impl Summary {
    pub fn of(view: &ResourceView, domain: Option<&Domain>) -> Result<Self, ApiError> {
        Ok(Self::with(&view.record, &Stored::of(view)?, domain))
    }

    fn with(record: &Record, stored: &Stored, domain: Option<&Domain>) -> Self {
        let fields = &record.sandbox().admission;
        let template = template_of(record).or(stored.image.as_deref()).unwrap_or_default();
        let millicores = stored.resources.cpu_max.map(|cap| cap.millicores).or(fields.millicores);
        Self {
            sandbox_id: record.id.to_name(),
            template_id: template.into(),
            alias: template.into(),
            client_id: "davit",
            envd_version: ENVD_VERSION,
            domain: domain.map(Domain::authority),
            cpu_count: millicores.unwrap_or_default().div_ceil(1000),
            memory_mb: fields.mib.unwrap_or_default(),
        }
    }
}

/// A sandbox with the tokens for it. Only a key with the `write` scope is given one.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Connected {
    #[serde(flatten)]
    summary: Summary,
    envd_access_token: String,
    traffic_access_token: Option<String>,
}

/// Gives out tokens. It is made before anything is stored, so that a setting which is missing leaves no sandbox behind.
pub struct Issuer {
    domain: Domain,
    keyring: Keyring,
    key: KeyRef,
}

impl Issuer {
    pub fn of(session: &Session) -> Result<Self, ApiError> {
        let why = "the SDKs reach a sandbox through a gateway, and the API has no DAVIT_DOMAIN to find one by";
        let domain = session.domain.clone().ok_or_else(|| ApiError::new(StatusCode::CONFLICT, "no_gateway", why))?;
        let keyring = session.keyring.clone().map_err(ApiError::not_configured)?;
        keyring.current_id().ok_or_else(|| ApiError::not_configured(KeyError::NoKey))?;
        Ok(Self { domain, keyring, key: session.store.key_ref() })
    }

    pub fn connected(&self, view: &ResourceView) -> Result<Connected, ApiError> {
        let id = &view.record.id;
        Ok(Connected {
            summary: Summary::of(view, Some(&self.domain))?,
            envd_access_token: access_tokens(&self.keyring, id, &self.key).remove(0),
            traffic_access_token: (!is_public(&view.record)).then(|| traffic_tokens(&self.keyring, id).remove(0)),
        })
    }
}

fn is_public(record: &Record) -> bool {
    record.sandbox().admission.public == Some(Public::All)
}

pub fn state_of(record: &Record) -> &'static str {
    if is_running(record) { "running" } else { "paused" }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Network {
    allow_public_traffic: bool,
    allow_out: Vec<String>,
    deny_out: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Lifecycle {
    auto_resume: bool,
    on_timeout: &'static str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Details {
    #[serde(flatten)]
    summary: Summary,
    state: &'static str,
    started_at: Timestamp,
    /// When the run ends or, for a paused sandbox, when it did.
    end_at: Timestamp,
    /// When a paused sandbox is deleted.
    expires_at: Option<Timestamp>,
    paused_retention_seconds: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pause_mode: Option<&'static str>,
    #[serde(rename = "diskSizeMB")]
    disk_size_mb: u32,
    metadata: BTreeMap<String, String>,
    allow_internet_access: bool,
    network: Network,
    lifecycle: Lifecycle,
}

impl Details {
    pub fn of(view: &ResourceView, domain: Option<&Domain>) -> Result<Self, ApiError> {
        let (record, stored) = (&view.record, Stored::of(view)?);
        let timeout = timeout_of(record).cloned().unwrap_or_default();
        let (is_closed, is_wanted) = (stored.network.egress == Some(Egress::Deny), is_running(record));
        let end_at = match timeout.stage {
            _ if !is_wanted => record.updated_at,
            RunStage::Resuming { run_ms } => Moment::now().plus_ms(run_ms),
            _ => record.expires_at.unwrap_or(NEVER),
        };
        Ok(Self {
            summary: Summary::with(record, &stored, domain),
            state: state_of(record),
            started_at: record.created_at.into(),
            end_at: end_at.into(),
            expires_at: record.expires_at.filter(|_| !is_wanted).map(Into::into),
            paused_retention_seconds: timeout.retention_ms.map(|ms| ms / 1000),
            pause_mode: match record.state {
                _ if is_wanted => None,
                State::Paused => Some("full"),
                State::Stopped | State::Archived => Some("filesystem"),
                _ => None,
            },
            disk_size_mb: record.sandbox().disk_limit().map_or(0, |limit| limit.mib),
            metadata: record.labels.clone(),
            allow_internet_access: !is_closed,
            network: Network {
                allow_public_traffic: is_public(record),
                allow_out: stored.network.allow.unwrap_or_default(),
                deny_out: stored
                    .network
                    .deny
                    .into_iter()
                    .flatten()
                    .chain(is_closed.then(|| EVERYTHING.into()))
                    .collect(),
            },
            lifecycle: Lifecycle {
                auto_resume: timeout.auto_resume,
                on_timeout: if timeout.action == TimeoutAction::Delete { "kill" } else { "pause" },
            },
        })
    }
}
