//! One HTTP request, from its host name to the end of its answer.
//!
//! A request's future is copied several times, so each wait that few requests need is boxed, to keep it small.

use crate::e2b::{self, Address};
use crate::entry::ActiveRequest;
use crate::exchange::{Exchange, send};
use crate::headers::{self, Client};
use crate::refusal::{Refusal, plain};
use crate::table::Destination;
use crate::tokens::{self, Carrier, Offered};
use crate::{Gateway, access, connect, tls};
use davit_runtime::Stream;
use davit_shared::model::domain::Domain;
use davit_shared::model::record::TokenRecord;
use davit_shared::model::vocabulary::Kind;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture};
use http_body_util::{Either, Full};
use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};
use hyper::http::uri::Authority;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode, Version, header};
use hyper_util::rt::TokioIo;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use tower_service::Service;

pub type Answer = Response<Either<Relayed, axum::body::Body>>;

/// An answer of the gateway's own.
fn own(response: Response<Full<Bytes>>) -> Answer {
    response.map(|body| Either::Right(axum::body::Body::new(body)))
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
    let entry = access::Entry::begin(&gateway, client, port, &request);
    let answer = carry(&gateway, client, port, request).await.unwrap_or_else(|refusal| own(refusal.response()));
    match entry {
        Some(entry) => entry.follow(answer).map(Either::Right),
        None => answer,
    }
}

async fn carry(
    gateway: &Arc<Gateway>,
    client: Client,
    port: Option<u16>,
    request: Request<Incoming>,
) -> Result<Answer, Refusal> {
    let (head, body) = request.into_parts();
    if head.method == Method::CONNECT {
        return Err(Refusal::BadRequest("CONNECT is not served."));
    }
    if headers::are_too_large(&head.headers) {
        return Err(Refusal::HeadersTooLarge);
    }
    let authority = headers::authority(&head).ok_or(Refusal::BadRequest("The request must name one host."))?;
    let host = host_name(&authority);
    if port.is_none()
        && gateway.options.tls.intercepts()
        && let Some(answer) = tls::intercept(gateway, client, &host, &head).boxed().await
    {
        return Ok(own(answer));
    }
    if let Some((_, api)) = gateway.options.api.as_ref().filter(|(own, _)| port.is_none() && own.as_str() == host) {
        let Ok(answer) = api.clone().call(Request::from_parts(head, body)).boxed().await;
        return Ok(answer.map(Either::Right));
    }
    if port.is_none()
        && let Some(address) = Address::of(gateway, &host, &head).await
    {
        return Ok(carry_e2b(gateway, client, address, &authority, Request::from_parts(head, body)).boxed().await);
    }
    let is_for_connecting = |domain: &Domain| domain.is_for_connecting(&host);
    if port.is_none() && head.uri.path() != "/healthz" && gateway.options.domain.as_ref().is_some_and(is_for_connecting)
    {
        return Ok(connect::handle(&gateway.guests, Request::from_parts(head, body)).boxed().await.map(Either::Right));
    }
    match find(gateway, &host, port).await {
        Err(Refusal::UnknownHost) if head.uri.path() == "/healthz" && is_own_address(&host) => {
            Ok(own(plain(StatusCode::OK, "ok")))
        }
        found => relay(gateway, client, found?, &authority, Request::from_parts(head, body)).await,
    }
}

async fn carry_e2b(
    gateway: &Arc<Gateway>,
    client: Client,
    address: Address,
    authority: &Authority,
    request: Request<Incoming>,
) -> Answer {
    let own = match address {
        Address::Api => e2b::serve_api(gateway, request.map(axum::body::Body::new)).await,
        Address::Envd(sandbox) => e2b::serve_envd(gateway, sandbox, request.map(axum::body::Body::new)).await,
        Address::Port { sandbox, port, is_shared_url } => {
            let relayed = async {
                let entry = e2b::find_sandbox(gateway, &sandbox, |_| true).await.ok_or(Refusal::UnknownHost)?;
                let (mut head, body) = request.into_parts();
                e2b::check_for_port(gateway, &sandbox, &mut head).await;
                relay(gateway, client, (entry, Some(port)), authority, Request::from_parts(head, body)).await
            };
            match relayed.await {
                Ok(mut answer) if is_shared_url => {
                    tokens::keep_private(answer.headers_mut());
                    answer.headers_mut().insert(header::CACHE_CONTROL, header::HeaderValue::from_static("no-store"));
                    return answer;
                }
                Ok(answer) => return answer,
                Err(refusal) => e2b::port_refusal(gateway, refusal),
            }
        }
    };
    own.map(Either::Right)
}

