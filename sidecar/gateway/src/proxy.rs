//! One HTTP request, from its host name to the end of its answer.

use crate::Gateway;
use crate::backend::{Backend, Connection, Outgoing, Sender};
use crate::entry::ActiveRequest;
use crate::headers::{self, Client};
use crate::refusal::{Refusal, plain};
use crate::table::Destination;
use crate::tokens::{self, Carrier, Offered};
use davit_runtime::Stream;
use davit_shared::model::record::TokenRecord;
use davit_shared::model::spec::Protocol;
use davit_shared::model::vocabulary::Kind;
use davit_shared::store::Audience;
use futures_util::future::{BoxFuture, OptionFuture};
use http_body_util::{Either, Empty, Full};
use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode, Version, header};
use hyper_util::rt::TokioIo;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

const BACKENDS_TRIED: usize = 4;

pub type Answer = Response<Either<Relayed, Full<Bytes>>>;

/// A request in flight. Until it is dropped, its backend is not drained and its route is not idle.
struct Exchange {
    active: ActiveRequest,
    backend: Arc<Backend>,
    connection: Option<Connection>,
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take().filter(|kept| matches!(kept.sender, Sender::Http1(_))) {
            self.backend.keep(connection);
        }
    }
}

/// A container's answer.
pub struct Relayed {
    body: Incoming,
    access_revoked: Option<BoxFuture<'static, ()>>,
    _exchange: Exchange,
}

impl Body for Relayed {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if self.access_revoked.take_if(|access_revoked| access_revoked.as_mut().poll(cx).is_ready()).is_some() {
            return Poll::Ready(Some(Err(io::ErrorKind::PermissionDenied.into())));
        }
        Pin::new(&mut self.body).poll_frame(cx).map_err(io::Error::other)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// `port` is the gateway's port that the request came to, if that is a forwarded port. The request's host name is then
/// not looked at.
pub async fn handle(gateway: Arc<Gateway>, client: Client, port: Option<u16>, request: Request<Incoming>) -> Answer {
    carry(&gateway, client, port, request).await.unwrap_or_else(|refusal| refusal.response().map(Either::Right))
}

async fn carry(
    gateway: &Arc<Gateway>,
    client: Client,
    port: Option<u16>,
    request: Request<Incoming>,
) -> Result<Answer, Refusal> {
    let (mut head, body) = request.into_parts();
    if head.method == Method::CONNECT {
        return Err(Refusal::BadRequest("CONNECT is not served."));
    }
    if headers::are_too_large(&head.headers) {
        return Err(Refusal::HeadersTooLarge);
    }
    let authority = headers::authority(&head).ok_or(Refusal::BadRequest("The request must name one host."))?;
    let (entry, port) = match find(gateway, &authority, port).await {
        Err(Refusal::UnknownHost) if head.uri.path() == "/healthz" && is_own_address(&authority) => {
            return Ok(plain(StatusCode::OK, "ok").map(Either::Right));
        }
        found => found?,
    };
    let offered = tokens::take(&mut head);
    let pass = match admit(gateway, &(entry.clone(), port), &offered).await {
        Err(refusal @ Refusal::TokenNeeded) => return Ok(tokens::preflight(&head).ok_or(refusal)?.map(Either::Right)),
        pass => pass?,
    };
    if let Some((offered, token)) = &pass {
        if offered.carrier == Carrier::Cookie && tokens::is_cross_origin(&head, &authority) {
            return Err(Refusal::CrossOrigin);
        }
        let is_https = client.is_tls
            || head.headers.get(headers::FORWARDED_PROTO).is_some_and(|scheme| scheme == "https")
            || gateway.options.domain.as_ref().is_some_and(|domain| domain.is_https);
        let seconds_left = token.expires_at.since(gateway.schedule.now()).as_secs() + 1;
        if let Some(redirect) = tokens::exchange(&head, &authority, offered, seconds_left, is_https) {
            return Ok(redirect.map(Either::Right));
        }
    }

    headers::forward(&mut head.headers, &authority, client, &gateway.options.trusted_proxies);
    let upgrade = head.extensions.remove::<OnUpgrade>().filter(|_| head.headers.contains_key(header::UPGRADE));
    let (mut response, exchange) =
        send(gateway, ActiveRequest::begin(gateway, entry, port), head, body, &authority).await?;

    if headers::are_too_large(response.headers()) {
        return Err(Refusal::AnswerHeadersTooLarge);
    }
    *response.version_mut() = Version::HTTP_11;
    let is_switching = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    let protocol = headers::upgrade(response.headers()).filter(|_| is_switching);
    headers::strip_hop(response.headers_mut(), protocol);
    if pass.is_some() {
        tokens::keep_private(response.headers_mut());
    }
    let access_revoked = tokens::access_revoked(gateway, &exchange.active.entry, pass.map(|(_, token)| token));
    if !is_switching {
        return Ok(response.map(|body| Either::Left(Relayed { body, access_revoked, _exchange: exchange })));
    }
    let ends = (upgrade.ok_or(Refusal::NoAnswer)?, hyper::upgrade::on(&mut response));
    gateway.connections.spawn(async move {
        if let Ok((client, container)) = tokio::try_join!(ends.0, ends.1) {
            let _ = splice(&mut TokioIo::new(client), &mut TokioIo::new(container), access_revoked).await;
        }
        drop(exchange);
    });
    Ok(response.map(|_| Either::Right(Full::default())))
}

/// A load balancer's check is told from a request for a service that is gone, which must not look healthy.
fn is_own_address(authority: &Authority) -> bool {
    let host = authority.host();
    host.starts_with('[') || !host.contains('.') || host.parse::<std::net::Ipv4Addr>().is_ok()
}

async fn find(gateway: &Gateway, authority: &Authority, port: Option<u16>) -> Result<Destination, Refusal> {
    let host = authority.host().trim_end_matches('.').to_ascii_lowercase();
    let look = || match port {
        Some(port) => gateway.table.by_port(port),
        None => gateway.table.by_host(&host, gateway.options.domain.as_ref()),
    };
    if let Some(found) = look() {
        return Ok(found);
    }
    gateway.schedule.catch_up().await;
    look().ok_or(if gateway.schedule.has_routes() { Refusal::UnknownHost } else { Refusal::NoRoutes })
}

/// Admits a request, and answers with the token that let it in, if it needs one. The routes are read again before a
/// refusal, so that a token that was just minted, or a route that just changed, is not refused.
async fn admit<'a>(
    gateway: &Gateway,
    (entry, port): &Destination,
    offered: &'a [Offered],
) -> Result<Option<(&'a Offered, TokenRecord)>, Refusal> {
    let judge = || {
        let route = entry.route().ok_or(Refusal::UnknownHost)?;
        let pass = (route.access == Audience::Token).then(|| tokens::find(offered, &route, gateway.schedule.now()));
        let pass = pass.map(|found| found.ok_or(Refusal::TokenNeeded)).transpose()?;
        let mut http_ports = route.ports.iter().filter(|it| it.protocol != Protocol::Tcp);
        let is_served = http_ports.any(|it| port.is_none_or(|port| port == it.port.0)) || entry.serves_http(*port);
        // A flow's route has only the ports that are online.
        let refusal = if entry.resource.kind() == Kind::Flow { Refusal::NotReady } else { Refusal::UnknownPort };
        if is_served { Ok(pass) } else { Err(refusal) }
    };
    if let Ok(pass) = judge() {
        return Ok(pass);
    }
    gateway.schedule.catch_up().await;
    judge()
}

