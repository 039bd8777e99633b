//! Gives bollard its connections: channels of a node's one SSH session, or the local socket.

mod context;

use crate::DockerNode;
use crate::fault::of_docker;
use bollard::{API_DEFAULT_VERSION, BollardRequest, Docker};
use davit_runtime::{Fault, FaultKind, Stream};
use davit_shared::model::trace::CHILD_TARGET;
use davit_ssh::{Link, Session};
use http_body_util::{BodyExt, Empty};
use hyper::body::Bytes;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::{TokioExecutor, TokioIo};
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;
use tokio::net::{TcpStream, UnixStream};
use tokio_util::task::AbortOnDropHandle;

/// bollard's time-out is longer than any call's own deadline, which is the limit that counts.
const BOLLARD_TIMEOUT: Duration = Duration::from_secs(24 * 3600);
/// Opening an SSH channel costs a round trip, so some idle channels are kept.
const IDLE_CHANNELS: usize = 16;

impl DockerNode {
    fn new(docker: Docker, link: Link, host: Option<String>) -> Self {
        Self {
            docker,
            link,
            host,
            firewall: Default::default(),
            resolvers: Default::default(),
            proxy: Default::default(),
            has_checked_proxy: Default::default(),
            monitor_start: Default::default(),
            has_checked_monitor: Default::default(),
            docker_root: Default::default(),
            has_quotas: Default::default(),
            resolved: Default::default(),
            open_files: Default::default(),
            arch: Default::default(),
            has_overlays: Default::default(),
            idle_archiver: Default::default(),
        }
    }

    pub async fn over_ssh(session: Arc<Session>) -> Result<Self, Fault> {
        let opener = session.clone();
        let connector = tower::service_fn(move |_| {
            let session = opener.clone();
            Box::pin(async move { session.open_docker_socket().await.map(|stream| Channel(TokioIo::new(stream))) })
        });
        let client = Client::builder(TokioExecutor::new()).pool_max_idle_per_host(IDLE_CHANNELS).build(connector);
        let transport = move |request: BollardRequest| {
            let (span, response) = (span_of(&request), client.request(request));
            async move {
                let response = response.await?;
                span.record("http.response.status_code", i64::from(response.status().as_u16()));
                Ok(response)
            }
        };
        let seconds = BOLLARD_TIMEOUT.as_secs();
        let docker =
            Docker::connect_with_custom_transport(transport, Some("http://docker"), seconds, API_DEFAULT_VERSION)
                .map_err(of_docker)?;
        Ok(Self::new(docker.negotiate_version().await.map_err(of_docker)?, Link::Ssh(session), None))
    }

    /// `host` is in the form of `DOCKER_HOST`. Without it, the current Docker context says where the engine is.
    pub async fn local(host: Option<&str>) -> Result<Self, Fault> {
        let host = match host {
            Some(host) => host,
            None => context::host().map_err(|why| {
                let advice = "Set DOCKER_CONTEXT to another, or set DOCKER_HOST";
                Fault::new(FaultKind::Unreachable, format!("{why:#}. {advice}"))
            })?,
        };
        let connect =
            async { Docker::connect_with_host(host)?.with_timeout(BOLLARD_TIMEOUT).negotiate_version().await };
        let docker = connect.await.map_err(|error| {
            let cause = of_docker(error);
            Fault::new(FaultKind::Unreachable, format!("{cause}. Start Docker at {host}, or set DOCKER_HOST"))
        })?;
        Ok(Self::new(docker, Link::Local, Some(host.into())))
    }

    /// Sends a `GET` without bollard, for an answer that bollard would misread.
    pub(super) async fn get_raw(&self, path: &str) -> anyhow::Result<Bytes> {
        let socket: Box<dyn Stream> = match (&self.link, self.host.as_deref().and_then(|host| host.split_once("://"))) {
            (Link::Ssh(session), _) => session.open_docker_socket().await?,
            (_, Some(("unix", path))) => Box::new(UnixStream::connect(path).await?),
            (_, host) => Box::new(TcpStream::connect(host.map_or("", |(_, address)| address)).await?),
        };
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
        let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
        let request = hyper::Request::get(path).header("host", "docker").body(Empty::<Bytes>::new())?;
        let (head, body) = sender.send_request(request).await?.into_parts();
        anyhow::ensure!(head.status.is_success(), "Docker answered {}", head.status);
        Ok(body.collect().await?.to_bytes())
    }
}

/// The span of a call, until its answer's headers. The query is left out, since it may name a user's files.
fn span_of(request: &BollardRequest) -> tracing::Span {
    tracing::info_span!(
        target: CHILD_TARGET,
        "docker",
        otel.name = format!("docker {}", request.method()),
        otel.kind = "client",
        http.request.method = request.method().as_str(),
        url.path = request.uri().path(),
        http.response.status_code = tracing::field::Empty,
    )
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
