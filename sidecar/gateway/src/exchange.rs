//! Sends one request to a backend, and to another if that one fails.

use crate::backend::{Backend, Connection, Outgoing, Sender};
use crate::entry::ActiveRequest;
use crate::refusal::Refusal;
use crate::{Gateway, headers};
use davit_guest_protocol::Code;
use davit_shared::model::spec::Protocol;
use davit_shared::store::PublishedPort;
use futures_util::FutureExt;
use http_body_util::{Either, Empty};
use hyper::body::{Body, Incoming};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{Request, Response, header};
use std::sync::Arc;
use tokio::time::timeout;

const BACKENDS_TRIED: usize = 4;

/// A request in flight. Until it is dropped, its backend is not drained and its route is not idle.
pub struct Exchange {
    pub active: ActiveRequest,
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

/// The port that a request is for, and the way to it.
struct Target<'a> {
    backend: &'a Backend,
    port: u16,
    protocol: Protocol,
    /// `None` for a port that was not declared.
    published: Option<&'a PublishedPort>,
    /// Whether the port is reached through the container's guest.
    is_inside: bool,
}

impl<'a> Target<'a> {
    fn of(backend: &'a Backend, active: &ActiveRequest) -> Result<Self, Refusal> {
        let published = backend.published_port(active.port).filter(|it| it.protocol != Protocol::Tcp);
        let other = active.port.filter(|_| active.entry.serves_any_port());
        let port = published.map(|it| it.port).or(other).ok_or(Refusal::UnknownPort)?;
        let is_inside = published.is_none_or(|it| it.address.is_none())
            || active.entry.serves_any_port() && backend.is_inside_port(port);
        Ok(Self { backend, port, protocol: published.map_or(Protocol::Http, |it| it.protocol), published, is_inside })
    }

    /// `None` if the port did not answer, and another way or another backend may be tried.
    async fn connect(
        &self,
        gateway: &Gateway,
        active: &ActiveRequest,
        is_upgrade: bool,
    ) -> Result<Option<Connection>, Refusal> {
        if let Some(published) = self.published.filter(|_| !self.is_inside) {
            let connected = self.backend.connect(&gateway.tunnels, published, is_upgrade).await;
            return Ok(connected.inspect_err(|error| self.backend.suspect(error)).ok());
        }
        let connect = self.backend.connect_inside(gateway, &active.entry.resource, self.port, self.protocol);
        let Ok(connected) = timeout(gateway.options.hold_timeout, connect).await else { return Ok(None) };
        match connected.map_err(|error| error.problem()) {
            Ok(connection) => Ok(Some(connection)),
            Err(problem) if problem.code == Code::PortClosed.to_string() => {
                self.published.map(|_| None).ok_or(Refusal::PortClosed)
            }
            Err(problem) => {
                self.backend.suspect(&problem.code);
                Ok(None)
            }
        }
    }

    /// Notes that the port did not answer. Returns true if there is another way to try: a sandbox's port that does not
    /// answer from outside may be bound to the sandbox's loopback.
    fn has_another_way(&self, active: &ActiveRequest) -> bool {
        let has_two_ways = active.entry.serves_any_port() && self.published.is_some_and(|it| it.address.is_some());
        self.backend.set_inside_port(self.port, has_two_ways && !self.is_inside);
        has_two_ways
    }
}

/// A request that was not sent is tried on another connection or backend. A request that was sent and is safe to repeat
/// is tried once more: Docker accepts connections for a container that has died, and servers close idle ones.
pub async fn send(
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
    // Other requests may change the way to the port meanwhile, so this one changes ways only once.
    let mut may_change_ways = true;
    while tried.len() < BACKENDS_TRIED {
        let backend = active.backend(gateway, &tried).await?;
        let target = Target::of(&backend, &active)?;
        let mut give_up = || {
            if !(target.has_another_way(&active) && std::mem::take(&mut may_change_ways)) {
                tried.push(Arc::downgrade(&backend));
            }
        };
        let idle = may_reuse.then(|| backend.idle_connection(target.port)).flatten();
        let is_reused = idle.is_some();
        let connected = if is_reused { idle } else { target.connect(gateway, &active, is_upgrade).boxed().await? };
        let Some(mut connection) = connected else {
            give_up();
            continue;
        };
        let (mut head, body) = request.into_parts();
        headers::address_to(&mut head, authority, target.protocol == Protocol::Http2);
        let mut failure = match connection.sender.send(Request::from_parts(head, body)).await {
            Ok(response) => return Ok((response, Exchange { active, backend, connection: Some(connection) })),
            Err(failure) => failure,
        };
        let unsent = failure.take_message();
        let error = failure.into_error();
        if error.is_parse_too_large() {
            return Err(Refusal::AnswerHeadersTooLarge);
        }
        // A connection that had gone stale says nothing of its container, and does not use up the request's one repeat.
        if is_reused {
            may_reuse = false;
        } else if error.is_user() {
            tried.push(Arc::downgrade(&backend));
        } else {
            backend.suspect(&error);
            give_up();
        }
        let again = unsent.or_else(|| {
            let head = if is_reused { spare.clone() } else { spare.take() };
            Some(Request::from_parts(head?, Either::Right(Empty::new())))
        });
        request = again.ok_or(Refusal::NoAnswer)?;
    }
    Err(Refusal::Unreachable)
}
