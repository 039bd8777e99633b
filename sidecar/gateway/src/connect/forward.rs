//! `/ports/{port}`: one TCP connection to the container, over a WebSocket. Binary messages are its bytes, and a side that
//! has no more sends the text message `end`.

use super::{Admitted, OpenCall};
use axum::Extension;
use axum::extract::Path;
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::http::StatusCode;
use axum::response::Response;
use davit_edge::ApiError;
use davit_guest_protocol::{Ending, Frame, Request, Tag};
use davit_shared::model::api::SocketMessage;
use davit_shared::model::spec::{Invalid, PortNumber};
use futures_util::stream::SplitSink;
use futures_util::{SinkExt, StreamExt};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::timeout;

const MAX_MESSAGE_BYTES: usize = 1024 * 1024;
const READ_BUFFER_BYTES: usize = 16 * 1024;
/// Proxies close a WebSocket that has been silent for a minute or two.
const PING_INTERVAL: Duration = Duration::from_secs(20);

pub type Socket = Result<WebSocketUpgrade, WebSocketUpgradeRejection>;

pub fn accept(socket: Socket) -> Result<WebSocketUpgrade, ApiError> {
    let refuse = |why| ApiError::new(StatusCode::BAD_REQUEST, "not_a_websocket", format!("this is a WebSocket: {why}"));
    let socket = socket.map_err(refuse)?;
    Ok(socket.max_message_size(MAX_MESSAGE_BYTES).max_frame_size(MAX_MESSAGE_BYTES).read_buffer_size(READ_BUFFER_BYTES))
}

/// Waits for `next`, and pings the client meanwhile.
pub async fn keep_alive<T>(
    to_client: &mut SplitSink<WebSocket, Message>,
    next: impl Future<Output = T>,
) -> Result<T, axum::Error> {
    let mut next = pin!(next);
    loop {
        match timeout(PING_INTERVAL, &mut next).await {
            Ok(next) => return Ok(next),
            Err(_) => to_client.send(Message::Ping(Default::default())).await?,
        }
    }
}

pub async fn serve(
    Extension(admitted): Extension<Arc<Admitted>>,
    Path(port): Path<String>,
    socket: Socket,
) -> Result<Response, ApiError> {
    let PortNumber(port) = port.parse().map_err(|why| ApiError::bad_parameter(Invalid::at("port", why)))?;
    let (socket, mut call) = (accept(socket)?, admitted.call(Request::Dial { port }, None).await?);
    call.next().await?;
    Ok(socket.on_upgrade(move |socket| carry(socket, call)))
}

async fn carry(socket: WebSocket, mut call: OpenCall) {
    let ((mut to_client, mut from_client), to_guest) = (socket.split(), call.guest.call.sender.clone());
    let revoked = call.revoked.clone();
    let outward = async {
        loop {
            let message = match keep_alive(&mut to_client, call.next()).await? {
                Ok(Frame { tag: Tag::Data, data }) => Message::binary(data),
                Ok(_) => Message::text(SocketMessage::End(Ending::default()).to_json()),
                Err(error) => {
                    let error = SocketMessage::Error { problem: ApiError::from(error).problem() };
                    return to_client.send(Message::text(error.to_json())).await;
                }
            };
            to_client.send(message).await?;
        }
    };
    let inward = async {
        while let Some(Some(Ok(message))) = revoked.run_until_cancelled(from_client.next()).await {
            // If the guest has gone, the other way says so.
            let _ = match message {
                Message::Binary(bytes) => to_guest.send(Tag::Data, &bytes).await,
                Message::Text(_) => to_guest.end().await,
                _ => continue,
            };
        }
    };
    tokio::select! {
        biased;
        _ = outward => {}
        () = inward => {}
    }
    let _ = to_client.close().await;
}
