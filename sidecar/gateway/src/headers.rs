//! What changes in a message on its way through.

use davit_shared::policy::headers::{MAX_HEADER_BYTES, MAX_HEADERS};
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::http::uri::{Authority, Scheme};
use hyper::{Uri, Version};
use ipnet::IpNet;
use std::net::IpAddr;

const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
pub const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
const REAL_IP: HeaderName = HeaderName::from_static("x-real-ip");
const HOP_BY_HOP: [&str; 7] =
    ["connection", "keep-alive", "proxy-connection", "proxy-authenticate", "proxy-authorization", "te", "upgrade"];

pub fn are_too_large(headers: &HeaderMap) -> bool {
    headers.len() > MAX_HEADERS
        || headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum::<usize>() > MAX_HEADER_BYTES
}

/// The other end of a connection.
#[derive(Clone, Copy)]
pub struct Client {
    pub address: IpAddr,
    pub is_tls: bool,
}

/// The request's host, as the client gave it. HTTP/1.0 need give no host, and the gateway's own is then assumed.
pub fn authority(request: &Parts) -> Option<Authority> {
    if request.version == Version::HTTP_10 && !request.headers.contains_key(header::HOST) {
        return Some(Authority::from_static("localhost"));
    }
    let mut hosts = request.headers.get_all(header::HOST).iter();
    let given = || Authority::try_from(hosts.next().filter(|_| hosts.next().is_none())?.as_bytes()).ok();
    request.uri.authority().cloned().or_else(given).filter(|authority| !authority.as_str().contains('@'))
}

pub fn words(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    headers
        .get_all(name)
        .into_iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|list| list.split(','))
        .map(str::trim)
}

/// The protocol that a message asks to switch to. HTTP/2 is not passed on, since the requests in it would not be seen.
pub fn upgrade(headers: &HeaderMap) -> Option<HeaderValue> {
    let protocol = headers.get(header::UPGRADE)?;
    let is_asked = words(headers, header::CONNECTION).any(|word| word.eq_ignore_ascii_case("upgrade"));
    let is_http2 = words(headers, header::UPGRADE).any(|word| word.eq_ignore_ascii_case("h2c"));
    (is_asked && !is_http2).then(|| protocol.clone())
}

/// Leaves only the headers that are meant for the far end.
pub fn strip_hop(headers: &mut HeaderMap, upgrade: Option<HeaderValue>) {
    let named = words(headers, header::CONNECTION).filter_map(|word| word.parse::<HeaderName>().ok());
    let mut doomed: Vec<_> =
        named.filter(|name| name != header::CONTENT_LENGTH && name != header::TRANSFER_ENCODING).collect();
    doomed.extend(headers.keys().filter(|name| HOP_BY_HOP.contains(&name.as_str())).cloned());
    doomed.iter().for_each(|name| drop(headers.remove(name)));
    if let Some(protocol) = upgrade {
        headers.insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
        headers.insert(header::UPGRADE, protocol);
    }
}

fn text(value: impl ToString) -> HeaderValue {
    HeaderValue::try_from(value.to_string()).expect("addresses and host names are printable")
}

/// Some servers read `_` in a header's name as `-`.
fn is_about_forwarding(name: &HeaderName) -> bool {
    let name = name.as_str();
    name == "forwarded"
        || name.starts_with('x') && {
            let name = name.replace('_', "-");
            name.starts_with("x-forwarded-") || name == REAL_IP.as_str()
        }
}

fn is_among(trusted: &[IpNet], address: &IpAddr) -> bool {
    trusted.iter().any(|range| range.contains(address))
}

/// Whether the request came by TLS, to the gateway or to a trusted proxy in front of it.
pub fn came_by_tls(headers: &HeaderMap, client: Client, trusted: &[IpNet]) -> bool {
    client.is_tls || is_among(trusted, &client.address) && words(headers, FORWARDED_PROTO).next() == Some("https")
}

/// The addresses that a request has come through, the client's last.
pub fn hops(headers: &HeaderMap, client: Client) -> Vec<IpAddr> {
    words(headers, FORWARDED_FOR).filter_map(|word| word.parse().ok()).chain([client.address]).collect()
}

/// The nearest of a request's [`hops`] that is not a trusted proxy.
pub fn real_address(hops: &[IpAddr], trusted: &[IpNet]) -> IpAddr {
    *hops.iter().rfind(|hop| !is_among(trusted, hop)).unwrap_or(&hops[0])
}

/// What a client says of where a request came from counts only if the client's address is in `trusted`.
pub fn forward(headers: &mut HeaderMap, authority: &Authority, client: Client, trusted: &[IpNet]) {
    let wants_trailers = words(headers, header::TE).any(|word| word.eq_ignore_ascii_case("trailers"));
    strip_hop(headers, upgrade(headers));
    // The gateway's own HTTP server has already told the client to go on.
    headers.remove(header::EXPECT);
    headers.extend(wants_trailers.then(|| (header::TE, HeaderValue::from_static("trailers"))));
    if !is_among(trusted, &client.address) {
        let claims: Vec<_> = headers.keys().filter(|name| is_about_forwarding(name)).cloned().collect();
        claims.iter().for_each(|name| drop(headers.remove(name)));
    }
    let hops = hops(headers, client);
    let real = text(real_address(&hops, trusted));
    let all = || text(hops.iter().map(IpAddr::to_string).collect::<Vec<_>>().join(", "));
    headers.insert(FORWARDED_FOR, if hops.len() == 1 { real.clone() } else { all() });
    headers.insert(REAL_IP, real);
    headers.entry(FORWARDED_PROTO).or_insert(HeaderValue::from_static(if client.is_tls { "https" } else { "http" }));
    let host = headers.get(header::HOST).filter(|host| *host == authority.as_str()).cloned();
    let host = host.unwrap_or_else(|| text(authority));
    headers.entry(FORWARDED_HOST).or_insert(host.clone());
    headers.insert(header::HOST, host);
}

/// HTTP/2 has the host in the target and may split cookies up; HTTP/1.1 does neither.
pub fn address_to(request: &mut Parts, authority: &Authority, is_http2: bool) {
    let mut target = hyper::http::uri::Parts::default();
    target.path_and_query = request.uri.path_and_query().cloned().or_else(|| "/".parse().ok());
    request.version = if is_http2 { Version::HTTP_2 } else { Version::HTTP_11 };
    if is_http2 {
        (target.scheme, target.authority) = (Some(Scheme::HTTP), Some(authority.clone()));
        request.headers.remove(header::HOST);
    } else {
        request.headers.entry(header::HOST).or_insert_with(|| text(authority));
    }
    request.uri = Uri::from_parts(target).expect("it has a path, and both or neither of the rest");
    if request.headers.get_all(header::COOKIE).iter().nth(1).is_some() {
        let cookies: Vec<_> = request.headers.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes).collect();
        let joined = HeaderValue::from_bytes(&cookies.join(&b"; "[..])).expect("each was a header's value");
        request.headers.insert(header::COOKIE, joined);
    }
}
