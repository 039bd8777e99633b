use super::resource::{self, Answer};
use super::table::{Route, routes};
use crate::auth::Session;
use crate::error::ApiError;
use crate::openapi::{Created, Written};
use crate::query::{Paging, Selector, Target};
use crate::write::{Idempotency, Precondition, Wait, Write};
use axum::Json;
use axum::http::Uri;
use davit_shared::model::access::Scope;
use davit_shared::model::api::{Domain, Page};
use davit_shared::model::spec::{DomainSpec, Host, Invalid, enclosing_domains};
use davit_shared::store::{Request, Verb};

pub fn routes() -> Vec<Route> {
    routes! {
        Scope::Read => [list_domains, get_domain],
        Scope::Write => [put_domain, delete_domain],
    }
}

/// List domains
#[utoipa::path(get, path = "/v1/domains", tag = "domains", params(Paging, Selector),
    responses((status = OK, description = "One page", body = Page<Domain>)))]
async fn list_domains(session: Session, uri: Uri) -> Result<Json<Page<Domain>>, ApiError> {
    resource::list(session, uri).await
}

/// Read a domain
#[utoipa::path(get, path = "/v1/domains/{name}", tag = "domains",
    responses((status = OK, description = "The domain", body = Domain)))]
async fn get_domain(session: Session, target: Target, uri: Uri) -> Answer {
    resource::read::<Domain>(session, target.as_host_name(), uri).await
}

/// Add a domain, or check a pending one again
///
/// The job is one look in DNS for the domain's `record`, and succeeds whatever it finds. A domain that is still
/// `pending` goes on being checked.
#[utoipa::path(put, path = "/v1/domains/{name}", tag = "domains", params(Wait, Idempotency, Precondition),
    request_body = Option<DomainSpec>,
    responses(Created<Domain>, (status = OK, description = "The domain was there already", body = Domain)))]
async fn put_domain(Target(target): Target, write: Write) -> Answer {
    let bad_name = |why: &str| ApiError::bad_parameter(Invalid::at("name", why));
    if target.starts_with("*.") {
        return Err(bad_name("a domain covers the names under it, so leave out `*.`"));
    }
    let name = target.parse::<Host>().map_err(|why| bad_name(&why))?;
    if enclosing_domains(name.as_str()).next() != Some(name.as_str()) {
        return Err(bad_name("must have from 2 to 10 labels, as `example.com` has"));
    }
    let spec = DomainSpec::from_optional(&write.body).map_err(ApiError::bad_body)?;
    resource::submit::<Domain>(write, Request::with_spec(Verb::Put, Some(name.as_str()), &spec)).await
}

/// Delete a domain
///
/// The project's `hosts` under it are still routed, until another project verifies the domain and asks for them. Their
/// certificates are no longer renewed.
#[utoipa::path(delete, path = "/v1/domains/{name}", tag = "domains", params(Idempotency, Precondition),
    responses(Written<Domain>))]
async fn delete_domain(target: Target, write: Write) -> Answer {
    resource::act::<Domain>(Verb::Delete, target.as_host_name(), write).await
}
