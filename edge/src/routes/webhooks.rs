use super::resource;
use super::resource::{Answer, DryRun};
use super::table::{Route, routes};
use crate::auth::Session;
use crate::error::ApiError;
use crate::openapi::{Applied, Named, Written};
use crate::query::{Paging, Selector, Target};
use crate::write::{Idempotency, Precondition, Write};
use axum::Json;
use axum::http::{StatusCode, Uri};
use davit_shared::model::access::Scope;
use davit_shared::model::api::{Delivery, Detail, Page, Webhook};
use davit_shared::model::spec::WebhookSpec;
use davit_shared::model::vocabulary::Kind;
use davit_shared::store::Verb;

pub fn routes() -> Vec<Route> {
    routes! {
        Scope::Read => [list_webhooks, get_webhook, list_deliveries, get_delivery],
        Scope::Write => [put_webhook, delete_webhook, replay_delivery],
    }
}

/// List webhooks
#[utoipa::path(get, path = "/v1/webhooks", tag = "webhooks", params(Paging, Selector),
    responses((status = OK, description = "One page", body = Page<Webhook>)))]
async fn list_webhooks(session: Session, uri: Uri) -> Result<Json<Page<Webhook>>, ApiError> {
    resource::list(session, uri).await
}

/// Read a webhook
#[utoipa::path(get, path = "/v1/webhooks/{name}", tag = "webhooks",
    responses((status = OK, description = "The webhook", body = Webhook)))]
async fn get_webhook(session: Session, target: Target, uri: Uri) -> Answer {
    resource::read::<Webhook>(session, target, uri).await
}

/// Create or update a webhook for the whole project
#[utoipa::path(put, path = "/v1/webhooks/{name}", tag = "webhooks", params(DryRun, Idempotency, Precondition),
    request_body = inline(Named<WebhookSpec>), responses(Applied<Webhook>))]
async fn put_webhook(target: Target, write: Write) -> Answer {
    resource::put::<WebhookSpec, Webhook>(target, write).await
}

/// Delete a webhook
///
/// Its pending deliveries are cancelled as they fall due.
#[utoipa::path(delete, path = "/v1/webhooks/{name}", tag = "webhooks", params(Idempotency, Precondition),
    responses(Written<Webhook>))]
async fn delete_webhook(target: Target, write: Write) -> Answer {
    resource::act::<Webhook>(Verb::Delete, target, write).await
}

/// List deliveries, with their attempts
#[utoipa::path(get, path = "/v1/deliveries", tag = "webhooks",
    params(Paging, ("resource" = Option<String>, Query, description = "Only those of the webhook or sandbox with this id.")),
    responses((status = OK, description = "One page", body = Page<Delivery>)))]
async fn list_deliveries(session: Session, uri: Uri) -> Result<Json<Page<Delivery>>, ApiError> {
    let filter = resource::owned_filter(&Kind::Delivery, &uri)?;
    resource::page(session.store.list(&session.caller, &Kind::Delivery, &filter).await?, Delivery::of)
}

/// Read a delivery
#[utoipa::path(get, path = "/v1/deliveries/{id}", tag = "webhooks",
    responses((status = OK, description = "The delivery", body = Delivery)))]
async fn get_delivery(session: Session, target: Target, uri: Uri) -> Answer {
    resource::read::<Delivery>(session, target, uri).await
}

/// Send a delivery again
///
/// The delivery keeps its id, goes to its webhook's present URL, and has a fresh day of retries.
#[utoipa::path(post, path = "/v1/deliveries/{id}/replay", tag = "webhooks",
    responses((status = ACCEPTED, description = "Queued", body = Delivery)))]
async fn replay_delivery(Target(id): Target, write: Write) -> Result<(StatusCode, Json<Delivery>), ApiError> {
    write.refuse_body()?;
    let session = write.check("")?.session;
    let queued = session.store.replay(&session.caller, &id).await?;
    Ok((StatusCode::ACCEPTED, Json(Delivery::of(queued).map_err(ApiError::internal)?)))
}
