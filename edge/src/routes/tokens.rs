//! The tokens that open a sandbox's or a flow's URLs on the gateway.

use super::resource;
use super::resource::Answer;
use super::table::{Route, routes};
use crate::auth::Session;
use crate::error::ApiError;
use crate::query::{Query, Target};
use crate::write::Write;
use axum::Json;
use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::http::{StatusCode, Uri, header};
use axum::response::IntoResponse;
use davit_shared::model::access::{Scope, token_digest};
use davit_shared::model::api::{Detail, Flow, Page, Sandbox, TOKEN_PARAMETER, TOKEN_PREFIX, Token};
use davit_shared::model::id::{Id, random_secret};
use davit_shared::model::spec::{Fields, Invalid, Span};
use davit_shared::model::vocabulary::Kind;
use davit_shared::store::{Listing, TokenChange};

const DEFAULT_TTL: Span = Span::seconds(3600);
const LONGEST_TTL: Span = Span::seconds(30 * 24 * 3600);

type TokenPath = Result<Path<(String, String)>, PathRejection>;
type Listed = Result<Json<Page<Token>>, ApiError>;

pub fn routes() -> Vec<Route> {
    routes! {
        Scope::Read => [list_tokens, list_flow_tokens],
        Scope::Write => [
            mint_token, revoke_tokens, revoke_token, mint_flow_token, revoke_flow_tokens, revoke_flow_token,
        ],
    }
}

#[derive(utoipa::ToSchema)]
struct NewToken {
    /// How long the token is valid: 1h by default, and up to 30d.
    ttl: Option<Span>,
}

impl NewToken {
    fn read(body: &[u8]) -> Result<Self, Invalid> {
        read_ttl(body, LONGEST_TTL).map(|ttl| Self { ttl })
    }
}

/// Reads a body that is empty, or has only a token's `ttl`.
pub(super) fn read_ttl(body: &[u8], longest: Span) -> Result<Option<Span>, Invalid> {
    let mut fields = Fields::parse_optional(body)?;
    let ttl = fields.take("ttl");
    let mut invalid = fields.finish();
    invalid.require_between("ttl", ttl, Span::seconds(1), longest);
    invalid.or(ttl)
}

/// Mint a token for a sandbox's URLs
///
/// Only this answer has the token itself. Each request mints a new token, whatever its `Idempotency-Key`.
#[utoipa::path(post, path = "/v1/sandboxes/{id}/tokens", tag = "sandboxes", request_body = Option<NewToken>,
    responses((status = CREATED, description = "It can be used at once", body = Token)))]
async fn mint_token(target: Target, write: Write) -> Answer {
    mint(target, write, |sandbox: Sandbox| sandbox.url).await
}

async fn mint<D: Detail>(Target(target): Target, write: Write, url_of: fn(D) -> Option<String>) -> Answer {
    let NewToken { ttl } = NewToken::read(&write.body).map_err(ApiError::bad_body)?;
    let ((session, _), token) = (write.without_job()?, format!("{TOKEN_PREFIX}{}", random_secret()));
    let ttl = ttl.unwrap_or(DEFAULT_TTL).0.as_millis() as u64;
    let mint = TokenChange::Mint { id: Id::random("token"), digest: token_digest(&token), ttl };
    let mut stored = session.store.tokens(&session.caller, &D::KIND, &target, Some(mint)).await?;
    let minted = stored.tokens.pop().ok_or_else(|| ApiError::internal("no token was minted"))?;
    let url = url_of(session.detail(stored.view).map_err(ApiError::internal)?);
    let shown =
        Token { url: url.map(|url| format!("{url}/?{TOKEN_PARAMETER}={token}")), token: Some(token), ..minted.into() };
    Ok((StatusCode::CREATED, [(header::CACHE_CONTROL, "no-store")], Json(shown)).into_response())
}

async fn listed(session: &Session, kind: Kind, target: &str, change: Option<TokenChange>) -> Listed {
    let items = session.store.tokens(&session.caller, &kind, target, change).await?.tokens;
    resource::page(Listing { items, next_cursor: None }, |token| Ok(token.into()))
}

/// List a sandbox's tokens
#[utoipa::path(get, path = "/v1/sandboxes/{id}/tokens", tag = "sandboxes",
    responses((status = OK, description = "Those that are good", body = Page<Token>)))]
async fn list_tokens(session: Session, Target(target): Target, uri: Uri) -> Listed {
    Query::of(&uri).finish()?;
    listed(&session, Kind::Sandbox, &target, None).await
}

/// Revoke all of a sandbox's tokens
#[utoipa::path(delete, path = "/v1/sandboxes/{id}/tokens", tag = "sandboxes",
    responses((status = OK, description = "Those that were revoked", body = Page<Token>)))]
async fn revoke_tokens(Target(target): Target, write: Write) -> Listed {
    write.refuse_body()?;
    listed(&write.without_job()?.0, Kind::Sandbox, &target, Some(TokenChange::RevokeAll)).await
}

/// Revoke a token, by its id
///
/// The streams and WebSockets that it opened are closed.
#[utoipa::path(delete, path = "/v1/sandboxes/{id}/tokens/{token}", tag = "sandboxes",
    responses((status = OK, description = "The one that was revoked", body = Page<Token>)))]
async fn revoke_token(path: TokenPath, write: Write) -> Listed {
    revoke(Kind::Sandbox, path, write).await
}

async fn revoke(kind: Kind, path: TokenPath, write: Write) -> Listed {
    let Path((owner, id)) = path.map_err(|_| ApiError::bad_parameter(Invalid::at("id", "is not UTF-8")))?;
    if id.starts_with(TOKEN_PREFIX) {
        return Err(ApiError::bad_parameter(Invalid::at("token", "takes the token's `id`, not the token itself")));
    }
    write.refuse_body()?;
    listed(&write.without_job()?.0, kind, &owner, Some(TokenChange::Revoke(id))).await
}

/// Mint a token for the URLs of a flow's steps
#[utoipa::path(post, path = "/v1/flows/{id}/tokens", tag = "flows", request_body = Option<NewToken>,
    responses((status = CREATED, description = "Its `url` is that of the first endpoint so far", body = Token)))]
async fn mint_flow_token(target: Target, write: Write) -> Answer {
    let first_url =
        |flow: Flow| flow.status.steps.into_iter().flat_map(|step| step.run.endpoints).find_map(|it| it.url);
    mint(target, write, first_url).await
}

/// List a flow's tokens
#[utoipa::path(get, path = "/v1/flows/{id}/tokens", tag = "flows",
    responses((status = OK, description = "Those that are good", body = Page<Token>)))]
async fn list_flow_tokens(session: Session, Target(target): Target, uri: Uri) -> Listed {
    Query::of(&uri).finish()?;
    listed(&session, Kind::Flow, &target, None).await
}

/// Revoke all of a flow's tokens
#[utoipa::path(delete, path = "/v1/flows/{id}/tokens", tag = "flows",
    responses((status = OK, description = "Those that were revoked", body = Page<Token>)))]
async fn revoke_flow_tokens(Target(target): Target, write: Write) -> Listed {
    write.refuse_body()?;
    listed(&write.without_job()?.0, Kind::Flow, &target, Some(TokenChange::RevokeAll)).await
}

/// Revoke a flow's token, by its id
#[utoipa::path(delete, path = "/v1/flows/{id}/tokens/{token}", tag = "flows",
    responses((status = OK, description = "The one that was revoked", body = Page<Token>)))]
async fn revoke_flow_token(path: TokenPath, write: Write) -> Listed {
    revoke(Kind::Flow, path, write).await
}
