use super::resource::{Answer, DryRun};
use super::table::{Route, routes};
use super::{filesystems, resource};
use crate::auth::Session;
use crate::error::ApiError;
use crate::openapi::{Applied, Named, Written};
use crate::query::{Paging, Selector, Target};
use crate::write::{Idempotency, Precondition, Write};
use axum::Json;
use axum::http::Uri;
use davit_shared::model::access::Scope;
use davit_shared::model::api::{Page, Template};
use davit_shared::model::spec::TemplateSpec;
use davit_shared::model::vocabulary::Kind;
use davit_shared::store::Verb;

pub fn routes() -> Vec<Route> {
    routes! {
        Scope::Read => [list_templates, get_template],
        Scope::Write => [put_template, delete_template],
    }
}

/// List templates
#[utoipa::path(get, path = "/v1/templates", tag = "templates", params(Paging, Selector),
    responses((status = OK, description = "One page", body = Page<Template>)))]
async fn list_templates(session: Session, uri: Uri) -> Result<Json<Page<Template>>, ApiError> {
    resource::list(session, uri).await
}

/// Read a template
#[utoipa::path(get, path = "/v1/templates/{name}", tag = "templates",
    responses((status = OK, description = "The template", body = Template)))]
async fn get_template(session: Session, target: Target, uri: Uri) -> Answer {
    resource::read::<Template>(session, target, uri).await
}

/// Create or update a template
///
/// A change makes a revision and replaces the pool, but touches no sandbox. Even with no change, the registry
/// is asked again what the image's tag points to.
#[utoipa::path(put, path = "/v1/templates/{name}", tag = "templates", params(DryRun, Idempotency, Precondition),
    request_body = inline(Named<TemplateSpec>), responses(Applied<Template>))]
async fn put_template(target: Target, mut write: Write) -> Answer {
    filesystems::add_image(&mut write, &Kind::Template, None).await?;
    resource::put::<TemplateSpec, Template>(target, write).await
}

/// Delete a template
///
/// The template's pool is removed. The sandboxes that were made from the template stay as they are.
#[utoipa::path(delete, path = "/v1/templates/{name}", tag = "templates", params(Idempotency, Precondition),
    responses(Written<Template>))]
async fn delete_template(target: Target, write: Write) -> Answer {
    resource::act::<Template>(Verb::Delete, target, write).await
}