/// Passes a request to a container, if it has the token that its route needs.
async fn relay(
    gateway: &Arc<Gateway>,
    client: Client,
    (entry, port): Destination,
    authority: &Authority,
    request: Request<Incoming>,
) -> Result<Answer, Refusal> {
    let (mut head, body) = request.into_parts();
    let offered = tokens::take(&mut head);
    let pass = match admit(gateway, &(entry.clone(), port), &offered).await {
        Err(refusal @ Refusal::TokenNeeded) => return tokens::preflight(&head).map(own).ok_or(refusal),
        pass => pass?,
    };
    if let Some((offered, token)) = &pass {
        if offered.carrier == Carrier::Cookie && tokens::is_cross_origin(&head, authority) {
            return Err(Refusal::CrossOrigin);
        }
        let is_https = client.is_tls
            || head.headers.get(headers::FORWARDED_PROTO).is_some_and(|scheme| scheme == "https")
            || gateway.options.domain.as_ref().is_some_and(|domain| domain.is_https);
        let seconds_left = token.expires_at.since(gateway.schedule.now()).as_secs() + 1;
        if let Some(redirect) = tokens::exchange(&head, authority, offered, seconds_left, is_https) {
            return Ok(own(redirect));
        }
    }

    headers::forward(&mut head.headers, authority, client, &gateway.options.trusted_proxies);
    e2b::vouch(&mut head);
    let upgrade = head.extensions.remove::<OnUpgrade>().filter(|_| head.headers.contains_key(header::UPGRADE));
    let (mut response, exchange) =
        send(gateway, ActiveRequest::begin(gateway, entry, port), head, body, authority).await?;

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
    let access_revoked = tokens::access_revoked(gateway, &exchange.active.entry, pass.map(|(_, token)| token), port);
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
    Ok(response.map(|_| Either::Right(Default::default())))
}

/// A load balancer's check is told from a request for a service that is gone, which must not look healthy.
pub fn is_own_address(host: &str) -> bool {
    host.starts_with('[') || !host.contains('.') || host.parse::<std::net::Ipv4Addr>().is_ok()
}

pub fn host_name(authority: &Authority) -> String {
    authority.host().trim_end_matches('.').to_ascii_lowercase()
}

async fn find(gateway: &Gateway, host: &str, port: Option<u16>) -> Result<Destination, Refusal> {
    let look = || match port {
        Some(port) => gateway.table.by_port(port),
        None => gateway.table.by_host(host, gateway.options.domain.as_ref()),
    };
    if let Some(found) = look() {
        return Ok(found);
    }
    gateway.schedule.catch_up().boxed().await;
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
        let pass = entry.needs_token(&route, *port).then(|| tokens::find(offered, &route, gateway.schedule.now()));
        let pass = pass.map(|found| found.ok_or(Refusal::TokenNeeded)).transpose()?;
        let is_served =
            route.declares_http(*port) || entry.serves_http(*port) || entry.serves_any_port() && port.is_some();
        // A flow's route has only the ports that are online.
        let refusal = if entry.kind == Kind::Flow { Refusal::NotReady } else { Refusal::UnknownPort };
        if is_served { Ok(pass) } else { Err(refusal) }
    };
    if let Ok(pass) = judge() {
        return Ok(pass);
    }
    gateway.schedule.catch_up().boxed().await;
    judge()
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
