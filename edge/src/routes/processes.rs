//! The processes that outlive their clients.

use super::resource::Answer;
use super::table::{Route, routes};
use crate::error::ApiError;
use crate::guest::Guest;
use crate::output::{accepts_stream, respond};
use axum::Json;
use axum::body::Body;
use axum::http::StatusCode;
use davit_guest_protocol::Request;
use davit_shared::model::access::Scope;
use davit_shared::model::api::{Output, Page, Process, TerminalSize};
use davit_shared::model::spec::{Encoding, InputSpec, ProcessSpec, SignalSpec, terminal_size};
use sha2::{Digest, Sha256};
use utoipa::IntoParams;

type Described = Result<Json<Process>, ApiError>;

pub fn routes() -> Vec<Route> {
    routes! {
        // Reading needs `write` too, since a command and its output may hold a secret.
        Scope::Write => [
            start_process, list_processes, get_process, delete_process, get_process_output, write_to_process,
            signal_process, resize_process,
        ],
    }
}

/// Start a process
///
/// The process runs until it ends, whether or not a client is connected.
#[utoipa::path(post, path = "/v1/sandboxes/{id}/processes", tag = "sandboxes", request_body = ProcessSpec,
    params(("Idempotency-Key" = Option<String>, Header, description = "A repeat gets the same process, for as long as that is listed.")),
    responses((status = CREATED, description = "It has started", body = Process)))]
async fn start_process(mut guest: Guest, body: Body) -> Result<(StatusCode, Json<Process>), ApiError> {
    let body = guest.body(body).await?;
    let config = ProcessSpec::from_request(&body).map_err(ApiError::bad_body)?;
    let digest =
        guest.idempotency_key.as_ref().map(|key| Sha256::new().chain_update(key).chain_update(&body).finalize());
    let id = digest.map(|digest| format!("proc_{}", hex::encode(&digest[..8])));
    Ok((StatusCode::CREATED, Json(guest.ask(Request::Start { id, config }).await?)))
}

/// List the processes
#[utoipa::path(get, path = "/v1/sandboxes/{id}/processes", tag = "sandboxes",
    responses((status = OK, description = "Those that are running, and the last 128 to end; newest first", body = Page<Process>)))]
async fn list_processes(guest: Guest) -> Result<Json<Page<Process>>, ApiError> {
    Ok(Json(Page { items: guest.ask(Request::ListProcesses).await?, next_cursor: None }))
}

/// Read a process
#[utoipa::path(get, path = "/v1/sandboxes/{id}/processes/{process}", tag = "sandboxes",
    responses((status = OK, description = "The process", body = Process)))]
async fn get_process(mut guest: Guest) -> Described {
    let id = guest.in_path("process")?;
    guest.ask(Request::GetProcess { id }).await.map(Json)
}

/// Kill a process, and forget it
///
/// Its children are killed too. To keep its output and its exit code, send it a signal instead.
#[utoipa::path(delete, path = "/v1/sandboxes/{id}/processes/{process}", tag = "sandboxes",
    responses((status = OK, description = "The process, as it ended", body = Process)))]
async fn delete_process(mut guest: Guest) -> Described {
    let id = guest.in_path("process")?;
    guest.ask(Request::DeleteProcess { id }).await.map(Json)
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
struct OutputParameters {
    /// Where to begin, in bytes of stdout and stderr together; 0 by default. Each answer and each piece has the next.
    offset: Option<u64>,
    /// Streams until the process ends. It is the default with `Accept: text/event-stream`.
    follow: Option<bool>,
    /// How the output is encoded: `utf8` or `base64`.
    #[param(value_type = Option<String>)]
    encoding: Option<Encoding>,
}

/// Read or follow a process's output
///
/// The last 1 MiB is kept. In a stream, the messages are `stdout` and `stderr` (each a `Piece`), `gap` (a `Position`)
/// where output is missing, and then `end` or `error`.
#[utoipa::path(get, path = "/v1/sandboxes/{id}/processes/{process}/output", tag = "sandboxes", params(OutputParameters),
    responses((status = OK, description = "What it has printed. There is an `exit_code` once that is all",
        content((Output = "application/json"), (String = "text/event-stream")))))]
async fn get_process_output(mut guest: Guest) -> Answer {
    let (id, query) = (guest.in_path("process")?, &mut guest.query);
    let OutputParameters { offset, follow, encoding } = OutputParameters {
        offset: query.take("offset"),
        follow: query.take("follow"),
        encoding: query.take("encoding"),
    };
    // A browser's EventSource sends this header when it connects again.
    let resumed = guest.headers.get("last-event-id").and_then(|id| id.to_str().ok()?.parse().ok());
    let (offset, wants_stream) = (resumed.or(offset).unwrap_or(0), accepts_stream(&guest.headers));
    let follow = follow.unwrap_or(wants_stream);
    let call = guest.open(Request::Output { id, offset, follow }).await?;
    respond(call, encoding.unwrap_or_default(), follow || wants_stream, Some(offset)).await
}

/// Write to a process's input
#[utoipa::path(post, path = "/v1/sandboxes/{id}/processes/{process}/input", tag = "sandboxes", request_body = InputSpec,
    params(("Idempotency-Key" = Option<String>, Header, description = "For 24 hours, a repeat gets 409 and writes nothing.")),
    responses((status = OK, description = "The process has it all to read", body = Process)))]
async fn write_to_process(mut guest: Guest, body: Body) -> Described {
    let (input, close) = InputSpec::from_request(&guest.body(body).await?).map_err(ApiError::bad_body)?;
    let id = guest.in_path("process")?;
    let mut call = guest.open_once(Request::Input { id, close }).await?;
    call.send_whole(input).await?;
    call.answer().await.map(Json)
}

/// Signal a process
///
/// The signal goes to the process's whole group, so it reaches a program that runs behind `sh -c`.
#[utoipa::path(post, path = "/v1/sandboxes/{id}/processes/{process}/signal", tag = "sandboxes", request_body = SignalSpec,
    params(("Idempotency-Key" = Option<String>, Header, description = "For 24 hours, a repeat gets 409 and sends nothing.")),
    responses((status = OK, description = "The signal has been sent", body = Process)))]
async fn signal_process(mut guest: Guest, body: Body) -> Described {
    let signal = SignalSpec::from_request(&guest.body(body).await?).map_err(ApiError::bad_body)?;
    let id = guest.in_path("process")?;
    guest.open_once(Request::Signal { id, signal }).await?.answer().await.map(Json)
}

/// Resize a process's terminal
#[utoipa::path(post, path = "/v1/sandboxes/{id}/processes/{process}/resize", tag = "sandboxes", request_body = TerminalSize,
    responses((status = OK, description = "It has the new size", body = Process)))]
async fn resize_process(mut guest: Guest, body: Body) -> Described {
    let size = terminal_size(&guest.body(body).await?).map_err(ApiError::bad_body)?;
    let id = guest.in_path("process")?;
    guest.ask(Request::Resize { id, size }).await.map(Json)
}
