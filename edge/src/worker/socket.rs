//! Redis over a Worker's TCP socket. A socket cannot outlive its request, so each request has its
//! own, opened when it is first needed.

use super::redis_url::RedisUrl;
use davit_shared::store::{Transport, Unreachable};
use futures_util::future::{Either, select};
use futures_util::lock::Mutex;
use redis::{Cmd, Parser, Value};
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use worker::send::SendFuture;
use worker::{Delay, SecureTransport, Socket};

const DEADLINE: Duration = Duration::from_secs(5);

/// Commands sent behind a refused `AUTH` or `SELECT` still run, as the default user or in database 0.
/// So an isolate sends them in the same round trip only once it has seen its greeting accepted.
static GREETING_ACCEPTED: AtomicBool = AtomicBool::new(false);

pub struct SocketTransport {
    url: Result<RedisUrl, String>,
    socket: Mutex<Option<Socket>>,
}

impl SocketTransport {
    pub fn new(url: Result<RedisUrl, String>) -> Self {
        Self { url, socket: Mutex::new(None) }
    }

    pub async fn close(&self) {
        if let Some(mut socket) = self.socket.lock().await.take() {
            // The answer is already made, and the socket ends with the request anyway.
            let _ = socket.close().await;
        }
    }

    async fn converse(&self, commands: Vec<Cmd>) -> Result<Vec<Value>, String> {
        let url = self.url.as_ref()?;
        let mut slot = self.socket.lock().await;
        // Out of its slot while in use: a socket that failed or timed out must not be used again.
        let (mut socket, mut greeting) = match slot.take() {
            Some(socket) => (socket, &[][..]),
            None => (open(url)?, &url.greeting[..]),
        };
        if !greeting.is_empty() && !GREETING_ACCEPTED.load(Ordering::Relaxed) {
            round_trip(&mut socket, std::mem::take(&mut greeting), &[]).await?;
        }
        let replies = round_trip(&mut socket, greeting, &commands).await?;
        *slot = Some(socket);
        Ok(replies)
    }
}

#[async_trait::async_trait]
impl Transport for SocketTransport {
    async fn exchange(&self, commands: Vec<Cmd>, blocks_for: Option<Duration>) -> Result<Vec<Value>, Unreachable> {
        SendFuture::new(async {
            let deadline = Delay::from(DEADLINE + blocks_for.unwrap_or_default());
            match select(pin!(self.converse(commands)), pin!(deadline)).await {
                Either::Left((replies, _)) => replies.map_err(Unreachable),
                Either::Right(_) => Err(Unreachable(format!("no answer in {} s", DEADLINE.as_secs()))),
            }
        })
        .await
    }
}

fn open(url: &RedisUrl) -> Result<Socket, String> {
    let security = if url.tls { SecureTransport::On } else { SecureTransport::Off };
    Socket::builder().secure_transport(security).connect(&url.host, url.port).map_err(|error| error.to_string())
}

/// Answers with the replies to `commands`.
async fn round_trip(socket: &mut Socket, greeting: &[Cmd], commands: &[Cmd]) -> Result<Vec<Value>, String> {
    let request: Vec<u8> = greeting.iter().chain(commands).flat_map(Cmd::get_packed_command).collect();
    socket.write_all(&request).await.map_err(|error| error.to_string())?;
    let mut replies = read_replies(socket, greeting.len() + commands.len()).await?;
    for reply in replies.drain(..greeting.len()) {
        GREETING_ACCEPTED.store(!matches!(reply, Value::ServerError(_)), Ordering::Relaxed);
        if let Value::ServerError(error) = reply {
            return Err(format!("it refused REDIS_URL: {} {}", error.code(), error.details().unwrap_or_default()));
        }
    }
    Ok(replies)
}

async fn read_replies(socket: &mut Socket, count: usize) -> Result<Vec<Value>, String> {
    let mut received = Vec::with_capacity(16 * 1024);
    loop {
        if socket.read_buf(&mut received).await.map_err(|error| error.to_string())? == 0 {
            return Err("it closed the connection".into());
        }
        // Every reply ends a line, and JSON has no line ends, so a large one is parsed about once.
        if !received.ends_with(b"\r\n") {
            continue;
        }
        let (mut parser, mut unread) = (Parser::new(), &received[..]);
        match (0..count).map(|_| parser.parse_value(&mut unread)).collect() {
            Ok(replies) => return Ok(replies),
            Err::<_, redis::RedisError>(error) if error.is_io_error() => {}
            Err(_) => return Err("what answered does not speak Redis's protocol".into()),
        }
    }
}
