use super::resource;
use super::resource::Answer;
use super::table::{Route, routes};
use crate::auth::Session;
use crate::error::ApiError;
use crate::openapi::{Named, Written};
use crate::query::{Paging, Selector, Target};
use crate::write::{Idempotency, Write};
use axum::Json;
use axum::http::{StatusCode, Uri, header};
use axum::response::IntoResponse;
use davit_shared::model::access::{Credential, Scope};
use davit_shared::model::api::{Detail, Key, Page};
use davit_shared::model::record::KeyRecord;
use davit_shared::model::record::Project;
use davit_shared::model::spec::{Admission, KeySpec, Name, Spec};
use davit_shared::store::{Caller, Request, Verb};

pub fn routes() -> Vec<Route> {
    routes! {
        Scope::Admin => [create_key, list_keys, get_key, delete_key],
    }
}

/// A new key's project may also be named in its body.
fn acting_in(caller: &Caller, project: Option<Name>) -> Result<Caller, ApiError> {
    let project = project.map_or_else(|| caller.project.clone(), Project::from);
    if project != caller.project && !caller.operator {
        return Err(ApiError::forbidden("only an operator may manage the keys of another project"));
    }
    Ok(Caller { project, ..caller.clone() })
}

/// Create a key
///
/// Only this answer has the key itself. A repeat with the same `Idempotency-Key` does not.
#[utoipa::path(post, path = "/v1/keys", tag = "keys", params(Idempotency), request_body = inline(Named<KeySpec>),
    responses((status = CREATED, description = "It can be used at once", body = Key)))]
async fn create_key(write: Write) -> Answer {
    let (name, spec) = KeySpec::from_request(&write.body).map_err(ApiError::bad_body)?;
    let (caller, scope) = (acting_in(&write.session.caller, spec.project.clone())?, spec.scope.unwrap_or(Scope::Read));
    if scope == Scope::Operator && !caller.operator {
        return Err(ApiError::forbidden("only an operator may create an operator's key"));
    }
    let mut request = Request::with_spec(Verb::Post, name.as_ref().map(Name::as_str), &spec);
    let (key, credential) = Credential::mint(caller.project.clone(), scope);
    request.admission = Admission::Key(KeyRecord { scope, digest: credential.digest.clone() });
    let checked = write.check(&request.content())?;
    let view = checked.session.store.submit(&caller, &request, &checked.options).await?.view;
    let is_this_one = view.record.key().as_ref().is_some_and(|stored| stored.digest == credential.digest);
    let shown = Key { key: is_this_one.then_some(key), ..Key::of(view).map_err(ApiError::internal)? };
    Ok((StatusCode::CREATED, [(header::CACHE_CONTROL, "no-store")], Json(shown)).into_response())
}

/// List keys
#[utoipa::path(get, path = "/v1/keys", tag = "keys",
    params(Paging, Selector),
    responses((status = OK, description = "One page", body = Page<Key>)))]
async fn list_keys(session: Session, uri: Uri) -> Result<Json<Page<Key>>, ApiError> {
    resource::list(session, uri).await
}

/// Read a key of the caller's project
#[utoipa::path(get, path = "/v1/keys/{id}", tag = "keys",
    responses((status = OK, description = "The key's record", body = Key)))]
async fn get_key(session: Session, target: Target, uri: Uri) -> Answer {
    resource::read::<Key>(session, target, uri).await
}

/// Revoke a key
///
/// The key is refused from now on, and its open streams end. An operator may revoke any project's key, by id.
#[utoipa::path(delete, path = "/v1/keys/{id}", tag = "keys", params(Idempotency), responses(Written<Key>))]
async fn delete_key(target: Target, write: Write) -> Answer {
    resource::act::<Key>(Verb::Delete, target, write).await
}
