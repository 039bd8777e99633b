//! Reaching into the container of a sandbox, a replica or a step: exec, logs and stats.

use super::resource::Answer;
use super::table::{Route, routes};
use crate::auth::Session;
use crate::call::Dialler;
use crate::error::ApiError;
use crate::output::{accepts_stream, respond};
use crate::query::{Query, Target};
use crate::write::Write;
use axum::Json;
use axum::http::{HeaderMap, Uri};
use davit_shared::model::access::Scope;
use davit_shared::model::api::{Output, Stats};
use davit_shared::model::spec::{Encoding, ExecSpec, Name, StepId, unknown_word};
use davit_shared::model::vocabulary::Kind;
use davit_shared::store::{Call, Callee, Frame, LogQuery, Tag};
use utoipa::IntoParams;

const DEFAULT_TAIL: u32 = 1000;

pub fn routes() -> Vec<Route> {
    routes! {
        Scope::Read => [get_logs, get_stats, get_service_logs, get_service_stats, get_flow_logs, get_flow_stats],
        Scope::Write => [exec_in_sandbox, exec_in_service, exec_in_flow],
    }
}

/// Run a command in a sandbox
///
/// The command runs at most once, and is killed with its children at its time-out or when the client leaves. With
/// `Accept: text/event-stream`, the messages are `stdout` and `stderr` (each a `Piece`), then `end` or `error`.
#[utoipa::path(post, path = "/v1/sandboxes/{id}/exec", tag = "sandboxes", request_body = ExecSpec,
    params(("Idempotency-Key" = Option<String>, Header, description = "For 24 hours, a repeat gets 409 and does not run.")),
    responses((status = OK, description = "It ran, whatever its exit code",
        content((Output = "application/json"), (String = "text/event-stream")))))]
async fn exec_in_sandbox(dialler: Dialler, Target(target): Target, headers: HeaderMap, write: Write) -> Answer {
    exec(dialler, Callee::sandbox(target), &headers, write).await
}

async fn exec(dialler: Dialler, callee: Callee, headers: &HeaderMap, write: Write) -> Answer {
    let (exec, input, encoding) = ExecSpec::from_request(&write.body).map_err(ApiError::bad_body)?;
    let ((session, once), streamed) = (write.without_job()?, accepts_stream(headers));
    let has_input = !input.is_empty();
    let mut call =
        dialler.open_once(&session, &callee, &Call::Exec { exec, has_input, streamed }, once.as_deref()).await?;
    if has_input {
        call.send(&[Frame { tag: Tag::Data, data: input }, Frame::json(Tag::End, &())]).await?;
    }
    respond(call, encoding, streamed).await
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
struct LogParameters {
    /// How many lines from the end, of both streams together, or `all`; 1000 by default.
    tail: Option<String>,
    /// The stream to read, `stdout` or `stderr`; both by default.
    stream: Option<String>,
    /// Streams until the container stops.
    follow: Option<bool>,
    /// Gives the last lines of the container that was last removed, in place of the present container's logs.
    previous: Option<bool>,
    /// How the output is encoded: `utf8` or `base64`.
    #[param(value_type = Option<String>)]
    encoding: Option<Encoding>,
}

fn read_log_query(mut query: Query) -> Result<(LogQuery, Encoding), ApiError> {
    let LogParameters { tail, stream, follow, previous, encoding } = LogParameters {
        tail: query.take("tail"),
        stream: query.take("stream"),
        follow: query.take("follow"),
        previous: query.take("previous"),
        encoding: query.take("encoding"),
    };
    let tail = match tail.as_deref() {
        None => Some(DEFAULT_TAIL),
        Some("all") => None,
        Some(lines) => {
            lines.parse().map_err(|_| query.invalid.note("tail", "must be a number of lines, or `all`")).ok()
        }
    };
    let wants = |name| stream.as_deref().is_none_or(|stream| stream == name);
    if let Some(other) = stream.as_deref().filter(|_| !wants("stdout") && !wants("stderr")) {
        query.invalid.note("stream", unknown_word("stream", other, &["stdout", "stderr"]));
    }
    query.finish()?;
    let (follow, previous) = (follow.unwrap_or(false), previous.unwrap_or(false));
    Ok((
        LogQuery { tail, stdout: wants("stdout"), stderr: wants("stderr"), follow, previous },
        encoding.unwrap_or_default(),
    ))
}

/// Read or follow a sandbox's logs
///
/// With `follow` or `Accept: text/event-stream`, the messages are the same as for an exec. Once the sandbox's container
/// is gone, the last 100 lines remain.
#[utoipa::path(get, path = "/v1/sandboxes/{id}/logs", tag = "sandboxes", params(LogParameters),
    responses((status = OK, description = "What the container has printed, with its secrets masked",
        content((Output = "application/json"), (String = "text/event-stream")))))]
async fn get_logs(session: Session, dialler: Dialler, Target(target): Target, headers: HeaderMap, uri: Uri) -> Answer {
    logs(session, dialler, Callee::sandbox(target), &headers, Query::of(&uri)).await
}

async fn logs(session: Session, dialler: Dialler, callee: Callee, headers: &HeaderMap, query: Query) -> Answer {
    let (query, encoding) = read_log_query(query)?;
    let streamed = query.follow || accepts_stream(headers);
    respond(dialler.open(&session, &callee, &Call::Logs { query, streamed }).await?, encoding, streamed).await
}

