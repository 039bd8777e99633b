//! E2B's control API, as a second face on the same sandboxes and snapshots. A field or a route that Davit cannot honour is
//! refused by name.
//!
//! - `create` makes sandboxes and forks, with `network` rules. `life_cycle` has what is done to one afterwards.
//! - `list` and `metrics` only read. `view` is a sandbox as the SDKs see it.
//! - `builds` are started with a `recipe`, after their `build_files`. `templates`, `tags` and `template_views` have the results.
//! - `snapshots` are taken and listed, and `error` puts a problem in E2B's form.

mod build_files;
mod builds;
mod create;
mod error;
mod life_cycle;
mod list;
mod metrics;
mod network;
mod recipe;
mod snapshots;
mod tags;
mod template_views;
mod templates;
mod view;

use crate::auth::{Session, admit};
use crate::error::ApiError;
use crate::query::Target;
use crate::routes::{ErasedHandler, erased};
use crate::write::Write;
use axum::Router;
use axum::extract::{FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, on, put};
use davit_shared::model::access::Scope;
use davit_shared::model::e2b::{KEY_HEADER, UPLOADS_PATH, id_of};
use davit_shared::model::record::ResourceView;
use davit_shared::model::spec::{Fields, Invalid};
use davit_shared::model::vocabulary::{Kind, State};
use davit_shared::store::{self, Refused, Verb, WriteOptions};
use futures_util::future::BoxFuture;
use std::time::Duration;

/// The SDKs give a request a minute by default.
const LONGEST_WAIT: Duration = Duration::from_secs(55);
const LONGEST_TIMEOUT_SECONDS: u64 = 365 * 24 * 3600;

type Answer = Result<Response, ApiError>;

pub fn router() -> Router {
    use MethodFilter as M;
    use Scope::{Read, Write};
    let routes = [
        (M::POST, "/sandboxes", Write, erased(create::create)),
        (M::POST, "/v2/sandboxes", Write, erased(create::create)),
        (M::GET, "/v2/sandboxes", Read, erased(list::sandboxes)),
        (M::GET, "/sandboxes/{id}", Read, erased(life_cycle::get)),
        (M::DELETE, "/sandboxes/{id}", Write, erased(life_cycle::kill)),
        (M::POST, "/sandboxes/{id}/connect", Write, erased(life_cycle::connect)),
        (M::POST, "/v2/sandboxes/{id}/connect", Write, erased(life_cycle::connect)),
        (M::POST, "/sandboxes/{id}/pause", Write, erased(life_cycle::pause)),
        (M::POST, "/sandboxes/{id}/timeout", Write, erased(life_cycle::set_timeout)),
        (M::PUT, "/sandboxes/{id}/paused-retention", Write, erased(life_cycle::set_retention)),
        (M::PUT, "/sandboxes/{id}/network", Write, erased(network::update)),
        (M::GET, "/sandboxes/{id}/metrics", Read, erased(metrics::get)),
        (M::POST, "/sandboxes/{id}/fork", Write, erased(create::fork)),
        (M::POST, "/sandboxes/{id}/snapshots", Write, erased(snapshots::take)),
        (M::GET, "/snapshots", Read, erased(snapshots::list)),
        (M::POST, "/v3/templates", Write, erased(builds::request)),
        (M::GET, "/templates/{id}/files/{hash}", Write, erased(build_files::link)),
        (M::POST, "/v2/templates/{id}/builds/{build}", Write, erased(builds::start)),
        (M::GET, "/templates/{id}/builds/{build}/status", Read, erased(builds::status)),
        (M::GET, "/templates/{id}/builds", Read, erased(template_views::list_builds)),
        (M::GET, "/v2/templates", Read, erased(template_views::list)),
        (M::GET, "/v2/templates/{id}", Read, erased(template_views::get)),
        (M::GET, "/templates/aliases/{id}", Read, erased(templates::exists)),
        (M::DELETE, "/templates/{id}", Write, erased(templates::delete)),
        (M::POST, "/templates/tags", Write, erased(tags::assign)),
        (M::DELETE, "/templates/tags", Write, erased(tags::remove)),
        (M::GET, "/templates/{id}/tags", Read, erased(tags::list)),
    ];
    let mount =
        |router: Router, (method, path, scope, handler)| router.route(path, on(method, guarded(scope, handler)));
    let unknown = guarded(Read, erased(unknown_route));
    // An upload's URL is signed, so its handler checks that in place of a key.
    let uploads =
        Router::new().route(&format!("{UPLOADS_PATH}{}", build_files::UPLOAD_ROUTE), put(build_files::upload));
    routes.into_iter().fold(uploads, mount).fallback(unknown.clone()).method_not_allowed_fallback(unknown)
}

