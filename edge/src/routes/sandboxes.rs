use super::resource::{self, Answer, DryRun};
use crate::auth::Session;
use crate::error::ApiError;
use crate::openapi::{Applied, Created, Named, Written};
use crate::query::{Paging, Selector, Target};
use crate::write::{Attempts, Idempotency, Precondition, Wait, Write};
use axum::Json;
use axum::http::Uri;
use davit_shared::api::{Page, Sandbox};
use davit_shared::spec::SandboxSpec;
use davit_shared::store::Verb;
use utoipa_axum::{router::OpenApiRouter, routes};

pub fn routes() -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(create_sandbox, list_sandboxes))
        .routes(routes!(get_sandbox, put_sandbox, delete_sandbox))
        .routes(routes!(stop_sandbox))
        .routes(routes!(start_sandbox))
        .routes(routes!(restart_sandbox))
}

/// Create a sandbox
///
/// With no `name`, it is named after its id. A name that is taken gets 409.
#[utoipa::path(post, path = "/v1/sandboxes", tag = "sandboxes", params(Wait, Attempts, Idempotency),
    request_body = inline(Named<SandboxSpec>), responses(Created<Sandbox>))]
async fn create_sandbox(write: Write) -> Answer {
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
/// The same spec changes nothing. A different container spec replaces the container, and its files.
#[utoipa::path(put, path = "/v1/sandboxes/{id}", tag = "sandboxes",
    params(Wait, Attempts, DryRun, Idempotency, Precondition),
    request_body = inline(Named<SandboxSpec>), responses(Applied<Sandbox>))]
async fn put_sandbox(target: Target, write: Write) -> Answer {
    resource::put::<SandboxSpec, Sandbox>(target, write).await
}

/// Delete a sandbox
///
/// Works from every state. The name is free at once; removal is retried until it is done.
#[utoipa::path(delete, path = "/v1/sandboxes/{id}", tag = "sandboxes", params(Wait, Idempotency, Precondition),
    responses(Written<Sandbox>))]
async fn delete_sandbox(target: Target, write: Write) -> Answer {
    resource::act::<Sandbox>(Verb::Delete, target, write).await
}

/// Stop a sandbox
///
/// It gives its reservation back, and keeps its files and its node.
#[utoipa::path(post, path = "/v1/sandboxes/{id}/stop", tag = "sandboxes",
    params(Wait, Attempts, Idempotency, Precondition), responses(Written<Sandbox>))]
async fn stop_sandbox(target: Target, write: Write) -> Answer {
    resource::act::<Sandbox>(Verb::Stop, target, write).await
}

/// Start a sandbox that is stopped or has failed
#[utoipa::path(post, path = "/v1/sandboxes/{id}/start", tag = "sandboxes",
    params(Wait, Attempts, Idempotency, Precondition), responses(Written<Sandbox>))]
async fn start_sandbox(target: Target, write: Write) -> Answer {
    resource::act::<Sandbox>(Verb::Start, target, write).await
}

/// Restart a sandbox
///
/// It keeps its files, its ports and its reservation.
#[utoipa::path(post, path = "/v1/sandboxes/{id}/restart", tag = "sandboxes",
    params(Wait, Attempts, Idempotency, Precondition), responses(Written<Sandbox>))]
async fn restart_sandbox(target: Target, write: Write) -> Answer {
    resource::act::<Sandbox>(Verb::Restart, target, write).await
}
