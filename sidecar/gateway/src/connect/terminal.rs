//! `/terminal`: a process's input and output over a WebSocket. Binary messages are bytes, and text ones are JSON.

use super::forward::{Socket, accept, keep_alive};
use super::{Admitted, OpenCall, revoked};
use axum::Extension;
use axum::extract::ws::{Message, WebSocket};
use axum::http::Uri;
use axum::response::Response;
use davit_edge::{ApiError, Query};
use davit_guest_protocol::channel::Sender;
use davit_guest_protocol::{Frame, Position, Process, ProcessConfig, Request, Tag, TerminalSize};
use davit_shared::model::api::SocketMessage;
use davit_shared::model::spec::{Invalid, check_terminal_size};
use davit_shared::store::CallError;
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use std::sync::Arc;

const DEFAULT_SIZE: TerminalSize = TerminalSize { cols: 80, rows: 24 };

/// With `?process=`, attaches to that process from `?offset=`. Otherwise starts the user's shell.
pub async fn serve(
    Extension(admitted): Extension<Arc<Admitted>>,
    uri: Uri,
    socket: Socket,
) -> Result<Response, ApiError> {
    let mut query = Query::of(&uri);
    let (process, offset) = (query.take::<String>("process"), query.take("offset"));
    let (cols, rows) = (query.take("cols"), query.take("rows"));
    let size = TerminalSize { cols: cols.unwrap_or(DEFAULT_SIZE.cols), rows: rows.unwrap_or(DEFAULT_SIZE.rows) };
    check_terminal_size("", size, &mut query.invalid);
    query.invalid.require(process.is_some() || offset.is_none(), "offset", "needs `process`");
    query.finish()?;
    let (socket, offset) = (accept(socket)?, offset.unwrap_or(0));
    let id = match process {
        Some(id) => id,
        None => start_shell(&admitted, size).await?,
    };
    let mut call = admitted.call(Request::Output { id: id.clone(), offset, follow: true }, None).await?;
    call.next().await?;
    if cols.or(rows).is_some() {
        call.guest.call.send(&Frame::json(Tag::Resize, &size)).await?;
    }
    Ok(socket.on_upgrade(move |socket| carry(socket, call, SocketMessage::Attached { process: id, offset })))
}

async fn start_shell(admitted: &Admitted, size: TerminalSize) -> Result<String, ApiError> {
    let config = ProcessConfig { tty: Some(size), ..ProcessConfig::default() };
    let OpenCall { guest, .. } = admitted.call(Request::Start { id: None, config }, None).await?;
    Ok(guest.call.answer::<Process>(guest.runtime.as_deref(), &guest.container).await?.id)
}

async fn carry(socket: WebSocket, mut call: OpenCall, first: SocketMessage) {
    let ((mut to_client, from_client), to_guest) = (socket.split(), call.guest.call.sender.clone());
    let key_revoked = call.revoked.clone();
    let last = tokio::select! {
        // Output may be held up by a client that does not read, so input must not wait for it to notice this.
        () = key_revoked.cancelled() => Some(SocketMessage::Error { problem: ApiError::from(revoked()).problem() }),
        last = send_output(&mut to_client, &mut call, first) => last.ok(),
        refusal = take_input(from_client, to_guest) => refusal.map(|error| SocketMessage::Error { problem: error.problem() }),
    };
    if let Some(last) = last {
        let _ = to_client.send(Message::text(last.to_json())).await;
        let _ = to_client.close().await;
    }
}

/// Returns the last message, which is left to the caller.
async fn send_output(
    to_client: &mut SplitSink<WebSocket, Message>,
    call: &mut OpenCall,
    first: SocketMessage,
) -> Result<SocketMessage, axum::Error> {
    let failed = |error: CallError| Ok(SocketMessage::Error { problem: ApiError::from(error).problem() });
    to_client.send(Message::text(first.to_json())).await?;
    loop {
        let frame = match keep_alive(to_client, call.next()).await? {
            Ok(frame) => frame,
            Err(error) => return failed(error),
        };
        let message = match frame.tag {
            Tag::Stdout | Tag::Stderr => Message::binary(frame.data),
            Tag::Gap => Message::text(SocketMessage::Gap(frame.parse::<Position>().unwrap_or_default()).to_json()),
            Tag::End => return Ok(SocketMessage::End(frame.parse().unwrap_or_default())),
            _ => continue,
        };
        to_client.send(message).await?;
    }
}

/// Returns when the client has left, or with what was wrong with a message of its.
async fn take_input(mut from_client: SplitStream<WebSocket>, to_guest: Sender) -> Option<ApiError> {
    loop {
        // If the guest has gone, the output says so.
        let _ = match from_client.next().await?.ok()? {
            Message::Binary(bytes) => to_guest.send(Tag::Data, &bytes).await,
            Message::Text(text) => match read_size(&text) {
                Ok(size) => to_guest.send_json(Tag::Resize, &size).await,
                Err(invalid) => return Some(ApiError::bad_body(invalid)),
            },
            _ => continue,
        };
    }
}

fn read_size(text: &str) -> Result<TerminalSize, Invalid> {
    let Ok(SocketMessage::Resize { cols, rows }) = serde_json::from_str(text) else {
        let why = r#"a text message must be {"type": "resize", "cols", "rows"}; send keys as binary messages"#;
        return Err(Invalid::at("type", why));
    };
    let (size, mut invalid) = (TerminalSize { cols, rows }, Invalid::default());
    check_terminal_size("", size, &mut invalid);
    invalid.or(size)
}
