//! One file at a URL.

use crate::checksum::Checksum;
use crate::error::Error;
use crate::http;
use crate::listing::{File, Validator};
use percent_encoding::percent_decode_str;
use reqwest::blocking::{Client, Response};
use reqwest::header::{DATE, ETAG, LAST_MODIFIED};
use std::time::Duration;

/// A file that was changed more recently may change again under the same date (RFC 9110, section 8.8.2.2).
const SETTLED_AFTER: Duration = Duration::from_secs(60);

/// The tag without its quotes. A weak tag is no use, since it may stay the same when the bytes change.
pub fn strong_tag(etag: &str) -> Option<String> {
    Some(etag.trim_matches('"').to_owned()).filter(|tag| !tag.is_empty() && !etag.starts_with("W/"))
}

fn validator(response: &Response) -> Option<Validator> {
    let date = || {
        let (modified, now) = (http::header(response, LAST_MODIFIED)?, http::header(response, DATE)?);
        let age = httpdate::parse_http_date(now).ok()?.duration_since(httpdate::parse_http_date(modified).ok()?);
        age.is_ok_and(|age| age >= SETTLED_AFTER).then(|| Validator::LastModified(modified.into()))
    };
    http::header(response, ETAG).and_then(strong_tag).map(Validator::ETag).or_else(date)
}

/// The secret is `user:password`, or else a bearer token.
pub fn file(client: &Client, url: &str, sha256: Option<String>, secret: Option<&str>) -> Result<File, Error> {
    let (client, url, secret) = (client.clone(), http::parse(url)?, secret.map(str::to_owned));
    let name = url.path().rsplit('/').next().unwrap_or_default();
    let path = percent_decode_str(name).decode_utf8_lossy().into_owned();
    let request = move || match secret.as_deref().map(|secret| (secret, secret.split_once(':'))) {
        Some((_, Some((user, password)))) => client.get(url.clone()).basic_auth(user, Some(password)),
        Some((token, None)) => client.get(url.clone()).bearer_auth(token),
        None => client.get(url.clone()),
    };
    let response = http::peek(&request)?;
    // A checksum says more than a validator, which may differ between the mirrors behind one name.
    let validator = validator(&response).filter(|_| sha256.is_none());
    let (size, checksum) = (http::range(&response).1, sha256.map(Checksum::Sha256));
    Ok(File { path, size, checksum, validator, request: Box::new(request) })
}
