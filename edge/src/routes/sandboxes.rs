use super::resource::{Answer, DryRun};
use super::table::{Route, routes};
use super::{filesystems, resource};
use crate::auth::Session;
use crate::error::ApiError;
use crate::openapi::{Amended, Applied, Created, Named, Written};
use crate::query::{Paging, Selector, Target};
use crate::write::{Attempts, Idempotency, Precondition, Wait, Write};
use axum::Json;
use axum::http::{StatusCode, Uri};
use davit_shared::model::access::Scope;
use davit_shared::model::api::{Page, Sandbox};
use davit_shared::model::spec::{
    Fields, Invalid, MAX_BODY_BYTES, Recovery, SandboxSpec, Span, Spec, check_lifetime, patched,
};
use davit_shared::model::vocabulary::Kind;
use davit_shared::store::Verb;

pub fn routes() -> Vec<Route> {
    routes! {
        Scope::Read => [list_sandboxes, get_sandbox],
        Scope::Write => [
            create_sandbox, put_sandbox, patch_sandbox, delete_sandbox, stop_sandbox, start_sandbox, restart_sandbox,
            pause_sandbox, resume_sandbox, archive_sandbox, recover_sandbox, keep_sandbox_alive,
        ],
    }
}

/// Create a sandbox
///
/// With no `name`, the sandbox is named after its id. A name that is taken gets 409. If the template's pool has a
/// member that can serve the request, the answer is `ready` and `warm` at once.
#[utoipa::path(post, path = "/v1/sandboxes", tag = "sandboxes", params(Wait, Attempts, Idempotency),
    request_body = inline(Named<SandboxSpec>), responses(Created<Sandbox>))]
async fn create_sandbox(mut write: Write) -> Answer {
    filesystems::add_image(&mut write, &Kind::Sandbox, None).await?;
    resource::post::<SandboxSpec, Sandbox>(write).await
}

/// List sandboxes
#[utoipa::path(get, path = "/v1/sandboxes", tag = "sandboxes", params(Paging, Selector),
    responses((status = OK, description = "One page", body = Page<Sandbox>)))]
async fn list_sandboxes(session: Session, uri: Uri) -> Result<Json<Page<Sandbox>>, ApiError> {
    resource::list(session, uri).await
}

/// Read a sandbox
#[utoipa::path(get, path = "/v1/sandboxes/{id}", tag = "sandboxes",
    responses((status = OK, description = "The sandbox", body = Sandbox)))]
async fn get_sandbox(session: Session, target: Target, uri: Uri) -> Answer {
    resource::read::<Sandbox>(session, target, uri).await
}

/// Get or create a sandbox by name
///
/// The same spec changes nothing. A change that needs a new container restarts the sandbox's processes, and
/// keeps its files.
#[utoipa::path(put, path = "/v1/sandboxes/{id}", tag = "sandboxes",
    params(Wait, Attempts, DryRun, Idempotency, Precondition),
    request_body = inline(Named<SandboxSpec>), responses(Applied<Sandbox>))]
async fn put_sandbox(target: Target, mut write: Write) -> Answer {
    filesystems::add_image(&mut write, &Kind::Sandbox, Some(&target.0)).await?;
    resource::put::<SandboxSpec, Sandbox>(target, write).await
}

/// Change part of a sandbox's spec
///
/// The body is a JSON Merge Patch: maps are merged, `null` removes a field, and anything else replaces it.
#[utoipa::path(patch, path = "/v1/sandboxes/{id}", tag = "sandboxes",
    params(Wait, Attempts, DryRun, Idempotency, Precondition),
    request_body = inline(SandboxSpec), responses(Amended<Sandbox>))]
async fn patch_sandbox(Target(target): Target, mut write: Write) -> Answer {
    let (patch, session, content) = (write.body.clone(), write.session.clone(), write.keyed_body());
    let is_dry_run = DryRun::is_asked(&mut write);
    let checked = write.for_new_job(&content)?;
    let derive = || async {
        let stored = session.store.read(&session.caller, &Kind::Sandbox, &target).await?;
        let spec = patched_spec(&stored.spec.unwrap_or_default(), &patch).map_err(ApiError::bad_body)?;
        let request = resource::request_for(&session, Verb::Put, Some(stored.record.id.as_str()), &spec)?;
        Ok((request, stored.record.generation))
    };
    if is_dry_run {
        return resource::plan(&checked, &derive().await?.0).await;
    }
    resource::amend::<Sandbox, _>(&checked, derive).await
}

pub fn patched_spec(stored: &str, patch: &[u8]) -> Result<SandboxSpec, Invalid> {
    let body = patched(stored, patch)?;
    if body.len() > MAX_BODY_BYTES {
        return Err(Invalid::at("spec", "would grow past its limit of 1 MiB"));
    }
    match SandboxSpec::from_request(&body)? {
        (Some(_), _) => Err(Invalid::at("name", "cannot be changed")),
        (None, spec) => Ok(spec),
    }
}

