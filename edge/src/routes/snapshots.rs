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
        Scope::Read => [list_sandbox_snapshots, list_volume_snapshots, list_snapshots, get_snapshot],
        Scope::Write => [create_sandbox_snapshot, create_snapshot, delete_snapshot],
    }
}

async fn take(kind: Kind, Target(target): Target, write: Write) -> Answer {
    let admission = |spec: &SnapshotSpec| {
        Admission::Snapshot(SnapshotFields { kind, target, live: spec.live, purpose: Purpose::Manual })
    };
    resource::post_with::<SnapshotSpec, VolumeSnapshot>(write, admission).await
}

async fn list_of(
    session: Session,
    kind: Kind,
    target: Target,
    uri: Uri,
) -> Result<Json<Page<VolumeSnapshot>>, ApiError> {
    let mut query = Query::of(&uri);
    let filter = Paging::read(&mut query).filter(&Kind::Snapshot, &mut query.invalid);
    query.finish()?;
    let filter =
        Filter { resource: Some(session.store.read(&session.caller, &kind, &target.0).await?.record.id), ..filter };
    resource::page(session.store.list(&session.caller, &Kind::Snapshot, &filter).await?, VolumeSnapshot::of)
}

/// Take a snapshot of a sandbox
///
/// The snapshot holds the root filesystem and every volume, as they are at one instant. Unless it is `live`, the sandbox
/// is frozen while its node reads what has just changed.
#[utoipa::path(post, path = "/v1/sandboxes/{id}/snapshots", tag = "snapshots", params(Wait, Attempts, Idempotency),
    request_body = inline(Option<Named<SnapshotSpec>>), responses(Created<VolumeSnapshot>))]
async fn create_sandbox_snapshot(target: Target, write: Write) -> Answer {
    take(Kind::Sandbox, target, write).await
}

/// List the snapshots of a whole sandbox
#[utoipa::path(get, path = "/v1/sandboxes/{id}/snapshots", tag = "snapshots", params(Paging),
    responses((status = OK, description = "One page", body = Page<VolumeSnapshot>)))]
async fn list_sandbox_snapshots(
    session: Session,
    target: Target,
    uri: Uri,
) -> Result<Json<Page<VolumeSnapshot>>, ApiError> {
    list_of(session, Kind::Sandbox, target, uri).await
}

/// Take a snapshot of one volume
///
/// Unless the snapshot is `live`, the volume's containers are frozen while their node reads what has just changed.
#[utoipa::path(post, path = "/v1/volumes/{id}/snapshots", tag = "snapshots", params(Wait, Attempts, Idempotency),
    request_body = inline(Option<Named<SnapshotSpec>>), responses(Created<VolumeSnapshot>))]
async fn create_snapshot(target: Target, write: Write) -> Answer {
    take(Kind::Volume, by_id(target)?, write).await
}

/// List a volume's snapshots
#[utoipa::path(get, path = "/v1/volumes/{id}/snapshots", tag = "snapshots", params(Paging),
    responses((status = OK, description = "One page", body = Page<VolumeSnapshot>)))]
async fn list_volume_snapshots(
    session: Session,
    target: Target,
    uri: Uri,
) -> Result<Json<Page<VolumeSnapshot>>, ApiError> {
    list_of(session, Kind::Volume, by_id(target)?, uri).await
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
/// A snapshot cannot be deleted while something is archived in it, has yet to be restored from it, or has it as its image.
#[utoipa::path(delete, path = "/v1/snapshots/{id}", tag = "snapshots", params(Wait, Idempotency),
    responses(Written<VolumeSnapshot>))]
async fn delete_snapshot(target: Target, write: Write) -> Answer {
    resource::act::<VolumeSnapshot>(Verb::Delete, target, write).await
}
