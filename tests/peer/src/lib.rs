//! The least that a Worker can do to enqueue: read the body, open a socket, and make one script call.
#![cfg(target_arch = "wasm32")]

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use worker::{Context, Env, Request, Response, Socket, event};

const ENQUEUE: &str = "return redis.call('LPUSH', KEYS[1], ARGV[1])";

#[event(fetch)]
async fn fetch(mut request: Request, env: Env, context: Context) -> worker::Result<Response> {
    let port = env.var("REDIS_PORT")?.to_string().parse().map_err(|_| "REDIS_PORT")?;
    let command = redis::cmd("EVAL").arg(ENQUEUE).arg(1).arg("jobs").arg(request.bytes().await?).get_packed_command();
    let (mut socket, mut reply) = (Socket::builder().connect("127.0.0.1", port)?, Vec::with_capacity(64));
    socket.write_all(&command).await?;
    socket.read_buf(&mut reply).await?;
    context.wait_until(async move { drop(socket.close().await) });
    if reply.starts_with(b":") { Response::from_bytes(reply) } else { Response::error("Redis refused", 500) }
}
