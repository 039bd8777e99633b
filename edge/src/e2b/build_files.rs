//! The files that a build copies. An SDK sends each archive to a signed URL, with no key, and a sidecar stores it.

use super::{Answer, error, not_found, templates};
use crate::Context;
use crate::auth::Session;
use crate::call::Dialler;
use crate::error::ApiError;
use crate::upload::send_body;
use axum::body::Body;
use axum::extract::{NestedPath, Path};
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use davit_shared::model::e2b::{UPLOADS_PATH, upload_signatures};
use davit_shared::model::id::Id;
use davit_shared::model::keyring::KeyError;
use davit_shared::model::spec::{Alias, FilesHash, Invalid};
use davit_shared::model::time::Moment;
use davit_shared::model::vocabulary::{Kind, State};
use davit_shared::policy::build::is_waiting;
use davit_shared::store::{Call, Callee, Caller};
use serde_json::json;
use std::time::Duration;
use subtle::ConstantTimeEq;

pub const UPLOAD_ROUTE: &str = "/{project}/{template}/{hash}/{expiry}/{signature}";
/// An SDK begins its upload as soon as it has the URL.
const URL_LIFETIME: Duration = Duration::from_secs(600);

/// One of the template's builds that still takes files.
async fn waiting_build(session: &Session, template: &Alias) -> Result<Id, ApiError> {
    let pending = session.store.builds_of(&session.caller, template, Some(State::Pending)).await?;
    let waiting = pending.into_iter().find(|view| is_waiting(&view.record)).map(|view| view.record.id);
    waiting.ok_or_else(|| not_found(format!("template `{template}` has no build that waits for files")))
}

/// The control API's URL, as the client called it. `prefix` is where the edge has that API; a gateway has it at `api.`.
fn own_url(session: &Session, prefix: Option<&str>, uri: &Uri, headers: &HeaderMap) -> Option<String> {
    let Some(prefix) = prefix else { return Some(session.domain.as_ref()?.url("api", None)) };
    let header = |name| headers.get(name)?.to_str().ok();
    let is_https = uri.scheme_str().or(header("x-forwarded-proto")) == Some("https");
    let authority = uri.authority().map(|it| it.as_str()).or(header(header::HOST.as_str()))?;
    Some(format!("{}://{authority}{prefix}", if is_https { "https" } else { "http" }))
}

/// Gives the URL for an archive. Uploads do not outlast their builds, so none is ever said to be there already.
pub async fn link(
    session: Session,
    Path((template, hash)): Path<(String, String)>,
    prefix: Option<Extension<NestedPath>>,
    uri: Uri,
    headers: HeaderMap,
) -> Answer {
    let template = templates::parse("templateID", &template)?.alias;
    let hash: FilesHash = hash.parse().map_err(|why| ApiError::bad_parameter(Invalid::at("hash", why)))?;
    waiting_build(&session, &template).await?;
    let signed = format!("{}/{template}/{hash}/{}", session.caller.project, Moment::now() + URL_LIFETIME);
    let signatures = upload_signatures(session.keyring.as_ref().map_err(ApiError::not_configured)?, &signed);
    let signature = signatures.first().ok_or_else(|| ApiError::not_configured(KeyError::NoKey))?;
    let base = own_url(&session, prefix.as_ref().map(|prefix| prefix.as_str()), &uri, &headers);
    let base = base.ok_or_else(|| ApiError::bad_parameter(Invalid::at("Host", "is required")))?;
    let answer = json!({"present": false, "url": format!("{base}{UPLOADS_PATH}/{signed}/{signature}")});
    Ok((StatusCode::CREATED, Json(answer)).into_response())
}

pub async fn upload(
    Extension(context): Extension<Context>,
    dialler: Dialler,
    Path([project, template, hash, expiry, signature]): Path<[String; 5]>,
    body: Body,
) -> Response {
    let answer = async {
        let keyring = context.keyring.clone().map_err(ApiError::not_configured)?;
        let good = upload_signatures(&keyring, &format!("{project}/{template}/{hash}/{expiry}"));
        let is_signed = good.iter().any(|good| good.as_bytes().ct_eq(signature.as_bytes()).into());
        if !is_signed || !expiry.parse().is_ok_and(|at| Moment(at) > Moment::now()) {
            return Err(ApiError::forbidden("the URL has been altered, or has expired"));
        }
        let (template, hash) =
            (template.parse().map_err(ApiError::internal)?, hash.parse().map_err(ApiError::internal)?);
        let caller = Caller { project: project.as_str().into(), operator: false, actor: "key".into() };
        let session = Session { store: context.store, caller, keyring: Ok(keyring), domain: None };
        let build =
            Callee { kind: Kind::Build, ..Callee::sandbox(waiting_build(&session, &template).await?.to_string()) };
        send_body(body, dialler.open(&session, &build, &Call::BuildFiles { template, hash }).await?, u64::MAX).await?;
        Ok(StatusCode::OK)
    };
    error::translate(answer.await.into_response())
}