/// Measure a sandbox
///
/// The request takes a second or two, since CPU use is measured over time.
#[utoipa::path(get, path = "/v1/sandboxes/{id}/stats", tag = "sandboxes",
    responses((status = OK, description = "What it uses now", body = Stats)))]
async fn get_stats(
    session: Session,
    dialler: Dialler,
    Target(target): Target,
    uri: Uri,
) -> Result<Json<Stats>, ApiError> {
    stats(session, dialler, Callee::sandbox(target), Query::of(&uri)).await
}

async fn stats(session: Session, dialler: Dialler, callee: Callee, query: Query) -> Result<Json<Stats>, ApiError> {
    query.finish()?;
    Ok(Json(dialler.open(&session, &callee, &Call::Stats).await?.next().await?.parse()?))
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
struct Which {
    /// The replica's index; by default the lowest that is serving.
    replica: Option<u32>,
    /// The task's name; by default the main task.
    task: Option<Name>,
    /// Only a replica of this revision. During a deploy an index may have two replicas, and by default the one that
    /// serves is chosen.
    revision: Option<u64>,
}

fn in_service(Target(target): Target, query: &mut Query) -> Callee {
    let Which { replica, task, revision } =
        Which { replica: query.take("replica"), task: query.take("task"), revision: query.take("revision") };
    Callee { kind: Kind::Service, target, replica, task: task.map(|task| task.to_string()), revision }
}

/// Run a command in a replica
///
/// This works the same as running a command in a sandbox.
#[utoipa::path(post, path = "/v1/services/{name}/exec", tag = "services", request_body = ExecSpec,
    params(Which, ("Idempotency-Key" = Option<String>, Header, description = "As for a sandbox.")),
    responses((status = OK, description = "It ran, whatever its exit code",
        content((Output = "application/json"), (String = "text/event-stream")))))]
async fn exec_in_service(dialler: Dialler, target: Target, headers: HeaderMap, mut write: Write) -> Answer {
    exec(dialler, in_service(target, &mut write.query), &headers, write).await
}

/// Read or follow a replica's logs
///
/// This works the same as for a sandbox. `previous` gives the logs of the last replica that the index had: of its main
/// task, or of the init task that failed. `source` says whose logs they are, as do the headers `Davit-Replica`,
/// `Davit-Revision` and `Davit-Task`.
#[utoipa::path(get, path = "/v1/services/{name}/logs", tag = "services", params(Which, LogParameters),
    responses((status = OK, description = "What the container has printed, with its secrets masked",
        content((Output = "application/json"), (String = "text/event-stream")))))]
async fn get_service_logs(session: Session, dialler: Dialler, target: Target, headers: HeaderMap, uri: Uri) -> Answer {
    let mut query = Query::of(&uri);
    logs(session, dialler, in_service(target, &mut query), &headers, query).await
}

/// Measure a replica
#[utoipa::path(get, path = "/v1/services/{name}/stats", tag = "services", params(Which),
    responses((status = OK, description = "What one of its tasks uses now", body = Stats)))]
async fn get_service_stats(
    session: Session,
    dialler: Dialler,
    target: Target,
    uri: Uri,
) -> Result<Json<Stats>, ApiError> {
    let mut query = Query::of(&uri);
    stats(session, dialler, in_service(target, &mut query), query).await
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
struct WhichStep {
    /// The step's id. It is required, unless the flow has only one step.
    step: Option<StepId>,
}

fn in_flow(Target(target): Target, query: &mut Query) -> Callee {
    let WhichStep { step } = WhichStep { step: query.take("step") };
    Callee { kind: Kind::Flow, target, replica: None, task: step.map(|step| step.to_string()), revision: None }
}

/// Run a command in a step
///
/// This works the same as running a command in a sandbox.
#[utoipa::path(post, path = "/v1/flows/{id}/exec", tag = "flows", request_body = ExecSpec,
    params(WhichStep, ("Idempotency-Key" = Option<String>, Header, description = "As for a sandbox.")),
    responses((status = OK, description = "It ran, whatever its exit code",
        content((Output = "application/json"), (String = "text/event-stream")))))]
async fn exec_in_flow(dialler: Dialler, target: Target, headers: HeaderMap, mut write: Write) -> Answer {
    exec(dialler, in_flow(target, &mut write.query), &headers, write).await
}

/// Read or follow a step's logs
///
/// This works the same as for a sandbox. Once the flow has ended, the last 100 lines remain. `previous` gives the logs
/// of the step's last run that has ended.
#[utoipa::path(get, path = "/v1/flows/{id}/logs", tag = "flows", params(WhichStep, LogParameters),
    responses((status = OK, description = "What the container has printed, with its secrets masked",
        content((Output = "application/json"), (String = "text/event-stream")))))]
async fn get_flow_logs(session: Session, dialler: Dialler, target: Target, headers: HeaderMap, uri: Uri) -> Answer {
    let mut query = Query::of(&uri);
    logs(session, dialler, in_flow(target, &mut query), &headers, query).await
}

/// Measure a step
#[utoipa::path(get, path = "/v1/flows/{id}/stats", tag = "flows", params(WhichStep),
    responses((status = OK, description = "What it uses now", body = Stats)))]
async fn get_flow_stats(session: Session, dialler: Dialler, target: Target, uri: Uri) -> Result<Json<Stats>, ApiError> {
    let mut query = Query::of(&uri);
    stats(session, dialler, in_flow(target, &mut query), query).await
}