/// A request that was not sent is tried on another connection or backend. A request that was sent and is safe to repeat
/// is tried once more: Docker accepts connections for a container that has died, and servers close idle ones.
async fn send(
    gateway: &Gateway,
    active: ActiveRequest,
    head: Parts,
    body: Incoming,
    authority: &Authority,
) -> Result<(Response<Incoming>, Exchange), Refusal> {
    let has_body = !body.is_end_stream();
    let mut spare = (head.method.is_safe() && !has_body).then(|| head.clone());
    let body: Outgoing = if has_body { Either::Left(body) } else { Either::Right(Empty::new()) };
    // An upgrade reuses no connection, since it would keep for good a connection that was opened for requests.
    let is_upgrade = head.headers.contains_key(header::UPGRADE);
    let (mut request, mut tried, mut may_reuse) = (Request::from_parts(head, body), Vec::new(), !is_upgrade);
    while tried.len() < BACKENDS_TRIED {
        let backend = active.backend(gateway, &tried).await?;
        let published = backend
            .published_port(active.port)
            .filter(|it| it.protocol != Protocol::Tcp)
            .ok_or(Refusal::UnknownPort)?;
        let idle = may_reuse.then(|| backend.idle_connection(published.port)).flatten();
        let is_reused = idle.is_some();
        let connected = match idle {
            Some(connection) => Ok(connection),
            None => backend.connect(&gateway.tunnels, published, is_upgrade).await,
        };
        let mut connection = match connected {
            Ok(connection) => connection,
            Err(error) => {
                backend.suspect(&error);
                tried.push(Arc::downgrade(&backend));
                continue;
            }
        };
        let (mut head, body) = request.into_parts();
        headers::address_to(&mut head, authority, published.protocol == Protocol::Http2);
        let mut failure = match connection.sender.send(Request::from_parts(head, body)).await {
            Ok(response) => return Ok((response, Exchange { active, backend, connection: Some(connection) })),
            Err(failure) => failure,
        };
        let unsent = failure.take_message();
        let error = failure.into_error();
        if error.is_parse_too_large() {
            return Err(Refusal::AnswerHeadersTooLarge);
        }
        if !is_reused && !error.is_user() {
            backend.suspect(&error);
        }
        // A connection that had gone stale says nothing of its container, and does not use up the request's one repeat.
        let again = unsent.or_else(|| {
            let head = if is_reused { spare.clone() } else { spare.take() };
            Some(Request::from_parts(head?, Either::Right(Empty::new())))
        });
        request = again.ok_or(Refusal::NoAnswer)?;
        if is_reused { may_reuse = false } else { tried.push(Arc::downgrade(&backend)) }
    }
    Err(Refusal::Unreachable)
}

/// Carries a connection until both ends have closed it, or it lapses.
pub async fn splice(
    client: &mut impl Stream,
    container: &mut impl Stream,
    access_revoked: Option<BoxFuture<'static, ()>>,
) -> io::Result<()> {
    tokio::select! {
        copied = tokio::io::copy_bidirectional(client, container) => copied.map(drop),
        Some(()) = OptionFuture::from(access_revoked) => Ok(()),
    }
}
