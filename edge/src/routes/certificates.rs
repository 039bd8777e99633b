use super::resource::{self, Answer};
use super::table::{Route, routes};
use crate::auth::Session;
use crate::error::ApiError;
use crate::query::{Paging, Selector, Target};
use crate::write::Write;
use axum::Json;
use axum::http::{StatusCode, Uri};
use davit_shared::model::access::Scope;
use davit_shared::model::api::{Certificate, Page};

pub fn routes() -> Vec<Route> {
    routes! {
        Scope::Read => [list_certificates, get_certificate],
        Scope::Write => [renew_certificate],
    }
}

/// List certificates
///
/// A gateway with `--acme` makes a certificate for each name that it serves.
#[utoipa::path(get, path = "/v1/certificates", tag = "domains", params(Paging, Selector),
    responses((status = OK, description = "One page", body = Page<Certificate>)))]
async fn list_certificates(session: Session, uri: Uri) -> Result<Json<Page<Certificate>>, ApiError> {
    resource::list(session, uri).await
}

/// Read a certificate
#[utoipa::path(get, path = "/v1/certificates/{name}", tag = "domains",
    responses((status = OK, description = "The certificate", body = Certificate)))]
async fn get_certificate(session: Session, target: Target, uri: Uri) -> Answer {
    resource::read::<Certificate>(session, target.as_host_name(), uri).await
}

/// Order a certificate again
///
/// A gateway orders it at `next_order_at`, which is now, unless the name has failed five times in the last hour or been
/// issued five times in the last week, or the authority has asked for a pause.
#[utoipa::path(post, path = "/v1/certificates/{name}/renew", tag = "domains",
    responses((status = OK, description = "The certificate", body = Certificate)))]
async fn renew_certificate(target: Target, write: Write) -> Answer {
    write.refuse_body()?;
    let ((session, _), Target(name)) = (write.without_job()?, target.as_host_name());
    resource::show::<Certificate>(
        &session,
        StatusCode::OK,
        session.store.renew_certificate(&session.caller, &name).await?,
    )
}
