//! Redis over a Worker's TCP socket. A socket cannot outlive its request, so each request has its
//! own, opened when it is first needed.

use super::redis_url::RedisUrl;
use davit_shared::store::topology::{Answer, Dial, Topology};
use davit_shared::store::{Transport, Unreachable};
use futures_util::future::{Either, select};
use futures_util::lock::Mutex;
use redis::{Cmd, Parser, Value};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use worker::send::SendFuture;
use worker::{Delay, SecureTransport, Socket};

const DEADLINE: Duration = Duration::from_secs(5);

/// The URL whose `AUTH` and `SELECT` Redis last accepted. Commands sent behind a refused `AUTH` or `SELECT` still run,
/// as the default user or in database 0. So an isolate sends other commands in the same round trip only for this URL.
static ACCEPTED_URL: std::sync::Mutex<String> = std::sync::Mutex::new(String::new());

pub struct SocketTransport {
    topology: Result<Arc<Topology>, String>,
    /// The open socket, with the URL that it is connected to.
    socket: Mutex<Option<(String, Socket)>>,
}

impl SocketTransport {
    pub fn new(topology: Result<Arc<Topology>, String>) -> Self {
        Self { topology, socket: Mutex::new(None) }
    }

    pub async fn close(&self) {
        close(self.socket.lock().await.take()).await;
    }

    async fn converse(&self, url: &str, commands: &[Cmd]) -> Result<Vec<Value>, String> {
        let mut slot = self.socket.lock().await;
        close(slot.take_if(|(open_to, _)| open_to != url)).await;
        // The socket is out of its slot while in use: a socket that failed or timed out must not be used again.
        let (mut socket, mut handshake) = match slot.take() {
            Some((_, socket)) => (socket, Vec::new()),
            None => {
                let parsed: RedisUrl = url.parse().map_err(|why| format!("REDIS_URL {why}"))?;
                (open(&parsed)?, parsed.handshake)
            }
        };
        if !handshake.is_empty() && *ACCEPTED_URL.lock().expect("no holder panics") != url {
            round_trip(&mut socket, &std::mem::take(&mut handshake), &[]).await?;
            url.clone_into(&mut ACCEPTED_URL.lock().expect("no holder panics"));
        }
        let replies = round_trip(&mut socket, &handshake, commands).await?;
        *slot = Some((url.into(), socket));
        Ok(replies)
    }
}

async fn close(socket: Option<(String, Socket)>) {
    if let Some((_, mut socket)) = socket {
        // An error is ignored, since the socket ends with the request anyway.
        let _ = socket.close().await;
    }
}

#[async_trait::async_trait]
impl Dial for SocketTransport {
    async fn exchange(&self, url: &str, commands: &[Cmd], blocks_for: Option<Duration>) -> Answer {
        SendFuture::new(async {
            let deadline = Delay::from(DEADLINE + blocks_for.unwrap_or_default());
            match select(pin!(self.converse(url, commands)), pin!(deadline)).await {
                Either::Left((replies, _)) => replies.map_err(Unreachable),
                Either::Right(_) => Err(Unreachable(format!("no answer in {} s", DEADLINE.as_secs()))),
            }
        })
        .await
    }
}

#[async_trait::async_trait]
impl Transport for SocketTransport {
    async fn exchange(&self, commands: Vec<Cmd>, blocks_for: Option<Duration>) -> Answer {
        self.topology.clone().map_err(Unreachable)?.exchange(self, &commands, blocks_for).await
    }
}

fn open(url: &RedisUrl) -> Result<Socket, String> {
    let security = if url.tls { SecureTransport::On } else { SecureTransport::Off };
    Socket::builder().secure_transport(security).connect(&url.host, url.port).map_err(|error| error.to_string())
}

/// Answers with the replies to `commands`.
async fn round_trip(socket: &mut Socket, handshake: &[Cmd], commands: &[Cmd]) -> Result<Vec<Value>, String> {
    let mut request = Vec::new();
    handshake.iter().chain(commands).for_each(|command| command.write_packed_command(&mut request));
    socket.write_all(&request).await.map_err(|error| error.to_string())?;
    drop(request);
    let mut replies = read_replies(socket, handshake.len() + commands.len()).await?;
    for reply in replies.drain(..handshake.len()) {
        if let Value::ServerError(error) = reply {
            ACCEPTED_URL.lock().expect("no holder panics").clear();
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
        // Every reply ends a line, and JSON has no line ends, so a large reply is parsed about once.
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
