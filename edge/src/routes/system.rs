use super::table::{Route, routes};
use crate::Context;
use crate::auth::{Access, Session};
use crate::error::ApiError;
use crate::query::Query;
use axum::http::{StatusCode, Uri, header};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use davit_shared::model::access::Scope;
use davit_shared::model::api::{History, Status, Warning};
use davit_shared::model::keyring::Keyring;

pub fn routes() -> Vec<Route> {
    routes! {
        Access::Public => [get_health, get_openapi],
        Scope::Read => [get_status],
        Scope::Operator => [get_history],
    }
}

/// The installation at a glance
#[utoipa::path(get, path = "/v1/status", tag = "system",
    responses((status = OK, description = "Queue, sidecars, counts and warnings", body = Status)))]
async fn get_status(session: Session, uri: Uri) -> Result<Json<Status>, ApiError> {
    Query::of(&uri).finish()?;
    let secret_key = session.keyring.as_ref().ok().and_then(Keyring::current_id);
    let mut status = session.store.status(&session.caller, secret_key).await?;
    let domain = session.domain.as_ref().map(|domain| domain.host.as_str());
    status.warnings.extend(status.gateways.iter().filter(|gateway| gateway.domain.as_deref() != domain).map(
        |gateway| {
            let [theirs, ours] = [gateway.domain.as_deref(), domain].map(|domain| domain.unwrap_or("none"));
            let message =
                format!("Gateway {} has {theirs} and the API has {ours}. Give them the same DAVIT_DOMAIN.", gateway.id);
            Warning { code: "domains_differ".into(), message }
        },
    ));
    status.warnings.extend(
        session
            .keyring
            .err()
            .filter(|_| session.caller.operator)
            .map(|message| Warning { code: "not_configured".into(), message }),
    );
    Ok(Json(status))
}

/// The queue and the nodes' capacity, minute by minute
#[utoipa::path(get, path = "/v1/status/history", tag = "system",
    responses((status = OK, description = "The last day", body = History)))]
async fn get_history(session: Session, uri: Uri) -> Result<Json<History>, ApiError> {
    Query::of(&uri).finish()?;
    Ok(Json(session.store.samples().await?))
}

#[derive(serde::Serialize, utoipa::ToSchema)]
struct Health {
    status: &'static str,
}

/// Whether the API can reach Redis
#[utoipa::path(get, path = "/healthz", tag = "system",
    responses((status = OK, description = "It can", body = Health)))]
async fn get_health(Extension(context): Extension<Context>) -> Result<Json<Health>, ApiError> {
    // Anyone may call this route, so the cause of a failure is shown only to callers with a key.
    let unavailable = "Redis is unavailable; /v1/status says why";
    let ping = context.store.ping().await;
    ping.map_err(|_| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "redis_unavailable", unavailable))?;
    Ok(Json(Health { status: "ok" }))
}

/// This OpenAPI document
#[utoipa::path(get, path = "/openapi.json", tag = "system",
    responses((status = OK, description = "OpenAPI 3.1", body = Object)))]
async fn get_openapi() -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "application/json")], crate::openapi::STORED)
}
