//! Who is asking. A handler reaches the store only through [`Session`], so none can skip the check.

use crate::Context;
use crate::error::ApiError;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use davit_shared::keyring::Keyring;
use davit_shared::store::{Caller, Store};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

pub struct Session {
    pub store: Store,
    pub caller: Caller,
    pub keyring: Result<Keyring, String>,
}

impl<S: Sync> FromRequestParts<S> for Session {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let refuse = |detail| ApiError::new(StatusCode::UNAUTHORIZED, "unauthorized", detail);
        let context: &Context =
            parts.extensions.get().ok_or_else(|| ApiError::internal("the router has no context"))?;
        let admin_key = context.admin_key.as_deref().filter(|key| !key.is_empty());
        let admin_key = admin_key.ok_or_else(|| refuse("this API accepts no key, since DAVIT_ADMIN_KEY is not set"))?;
        let key = bearer_token(parts).ok_or_else(|| refuse("send the header `Authorization: Bearer KEY`"))?;
        // Digests have one length, so the comparison does not give away the key's.
        if !bool::from(Sha256::digest(key).ct_eq(&Sha256::digest(admin_key))) {
            return Err(refuse("the key is not valid"));
        }
        Ok(Self { store: context.store.clone(), caller: Caller::admin(), keyring: context.keyring.clone() })
    }
}

fn bearer_token(parts: &Parts) -> Option<&str> {
    let (scheme, token) = parts.headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}
