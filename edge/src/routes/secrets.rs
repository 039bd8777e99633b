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
use davit_shared::model::api::{Page, Secret};
use davit_shared::model::spec::{Admission, Invalid, SecretSpec, Text};
use davit_shared::store::Verb;

pub fn routes() -> Vec<Route> {
    routes! {
        Scope::Read => [list_secrets, get_secret],
        Scope::Write => [put_secret, delete_secret],
    }
}

/// List secrets
#[utoipa::path(get, path = "/v1/secrets", tag = "secrets", params(Paging, Selector),
    responses((status = OK, description = "One page", body = Page<Secret>)))]
async fn list_secrets(session: Session, uri: Uri) -> Result<Json<Page<Secret>>, ApiError> {
    resource::list(session, uri).await
}

/// Read a secret
#[utoipa::path(get, path = "/v1/secrets/{name}", tag = "secrets",
    responses((status = OK, description = "The secret", body = Secret)))]
async fn get_secret(session: Session, target: Target, uri: Uri) -> Answer {
    resource::read::<Secret>(session, target, uri).await
}

/// Store a secret
///
/// A new value makes a new version. No route ever shows a value.
#[utoipa::path(put, path = "/v1/secrets/{name}", tag = "secrets", params(DryRun, Idempotency, Precondition),
    request_body = inline(Named<SecretSpec>), responses(Applied<Secret>))]
async fn put_secret(target: Target, write: Write) -> Answer {
    if target.is_id() {
        return Err(ApiError::bad_parameter(Invalid::at("name", "a secret is stored by its name, not its id")));
    }
    let name = target.0.clone();
    resource::put_with::<SecretSpec, Secret>(target, write, move |spec, session, request| {
        let keyring = session.keyring.as_ref().map_err(ApiError::not_configured)?;
        let value = spec.value.as_ref().map(Text::as_str).unwrap_or_default();
        let sealed = keyring.seal(&session.caller.project, &name, value).map_err(ApiError::not_configured)?;
        request.admission = Admission::Secret(sealed);
        Ok(())
    })
    .await
}

/// Delete a secret
///
/// Every version is erased. Containers that already have the secret keep it.
#[utoipa::path(delete, path = "/v1/secrets/{name}", tag = "secrets", params(Idempotency, Precondition),
    responses(Written<Secret>))]
async fn delete_secret(target: Target, write: Write) -> Answer {
    resource::act::<Secret>(Verb::Delete, target, write).await
}
