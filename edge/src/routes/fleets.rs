use super::resource;
use super::resource::{Answer, DryRun};
use super::table::{Route, routes};
use crate::auth::Session;
use crate::error::ApiError;
use crate::openapi::{Applied, Named, Written};
use crate::query::{Paging, Selector, Target};
use crate::write::{Idempotency, Precondition, Wait, Write};
use axum::Json;
use axum::http::Uri;
use davit_shared::model::access::Scope;
use davit_shared::model::api::{Fleet, Page};
use davit_shared::model::spec::FleetSpec;
use davit_shared::store::Verb;

pub fn routes() -> Vec<Route> {
    routes! {
        Scope::Operator => [list_fleets, get_fleet, put_fleet, delete_fleet, suspend_fleet, resume_fleet],
    }
}

/// List fleets
#[utoipa::path(get, path = "/v1/fleets", tag = "fleets", params(Paging, Selector),
    responses((status = OK, description = "One page", body = Page<Fleet>)))]
async fn list_fleets(session: Session, uri: Uri) -> Result<Json<Page<Fleet>>, ApiError> {
    resource::list(session, uri).await
}

/// Read a fleet
#[utoipa::path(get, path = "/v1/fleets/{name}", tag = "fleets",
    responses((status = OK, description = "The fleet", body = Fleet)))]
async fn get_fleet(session: Session, target: Target, uri: Uri) -> Answer {
    resource::read::<Fleet>(session, target, uri).await
}

/// Create or update a fleet
///
/// The job ends once the spec has been checked against Hetzner and a first pass made. The job does not wait for
/// servers.
#[utoipa::path(put, path = "/v1/fleets/{name}", tag = "fleets", params(Wait, DryRun, Idempotency, Precondition),
    request_body = inline(Named<FleetSpec>), responses(Applied<Fleet>))]
async fn put_fleet(target: Target, write: Write) -> Answer {
    resource::put::<FleetSpec, Fleet>(target, write).await
}

/// Delete a fleet
///
/// Its nodes are drained and removed, and its job ends when Hetzner has none of its servers left.
#[utoipa::path(delete, path = "/v1/fleets/{name}", tag = "fleets",
    params(Wait, Idempotency, Precondition,
        ("force" = Option<bool>, Query, description = "Give up on the sandboxes and volumes on its nodes.")),
    responses(Written<Fleet>))]
async fn delete_fleet(target: Target, write: Write) -> Answer {
    resource::delete_or_force::<Fleet>(target, write).await
}

/// Suspend a fleet
///
/// A suspended fleet buys nothing, releases no idle server and mends no drift. Its nodes go on taking work.
#[utoipa::path(post, path = "/v1/fleets/{name}/suspend", tag = "fleets", params(Wait, Idempotency, Precondition),
    responses(Written<Fleet>))]
async fn suspend_fleet(target: Target, write: Write) -> Answer {
    resource::act::<Fleet>(Verb::Suspend, target, write).await
}

/// Resume a suspended fleet
#[utoipa::path(post, path = "/v1/fleets/{name}/resume", tag = "fleets", params(Wait, Idempotency, Precondition),
    responses(Written<Fleet>))]
async fn resume_fleet(target: Target, write: Write) -> Answer {
    resource::act::<Fleet>(Verb::Resume, target, write).await
}
