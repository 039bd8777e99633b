use super::resource::{self, Answer};
use super::table::{Route, routes};
use crate::auth::Session;
use crate::error::ApiError;
use crate::query::{Paging, Selector, Target};
use axum::Json;
use axum::http::Uri;
use davit_shared::model::access::Scope;
use davit_shared::model::api::{Build, Page};

pub fn routes() -> Vec<Route> {
    routes! {
        Scope::Read => [list_builds, get_build],
    }
}

/// List builds
///
/// E2B's `Template.build` makes a build. To stop one, cancel its job.
#[utoipa::path(get, path = "/v1/builds", tag = "templates", params(Paging, Selector),
    responses((status = OK, description = "One page", body = Page<Build>)))]
async fn list_builds(session: Session, uri: Uri) -> Result<Json<Page<Build>>, ApiError> {
    resource::list(session, uri).await
}

/// Read a build
#[utoipa::path(get, path = "/v1/builds/{id}", tag = "templates",
    responses((status = OK, description = "The build", body = Build)))]
async fn get_build(session: Session, target: Target, uri: Uri) -> Answer {
    resource::read::<Build>(session, target, uri).await
}
