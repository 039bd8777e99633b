//! The routes that copy a sandbox's files, or reset them.

use super::resource::{self, Answer};
use super::sandboxes::patched_spec;
use super::table::{Route, routes};
use crate::auth::Session;
use crate::error::ApiError;
use crate::openapi::Written;
use crate::query::Target;
use crate::write::{Attempts, Checked, Idempotency, Precondition, Wait, Write};
use axum::Json;
use axum::body::Bytes;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use davit_shared::model::access::Scope;
use davit_shared::model::api::{Page, Sandbox};
use davit_shared::model::record::ResourceView;
use davit_shared::model::spec::{Admission, ForkSpec, Image, Invalid, Name, ResetSpec, SandboxSpec, Spec};
use davit_shared::model::vocabulary::Kind;
use davit_shared::store::{Refused, Request, Verb};
use serde_json::value::{RawValue, to_raw_value};
use std::collections::BTreeMap;
use utoipa::ToSchema;

pub fn routes() -> Vec<Route> {
    routes! {
        Scope::Write => [fork_sandbox, reset_sandbox],
    }
}

/// Beside `count` and `name`, the fields are a JSON Merge Patch of the parent's spec.
#[derive(ToSchema)]
#[expect(dead_code, reason = "it only describes the body that `ForkSpec` reads")]
struct ForkRequest {
    /// How many forks to make; 1 by default.
    #[schema(minimum = 1, maximum = 50)]
    count: Option<u32>,
    /// The fork's name. With a `count` above 1, the forks are NAME-1, NAME-2 and so on.
    name: Option<Name>,
    #[serde(flatten)]
    #[schema(inline)]
    changes: SandboxSpec,
}

async fn fork(
    checked: &Checked,
    target: &str,
    ForkSpec { names, patch }: &ForkSpec,
) -> Result<Result<Vec<ResourceView>, davit_shared::store::Error>, ApiError> {
    let Checked { session, options, .. } = checked;
    let parent = session.store.read(&session.caller, &Kind::Sandbox, target).await?;
    let own = SandboxSpec::from_stored(&parent.spec.unwrap_or_default()).map_err(ApiError::bad_body)?.for_fork();
    let spec = patched_spec(&own.canonical(), patch.as_bytes()).map_err(ApiError::bad_body)?;
    let request =
        |name: &Option<Name>| resource::request_for(session, Verb::Post, name.as_ref().map(Name::as_str), &spec);
    let requests = names.iter().map(request).collect::<Result<Vec<_>, _>>()?;
    let generation = options.if_match.unwrap_or(parent.record.generation);
    Ok(session.store.fork((&session.caller, options), (&parent.record.id, generation), &requests).await)
}

/// Fork a sandbox
///
/// Each fork is a new sandbox with the parent's spec, and all of its files as they are at one instant. It gets none of
/// the parent's processes, nor its inline secrets. Either all the forks are created, or none is.
#[utoipa::path(post, path = "/v1/sandboxes/{id}/fork", tag = "sandboxes", params(Wait, Attempts, Idempotency, Precondition),
    request_body = inline(Option<ForkRequest>),
    responses(
        (status = CREATED, description = "The forks, whose jobs have ended", body = Page<Sandbox>),
        (status = ACCEPTED, description = "The forks, with a job that has yet to end", body = Page<Sandbox>),
    ))]
async fn fork_sandbox(Target(target): Target, write: Write) -> Answer {
    let (spec, content) = (ForkSpec::read(&write.body).map_err(ApiError::bad_body)?, write.keyed_body());
    let checked = write.for_new_job(&content)?;
    let forks = resource::retry_if_stale(&checked, || fork(&checked, &target, &spec)).await?;
    let forks = checked.settle_all(forks).await;
    let is_unfinished = forks.iter().any(|fork| fork.job.as_ref().is_some_and(|job| job.state.is_unfinished()));
    let items = forks.into_iter().map(|fork| checked.session.detail::<Sandbox>(fork)).collect::<Result<_, _>>();
    let page = Page { items: items.map_err(ApiError::internal)?, next_cursor: None };
    Ok((if is_unfinished { StatusCode::ACCEPTED } else { StatusCode::CREATED }, Json(page)).into_response())
}

