use super::table::{Route, routes};
use crate::Context;
use crate::auth::{Access, bearer_token};
use crate::error::ApiError;
use crate::query::{Query, Target};
use crate::write::{Write, read_body};
use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::{Extension, Json};
use davit_shared::model::access::Scope;
use davit_shared::model::api::{JoinToken, Joined};
use davit_shared::model::id::random_secret;
use davit_shared::model::spec::{Invalid, JoinReport, NodeSpec, Spec, Ssh};
use davit_shared::store::{Request, Verb};

pub fn routes() -> Vec<Route> {
    routes! {
        Access::JoinToken => [join],
        Scope::Operator => [create_join_token],
    }
}

/// Let a machine add itself as a node
///
/// The token works once, within a day. `ssh` may be left out, and the machine then reports its own address.
#[utoipa::path(post, path = "/v1/nodes/{name}/join-token", tag = "nodes", request_body = NodeSpec,
    responses((status = CREATED, description = "The token, for `/v1/join`", body = JoinToken)))]
async fn create_join_token(Target(name): Target, write: Write) -> Result<(StatusCode, Json<JoinToken>), ApiError> {
    let node = name.parse().map_err(|why| ApiError::bad_parameter(Invalid::at("name", why)))?;
    let spec = NodeSpec::awaiting_report(&write.body).map_err(ApiError::bad_body)?;
    let ((session, _), token) = (write.without_job()?, random_secret());
    let expires_at = session.store.issue_ticket(&token, &node, &spec).await?.into();
    Ok((StatusCode::CREATED, Json(JoinToken { name, token, expires_at })))
}

/// Report that a machine's bootstrap has ended
///
/// The bearer token is the machine's one-time join token, and not an API key.
#[utoipa::path(post, path = "/v1/join", tag = "nodes", request_body = JoinReport,
    responses((status = OK, description = "The report is stored", body = Joined)))]
async fn join(
    Extension(Context { store, .. }): Extension<Context>,
    headers: HeaderMap,
    uri: Uri,
    body: Body,
) -> Result<Json<Joined>, ApiError> {
    let no_token = || ApiError::new(StatusCode::UNAUTHORIZED, "unauthorized", "send `Authorization: Bearer TOKEN`");
    let token = bearer_token(&headers).ok_or_else(no_token)?;
    let ticket = store.ticket(token).await?;
    Query::of(&uri).finish()?;
    let report = JoinReport::from_request(&read_body(&headers, body).await?).map_err(ApiError::bad_body)?;
    match &ticket.spec {
        None => drop(store.join_bought(token, &report).await?),
        // Whoever ran the join script has seen it fail, and can run it again.
        Some(_) if report.error.is_some() => {}
        Some(spec) => drop(store.join_own(token, &own_node(&ticket.name, spec, report)?).await?),
    }
    Ok(Json(Joined { name: ticket.name }))
}

fn own_node(name: &str, spec: &str, JoinReport { host_key, address, .. }: JoinReport) -> Result<Request, ApiError> {
    let mut spec = NodeSpec::from_stored(spec).map_err(ApiError::internal)?;
    let no_address = || ApiError::bad_body(Invalid::at("address", "is required, since the token has no `ssh`"));
    let ssh = spec.ssh.or(address.map(Ssh::to)).ok_or_else(no_address)?;
    spec.ssh = Some(Ssh { host_key: ssh.host_key.or(host_key), ..ssh });
    Ok(Request::with_spec(Verb::Put, Some(name), &spec))
}
