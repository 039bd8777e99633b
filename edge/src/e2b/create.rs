//! New sandboxes: from a template, from a snapshot, or as forks.

use super::error::Error;
use super::view::{Connected, Issuer};
use super::{
    Answer, LONGEST_WAIT, SandboxId, network, read_body, refuse, snapshots, take_retention, take_timeout, templates,
};
use crate::auth::Session;
use crate::error::ApiError;
use crate::routes::{request_for, retry_if_stale};
use crate::write::{Checked, Write};
use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use davit_shared::model::record::{E2bRecord, ResourceView, Timeout, TimeoutAction};
use davit_shared::model::spec::{Fields, Invalid, MAX_FORKS, SandboxSpec, Spec, TaggedName};
use davit_shared::model::time::Moment;
use davit_shared::model::vocabulary::Kind;
use davit_shared::policy::e2b::{DEFAULT_RUN_MS, timeout_of};
use davit_shared::store::{self, Refused, Request, Verb, Written};
use serde::Serialize;
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;
use std::time::Duration;

struct NewSandbox {
    /// The name of a template or a snapshot.
    source: String,
    timeout: Timeout,
    /// The sandbox's spec, but for what it is made from.
    spec: Value,
}

fn read_timeout(fields: &mut Fields<'_>, invalid: &mut Invalid) -> Timeout {
    let action = match (fields.take_or_default("autoPause"), fields.take("autoPauseMemory").unwrap_or(true)) {
        (false, _) => TimeoutAction::Delete,
        (true, true) => TimeoutAction::Pause,
        (true, false) => TimeoutAction::Stop,
    };
    let auto_resume: bool = fields.nested("autoResume", |fields| fields.take_or_default("enabled")).unwrap_or_default();
    invalid.require(!auto_resume || action != TimeoutAction::Stop, "autoResume", "needs `autoPauseMemory`");
    let run_ms = take_timeout(fields, invalid).unwrap_or(DEFAULT_RUN_MS);
    Timeout { run_ms, action, auto_resume, retention_ms: take_retention(fields, invalid), ..Timeout::default() }
}

/// E2B's users put their credentials in `envVars`, and E2B never shows those again. So each is an inline secret, unless
/// it is empty, which a secret cannot be.
fn read_variables(fields: &mut Fields<'_>) -> (Map<String, Value>, Map<String, Value>) {
    let (mut env, mut secrets) = (Map::new(), Map::new());
    for (name, value) in fields.take_or_default::<BTreeMap<String, String>>("envVars") {
        match value.is_empty() {
            true => env.insert(name, value.into()),
            false => secrets.insert(name, json!({"value": value})),
        };
    }
    (env, secrets)
}

impl NewSandbox {
    fn read(fields: &mut Fields<'_>, invalid: &mut Invalid) -> Self {
        let source = fields.take::<String>("templateID");
        invalid.require(source.is_some(), "templateID", "is required");
        // Each sandbox has an access token, as it has at E2B, and the SDKs send it whatever they asked for.
        fields.take::<bool>("secure");
        refuse(fields, invalid, "mcp", "run the MCP servers that you need as commands");
        refuse(fields, invalid, "iam", "give the template `secrets`");
        refuse(fields, invalid, "volumeMounts", "give the template `volumes`");
        let (network, (env, secrets)) = (network::ForCreate::read(fields, invalid), read_variables(fields));
        let spec = json!({
            "labels": fields.take::<BTreeMap<String, String>>("metadata"),
            "env": env,
            "secrets": secrets,
            "resources": {"cpu_max": fields.take::<u32>("cpuCount"), "memory": fields.take::<u32>("memoryMB")},
            "public": if network.is_public { json!("all") } else { json!(false) },
            "network": network.rules,
        });
        Self { source: source.unwrap_or_default(), timeout: read_timeout(fields, invalid), spec }
    }

    /// `origin` has the fields of the spec that say what the sandbox is made from.
    async fn submit(
        &self,
        checked: &Checked,
        origin: Map<String, Value>,
    ) -> Result<Result<Written, store::Error>, ApiError> {
        let (Checked { session, options, .. }, mut spec) = (checked, self.spec.clone());
        origin.into_iter().for_each(|(field, value)| spec[field] = value);
        let (_, spec) = SandboxSpec::from_request(spec.to_string().as_bytes()).map_err(ApiError::bad_body)?;
        let request = request(session, &spec, self.timeout.clone())?;
        Ok(session.store.submit(&session.caller, &request, options).await)
    }

