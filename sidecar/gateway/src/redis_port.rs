//! TLS in front of Redis, for the Worker. Redis then needs no certificate of its own, and no restart for a renewal.

use crate::{Gateway, listen, proxy};
use anyhow::{Context, Result, ensure};
use davit_redis::RedisLink;
use davit_runtime::Stream;
use davit_ssh::set_socket_options;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

const LOGIN_DEADLINE: Duration = Duration::from_secs(10);
const MAX_LOGIN_BYTES: usize = 4096;
const NEEDS_LOGIN: &[u8] = b"-NOAUTH Authentication required.\r\n";

/// Reads until the client has sent a whole command. `None` unless that is a login.
async fn read_login(client: &mut impl Stream) -> Option<Vec<u8>> {
    let mut sent = Vec::new();
    loop {
        let room = MAX_LOGIN_BYTES - sent.len();
        (&mut *client).take(room as u64).read_buf(&mut sent).await.ok().filter(|length| *length > 0)?;
        if let Ok(command) = redis::parse_redis_value(&sent) {
            let name: String = redis::from_redis_value_ref(command.as_sequence()?.first()?).ok()?;
            return ["AUTH", "HELLO"].contains(&name.to_ascii_uppercase().as_str()).then_some(sent);
        }
    }
}

/// Connects to the primary, unless it would obey a client that has not logged in. Redis sees this machine's address in place
/// of the client's, so its protected mode keeps nobody out.
async fn connect(redis: &RedisLink) -> Result<TcpStream> {
    let url = url::Url::parse(&redis.topology.primary(redis).await?).ok().filter(|url| url.scheme() == "redis");
    let url = url.context("REDIS_URL must begin redis://, since what is passed on is not encrypted again")?;
    let address = format!("{}:{}", url.host_str().unwrap_or_default(), url.port().unwrap_or(6379));
    let mut stream = TcpStream::connect(address).await?;
    set_socket_options(&stream)?;
    stream.write_all(b"PING\r\n").await?;
    let mut answer = [0; 2 * NEEDS_LOGIN.len()];
    let length = stream.read(&mut answer).await?;
    let answer = &answer[..length];
    ensure!(!answer.starts_with(b"+PONG"), "Redis asks for no password; turn its user `default` off");
    ensure!(answer == NEEDS_LOGIN, "Redis answered `{}`", answer.trim_ascii().escape_ascii());
    Ok(stream)
}

/// Gives the connection to Redis if the client has logged in. Redis takes only so many clients, so a stranger never holds
/// one for longer than Redis takes to refuse it.
async fn log_in(client: &mut impl Stream, redis: &RedisLink) -> Result<Option<TcpStream>> {
    let Some(login) = read_login(client).await else {
        let _ = client.write_all(NEEDS_LOGIN).await;
        return Ok(None);
    };
    let (mut server, mut answer) = (connect(redis).await?, Vec::with_capacity(MAX_LOGIN_BYTES));
    server.write_all(&login).await?;
    server.read_buf(&mut answer).await?;
    let server = answer.first().is_some_and(|kind| *kind != b'-').then_some(server);
    let _ = client.write_all(&answer).await;
    Ok(server)
}

pub async fn serve(gateway: &Arc<Gateway>, listener: TcpListener, redis: &RedisLink) {
    let serve = |stream, _| {
        let (gateway, redis) = (gateway.clone(), redis.clone());
        async move {
            let Some(mut client) = listen::handshake(&gateway, stream, &[]).await else { return };
            match timeout(LOGIN_DEADLINE, log_in(&mut client, &redis)).await {
                Ok(Ok(Some(mut server))) => drop(proxy::splice(&mut client, &mut server, None).await),
                Ok(Ok(None)) => drop(timeout(LOGIN_DEADLINE, linger(&mut client)).await),
                Ok(Err(error)) => tracing::error!(error = format!("{error:#}"), "cannot pass a connection on to Redis"),
                Err(_) => {}
            }
        }
    };
    listen::accept(gateway, listener, serve).await;
}

/// Closing a socket with unread bytes resets it, and the client would lose the reason for its refusal.
async fn linger(client: &mut impl Stream) -> std::io::Result<u64> {
    client.shutdown().await?;
    tokio::io::copy(client, &mut tokio::io::sink()).await
}
