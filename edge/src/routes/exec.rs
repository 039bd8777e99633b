//! Commands that end with their request, in a sandbox, a replica or a step; and the sessions that they may share.

use super::resource::Answer;
use super::table::{Route, routes};
use crate::error::ApiError;
use crate::guest::{Guest, WhichReplica, WhichStep};
use crate::output::{accepts_stream, respond};
use axum::body::Body;
use axum::http::StatusCode;
use davit_guest_protocol::{Exec, Request};
use davit_shared::model::access::Scope;
use davit_shared::model::api::Output;
use davit_shared::model::spec::ExecSpec;

/// The routes that the gateway serves too.
pub fn routes() -> Vec<Route> {
    routes! { Scope::Write => [exec_in_sandbox, end_session] }
}

pub fn other_routes() -> Vec<Route> {
    let session = routes! { Scope::Write => [end_session] }.into_iter().map(Route::for_services);
    routes! { Scope::Write => [exec_in_service, exec_in_flow] }.into_iter().chain(session).collect()
}

/// Run a command in a sandbox
///
/// The command runs at most once, and is killed with its children at its time-out or when the client leaves. With
/// `Accept: text/event-stream`, the messages are `stdout` and `stderr` (each a `Piece`), then `end` or `error`.
#[utoipa::path(post, path = "/v1/sandboxes/{id}/exec", tag = "sandboxes", request_body = ExecSpec,
    params(("Idempotency-Key" = Option<String>, Header, description = "For 24 hours, a repeat gets 409 and does not run.")),
    responses((status = OK, description = "It ran, whatever its exit code",
        content((Output = "application/json"), (String = "text/event-stream")))))]
async fn exec_in_sandbox(mut guest: Guest, body: Body) -> Answer {
    let (exec, input, encoding) = ExecSpec::from_request(&guest.body(body).await?).map_err(ApiError::bad_body)?;
    let (streamed, has_input) = (accepts_stream(&guest.headers), exec.config.stdin);
    let mut call = guest.open_once(Request::Exec(Exec { streamed, ..exec })).await?;
    if has_input {
        call.send_whole(input).await?;
    }
    respond(call, encoding, streamed, None).await
}

/// Run a command in a replica
///
/// This works the same as running a command in a sandbox.
#[utoipa::path(post, path = "/v1/services/{name}/exec", tag = "services", request_body = ExecSpec,
    params(WhichReplica, ("Idempotency-Key" = Option<String>, Header, description = "As for a sandbox.")),
    responses((status = OK, description = "It ran, whatever its exit code",
        content((Output = "application/json"), (String = "text/event-stream")))))]
async fn exec_in_service(guest: Guest, body: Body) -> Answer {
    exec_in_sandbox(guest, body).await
}

/// Run a command in a step
///
/// This works the same as running a command in a sandbox.
#[utoipa::path(post, path = "/v1/flows/{id}/exec", tag = "flows", request_body = ExecSpec,
    params(WhichStep, ("Idempotency-Key" = Option<String>, Header, description = "As for a sandbox.")),
    responses((status = OK, description = "It ran, whatever its exit code",
        content((Output = "application/json"), (String = "text/event-stream")))))]
async fn exec_in_flow(guest: Guest, body: Body) -> Answer {
    exec_in_sandbox(guest, body).await
}

/// Delete a session
///
/// Its folder and variables are forgotten. What its commands left running is left alone.
#[utoipa::path(delete, path = "/v1/sandboxes/{id}/sessions/{session}", tag = "sandboxes",
    responses((status = NO_CONTENT, description = "It is gone")))]
async fn end_session(mut guest: Guest) -> Result<StatusCode, ApiError> {
    let name = guest.in_path("session")?;
    guest.ask::<()>(Request::EndSession { name }).await.map(|()| StatusCode::NO_CONTENT)
}
