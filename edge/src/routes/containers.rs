//! The logs and stats of a sandbox, a replica or a step.

use super::resource::Answer;
use super::table::{Route, routes};
use crate::auth::Session;
use crate::call::{Dialler, read};
use crate::error::ApiError;
use crate::guest::{WhichReplica, WhichStep, in_flow, in_service};
use crate::output::{accepts_stream, respond};
use crate::query::{Query, Target};
use axum::Json;
use axum::http::{HeaderMap, Uri};
use davit_shared::model::access::Scope;
use davit_shared::model::api::{Output, Stats};
use davit_shared::model::spec::{Encoding, unknown_word};
use davit_shared::store::{Call, Callee, LogQuery};
use utoipa::IntoParams;

const DEFAULT_TAIL: u32 = 1000;

pub fn routes() -> Vec<Route> {
    routes! {
        Scope::Read => [get_logs, get_stats, get_service_logs, get_service_stats, get_flow_logs, get_flow_stats],
    }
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
    respond(dialler.open(&session, &callee, &Call::Logs { query, streamed }).await?, encoding, streamed, None).await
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
    read(&dialler.open(&session, &callee, &Call::Stats).await?.next().await?.data).map(Json)
}

/// Read or follow a replica's logs
///
/// This works the same as for a sandbox. `previous` gives the logs of the last replica that the index had: of its main
/// task, or of the init task that failed. `source` says whose logs they are, as do the headers `Davit-Replica`,
/// `Davit-Revision` and `Davit-Task`.
#[utoipa::path(get, path = "/v1/services/{name}/logs", tag = "services", params(WhichReplica, LogParameters),
    responses((status = OK, description = "What the container has printed, with its secrets masked",
        content((Output = "application/json"), (String = "text/event-stream")))))]
async fn get_service_logs(session: Session, dialler: Dialler, target: Target, headers: HeaderMap, uri: Uri) -> Answer {
    let mut query = Query::of(&uri);
    logs(session, dialler, in_service(target, &mut query), &headers, query).await
}

/// Measure a replica
#[utoipa::path(get, path = "/v1/services/{name}/stats", tag = "services", params(WhichReplica),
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
