//! The way to a container through the gateway, and the ports that the container is listening on.

use super::resource::Answer;
use super::table::{Route, routes};
use super::tokens::read_ttl;
use crate::error::ApiError;
use crate::guest::{Guest, Relayed, Way};
use axum::Json;
use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use davit_guest_protocol::Request;
use davit_shared::model::access::Scope;
use davit_shared::model::api::{Connection, Listener, Page, TOKEN_PREFIX};
use davit_shared::model::id::random_secret;
use davit_shared::model::spec::{Invalid, Span};
use davit_shared::model::vocabulary::Kind;
use davit_shared::store::{Call, Callee};

const DEFAULT_TTL: Span = Span::seconds(3600);
const LONGEST_TTL: Span = Span::seconds(24 * 3600);

/// The routes that the gateway serves too.
pub fn routes() -> Vec<Route> {
    routes! { Scope::Write => [list_ports] }
}

pub fn other_routes() -> Vec<Route> {
    routes! { Scope::Write => [connect] }
}

/// List the ports that something is listening on
#[utoipa::path(get, path = "/v1/sandboxes/{id}/ports", tag = "sandboxes",
    responses((status = OK, description = "The TCP ports, declared or not", body = Page<Listener>)))]
async fn list_ports(guest: Guest) -> Result<Json<Page<Listener>>, ApiError> {
    let named = match &guest.way {
        Way::Relayed(way) if way.callee.kind == Kind::Sandbox => {
            let Relayed { session, callee, .. } = &**way;
            let sandbox = session.store.read(&session.caller, &Kind::Sandbox, &callee.target).await?;
            session.domain.clone().map(|domain| (domain, sandbox.record.id.to_name()))
        }
        _ => None,
    };
    let mut items: Vec<Listener> = guest.ask(Request::Ports).await?;
    for listener in &mut items {
        listener.url = named.as_ref().map(|(domain, label)| domain.url(label, Some(listener.port)));
    }
    Ok(Json(Page { items, next_cursor: None }))
}

#[derive(utoipa::ToSchema)]
struct NewConnection {
    /// How long the token can be used for: 1h by default, and up to 24h.
    ttl: Option<Span>,
}

impl NewConnection {
    fn read(body: &[u8]) -> Result<Self, Invalid> {
        read_ttl(body, LONGEST_TTL).map(|ttl| Self { ttl })
    }
}

/// Connect through the gateway
///
/// Under the answer's `url`, the gateway serves this container's `/exec`, `/processes`, `/fs`, `/files` and `/ports`,
/// with no limit on a file's size. It also serves two WebSockets: `/terminal`, and `/ports/{port}`.
#[utoipa::path(post, path = "/v1/sandboxes/{id}/connect", tag = "sandboxes", request_body = Option<NewConnection>,
    responses((status = CREATED, description = "The token can be used at once", body = Connection)))]
async fn connect(mut guest: Guest, body: Body) -> Answer {
    let NewConnection { ttl } = NewConnection::read(&guest.body(body).await?).map_err(ApiError::bad_body)?;
    guest.query.finish()?;
    let Way::Relayed(way) = guest.way else { return Err(ApiError::internal("the gateway has no such route")) };
    let Relayed { dialler, session, callee } = *way;
    let no_domain =
        || ApiError::new(StatusCode::CONFLICT, "no_gateway", "the API has no DAVIT_DOMAIN to find a gateway by");
    let url = session.domain.as_ref().ok_or_else(no_domain)?.connect_url();
    // The call wakes the container, starts its guest, and chooses a service's replica.
    let mut call = dialler.open(&session, &callee, &Call::Guest(Request::Ping)).await?;
    call.answer::<()>().await?;
    let callee = match call.source.clone() {
        Some(it) => Callee { replica: Some(it.replica), revision: Some(it.revision), task: Some(it.task), ..callee },
        None => callee,
    };
    let token = format!("{TOKEN_PREFIX}{}", random_secret());
    let grant = session.store.grant(&session.caller, callee, &token, ttl.unwrap_or(DEFAULT_TTL).0).await?;
    let connection = Connection { url, token, expires_at: grant.expires_at.into(), source: call.source };
    Ok((StatusCode::CREATED, [(header::CACHE_CONTROL, "no-store")], Json(connection)).into_response())
}
