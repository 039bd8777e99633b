//! Requests that are passed on one by one: those in plain HTTP, and those that get credentials. Each must be for the
//! host that its connection was allowed for, since a server may serve other sites too. No redirect is followed.

use crate::clients::Client;
use crate::greeting::host_name;
use crate::{connection, tls};
use http_body_util::{Either, Full};
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode, server};
use hyper_util::rt::TokioIo;
use std::convert::Infallible;
use std::io;
use std::net::SocketAddrV4;
use std::sync::Arc;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio::task::JoinSet;

/// This is also the most that a request's or an answer's headers may take.
const BUFFER_BYTES: usize = 128 * 1024;

type Answer = Response<Either<Incoming, Full<Bytes>>>;

/// The proxy's own answer, which has the header that the gateway's have.
fn own_answer(status: StatusCode, code: &'static str, why: &str) -> Answer {
    let answer = Response::builder().status(status).header("davit-error", code).header(header::CONNECTION, "close");
    answer.body(Either::Right(format!("davit: {why}\n").into())).expect("the headers are valid")
}

fn denied(why: &str) -> Answer {
    own_answer(StatusCode::FORBIDDEN, "egress_denied", why)
}

/// The server that one client's connection leads to.
pub struct Upstream {
    client: Arc<Client>,
    name: Option<String>,
    addresses: Vec<SocketAddrV4>,
    injects: bool,
    /// A connection that is open, and has yet to be used.
    unused: Option<TcpStream>,
    sender: Option<SendRequest<Incoming>>,
    /// The tasks that drive the connections. They end with the client's.
    drivers: JoinSet<hyper::Result<()>>,
    /// The two ends of a WebSocket, once the server has agreed to one.
    upgrade: Option<[OnUpgrade; 2]>,
}

impl Upstream {
    pub fn new(
        client: Arc<Client>,
        name: Option<String>,
        addresses: Vec<SocketAddrV4>,
        injects: bool,
        server: TcpStream,
    ) -> Self {
        let (unused, drivers) = (Some(server), JoinSet::new());
        Self { client, name, addresses, injects, unused, sender: None, drivers, upgrade: None }
    }

    async fn handshake<S>(&mut self, stream: S) -> io::Result<SendRequest<Incoming>>
    where
        S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    {
        let handshake =
            http1::Builder::new().max_buf_size(BUFFER_BYTES).preserve_header_case(true).handshake(TokioIo::new(stream));
        let (sender, connection) = handshake.await.map_err(io::Error::other)?;
        while self.drivers.try_join_next().is_some() {}
        self.drivers.spawn(connection.with_upgrades());
        Ok(sender)
    }

    /// Connects again if the server has closed the last connection.
    async fn sender(&mut self) -> io::Result<SendRequest<Incoming>> {
        if let Some(mut sender) = self.sender.take()
            && sender.ready().await.is_ok()
        {
            return Ok(sender);
        }
        let stream = match self.unused.take() {
            Some(stream) => stream,
            None => connection::dial(&self.addresses).await?,
        };
        match self.name.clone().filter(|_| self.injects) {
            Some(host) => self.handshake(tls::connect(stream, &host).await?).await,
            None => self.handshake(stream).await,
        }
    }

    fn is_for_this_host(&self, request: &Request<Incoming>) -> bool {
        let in_headers = request.headers().get_all(header::HOST).into_iter().map(HeaderValue::as_bytes);
        let mut hosts = in_headers.chain(request.uri().authority().map(|it| it.as_str().as_bytes())).peekable();
        (hosts.peek().is_some() || self.name.is_none()) && hosts.all(|host| host_name(host) == self.name)
    }

    /// The credentials are read for each request, so that a change reaches connections that are open.
    fn add_credentials(&self, request: &mut Request<Incoming>) -> Result<(), hyper::http::Error> {
        let entry = self.client.entry();
        let injection = entry.as_ref().and_then(|entry| entry.policy.injection(self.name.as_ref()?));
        for (name, value) in injection.iter().flat_map(|injection| &injection.headers) {
            request.headers_mut().insert(HeaderName::try_from(name)?, HeaderValue::try_from(value)?);
        }
        Ok(())
    }

    async fn pass_on(&mut self, mut request: Request<Incoming>) -> Answer {
        if !self.is_for_this_host(&request) {
            return denied("a connection can carry requests for only one host");
        }
        // A server answers TRACE with the request itself, credentials included.
        if self.injects
            && [Method::TRACE.as_str(), "TRACK"].iter().any(|it| it.eq_ignore_ascii_case(request.method().as_str()))
        {
            return denied("TRACE is not sent to a host that gets credentials");
        }
        if self.injects && self.add_credentials(&mut request).is_err() {
            return own_answer(
                StatusCode::BAD_GATEWAY,
                "bad_secret",
                "the secret for this host cannot be a header's value",
            );
        }
        // An upgrade to HTTP/2 would carry requests that are never looked at.
        if request.headers().get_all(header::UPGRADE).iter().any(|it| !it.as_bytes().eq_ignore_ascii_case(b"websocket"))
        {
            request.headers_mut().remove(header::UPGRADE);
        }
        let (client_end, is_tunnel) = (hyper::upgrade::on(&mut request), request.method() == Method::CONNECT);
        let send = async {
            let sender = self.sender().await?;
            self.sender.insert(sender).send_request(request).await.map_err(io::Error::other)
        };
        match send.await {
            Ok(mut response) => {
                if response.status() == StatusCode::SWITCHING_PROTOCOLS || is_tunnel && response.status().is_success() {
                    self.upgrade = Some([client_end, hyper::upgrade::on(&mut response)]);
                }
                response.map(Either::Left)
            }
            Err(error) => own_answer(StatusCode::BAD_GATEWAY, "unreachable", &format!("the server failed: {error}")),
        }
    }
}

async fn answer_each<S, F: Future<Output = Answer>>(stream: S, answer: impl Fn(Request<Incoming>) -> F)
where
    S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
{
    let service = service_fn(|request| async { Ok::<_, Infallible>(answer(request).await) });
    let mut builder = server::conn::http1::Builder::new();
    builder.max_buf_size(BUFFER_BYTES).preserve_header_case(true).auto_date_header(false).half_close(true);
    _ = builder.serve_connection(TokioIo::new(stream), service).with_upgrades().await;
}

pub async fn serve(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static, upstream: Upstream) {
    let upstream = Mutex::new(upstream);
    answer_each(stream, |request| async { upstream.lock().await.pass_on(request).await }).await;
    let mut upstream = upstream.into_inner();
    if let Some([client, server]) = upstream.upgrade.take()
        && let Ok((client, server)) = tokio::try_join!(client, server)
    {
        _ = tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(server)).await;
    }
}

pub async fn refuse(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static, destination: &str) {
    answer_each(stream, |_| std::future::ready(denied(&format!("the egress rules do not allow {destination}")))).await;
}
