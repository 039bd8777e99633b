//! Answers a sidecar's request.

use crate::Proxy;
use davit_egress::control::{Command, MAX_MESSAGE_BYTES, Request};
use std::io;
use std::sync::Arc;
use std::time::Duration;
use subtle::ConstantTimeEq;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;

const REQUEST_DEADLINE: Duration = Duration::from_secs(30);

pub async fn serve(proxy: Arc<Proxy>, mut stream: TcpStream) -> io::Result<()> {
    let (mut reader, mut line) = (BufReader::new((&mut stream).take(MAX_MESSAGE_BYTES)), Vec::new());
    timeout(REQUEST_DEADLINE, reader.read_until(b'\n', &mut line)).await??;
    let Request { token, command } = serde_json::from_slice(&line)?;
    if token.as_bytes().ct_ne(proxy.token.as_bytes()).into() {
        return Ok(());
    }
    let answer = match command {
        Command::List => serde_json::to_string(&proxy.clients.versions()),
        Command::Change(changes) => serde_json::to_string(&proxy.clients.change(changes)),
        Command::TakeRefusals => serde_json::to_string(&proxy.clients.take_refusals()),
    };
    stream.write_all((answer? + "\n").as_bytes()).await
}
