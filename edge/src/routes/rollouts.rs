use super::resource;
use super::resource::{Answer, DryRun};
use super::table::{Route, routes};
use crate::auth::Session;
use crate::error::ApiError;
use crate::openapi::{Created, Named};
use crate::query::{Paging, Selector, Target};
use crate::write::{Checked, Idempotency, Wait, Write};
use axum::Json;
use axum::http::Uri;
use axum::response::IntoResponse;
use davit_shared::model::access::Scope;
use davit_shared::model::api::{Page, Rollout, RolloutPlan};
use davit_shared::model::spec::{Admission, RolloutSpec};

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
#[utoipa::path(post, path = "/v1/templates/{name}/rollout", tag = "templates", params(Wait, DryRun, Idempotency),
    request_body = inline(Option<Named<RolloutSpec>>),
    responses(Created<Rollout>, (status = OK, description = "The plan of a dry run", body = RolloutPlan)))]
async fn create_rollout(Target(template): Target, mut write: Write) -> Answer {
    let request =
        resource::optional_post(&write, |spec: &RolloutSpec| Admission::Rollout(spec.admission_for(template)))?;
    if !DryRun::is_asked(&mut write) {
        return resource::submit::<Rollout>(write, request).await;
    }
    let Checked { session, .. } = write.for_new_job("")?;
    Ok(Json(session.store.plan_rollout(&session.caller, &request).await?).into_response())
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
