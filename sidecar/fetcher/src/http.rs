//! Requests, and what their answers mean.

use crate::error::{Error, retrying};
use davit_fetcher_protocol::Cause;
use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::header::{self, AsHeaderName, HeaderMap};
use reqwest::{StatusCode, Url, redirect};
use std::io::Read;
use std::time::Duration;

/// The limit is for each read, and not for a whole download.
const SILENCE: Duration = Duration::from_secs(30);
const MAX_REDIRECTS: usize = 10;
const MAX_DOCUMENT_BYTES: u64 = 16 << 20;

pub fn client() -> Result<Client, Error> {
    _ = rustls_graviola::default_provider().install_default();
    let redirects = redirect::Policy::custom(|attempt| {
        let was_secure = attempt.previous().iter().any(|url| url.scheme() == "https");
        match () {
            () if attempt.previous().len() > MAX_REDIRECTS => attempt.error("there are too many"),
            () if was_secure && attempt.url().scheme() != "https" => attempt.error("it leads from HTTPS to plain HTTP"),
            () => attempt.follow(),
        }
    });
    let headers = HeaderMap::from_iter([(header::ACCEPT_ENCODING, header::HeaderValue::from_static("identity"))]);
    let builder = Client::builder().user_agent(concat!("davit/", env!("CARGO_PKG_VERSION"))).default_headers(headers);
    // A `Referer` would hand a signed URL to the host that it redirects to.
    Ok(builder.redirect(redirects).referer(false).timeout(SILENCE).build()?)
}

pub fn parse(url: &str) -> Result<Url, Error> {
    url.parse().map_err(|why| Error::invalid(format!("a URL is malformed: {why}")))
}

/// `base` with more names in its path, each of them encoded.
pub fn join<'a>(base: &Url, names: impl IntoIterator<Item = &'a str>) -> Url {
    let mut url = base.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(names);
    }
    url
}

pub fn header(response: &Response, name: impl AsHeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

/// A refusal's body is never quoted, since it may repeat the request's credentials.
pub fn successful(response: Response) -> Result<Response, Error> {
    let status = response.status();
    let cause = match status.as_u16() {
        200 | 206 => return Ok(response),
        401 | 403 => Cause::Denied,
        404 | 410 => Cause::NotFound,
        408 | 412 | 429 | 500.. => Cause::Unavailable,
        _ => Cause::Invalid,
    };
    let advice = match (header(&response, "x-error-code"), status.as_u16()) {
        (Some("GatedRepo"), _) => "; accept the repository's terms, and give a `secret` with that account's token",
        (Some("RevisionNotFound"), _) => "; there is no such revision",
        (_, 401 | 403) => "; check the name, and the `secret`",
        (_, 412) => "; the file has changed since it was listed",
        _ => "",
    };
    Err(Error::new(cause, format!("{} answered {status}{advice}", response.url().host_str().unwrap_or_default())))
}

/// Reads a listing or a manifest. Answers with its headers too.
pub fn document(request: impl Fn() -> RequestBuilder) -> Result<(HeaderMap, String), Error> {
    let read = || {
        let (response, mut body) = (successful(request().send()?)?, Vec::new());
        let headers = response.headers().clone();
        if response.take(MAX_DOCUMENT_BYTES + 1).read_to_end(&mut body)? as u64 > MAX_DOCUMENT_BYTES {
            return Err(Error::invalid("the limit for one page of a listing is 16 MiB"));
        }
        Ok((headers, String::from_utf8(body).map_err(|_| Error::invalid("the listing is not text"))?))
    };
    retrying(|| 0, read)
}

/// Asks for a file's first byte, to learn its headers. A `HEAD` would not do, since a signed URL is signed for `GET`.
pub fn peek(request: impl Fn() -> RequestBuilder) -> Result<Response, Error> {
    let attempt = || match request().header(header::RANGE, "bytes=0-0").send()? {
        // An empty file has no first byte.
        refused if refused.status() == StatusCode::RANGE_NOT_SATISFIABLE => successful(request().send()?),
        response => successful(response),
    };
    retrying(|| 0, attempt)
}

/// Where in its file a response's body begins, and the size of the whole file.
pub fn range(response: &Response) -> (Option<u64>, Option<u64>) {
    if response.status() != StatusCode::PARTIAL_CONTENT {
        return (Some(0), response.content_length());
    }
    let range = header(response, header::CONTENT_RANGE).and_then(|it| it.strip_prefix("bytes ")?.split_once('/'));
    let (part, size) = range.unwrap_or_default();
    (part.split_once('-').and_then(|(start, _)| start.parse().ok()), size.parse().ok())
}
