use super::resource;
use super::resource::Answer;
use super::table::{Route, routes};
use crate::auth::Session;
use crate::error::ApiError;
use crate::openapi::Written;
use crate::query::{Paging, Query, Target};
use crate::write::{Idempotency, Precondition, Wait, Write};
use axum::Json;
use axum::http::{StatusCode, Uri};
use davit_shared::model::access::Scope;
use davit_shared::model::api::{Detail, Page, Volume};
use davit_shared::model::record::ResourceView;
use davit_shared::model::spec::is_packed;
use davit_shared::model::vocabulary::Kind;
use davit_shared::store::{Listing, Verb};

pub fn routes() -> Vec<Route> {
    routes! {
        Scope::Read => [list_volumes, get_volume],
        Scope::Write => [delete_volume],
    }
}

pub fn by_id(target: Target) -> Result<Target, ApiError> {
    let by_name =
        || ApiError::new(StatusCode::NOT_FOUND, "not_found", "a volume is found by its id, since names repeat");
    if target.is_id() { Ok(target) } else { Err(by_name()) }
}

/// List volumes
#[utoipa::path(get, path = "/v1/volumes", tag = "volumes",
    params(Paging, ("resource" = Option<String>, Query, description = "Only those of the sandbox or service with this id."),
        ("all" = Option<bool>, Query, description = "Also those in which Davit keeps a sandbox's root filesystems.")),
    responses((status = OK, description = "One page", body = Page<Volume>)))]
async fn list_volumes(session: Session, uri: Uri) -> Result<Json<Page<Volume>>, ApiError> {
    let mut query = Query::of(&uri);
    let all = query.take("all").unwrap_or(false);
    let filter = resource::owned_filter_of(&Kind::Volume, query)?;
    let mut listing: Listing<ResourceView> = session.store.list(&session.caller, &Kind::Volume, &filter).await?;
    listing
        .items
        .retain(|ResourceView { record, .. }| all || !is_packed(&record.name) || record.volume().kept.is_some());
    resource::page(listing, Volume::of)
}

/// Read a volume
#[utoipa::path(get, path = "/v1/volumes/{id}", tag = "volumes",
    responses((status = OK, description = "The volume", body = Volume)))]
async fn get_volume(session: Session, target: Target, uri: Uri) -> Answer {
    resource::read::<Volume>(session, by_id(target)?, uri).await
}

/// Delete a volume, with its files
///
/// Only a volume that no container mounts can be deleted. Its backups stay for 7 days, and its manual snapshots for good.
#[utoipa::path(delete, path = "/v1/volumes/{id}", tag = "volumes", params(Wait, Idempotency, Precondition),
    responses(Written<Volume>))]
async fn delete_volume(target: Target, write: Write) -> Answer {
    resource::act::<Volume>(Verb::Delete, by_id(target)?, write).await
}
