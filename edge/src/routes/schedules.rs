use super::resource;
use super::resource::{Answer, DryRun};
use super::table::{Route, routes};
use crate::auth::Session;
use crate::cron;
use crate::error::ApiError;
use crate::openapi::{Applied, Created, Named, Written};
use crate::query::{Paging, Selector, Target};
use crate::write::{Idempotency, Precondition, Wait, Write};
use axum::Json;
use axum::http::Uri;
use davit_shared::model::access::Scope;
use davit_shared::model::api::{Flow, Page, Sandbox, Schedule};
use davit_shared::model::id::random_secret;
use davit_shared::model::record::Record;
use davit_shared::model::spec::{Admission, Run, ScheduleSpec, Spec};
use davit_shared::model::time::Moment;
use davit_shared::model::vocabulary::Kind;
use davit_shared::store::{Firing, Request, Verb};

pub fn routes() -> Vec<Route> {
    routes! {
        Scope::Read => [list_schedules, get_schedule],
        Scope::Write => [put_schedule, delete_schedule, pause_schedule, resume_schedule, run_schedule],
    }
}

/// List schedules
#[utoipa::path(get, path = "/v1/schedules", tag = "schedules", params(Paging, Selector),
    responses((status = OK, description = "One page", body = Page<Schedule>)))]
async fn list_schedules(session: Session, uri: Uri) -> Result<Json<Page<Schedule>>, ApiError> {
    resource::list(session, uri).await
}

/// Read a schedule
#[utoipa::path(get, path = "/v1/schedules/{name}", tag = "schedules",
    responses((status = OK, description = "The schedule", body = Schedule)))]
async fn get_schedule(session: Session, target: Target, uri: Uri) -> Answer {
    resource::read::<Schedule>(session, target, uri).await
}

/// Create or update a schedule
#[utoipa::path(put, path = "/v1/schedules/{name}", tag = "schedules", params(DryRun, Idempotency, Precondition),
    request_body = inline(Named<ScheduleSpec>), responses(Applied<Schedule>))]
async fn put_schedule(target: Target, write: Write) -> Answer {
    resource::put_with::<ScheduleSpec, Schedule>(target, write, |spec, _, request| {
        request.admission = Admission::Schedule(spec.times_after(Moment::now()).next());
        Ok(())
    })
    .await
}

/// Delete a schedule
///
/// The sandboxes that it created stay.
#[utoipa::path(delete, path = "/v1/schedules/{name}", tag = "schedules", params(Idempotency, Precondition),
    responses(Written<Schedule>))]
async fn delete_schedule(target: Target, write: Write) -> Answer {
    resource::act::<Schedule>(Verb::Delete, target, write).await
}

/// Pause a schedule
#[utoipa::path(post, path = "/v1/schedules/{name}/pause", tag = "schedules", params(Idempotency, Precondition),
    responses(Written<Schedule>))]
async fn pause_schedule(target: Target, write: Write) -> Answer {
    resource::act::<Schedule>(Verb::Stop, target, write).await
}

/// Resume a schedule
///
/// Runs that fell due while the schedule was paused are skipped.
#[utoipa::path(post, path = "/v1/schedules/{name}/resume", tag = "schedules", params(Idempotency, Precondition),
    responses(Written<Schedule>))]
async fn resume_schedule(target: Target, write: Write) -> Answer {
    let (record, spec) = stored(&target, &write).await?;
    let mut request = Request::new(Kind::Schedule, Verb::Start, record.id.as_str());
    request.admission = Admission::Schedule(spec.times_after(Moment::now()).next());
    resource::submit::<Schedule>(write, request).await
}

/// Run a schedule now
///
/// Answers with the sandbox that the run created or acted on, or with the flow. This route works while the schedule is
/// paused, and heeds `overlap`.
#[utoipa::path(post, path = "/v1/schedules/{name}/run", tag = "schedules", params(Wait, Idempotency, Precondition),
    responses(Created<Sandbox>, Written<Sandbox>))]
async fn run_schedule(target: Target, write: Write) -> Answer {
    let (record, spec) = stored(&target, &write).await?;
    let checked = write.check("")?;
    let firing = Firing { request: cron::request(&record, &spec, &random_secret()[..8]), record: &record, spec: &spec };
    let written = checked.session.store.fire_by_hand(&checked.session.caller, &firing, &checked.options).await?;
    match spec.run {
        Some(Run::Flow(_)) => resource::answer::<Flow>(&checked, written).await,
        _ => resource::answer::<Sandbox>(&checked, written).await,
    }
}

async fn stored(Target(target): &Target, write: &Write) -> Result<(Record, ScheduleSpec), ApiError> {
    write.refuse_body()?;
    let view = write.session.store.read(&write.session.caller, &Kind::Schedule, target).await?;
    let spec = ScheduleSpec::from_stored(&view.spec.unwrap_or_default()).map_err(ApiError::internal)?;
    Ok((view.record, spec))
}
