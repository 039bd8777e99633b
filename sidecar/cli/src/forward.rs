//! `davit ports` and `davit port-forward`.

use crate::client::Client;
use crate::container::reach;
use crate::container_args::{ForwardOptions, Subject};
use crate::gateway::{Gateway, Socket};
use crate::output;
use crate::refusal::Refusal;
use anyhow::{Context, Result};
use davit_shared::model::api::{Ending, Listener, Page, SocketMessage};
use davit_shared::model::spec::PortNumber;
use futures_util::stream::FuturesUnordered;
use futures_util::{SinkExt, StreamExt};
use std::str::FromStr;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;
use tokio_tungstenite::tungstenite::Message;

const READ_BYTES: usize = 63 * 1024;

pub async fn list(client: &Client, subject: &Subject) -> Result<()> {
    let Page::<Listener> { items, .. } = client.send(reach(subject, &["ports"], |path| client.get(path))?).await?;
    if client.json {
        return output::json(&items);
    }
    let row = |Listener { port, address, url }| [port.to_string(), address, output::or_dash(url)];
    output::table(Some(["PORT", "ADDRESS", "URL"]), items.into_iter().map(row))
}

/// `LOCAL:REMOTE`; or `PORT`, for the same at both ends; or `:REMOTE`, for any free local port.
#[derive(Clone, Copy)]
pub struct Mapping {
    local: u16,
    remote: u16,
}

impl FromStr for Mapping {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (local, remote) = text.split_once(':').unwrap_or((text, text));
        let port = |text: &str| text.parse().map(|PortNumber(port)| port);
        Ok(Self { local: if matches!(local, "" | "0") { 0 } else { port(local)? }, remote: port(remote)? })
    }
}

/// Serves until it is interrupted.
pub async fn forward(client: &Client, options: &ForwardOptions) -> Result<()> {
    let gateway = Mutex::new(Gateway::connect(client, &options.subject).await?);
    let forwarder = Forwarder { client, subject: &options.subject, gateway };
    let mut serving = FuturesUnordered::new();
    for Mapping { local, remote } in &options.ports {
        let listener = TcpListener::bind((options.address, *local)).await;
        let listener = listener.with_context(|| format!("cannot listen on {}:{local}", options.address))?;
        output::line(&format!("Forwarding {} to port {remote} of {}", listener.local_addr()?, options.subject.target))?;
        serving.push(forwarder.serve(listener, *remote));
    }
    serving.next().await.unwrap_or(Ok(()))
}

struct Forwarder<'a> {
    client: &'a Client,
    subject: &'a Subject,
    gateway: Mutex<Gateway>,
}

impl Forwarder<'_> {
    async fn serve(&self, listener: TcpListener, port: u16) -> Result<()> {
        let mut connections = FuturesUnordered::new();
        loop {
            tokio::select! {
                accepted = listener.accept() => {
                    let (stream, _) = accepted?;
                    connections.push(async move { carry(stream, self.open(port).await?).await });
                }
                Some(ended) = connections.next() => {
                    ended.unwrap_or_else(|error| output::progress(&format!("davit: port {port}: {error:#}")));
                }
            }
        }
    }

    /// A token that has expired, or whose replica has been replaced, is exchanged for a new one.
    async fn open(&self, port: u16) -> Result<Socket> {
        let (path, gateway) = (["ports", &port.to_string()], self.gateway.lock().await.clone());
        match gateway.socket(&path, &[]).await {
            Err(error) if ["unauthorized", "not_found"].iter().any(|code| Refusal::has_code(&error, code)) => {
                let renewed = Gateway::connect(self.client, self.subject).await?;
                self.gateway.lock().await.clone_from(&renewed);
                renewed.socket(&path, &[]).await
            }
            opened => opened,
        }
    }
}

/// Each way ends by itself, so a client that has sent all that it has still gets its answer.
async fn carry(mut stream: TcpStream, socket: Socket) -> Result<()> {
    stream.set_nodelay(true)?;
    // A connection that breaks off is reset, so that its client does not take a part for the whole.
    stream.set_zero_linger()?;
    let ((mut reader, mut writer), (mut to_gateway, mut from_gateway)) = (stream.split(), socket.split());
    let inward = async {
        let mut buffer = Vec::with_capacity(READ_BYTES);
        while reader.read_buf(&mut buffer).await? > 0 {
            to_gateway.send(Message::binary(std::mem::replace(&mut buffer, Vec::with_capacity(READ_BYTES)))).await?;
        }
        anyhow::Ok(to_gateway.send(Message::text(SocketMessage::End(Ending::default()).to_json())).await?)
    };
    let outward = async {
        loop {
            match from_gateway.next().await.context("the connection to the gateway was lost")?? {
                Message::Binary(bytes) => writer.write_all(&bytes).await?,
                Message::Text(text) => match serde_json::from_str(&text)? {
                    SocketMessage::Error { problem } => return Err(Refusal(problem).into()),
                    _ => return Ok(writer.shutdown().await?),
                },
                _ => {}
            }
        }
    };
    tokio::try_join!(inward, outward)?;
    rustix::net::sockopt::set_socket_linger(&stream, None)?;
    // The gateway's answer to the close says that it has read all that was sent.
    to_gateway.close().await?;
    while let Some(Ok(_)) = from_gateway.next().await {}
    Ok(())
}
