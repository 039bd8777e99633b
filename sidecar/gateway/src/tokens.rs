//! A sandbox's tokens, as requests carry them. They are always taken out, so no container sees one.

use crate::entry::Entry;
use crate::refusal::plain;
use crate::{Gateway, headers};
use davit_shared::model::access::token_digest;
use davit_shared::model::api::{TOKEN_PARAMETER, TOKEN_PREFIX};
use davit_shared::model::record::TokenRecord;
use davit_shared::model::time::Moment;
use davit_shared::model::vocabulary::Kind;
use davit_shared::store::Route;
use futures_util::future::BoxFuture;
use http_body_util::Full;
use hyper::body::Bytes;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{Method, Response, StatusCode};
use std::sync::Arc;
use std::time::Duration;

static HEADERS: [HeaderName; 2] =
    [HeaderName::from_static("davit-token"), HeaderName::from_static("e2b-traffic-access-token")];
/// With this prefix, a browser takes the cookie only from its own host, and so not from another sandbox.
const SECURE_COOKIE: &str = "__Host-davit_token";
/// The most tokens of one request that are tried, since each costs a digest.
const MAX_OFFERED: usize = 8;
const RECHECK: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Carrier {
    Query,
    Header,
    Cookie,
}

pub struct Offered {
    pub token: String,
    pub carrier: Carrier,
}

/// Takes the tokens out of a request, and answers with them in order of precedence.
pub fn take(request: &mut Parts) -> Vec<Offered> {
    let mut offered = Vec::new();
    let mut offer =
        |token: &[u8], carrier| offered.push(Offered { token: String::from_utf8_lossy(token).into(), carrier });

    if let Some(query) = request.uri.query().filter(|query| query.contains(TOKEN_PARAMETER)) {
        let token_in = |pair: &'_ str| pair.split_once('=').is_some_and(|(name, _)| name == TOKEN_PARAMETER);
        let (tokens, rest): (Vec<_>, Vec<_>) = query.split('&').partition(|pair| token_in(pair));
        tokens.iter().for_each(|pair| offer(&pair.as_bytes()[TOKEN_PARAMETER.len() + 1..], Carrier::Query));
        let target = format!("{}{}{}", request.uri.path(), if rest.is_empty() { "" } else { "?" }, rest.join("&"));
        let mut parts = std::mem::take(&mut request.uri).into_parts();
        parts.path_and_query = target.parse().ok();
        request.uri = parts.try_into().unwrap_or_default();
    }

    let headers = &mut request.headers;
    HEADERS.iter().filter_map(|name| headers.remove(name)).for_each(|token| offer(token.as_bytes(), Carrier::Header));
    let bearer = |value: &HeaderValue| {
        let (scheme, token) = value.to_str().ok()?.split_once(' ')?;
        (scheme.eq_ignore_ascii_case("bearer") && token.trim().starts_with(TOKEN_PREFIX))
            .then(|| token.trim().to_owned())
    };
    if let Some(token) = headers.get_all(header::AUTHORIZATION).iter().find_map(bearer) {
        offer(token.as_bytes(), Carrier::Header);
        headers.remove(header::AUTHORIZATION);
    }
    if headers.get_all(header::REFERER).iter().any(mentions_token) {
        headers.remove(header::REFERER);
    }
    if headers.get_all(header::COOKIE).iter().any(mentions_token) {
        take_cookies(headers).iter().for_each(|token| offer(token, Carrier::Cookie));
    }
    offered.truncate(MAX_OFFERED);
    offered
}

fn mentions_token(value: &HeaderValue) -> bool {
    value.as_bytes().windows(TOKEN_PARAMETER.len()).any(|window| window == TOKEN_PARAMETER.as_bytes())
}

fn take_cookies(headers: &mut HeaderMap) -> Vec<Vec<u8>> {
    let (mut tokens, mut rest) = (Vec::new(), Vec::new());
    let lines = headers.get_all(header::COOKIE).iter();
    for cookie in lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b';')).map(<[u8]>::trim_ascii) {
        let value_of = |name: &str| cookie.strip_prefix(name.as_bytes())?.strip_prefix(b"=");
        match (value_of(SECURE_COOKIE), value_of(TOKEN_PARAMETER)) {
            // The secure cookie goes ahead of any cookie that another sandbox has planted.
            (Some(token), _) => tokens.insert(0, token.to_vec()),
            (None, Some(token)) => tokens.push(token.to_vec()),
            (None, None) => rest.push(cookie),
        }
    }
    let rest = HeaderValue::from_bytes(&rest.join(&b"; "[..])).ok().filter(|rest| !rest.is_empty());
    headers.remove(header::COOKIE);
    headers.extend(rest.map(|rest| (header::COOKIE, rest)));
    tokens
}