    /// A template is tried first, so that a claim from its pool is one round trip.
    async fn store(&self, checked: &Checked) -> Result<Written, ApiError> {
        let source = snapshots::without_default_tag(&self.source);
        let from_template = |name: &str| self.submit(checked, Map::from_iter([("template".into(), name.into())]));
        if let Ok(name) = source.parse::<TaggedName>() {
            match from_template(name.template().as_str()).await? {
                Err(error) if error.refusal() == Some(Refused::TemplateMissing) => {}
                written => return Ok(written?),
            }
            if let Some(by_build) = templates::by_build_id(&checked.session, &name).await? {
                return Ok(from_template(&by_build.view.record.name).await??);
            }
        }
        let Some(snapshot) = snapshots::find(&checked.session, source).await?.into_iter().next() else {
            let source: String = source.chars().take(200).collect();
            let advice = if source == "base" { "; Davit's examples/e2b has one to build" } else { "" };
            return Err(super::not_found(format!("there is no template or snapshot `{source}`{advice}")));
        };
        Ok(self.submit(checked, snapshots::origin(&snapshot.record)).await??)
    }
}

fn request(session: &Session, spec: &SandboxSpec, timeout: Timeout) -> Result<Request, ApiError> {
    let mut request = request_for(session, Verb::Post, None, spec)?;
    request.e2b = E2bRecord { keys: vec![session.store.key_ref()], timeout: Some(timeout) };
    Ok(request)
}

fn check(write: Write) -> Result<Checked, ApiError> {
    let content = write.keyed_body();
    let mut checked = write.check(&content)?;
    checked.options.watch = true;
    Ok(checked)
}

/// Waits until a new sandbox is ready. One that is not is deleted, since its caller will never learn its id.
async fn ready(session: &Session, view: ResourceView, patience: Duration) -> Result<ResourceView, ApiError> {
    let id = view.record.id.clone();
    let ready = super::finish(session, view, patience).await;
    if ready.is_err() {
        // If this fails too, the sandbox is deleted when it expires.
        let _ = super::delete(session, Kind::Sandbox, id.as_str()).await;
    }
    ready
}

pub async fn create(write: Write) -> Answer {
    let (new, checked) = (read_body(&write, NewSandbox::read)?, check(write)?);
    let issuer = Issuer::of(&checked.session)?;
    let view = ready(&checked.session, new.store(&checked).await?.view, LONGEST_WAIT).await?;
    Ok((StatusCode::CREATED, Json(issuer.connected(&view)?)).into_response())
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Fork {
    Sandbox(Connected),
    Error(Error),
}

pub async fn fork(parent: SandboxId, write: Write) -> Answer {
    let (count, run_ms) = read_body(&write, |fields, invalid| {
        let count = fields.take("count");
        invalid.require_between("count", count, 1, MAX_FORKS);
        (count.unwrap_or(1), take_timeout(fields, invalid).unwrap_or(DEFAULT_RUN_MS))
    })?;
    let checked = check(write)?;
    let (Checked { session, options, .. }, issuer) = (&checked, Issuer::of(&checked.session)?);
    let submit = || async {
        let ResourceView { record, spec, .. } = parent.read(session).await?;
        let spec = SandboxSpec::from_stored(&spec.unwrap_or_default()).map_err(ApiError::bad_body)?;
        let timeout = Timeout { run_ms, stage: Default::default(), ..timeout_of(&record).cloned().unwrap_or_default() };
        let spec = spec.for_fork_with_secrets();
        let requests = (0..count).map(|_| request(session, &spec, timeout.clone())).collect::<Result<Vec<_>, _>>()?;
        Ok(session.store.fork((&session.caller, options), (&record.id, record.generation), &requests).await)
    };
    let (began, mut forks) = (Moment::now(), Vec::new());
    for view in retry_if_stale(&checked, submit).await? {
        // The shortest wait still reads the job again.
        let patience = LONGEST_WAIT.saturating_sub(Moment::now().since(began)).max(Duration::from_millis(1));
        forks.push(match ready(session, view, patience).await {
            Ok(view) => Fork::Sandbox(issuer.connected(&view)?),
            Err(error) => Fork::Error(error.problem().into()),
        });
    }
    Ok((StatusCode::CREATED, Json(forks)).into_response())
}
