use super::resource;
use super::resource::{Answer, DryRun};
use super::table::{Route, routes};
use crate::auth::Session;
use crate::error::ApiError;
use crate::openapi::{Applied, Named, Written};
use crate::query::{Paging, Selector, Target};
use crate::write::{Idempotency, Precondition, Write};
use axum::Json;
use axum::http::Uri;
use davit_shared::model::access::Scope;
use davit_shared::model::api::{Page, Project};
use davit_shared::model::spec::ProjectSpec;
use davit_shared::store::Verb;

pub fn routes() -> Vec<Route> {
    routes! {
        Scope::Operator => [list_projects, get_project, put_project, delete_project],
    }
}

/// List projects
#[utoipa::path(get, path = "/v1/projects", tag = "projects", params(Paging, Selector),
    responses((status = OK, description = "One page", body = Page<Project>)))]
async fn list_projects(session: Session, uri: Uri) -> Result<Json<Page<Project>>, ApiError> {
    resource::list(session, uri).await
}

/// Read a project
#[utoipa::path(get, path = "/v1/projects/{name}", tag = "projects",
    responses((status = OK, description = "The project", body = Project)))]
async fn get_project(session: Session, target: Target, uri: Uri) -> Answer {
    resource::read::<Project>(session, target, uri).await
}

/// Create or update a project
///
/// A quota that is lowered stops nothing that is already running.
#[utoipa::path(put, path = "/v1/projects/{name}", tag = "projects", params(DryRun, Idempotency, Precondition),
    request_body = inline(Named<ProjectSpec>), responses(Applied<Project>))]
async fn put_project(target: Target, write: Write) -> Answer {
    resource::put::<ProjectSpec, Project>(target, write).await
}

/// Delete a project
///
/// The project must hold nothing but keys, which are revoked.
#[utoipa::path(delete, path = "/v1/projects/{name}", tag = "projects", params(Idempotency, Precondition),
    responses(Written<Project>))]
async fn delete_project(target: Target, write: Write) -> Answer {
    resource::act::<Project>(Verb::Delete, target, write).await
}