/// The handler, behind the same check of the caller's key as Davit's own routes have.
fn guarded(scope: Scope, handler: ErasedHandler) -> impl FnOnce(Request) -> BoxFuture<'static, Response> + Clone {
    move |mut request| {
        Box::pin(async move {
            let key = request.headers().get(KEY_HEADER).map(|key| [b"Bearer ", key.as_bytes()].concat());
            let answer = match key.and_then(|key| HeaderValue::from_bytes(&key).ok()) {
                Some(key) => {
                    request.headers_mut().insert(header::AUTHORIZATION, key);
                    admit(scope.into(), request, handler).await
                }
                None => Err(ApiError::new(StatusCode::UNAUTHORIZED, "unauthorized", "send the header `X-API-Key`")),
            };
            error::translate(answer.into_response())
        })
    }
}

/// The SDKs take a 404 to mean that a resource is not there, so a route that Davit lacks gets another status.
async fn unknown_route(method: Method, uri: Uri) -> ApiError {
    let path: String = uri.path().chars().take(200).collect();
    ApiError::new(StatusCode::NOT_IMPLEMENTED, "unsupported", format!("Davit does not have E2B's {method} {path}"))
}

/// The sandbox in a path, by its id or its name.
struct SandboxId(String);

impl<S: Send + Sync> FromRequestParts<S> for SandboxId {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        Ok(Self::of(Target::from_request_parts(parts, state).await?.0))
    }
}

impl SandboxId {
    fn of(text: String) -> Self {
        Self(id_of(&Kind::Sandbox, &text).map_or(text, |id| id.to_string()))
    }

    /// Reads the sandbox, unless it has been deleted.
    async fn read(&self, session: &Session) -> Result<ResourceView, ApiError> {
        let view = session.store.read(&session.caller, &Kind::Sandbox, &self.0).await?;
        if view.record.is_deleted() {
            return Err(not_found(format!("sandbox `{}` was killed, or reached its timeout", view.record.name)));
        }
        Ok(view)
    }
}

fn not_found(why: String) -> ApiError {
    store::Error::Refused(Refused::NotFound.because(why)).into()
}

/// Reads a body, which may be left out. `read` notes its own mistakes, and any field that it does not take is one.
fn read_body<T>(write: &Write, read: impl FnOnce(&mut Fields<'_>, &mut Invalid) -> T) -> Result<T, ApiError> {
    let (mut fields, mut own) = (Fields::parse_optional(&write.body).map_err(ApiError::bad_body)?, Invalid::default());
    let value = read(&mut fields, &mut own);
    let mut invalid = fields.finish();
    invalid.absorb("", own);
    invalid.or(value).map_err(ApiError::bad_body)
}

/// Takes `timeout`, which is in seconds. Returns it in milliseconds.
fn take_timeout(fields: &mut Fields<'_>, invalid: &mut Invalid) -> Option<u64> {
    let seconds = fields.take::<u64>("timeout");
    invalid.require_between("timeout", seconds, 0, LONGEST_TIMEOUT_SECONDS);
    seconds.map(|seconds| seconds.saturating_mul(1000))
}

/// Takes `pausedRetentionSeconds`. Returns it in milliseconds.
fn take_retention(fields: &mut Fields<'_>, invalid: &mut Invalid) -> Option<u64> {
    let seconds = fields.take::<u64>("pausedRetentionSeconds");
    invalid.require_between("pausedRetentionSeconds", seconds, 1, 100 * LONGEST_TIMEOUT_SECONDS);
    seconds.map(|seconds| seconds.saturating_mul(1000))
}

/// Takes a field that Davit has nothing for. It passes only if it is empty, since the SDKs send some such fields unasked.
fn refuse(fields: &mut Fields<'_>, invalid: &mut Invalid, name: &'static str, instead: &str) {
    let is_empty = |given: Box<serde_json::value::RawValue>| matches!(given.get(), "{}" | "[]" | "\"\"");
    invalid.require(fields.take(name).is_none_or(is_empty), name, format_args!("is not supported; {instead}"));
}

fn watched() -> WriteOptions {
    WriteOptions { watch: true, ..WriteOptions::default() }
}

/// Waits for the job in `view` to succeed. E2B's API has no jobs, so each answer means that the work is done.
async fn finish(session: &Session, view: ResourceView, patience: Duration) -> Result<ResourceView, ApiError> {
    let view = match view.job.as_ref().filter(|job| job.state.is_unfinished()) {
        Some(job) => session.store.wait(job, patience).await?,
        None => view,
    };
    let Some(job) = view.job.as_ref().filter(|job| job.state != State::Succeeded) else { return Ok(view) };
    let subject = format!("the {} of {} `{}`", job.action, view.record.kind, view.record.name);
    let cause = job.error.as_ref().map(|error| &error.message).or(view.record.waiting_for.as_ref());
    let cause = cause.map(|cause| format!(": {cause}")).unwrap_or_default();
    Err(match job.state.is_unfinished() {
        true => {
            ApiError::new(StatusCode::GATEWAY_TIMEOUT, "timed_out", format!("{subject} did not end in time{cause}"))
        }
        false => {
            ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "job_failed", format!("{subject} is {}{cause}", job.state))
        }
    })
}

/// Begins to delete a resource.
async fn delete(session: &Session, kind: Kind, target: &str) -> Result<store::Written, ApiError> {
    let request = store::Request::new(kind, Verb::Delete, target);
    Ok(session.store.submit(&session.caller, &request, &WriteOptions::default()).await?)
}
