use super::resource::{Answer, owned_filter, page};
use super::table::{Route, routes};
use crate::auth::Session;
use crate::error::ApiError;
use crate::openapi::Written;
use crate::query::{Paging, Query, Target};
use crate::write::{Checked, Idempotency, Wait, Write};
use axum::Json;
use axum::http::{StatusCode, Uri};
use axum::response::IntoResponse;
use davit_shared::model::access::Scope;
use davit_shared::model::api::{Job, Page};
use davit_shared::model::record::{JobRecord, ResourceView};
use davit_shared::model::vocabulary::Kind;

pub fn routes() -> Vec<Route> {
    routes! {
        Scope::Read => [list_jobs, get_job],
        Scope::Write => [cancel_job, retry_job],
    }
}

/// List jobs
#[utoipa::path(get, path = "/v1/jobs", tag = "jobs",
    params(Paging, ("resource" = Option<String>, Query, description = "Only the jobs of the resource with this id.")),
    responses((status = OK, description = "One page", body = Page<Job>)))]
async fn list_jobs(session: Session, uri: Uri) -> Result<Json<Page<Job>>, ApiError> {
    let filter = owned_filter(&Kind::Job, &uri)?;
    page(session.store.list(&session.caller, &Kind::Job, &filter).await?, |job: JobRecord| Ok(job.into()))
}

/// Read a job, or wait for it
#[utoipa::path(get, path = "/v1/jobs/{id}", tag = "jobs", params(Wait),
    responses((status = OK, description = "The job, ended or not", body = Job)))]
async fn get_job(session: Session, Target(id): Target, uri: Uri) -> Result<Json<Job>, ApiError> {
    let mut query = Query::of(&uri);
    let wait = query.take_wait();
    query.finish()?;
    let job = session.store.read_job(&session.caller, &id, wait.is_some()).await?;
    match wait.filter(|_| job.state.is_unfinished()) {
        Some(wait) => job_of(session.store.wait(&job, wait).await?).map(Json),
        None => Ok(Json(job.into())),
    }
}

/// Cancel a job
///
/// Work that the job had half done is then undone or finished. A delete cannot be cancelled.
#[utoipa::path(post, path = "/v1/jobs/{id}/cancel", tag = "jobs", params(Wait, Idempotency),
    responses(Written<Job>))]
async fn cancel_job(Target(id): Target, write: Write) -> Answer {
    let checked = check(write)?;
    let written = checked.session.store.cancel(&checked.session.caller, &id, &checked.options).await?;
    answer(&checked, written.view).await
}

/// Retry a job
///
/// Queues a failed or cancelled job again, unless its resource has had a newer request.
#[utoipa::path(post, path = "/v1/jobs/{id}/retry", tag = "jobs", params(Wait, Idempotency),
    responses(Written<Job>))]
async fn retry_job(Target(id): Target, write: Write) -> Answer {
    let checked = check(write)?;
    let written = checked.session.store.retry(&checked.session.caller, &id, &checked.options).await?;
    answer(&checked, written.view).await
}

fn check(write: Write) -> Result<Checked, ApiError> {
    write.refuse_body()?;
    write.check("")
}

async fn answer(checked: &Checked, view: ResourceView) -> Answer {
    let job = job_of(checked.settle(view).await)?;
    let status = if job.state.is_unfinished() { StatusCode::ACCEPTED } else { StatusCode::OK };
    Ok((status, Json(job)).into_response())
}

fn job_of(view: ResourceView) -> Result<Job, ApiError> {
    view.job.map(Job::from).ok_or_else(|| ApiError::internal("the job is missing from its own view"))
}
