//! Checks a request's access token, or the signature in its URL. Either works only while the API key behind it does.

use super::address::{SANDBOX_HEADER, find_sandbox};
use super::error::{Error, invalid};
use super::files::Parameters;
use crate::Gateway;
use crate::connect::Admitted;
use data_encoding::BASE64_NOPAD;
use davit_shared::model::access::{KeyRef, token_digest};
use davit_shared::model::e2b::{access_tokens, traffic_tokens};
use davit_shared::model::id::Id;
use davit_shared::model::keyring::Keyring;
use davit_shared::model::record::TokenRecord;
use davit_shared::model::time::Moment;
use davit_shared::store::{Callee, Grant, Route};
use hyper::Method;
use hyper::header::{HeaderName, HeaderValue};
use hyper::http::request::Parts;
use sha2::{Digest, Sha256};
use std::sync::Arc;
use subtle::ConstantTimeEq;
use tokio::sync::Mutex;

/// A signed URL that names no sandbox is tried against each, which anyone can ask for. So that is done only up to here.
const MAX_SEARCHED: usize = 2000;
const TOKEN_HEADER: &str = "x-access-token";
/// Tells a server in a sandbox that the request had the access token. Only the gateway can set it.
const VERIFIED_HEADER: HeaderName = HeaderName::from_static("davit-e2b-access");
const NEVER: Moment = Moment(i64::MAX);

enum Proof {
    Token(Vec<u8>),
    /// A signature is a hash of a text that has the token between two parts. The first may be long, so it is hashed once.
    Signature {
        given: String,
        before: Sha256,
        after: String,
        expires_at: Moment,
    },
}

fn unauthorized(why: &str) -> Error {
    Error::Unauthenticated(why.into())
}

impl Proof {
    fn of(request: &Parts) -> Result<Self, Error> {
        if let Some(token) = request.headers.get(TOKEN_HEADER) {
            return Ok(Self::Token(token.as_bytes().into()));
        }
        let missing = || unauthorized("send the sandbox's access token as `X-Access-Token`");
        if request.uri.path() != "/files" {
            return Err(missing());
        }
        let Parameters { path, username, signature, signature_expiration } = Parameters::of(&request.uri)?;
        let operation = if request.method == Method::POST { "write" } else { "read" };
        Ok(Self::Signature {
            given: signature.ok_or_else(missing)?,
            before: Sha256::new_with_prefix(format!("{path}:{operation}:{username}:")),
            after: signature_expiration.map(|seconds| format!(":{seconds}")).unwrap_or_default(),
            expires_at: signature_expiration.map_or(NEVER, |seconds| Moment(seconds.saturating_mul(1000))),
        })
    }

    fn is_from(&self, token: &str) -> bool {
        match self {
            Self::Token(given) => given.ct_eq(token.as_bytes()).into(),
            Self::Signature { given, before, after, .. } => {
                let hash = before.clone().chain_update(token).chain_update(after).finalize();
                given.as_bytes().ct_eq(format!("v1_{}", BASE64_NOPAD.encode(&hash)).as_bytes()).into()
            }
        }
    }

    /// The API key whose token for this sandbox the proof is from.
    fn key(&self, keyring: &Keyring, route: &Route) -> Option<KeyRef> {
        let has_token = |key: &&KeyRef| access_tokens(keyring, &route.id, key).iter().any(|token| self.is_from(token));
        route.e2b_keys.iter().find(has_token).cloned()
    }
}

/// The route of the sandbox that signed a URL, if there is one.
async fn search(gateway: &Gateway, is_signer: impl Fn(&Route) -> bool) -> Result<Option<Arc<Route>>, Error> {
    // Searches take turns, and give way often, so that they never hold up other requests.
    static TURN: Mutex<()> = Mutex::const_new(());
    gateway.schedule.catch_up().await;
    let _turn = TURN.lock().await;
    let Some(routes) = gateway.table.all_routes(MAX_SEARCHED) else {
        let why = "with this many sandboxes, a signed URL must name its own; leave E2B_SANDBOX_URL unset";
        return Err(invalid(why));
    };
    for route in routes {
        if is_signer(&route) {
            return Ok(Some(route));
        }
        tokio::task::consume_budget().await;
    }
    Ok(None)
}

pub async fn admit(gateway: &Gateway, sandbox: Option<Id>, request: &Parts) -> Result<Arc<Admitted>, Error> {
    let keyring = gateway.api.keyring.as_ref().ok().filter(|keyring| keyring.current_id().is_some());
    let keyring = keyring.ok_or_else(|| Error::Internal("the gateway's DAVIT_SECRET_KEY is not set".into()))?;
    let proof = Proof::of(request)?;
    let is_proved = |route: &Route| proof.key(keyring, route).is_some();
    let route = match sandbox {
        Some(id) => match find_sandbox(gateway, &id, is_proved).await.and_then(|entry| entry.route()) {
            None => return Err(Error::no_route(gateway)),
            found => found,
        },
        None => search(gateway, is_proved).await?,
    };
    let Some((key, route)) = route.and_then(|route| Some((proof.key(keyring, &route)?, route))) else {
        return Err(unauthorized("the access token or the signature is not this sandbox's"));
    };
    if matches!(proof, Proof::Signature { expires_at, .. } if expires_at < gateway.schedule.now()) {
        // Programs compare this message with E2B's.
        return Err(unauthorized("signature is already expired"));
    }
    let callee = Callee::sandbox(route.id.to_string());
    Ok(Admitted::new(&gateway.guests, Grant { project: route.project.clone(), callee, key, expires_at: NEVER }))
}

#[derive(Clone)]
struct Verified;

/// Checks the access token of an SDK's request for a port, as the code interpreter's are. A good token is taken out.
pub async fn check_for_port(gateway: &Gateway, sandbox: &Id, request: &mut Parts) {
    if request.headers.contains_key(TOKEN_HEADER)
        && request.headers.contains_key(SANDBOX_HEADER)
        && let Ok(admitted) = admit(gateway, Some(sandbox.clone()), request).await
        && gateway.api.store.on_behalf_of(&admitted.grant.key).admit().await.is_ok()
    {
        request.headers.remove(TOKEN_HEADER);
        request.extensions.insert(Verified);
    }
}

/// Passes on what [`check_for_port`] found, in place of whatever the client said of that.
pub fn vouch(request: &mut Parts) {
    request.headers.remove(VERIFIED_HEADER);
    if request.extensions.remove::<Verified>().is_some() {
        request.headers.insert(VERIFIED_HEADER, HeaderValue::from_static("verified"));
    }
}

/// Lets a sandbox's traffic token open its ports, as one of Davit's own tokens would.
pub fn add_traffic_tokens(route: &mut Route, keyring: &Keyring) {
    let tokens = if route.e2b_keys.is_empty() { Vec::new() } else { traffic_tokens(keyring, &route.id) };
    route.tokens.extend(tokens.iter().map(|token| token_digest(token)).map(|digest| TokenRecord {
        id: digest.as_str().into(),
        digest,
        created_at: Moment::default(),
        expires_at: NEVER,
    }));
}
