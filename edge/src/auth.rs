//! Authenticates the caller. A handler reaches the store only through [`Session`], so none can skip the check.
//!
//! `DAVIT_ADMIN_KEY` is checked here. Any other key is checked by the request's own script, which saves a
//! round trip; for a request that ran no script, [`admit`] runs one that only checks the key.

use crate::error::ApiError;
use crate::query::Query;
use crate::routes::ErasedHandler;
use crate::{Context, trace};
use axum::extract::{FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use davit_shared::model::access::{Credential, Scope};
use davit_shared::model::api::Detail;
use davit_shared::model::domain::Domain;
use davit_shared::model::e2b;
use davit_shared::model::keyring::Keyring;
use davit_shared::model::record::{Project, ResourceView};
use davit_shared::model::spec::Name;
use davit_shared::model::vocabulary::Kind;
use davit_shared::store::{Caller, Store};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

/// Who may call a route. Each route declares this, and there is no default.
#[derive(Clone, Copy)]
pub enum Access {
    Public,
    /// A machine with a join token, which the handler checks.
    JoinToken,
    /// A key with this scope or a higher one.
    Key(Scope),
}

impl From<Scope> for Access {
    fn from(scope: Scope) -> Self {
        Self::Key(scope)
    }
}

#[derive(Clone)]
pub struct Session {
    pub store: Store,
    pub caller: Caller,
    pub keyring: Result<Keyring, String>,
    pub domain: Option<Domain>,
}

impl Session {
    /// A resource as the API shows it.
    pub fn detail<D: Detail>(&self, view: ResourceView) -> serde_json::Result<D> {
        D::under(view, self.domain.as_ref())
    }
}

impl<S: Sync> FromRequestParts<S> for Session {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        parts.extensions.remove().ok_or_else(|| ApiError::internal("the request has not been admitted"))
    }
}

/// Runs the handler if the request has the access that its route declares. A route that needs no key is not traced.
pub async fn admit(access: Access, mut request: Request, handler: ErasedHandler) -> Result<Response, ApiError> {
    let span = matches!(access, Access::Key(_)).then(|| trace::begin(&mut request)).flatten();
    let outcome = check_and_run(access, request, handler).await;
    match span {
        Some(span) => Ok(trace::end(span, outcome.into_response())),
        None => outcome,
    }
}

async fn check_and_run(access: Access, mut request: Request, handler: ErasedHandler) -> Result<Response, ApiError> {
    let is_write = stores_something(request.method(), request.uri().path());
    if let Some(context) = request.extensions_mut().get_mut::<Context>().filter(|_| is_write) {
        context.store = context.store.clone().durable();
    }
    let Access::Key(needed) = access else { return Ok(handler(request).await) };
    let context = request.extensions().get().ok_or_else(|| ApiError::internal("the router has no context"))?;
    let (mut session, scope) = identify(context, request.headers())?;
    let store = session.store.clone();
    let response = if scope >= needed {
        match enter_project(&mut session, request.uri_mut()).await {
            Ok(()) => {
                request.extensions_mut().insert(session);
                handler(request).await
            }
            Err(refusal) => refusal.into_response(),
        }
    } else {
        ApiError::forbidden(format!("this needs a key with the scope `{needed}`, not `{scope}`")).into_response()
    };
    store.admit().await?;
    Ok(response)
}

/// Any route takes `?project=`, with which an operator acts in another project than its own. The parameter is taken out
/// of `uri`.
async fn enter_project(session: &mut Session, uri: &mut Uri) -> Result<(), ApiError> {
    let mut query = Query::of(uri);
    let name = query.take::<Name>("project");
    let rest = query.into_rest()?;
    let Some(name) = name else { return Ok(()) };
    *uri = format!("{}?{rest}", uri.path()).parse().map_err(ApiError::internal)?;
    let project = Project::from(name);
    if project == session.caller.project {
        return Ok(());
    }
    if !session.caller.operator {
        return Err(ApiError::forbidden("only an operator may act in another project"));
    }
    // Nothing may be stored for a project that does not exist. A deleted project's usage can still be read.
    if project != Project::default() && uri.path() != "/v1/usage" {
        session.store.read(&session.caller, &Kind::Project, project.as_str()).await?;
    }
    session.caller.project = project;
    // An operator's webhook also hears of nodes and other projects, which a tenant's must not.
    session.caller.operator = !uri.path().starts_with("/v1/webhooks");
    Ok(())
}

fn stores_something(method: &Method, path: &str) -> bool {
    !method.is_safe() && !matches!(path.split('/').nth(4), Some("exec" | "sessions" | "processes" | "files" | "fs"))
}

fn identify(context: &Context, headers: &HeaderMap) -> Result<(Session, Scope), ApiError> {
    let refuse = |detail| ApiError::new(StatusCode::UNAUTHORIZED, "unauthorized", detail);
    let admin_key = context.admin_key.as_deref().filter(|key| !key.is_empty());
    let admin_key = admin_key.ok_or_else(|| refuse("this API accepts no key, since DAVIT_ADMIN_KEY is not set"))?;
    let key = bearer_token(headers).ok_or_else(|| refuse("send the header `Authorization: Bearer KEY`"))?;
    let domain = context.domain.clone().map_err(ApiError::not_configured)?;
    let session = |store, caller| Session { store, caller, keyring: context.keyring.clone(), domain };
    // Digests have one length, so the comparison does not give away the key's length.
    let is_admin = |key: &str| bool::from(Sha256::digest(key).ct_eq(&Sha256::digest(admin_key)));
    let decoded = e2b::decode_key(key).filter(|_| !is_admin(key));
    let key = decoded.as_deref().unwrap_or(key);
    if is_admin(key) {
        return Ok((session(context.store.clone(), Caller::admin()), Scope::Operator));
    }
    let credential = Credential::of(key).ok_or_else(|| refuse("the key is not valid"))?;
    let (project, scope) = (credential.project.clone(), credential.scope);
    let caller = Caller { project, operator: scope == Scope::Operator, actor: "key".into() };
    Ok((session(context.store.with_key(credential), caller), scope))
}

pub fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}
