use super::resource;
use super::resource::Answer;
use super::table::{Route, routes};
use super::volumes::by_id;
use crate::auth::Session;
use crate::error::ApiError;
use crate::openapi::{Created, Named, Written};
use crate::query::{Paging, Query, Selector, Target};
use crate::write::{Attempts, Idempotency, Wait, Write};
use axum::Json;
use axum::http::Uri;
use davit_shared::model::access::Scope;
use davit_shared::model::api::{Detail, Page, VolumeSnapshot};
use davit_shared::model::spec::{Admission, Purpose, SnapshotFields, SnapshotSpec};
use davit_shared::model::vocabulary::Kind;
use davit_shared::store::{Filter, Verb};

pub fn routes() -> Vec<Route> {
    routes! {
        Scope::Read => [list_volume_snapshots, list_snapshots, get_snapshot],
        Scope::Write => [create_snapshot, delete_snapshot],
    }
}

/// Take a snapshot of a volume
///
/// Unless the snapshot is `live`, the containers that mount the volume are frozen while the volume is read.
#[utoipa::path(post, path = "/v1/volumes/{id}/snapshots", tag = "snapshots", params(Wait, Attempts, Idempotency),
    request_body = inline(Option<Named<SnapshotSpec>>), responses(Created<VolumeSnapshot>))]
async fn create_snapshot(target: Target, write: Write) -> Answer {
    let Target(volume) = by_id(target)?;
    let admission =
        |spec: &SnapshotSpec| Admission::Snapshot(SnapshotFields { volume, live: spec.live, purpose: Purpose::Manual });
    resource::post_with::<SnapshotSpec, VolumeSnapshot>(write, admission).await
}

/// List a volume's snapshots
#[utoipa::path(get, path = "/v1/volumes/{id}/snapshots", tag = "snapshots", params(Paging),
    responses((status = OK, description = "One page", body = Page<VolumeSnapshot>)))]
async fn list_volume_snapshots(
    session: Session,
    target: Target,
    uri: Uri,
) -> Result<Json<Page<VolumeSnapshot>>, ApiError> {
    let mut query = Query::of(&uri);
    let filter = Paging::read(&mut query).filter(&Kind::Snapshot, &mut query.invalid);
    query.finish()?;
    let volume = session.store.read(&session.caller, &Kind::Volume, &by_id(target)?.0).await?;
    let filter = Filter { resource: Some(volume.record.id), ..filter };
    resource::page(session.store.list(&session.caller, &Kind::Snapshot, &filter).await?, VolumeSnapshot::of)
}

/// List snapshots
#[utoipa::path(get, path = "/v1/snapshots", tag = "snapshots", params(Paging, Selector),
    responses((status = OK, description = "One page", body = Page<VolumeSnapshot>)))]
async fn list_snapshots(session: Session, uri: Uri) -> Result<Json<Page<VolumeSnapshot>>, ApiError> {
    resource::list(session, uri).await
}

/// Read a snapshot
#[utoipa::path(get, path = "/v1/snapshots/{id}", tag = "snapshots",
    responses((status = OK, description = "The snapshot", body = VolumeSnapshot)))]
async fn get_snapshot(session: Session, target: Target, uri: Uri) -> Answer {
    resource::read::<VolumeSnapshot>(session, target, uri).await
}

/// Delete a snapshot from the store
///
/// A snapshot cannot be deleted while a volume is archived in it, or has yet to be restored from it.
#[utoipa::path(delete, path = "/v1/snapshots/{id}", tag = "snapshots", params(Wait, Idempotency),
    responses(Written<VolumeSnapshot>))]
async fn delete_snapshot(target: Target, write: Write) -> Answer {
    resource::act::<VolumeSnapshot>(Verb::Delete, target, write).await
}