/// Delete a sandbox
///
/// A sandbox can be deleted in any state, unless it is `protected`. Its name and quota are free at once; removal is
/// retried until it is done. Its volumes are deleted too, except those with `retain`. Its backups stay for 7 days.
#[utoipa::path(delete, path = "/v1/sandboxes/{id}", tag = "sandboxes", params(Wait, Idempotency, Precondition),
    responses(Written<Sandbox>))]
async fn delete_sandbox(target: Target, write: Write) -> Answer {
    resource::act::<Sandbox>(Verb::Delete, target, write).await
}

/// Stop a sandbox
///
/// The sandbox gives its reservation back, and keeps its files and its node.
#[utoipa::path(post, path = "/v1/sandboxes/{id}/stop", tag = "sandboxes",
    params(Wait, Attempts, Idempotency, Precondition), responses(Written<Sandbox>))]
async fn stop_sandbox(target: Target, write: Write) -> Answer {
    resource::act::<Sandbox>(Verb::Stop, target, write).await
}

/// Start a sandbox that is stopped, paused, archived or has failed
#[utoipa::path(post, path = "/v1/sandboxes/{id}/start", tag = "sandboxes",
    params(Wait, Attempts, Idempotency, Precondition), responses(Written<Sandbox>))]
async fn start_sandbox(target: Target, write: Write) -> Answer {
    resource::act::<Sandbox>(Verb::Start, target, write).await
}

/// Restart a sandbox
///
/// The sandbox keeps its files, its ports and its reservation.
#[utoipa::path(post, path = "/v1/sandboxes/{id}/restart", tag = "sandboxes",
    params(Wait, Attempts, Idempotency, Precondition), responses(Written<Sandbox>))]
async fn restart_sandbox(target: Target, write: Write) -> Answer {
    resource::act::<Sandbox>(Verb::Restart, target, write).await
}

/// Pause a sandbox
///
/// Its processes are frozen. It keeps its memory, its files and its reservation.
#[utoipa::path(post, path = "/v1/sandboxes/{id}/pause", tag = "sandboxes",
    params(Wait, Attempts, Idempotency, Precondition), responses(Written<Sandbox>))]
async fn pause_sandbox(target: Target, write: Write) -> Answer {
    resource::act::<Sandbox>(Verb::Pause, target, write).await
}

/// Resume a sandbox
///
/// A sandbox that is stopped is started, so this route wakes a sandbox whatever its `idle` action was.
#[utoipa::path(post, path = "/v1/sandboxes/{id}/resume", tag = "sandboxes",
    params(Wait, Attempts, Idempotency, Precondition), responses(Written<Sandbox>))]
async fn resume_sandbox(target: Target, write: Write) -> Answer {
    resource::act::<Sandbox>(Verb::Resume, target, write).await
}

/// Archive a sandbox
///
/// The sandbox is stopped, and leaves its node once all its files are in the snapshot store.
#[utoipa::path(post, path = "/v1/sandboxes/{id}/archive", tag = "sandboxes",
    params(Wait, Attempts, Idempotency, Precondition), responses(Written<Sandbox>))]
async fn archive_sandbox(target: Target, write: Write) -> Answer {
    resource::act::<Sandbox>(Verb::Archive, target, write).await
}

/// Bring a lost sandbox back on another node
///
/// The sandbox keeps its id, name and URL. Its old container never runs again, and the files on its old node are kept as
/// `stranded`.
#[utoipa::path(post, path = "/v1/sandboxes/{id}/recover", tag = "sandboxes",
    params(Wait, Attempts, Idempotency, Precondition), request_body = Option<Recovery>, responses(Written<Sandbox>))]
async fn recover_sandbox(target: Target, write: Write) -> Answer {
    resource::recover::<Sandbox>(target, write).await
}

#[derive(utoipa::ToSchema)]
struct Keepalive {
    /// The sandbox expires this long from now; `0s` for never. Without it, `expires_at` stays as it is.
    ttl: Option<Span>,
}

impl Keepalive {
    fn read(body: &[u8]) -> Result<Self, Invalid> {
        let mut fields = Fields::parse_optional(body)?;
        let ttl = fields.take("ttl");
        let mut invalid = fields.finish();
        check_lifetime("ttl", ttl, &mut invalid);
        invalid.or(Self { ttl })
    }
}

/// Keep a sandbox alive
///
/// The request counts as activity, which puts off the `idle` action. It wakes nothing, and makes no job.
#[utoipa::path(post, path = "/v1/sandboxes/{id}/keepalive", tag = "sandboxes",
    request_body = Option<Keepalive>, responses((status = OK, description = "The sandbox", body = Sandbox)))]
async fn keep_sandbox_alive(Target(target): Target, write: Write) -> Answer {
    let Keepalive { ttl } = Keepalive::read(&write.body).map_err(ApiError::bad_body)?;
    // Repeating a keepalive does no harm, so an `Idempotency-Key` has nothing to do.
    let (session, _) = write.without_job()?;
    resource::show::<Sandbox>(&session, StatusCode::OK, session.store.keepalive(&session.caller, &target, ttl).await?)
}
