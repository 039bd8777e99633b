//! Which requests are E2B's. An SDK names a sandbox by a host under `E2B_DOMAIN`, or by headers to `E2B_SANDBOX_URL`.

use crate::Gateway;
use crate::entry::Entry;
use crate::proxy::is_own_address;
use davit_shared::model::access::{Credential, token_digest};
use davit_shared::model::e2b::{ENVD_PORT, KEY_HEADER, KEY_PREFIX, UPLOADS_PATH, id_of, split_label};
use davit_shared::model::id::Id;
use davit_shared::model::vocabulary::Kind;
use davit_shared::store::Route;
use hyper::http::request::Parts;
use std::sync::Arc;

pub const API_LABEL: &str = "api";
pub const SANDBOX_HEADER: &str = "e2b-sandbox-id";

pub enum Address {
    Api,
    /// `None` for a signed URL that names no sandbox.
    Envd(Option<Id>),
    Port {
        sandbox: Id,
        port: u16,
        /// Whether the request's URL is one that every sandbox has.
        is_shared_url: bool,
    },
}

fn header<'a>(request: &'a Parts, name: &str) -> Option<&'a str> {
    request.headers.get(name)?.to_str().ok()
}

impl Address {
    fn in_sandbox(sandbox: Id, port: u16, is_shared_url: bool) -> Self {
        if port == ENVD_PORT { Self::Envd(Some(sandbox)) } else { Self::Port { sandbox, port, is_shared_url } }
    }

    pub async fn of(gateway: &Gateway, host: &str, request: &Parts) -> Option<Self> {
        let domain = gateway.options.domain.as_ref()?;
        match domain.split(host) {
            Some((API_LABEL, None)) => Box::pin(is_for_api(gateway, request)).await.then_some(Self::Api),
            Some((label, None)) => split_label(label).map(|(port, sandbox)| Self::in_sandbox(sandbox, port, false)),
            _ if domain.is_for_connecting(host) || is_own_address(host) => Self::by_headers(request),
            _ => None,
        }
    }

    fn by_headers(request: &Parts) -> Option<Self> {
        let Some(sandbox) = header(request, SANDBOX_HEADER) else {
            let is_signed = request.uri.query()?.split('&').any(|pair| pair.starts_with("signature="));
            return (request.uri.path() == "/files" && is_signed).then_some(Self::Envd(None));
        };
        let port = header(request, "e2b-sandbox-port").map_or(Some(ENVD_PORT), |port| port.parse().ok())?;
        Some(Self::in_sandbox(id_of(&Kind::Sandbox, sandbox).unwrap_or_default(), port, true))
    }
}

/// A service that is called `api` keeps its host name, but is never sent an SDK's key or a build's files.
async fn is_for_api(gateway: &Gateway, request: &Parts) -> bool {
    let is_admin_key = |key: &str| gateway.api.admin_key.as_deref().map(token_digest) == Some(token_digest(key));
    let is_key = |key: &str| key.starts_with(KEY_PREFIX) || Credential::of(key).is_some() || is_admin_key(key);
    if header(request, KEY_HEADER).is_some_and(is_key) || request.uri.path().starts_with(UPLOADS_PATH) {
        return true;
    }
    let is_taken = || gateway.table.by_label(API_LABEL).is_some();
    gateway.schedule.catch_up_unless(is_taken).await;
    !is_taken()
}

/// A sandbox's route. Routes are read again first if it is missing or `is_current` says that it may be out of date.
pub async fn find_sandbox(gateway: &Gateway, id: &Id, is_current: impl Fn(&Route) -> bool) -> Option<Arc<Entry>> {
    let look = || gateway.table.by_label(&id.to_name());
    let is_found = || look().and_then(|entry| entry.route()).is_some_and(|route| is_current(&route));
    gateway.schedule.catch_up_unless(is_found).await;
    look()
}
