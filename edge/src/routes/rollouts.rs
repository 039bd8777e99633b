use super::resource;
use super::resource::Answer;
use super::table::{Route, routes};
use crate::auth::Session;
use crate::error::ApiError;
use crate::openapi::{Created, Named};
use crate::query::{Paging, Selector, Target};
use crate::write::{Idempotency, Wait, Write};
use axum::Json;
use axum::http::Uri;
use davit_shared::model::access::Scope;
use davit_shared::model::api::{Page, Rollout};
use davit_shared::model::spec::{Admission, RolloutFields, RolloutSpec};

pub fn routes() -> Vec<Route> {
    routes! {
        Scope::Read => [list_rollouts, get_rollout],
        Scope::Write => [create_rollout],
    }
}

/// Move a template's sandboxes to one of its revisions
///
/// A sandbox that fails goes back to the revision that it had. Cancelling the job leaves the remaining sandboxes as
/// they are.
#[utoipa::path(post, path = "/v1/templates/{name}/rollout", tag = "templates", params(Wait, Idempotency),
    request_body = inline(Option<Named<RolloutSpec>>), responses(Created<Rollout>))]
async fn create_rollout(Target(template): Target, write: Write) -> Answer {
    let admission = |spec: &RolloutSpec| {
        Admission::Rollout(RolloutFields {
            template,
            revision: spec.revision.map(u64::from),
            selector: spec.selector.to_strings(),
        })
    };
    resource::post_with::<RolloutSpec, Rollout>(write, admission).await
}

/// List rollouts
#[utoipa::path(get, path = "/v1/rollouts", tag = "templates", params(Paging, Selector),
    responses((status = OK, description = "One page", body = Page<Rollout>)))]
async fn list_rollouts(session: Session, uri: Uri) -> Result<Json<Page<Rollout>>, ApiError> {
    resource::list(session, uri).await
}

/// Read a rollout, with its progress
#[utoipa::path(get, path = "/v1/rollouts/{id}", tag = "templates",
    responses((status = OK, description = "The rollout", body = Rollout)))]
async fn get_rollout(session: Session, target: Target, uri: Uri) -> Answer {
    resource::read::<Rollout>(session, target, uri).await
}
