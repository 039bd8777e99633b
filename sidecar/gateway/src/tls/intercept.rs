//! The requests that the gateway answers for the sake of TLS: an authority's challenge, and HTTP that belongs on HTTPS.

use super::Tls;
use crate::Gateway;
use crate::headers::{self, Client};
use crate::proxy::is_own_address;
use crate::refusal::plain;
use davit_acme::challenge::{self, HTTP_PATH};
use http_body_util::Full;
use hyper::body::Bytes;
use hyper::http::request::Parts;
use hyper::{Response, StatusCode, header};

/// A token that is not the gateways' is the container's to answer, since it may obtain certificates of its own. Under the
/// domain it may not: the authority's weekly limit for that domain is for all accounts together.
async fn answer_challenge(gateway: &Gateway, host: &str, request: &Parts) -> Option<Response<Full<Bytes>>> {
    let (managed, token) = (gateway.options.tls.managed.as_ref()?, request.uri.path().strip_prefix(HTTP_PATH)?);
    let is_generated = gateway.options.domain.as_ref().is_some_and(|domain| domain.split(host).is_some());
    match managed.challenge(gateway, host).await.and_then(|open| challenge::page(open, token)) {
        Some(page) => Some(plain(StatusCode::OK, &page)),
        None => is_generated.then(|| plain(StatusCode::NOT_FOUND, "There is no such challenge.")),
    }
}

async fn redirect(gateway: &Gateway, client: Client, host: &str, request: &Parts) -> Option<Response<Full<Bytes>>> {
    let (Tls { files, managed, redirects, .. }, domain) = (&gateway.options.tls, gateway.options.domain.as_ref());
    if !redirects
        || headers::came_by_tls(&request.headers, client, &gateway.options.trusted_proxies)
        || is_own_address(host)
    {
        return None;
    }
    let is_covered = match managed {
        _ if domain.is_some_and(|domain| !domain.is_https && domain.split(host).is_some()) => false,
        _ if files.covering(host).is_some() => true,
        Some(managed) => managed.covers(gateway, host).await,
        None => false,
    };
    let port = domain.filter(|domain| domain.is_https).and_then(|domain| domain.port);
    let port = port.map(|port| format!(":{}", port.0)).unwrap_or_default();
    let target = request.uri.path_and_query().map(|it| it.as_str()).filter(|it| it.starts_with('/')).unwrap_or("/");
    let location = format!("https://{host}{port}{target}").try_into().ok().filter(|_| is_covered)?;
    // 308 keeps the method and the body, as 301 does not.
    let mut response = plain(StatusCode::PERMANENT_REDIRECT, "This is served over HTTPS.");
    response.headers_mut().insert(header::LOCATION, location);
    Some(response)
}

pub async fn intercept(
    gateway: &Gateway,
    client: Client,
    host: &str,
    request: &Parts,
) -> Option<Response<Full<Bytes>>> {
    match answer_challenge(gateway, host, request).await {
        None => redirect(gateway, client, host, request).await,
        answer => answer,
    }
}

impl Tls {
    /// Whether [`intercept`] may answer anything, so that other gateways' requests pay nothing for it.
    pub(crate) fn intercepts(&self) -> bool {
        self.redirects || self.managed.is_some()
    }
}
