//! Gives bollard its connections: channels of a node's one SSH session, or the local socket.

use super::DockerNode;
use crate::node::link::Link;
use crate::node::ssh::Session;
use crate::node::{Fault, FaultKind, Stream};
use bollard::{API_DEFAULT_VERSION, BollardRequest, Docker};
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::{TokioExecutor, TokioIo};
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

const DEFAULT_DOCKER_HOST: &str = "unix:///var/run/docker.sock";
/// Longer than any call's own deadline, which is the one that counts.
const BOLLARD_TIMEOUT: Duration = Duration::from_secs(3600);
/// Opening a channel costs a round trip, so some are kept.
const IDLE_CHANNELS: usize = 16;

impl DockerNode {
    pub async fn over_ssh(session: Arc<Session>) -> Result<Self, Fault> {
        let opener = session.clone();
        let connector = tower::service_fn(move |_| {
            let session = opener.clone();
            Box::pin(async move { session.open_docker_socket().await.map(|stream| Channel(TokioIo::new(stream))) })
        });
        let client = Client::builder(TokioExecutor::new()).pool_max_idle_per_host(IDLE_CHANNELS).build(connector);
        let transport = move |request: BollardRequest| {
            let response = client.request(request);
            async move { Ok(response.await?) }
        };
        let seconds = BOLLARD_TIMEOUT.as_secs();
        let docker =
            Docker::connect_with_custom_transport(transport, Some("http://docker"), seconds, API_DEFAULT_VERSION)?;
        Ok(Self { docker: docker.negotiate_version().await?, link: Link::Ssh(session), firewall: Default::default() })
    }

    /// `host` is in the form of `DOCKER_HOST`.
    pub async fn local(host: Option<&str>) -> Result<Self, Fault> {
        let host = host.unwrap_or(DEFAULT_DOCKER_HOST);
        let connect =
            async { Docker::connect_with_host(host)?.with_timeout(BOLLARD_TIMEOUT).negotiate_version().await };
        let docker = connect.await.map_err(|error| {
            let cause = Fault::from(error);
            Fault::new(FaultKind::Unreachable, format!("{cause}. Start Docker at {host}, or set DOCKER_HOST"))
        })?;
        Ok(Self { docker, link: Link::Local, firewall: Default::default() })
    }
}

/// hyper's pool takes only streams that implement its own `Connection`.
struct Channel(TokioIo<Box<dyn Stream>>);

impl Connection for Channel {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

impl Read for Channel {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: ReadBufCursor<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buf)
    }
}

impl Write for Channel {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