/// Reset a sandbox's root filesystem
///
/// The sandbox starts in a new container, with the bare image or with an earlier filesystem. What it had written outside
/// its volumes is gone once that container is ready.
#[utoipa::path(post, path = "/v1/sandboxes/{id}/reset", tag = "sandboxes",
    params(Wait, Attempts, Idempotency, Precondition), request_body = Option<ResetSpec>, responses(Written<Sandbox>))]
async fn reset_sandbox(Target(target): Target, write: Write) -> Answer {
    let to = ResetSpec::read(&write.body).map_err(ApiError::bad_body)?.to.map(|to| to.to_string());
    let content = to.clone().unwrap_or_default();
    let mut request = Request::new(Kind::Sandbox, Verb::Reset, &target);
    request.admission = Admission::Reset(to);
    resource::submit_with::<Sandbox>(write, &content, request).await
}

/// The image that goes with a snapshot: its own for a sandbox, and the snapshot itself for a template.
async fn image_of(session: &Session, kind: &Kind, snapshot: &str) -> Result<Image, ApiError> {
    let found = session.store.find(&session.caller, &Kind::Snapshot, snapshot).await?;
    let record = found.map(|view| view.record).filter(|record| !record.is_deleted());
    let missing =
        |why: String| davit_shared::store::Error::Refused(Refused::SnapshotMissing.because(why).at("from_snapshot"));
    let record = record.ok_or_else(|| missing(format!("there is no snapshot `{snapshot}`")))?;
    let image = record.snapshot().image.clone();
    let image = image
        .ok_or_else(|| missing(format!("snapshot `{snapshot}` holds no root filesystem, so it gives no image")))?;
    Ok(if *kind == Kind::Template { Image::of_snapshot(&record.id) } else { image })
}

/// The image that a sandbox has, if it was made from this snapshot. The snapshot may be gone by now.
async fn stored_image(session: &Session, sandbox: &str, snapshot: &str) -> Option<Image> {
    #[derive(serde::Deserialize)]
    struct Stored {
        from_snapshot: String,
        image: Image,
    }
    let stored: Stored =
        serde_json::from_str(&session.store.read(&session.caller, &Kind::Sandbox, sandbox).await.ok()?.spec?).ok()?;
    (stored.from_snapshot == snapshot).then_some(stored.image)
}

/// Adds `image` to the body of a sandbox or a template that takes it from its `from_snapshot`. Any other body is left as
/// it is, for the spec's own checks. `sandbox` names the sandbox that the body is for, if that may exist.
pub async fn add_image(write: &mut Write, kind: &Kind, sandbox: Option<&str>) -> Result<(), ApiError> {
    const FIELD: &str = "from_snapshot";
    let names_field = write.body.windows(FIELD.len()).any(|window| window == FIELD.as_bytes());
    let fields = names_field.then(|| serde_json::from_slice::<BTreeMap<String, Box<RawValue>>>(&write.body).ok());
    let Some(mut fields) = fields.flatten() else { return Ok(()) };
    let text = |name: &str| serde_json::from_str::<String>(fields.get(name)?.get()).ok();
    let (Some(snapshot), given) = (text(FIELD), text("image")) else { return Ok(()) };
    match kind {
        Kind::Template
            if given.as_ref().is_some_and(|it| it.parse().is_ok_and(|it: Image| it.snapshot().is_none())) =>
        {
            return Err(ApiError::bad_body(Invalid::at("image", "cannot be given with `from_snapshot`")));
        }
        Kind::Sandbox if given.is_some() || text("template").is_some() => return Ok(()),
        _ => {}
    }
    let stored = async || stored_image(&write.session, sandbox?, &snapshot).await;
    // A sandbox keeps the image that it was made with. A template follows its snapshot's name.
    let image = match stored().await {
        Some(image) => image,
        None => image_of(&write.session, kind, &snapshot).await?,
    };
    fields.insert("image".into(), to_raw_value(&image).map_err(ApiError::internal)?);
    write.body = Bytes::from(serde_json::to_vec(&fields).map_err(ApiError::internal)?);
    Ok(())
}
