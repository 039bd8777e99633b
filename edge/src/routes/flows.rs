use super::resource;
use super::resource::Answer;
use super::table::{Route, routes};
use crate::auth::Session;
use crate::error::ApiError;
use crate::openapi::{Created, Named, Written};
use crate::query::{Paging, Selector, Target};
use crate::write::{Idempotency, Wait, Write};
use axum::Json;
use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::http::Uri;
use davit_shared::model::access::Scope;
use davit_shared::model::api::{Flow, Page};
use davit_shared::model::record::Order;
use davit_shared::model::spec::{FlowSpec, Invalid};
use davit_shared::store::Verb;

/// The path parameters that name a flow, and a step or a stage of it.
type Part = Result<Path<(String, String)>, PathRejection>;

pub fn routes() -> Vec<Route> {
    routes! {
        Scope::Read => [list_flows, get_flow],
        Scope::Write => [create_flow, delete_flow, stop_flow, stop_step, restart_step, stop_stage, restart_stage],
    }
}

/// Run a flow
///
/// The body may also be a Nosana job definition. The job ends when the flow does.
#[utoipa::path(post, path = "/v1/flows", tag = "flows", params(Wait, Idempotency),
    request_body = inline(Named<FlowSpec>), responses(Created<Flow>))]
async fn create_flow(write: Write) -> Answer {
    resource::post::<FlowSpec, Flow>(write).await
}

/// List flows
#[utoipa::path(get, path = "/v1/flows", tag = "flows", params(Paging, Selector),
    responses((status = OK, description = "One page", body = Page<Flow>)))]
async fn list_flows(session: Session, uri: Uri) -> Result<Json<Page<Flow>>, ApiError> {
    resource::list(session, uri).await
}

/// Read a flow
#[utoipa::path(get, path = "/v1/flows/{id}", tag = "flows",
    responses((status = OK, description = "The flow", body = Flow)))]
async fn get_flow(session: Session, target: Target, uri: Uri) -> Answer {
    resource::read::<Flow>(session, target, uri).await
}

/// Delete a flow
///
/// A flow that is running is stopped first.
#[utoipa::path(delete, path = "/v1/flows/{id}", tag = "flows", params(Wait, Idempotency), responses(Written<Flow>))]
async fn delete_flow(target: Target, write: Write) -> Answer {
    resource::act::<Flow>(Verb::Delete, target, write).await
}

/// Stop a flow
///
/// Its running steps are stopped and keep their results. The rest are skipped.
#[utoipa::path(post, path = "/v1/flows/{id}/stop", tag = "flows", params(Wait, Idempotency), responses(Written<Flow>))]
async fn stop_flow(target: Target, write: Write) -> Answer {
    resource::act::<Flow>(Verb::Stop, target, write).await
}

async fn submit_order(part: Part, write: Write, order: impl FnOnce(Option<String>) -> Order) -> Answer {
    let Path((flow, name)) = part.map_err(|_| ApiError::bad_parameter(Invalid::at("name", "is not UTF-8")))?;
    write.refuse_body()?;
    let (checked, order) = (write.for_new_job("")?, order(Some(name.chars().take(100).collect())));
    let written = checked.session.store.order_flow(&checked.session.caller, &flow, &order, &checked.options).await?;
    resource::answer::<Flow>(&checked, written).await
}

/// Stop a step of the active stage
///
/// The flow goes on, without the steps that needed this step to succeed. The job is the flow's own.
#[utoipa::path(post, path = "/v1/flows/{id}/steps/{name}/stop", tag = "flows", params(Wait, Idempotency),
    responses(Written<Flow>))]
async fn stop_step(part: Part, write: Write) -> Answer {
    submit_order(part, write, |step| Order { step, stage: None, restart: false }).await
}

/// Run a step of the active stage again, in a new container
#[utoipa::path(post, path = "/v1/flows/{id}/steps/{name}/restart", tag = "flows", params(Wait, Idempotency),
    responses(Written<Flow>))]
async fn restart_step(part: Part, write: Write) -> Answer {
    submit_order(part, write, |step| Order { step, stage: None, restart: true }).await
}

/// Stop the active stage, and go on to the next
#[utoipa::path(post, path = "/v1/flows/{id}/stages/{name}/stop", tag = "flows", params(Wait, Idempotency),
    responses(Written<Flow>))]
async fn stop_stage(part: Part, write: Write) -> Answer {
    submit_order(part, write, |stage| Order { step: None, stage, restart: false }).await
}

/// Run the active stage again
#[utoipa::path(post, path = "/v1/flows/{id}/stages/{name}/restart", tag = "flows", params(Wait, Idempotency),
    responses(Written<Flow>))]
async fn restart_stage(part: Part, write: Write) -> Answer {
    submit_order(part, write, |stage| Order { step: None, stage, restart: true }).await
}