/// The first offered token that opens the route, with its record.
pub fn find<'a>(offered: &'a [Offered], route: &Route, now: Moment) -> Option<(&'a Offered, TokenRecord)> {
    offered.iter().find_map(|offered| {
        let digest = token_digest(&offered.token);
        Some((offered, route.tokens.iter().find(|token| token.digest == digest && token.expires_at > now)?.clone()))
    })
}

/// A browser sends the cookie with any request that another page causes, and treats all sandboxes as one site.
pub fn is_cross_origin(request: &Parts, authority: &Authority) -> bool {
    let is_own = |origin: &HeaderValue| {
        let host = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
        host.is_some_and(|(_, host)| host.eq_ignore_ascii_case(authority.as_str()))
    };
    let said = |name: &str| request.headers.get(name).map(HeaderValue::as_bytes);
    match said("sec-fetch-site") {
        // The sandbox's own forms may say `Origin: null`.
        Some(b"same-origin") => false,
        Some(b"same-site" | b"cross-site") if said("sec-fetch-mode") != Some(b"navigate") => true,
        _ => request.headers.get(header::ORIGIN).is_some_and(|origin| !is_own(origin)),
    }
}

/// Answers the CORS preflight that a browser sends, with no token, before it sends a token in a header. The answer
/// allows no cookie.
pub fn preflight(request: &Parts) -> Option<Response<Full<Bytes>>> {
    let method =
        request.headers.get(header::ACCESS_CONTROL_REQUEST_METHOD).filter(|_| request.method == Method::OPTIONS)?;
    let mut response = plain(StatusCode::OK, "Send the token with the request.");
    response.headers_mut().extend([
        (header::ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*")),
        (header::ACCESS_CONTROL_ALLOW_METHODS, method.clone()),
        (header::ACCESS_CONTROL_ALLOW_HEADERS, request.headers.get(header::ACCESS_CONTROL_REQUEST_HEADERS)?.clone()),
    ]);
    Some(response)
}

/// Marks a response private, so that no cache in front gives to others what a token fetched. The browser's own cache
/// may keep the response.
pub fn keep_private(response: &mut HeaderMap) {
    let is_for_shared =
        |word: &&str| ["public", "private", "s-maxage"].iter().any(|it| word.to_lowercase().starts_with(it));
    let kept = headers::words(response, header::CACHE_CONTROL).filter(|word| !is_for_shared(word));
    let control = ["private"].into_iter().chain(kept).collect::<Vec<_>>().join(", ");
    response.insert(header::CACHE_CONTROL, control.try_into().expect("its words were a header's"));
    for name in ["cdn-cache-control", "cloudflare-cdn-cache-control", "surrogate-control"] {
        response.remove(name);
    }
}

/// A future that ends when the route would no longer admit a request that it admitted with `token`, or with no token.
/// `None` for a service.
pub fn access_revoked(
    gateway: &Gateway,
    entry: &Arc<Entry>,
    token: Option<TokenRecord>,
    http_port: Option<u16>,
) -> Option<BoxFuture<'static, ()>> {
    if entry.kind == Kind::Service {
        return None;
    }
    let (schedule, entry) = (gateway.schedule.clone(), entry.clone());
    Some(Box::pin(async move {
        let is_listed = |route: &Route, token: &TokenRecord| {
            token.expires_at > schedule.now() && route.tokens.iter().any(|it| it.id == token.id)
        };
        let admits = |route: Arc<Route>| {
            !entry.needs_token(&route, http_port) || token.as_ref().is_some_and(|it| is_listed(&route, it))
        };
        loop {
            tokio::time::sleep(RECHECK).await;
            if !entry.route().is_some_and(admits) {
                return;
            }
        }
    }))
}

/// Moves the token from the address bar into a cookie, for a browser that has followed a link.
pub fn exchange(
    request: &Parts,
    authority: &Authority,
    offered: &Offered,
    seconds_left: u64,
    is_https: bool,
) -> Option<Response<Full<Bytes>>> {
    let wants_page = request.headers.get(header::ACCEPT)?.to_str().ok()?.contains("text/html");
    if offered.carrier != Carrier::Query || request.method != Method::GET || !wants_page {
        return None;
    }
    // Over HTTPS the cookie also works in a frame of another site's page.
    let (name, scope) = if is_https {
        (SECURE_COOKIE, "Secure; SameSite=None; Partitioned")
    } else {
        (TOKEN_PARAMETER, "SameSite=Lax")
    };
    let cookie = format!("{name}={}; Path=/; Max-Age={seconds_left}; HttpOnly; {scope}", offered.token);
    // The location includes the host, since a path that begins `//` would name another host.
    let location = format!("//{authority}{}", request.uri.path_and_query()?);
    let mut response = plain(StatusCode::FOUND, "The token is now in a cookie.");
    response
        .headers_mut()
        .extend([(header::SET_COOKIE, cookie.try_into().ok()?), (header::LOCATION, location.try_into().ok()?)]);
    Some(response)
}
