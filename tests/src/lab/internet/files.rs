//! Serves files by RFC 9110, and breaks their downloads when it is told to.

use super::{Internet, Shared};
use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use futures_util::stream;
use sha2::{Digest, Sha256};
use std::io;
use std::time::Duration;

const CHUNK_BYTES: usize = 1 << 16;

/// A way for the server to misbehave when one file is downloaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    /// Each connection breaks after this many bytes.
    BreaksAfter(usize),
    /// Nothing past this offset is sent until the trouble is over.
    StallsAt(usize),
    /// The server gives no ETag, and takes no range.
    Bare,
    /// Each answer has another ETag, and the server takes no condition.
    Restless,
    Status(u16),
}

impl Internet {
    /// `place` is a host and a path, such as `files.test/a.bin`.
    pub fn put(&self, place: &str, bytes: impl Into<Vec<u8>>) {
        self.shared.site().files.insert(place.into(), bytes.into());
    }

    pub fn redirect(&self, place: &str, url: &str) {
        self.shared.site().redirects.insert(place.into(), url.into());
    }

    pub fn set_trouble(&self, place: &str, trouble: Option<Trouble>) {
        let troubles = &mut self.shared.site().troubles;
        troubles.remove(place);
        troubles.extend(trouble.map(|trouble| (place.into(), trouble)));
    }

    /// How many of a file's bytes have been sent, leaving out the requests for its first byte alone.
    pub fn sent(&self, place: &str) -> usize {
        self.shared.site().sent.get(place).copied().unwrap_or(0)
    }
}

fn body(shared: &Shared, place: &str, bytes: Bytes, start: usize) -> Body {
    let next = move |(shared, place, mut rest, at): (Shared, String, Bytes, usize)| async move {
        if rest.is_empty() {
            return None;
        }
        let trouble = || shared.site().troubles.get(&place).copied();
        while matches!(trouble(), Some(Trouble::StallsAt(offset)) if at >= offset) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        if matches!(trouble(), Some(Trouble::BreaksAfter(count)) if at - start >= count) {
            // The server drops what it has not yet written when its body fails.
            tokio::time::sleep(Duration::from_millis(50)).await;
            return Some((Err(io::Error::other("broken")), (shared, place, Bytes::new(), at)));
        }
        let chunk = rest.split_to(rest.len().min(CHUNK_BYTES));
        let end = at + chunk.len();
        *shared.site().sent.entry(place.clone()).or_default() += if end > 1 { chunk.len() } else { 0 };
        Some((Ok(chunk), (shared, place, rest, end)))
    };
    Body::from_stream(stream::unfold((shared.clone(), place.to_owned(), bytes, start), next))
}

pub(super) fn answer(shared: &Shared, place: &str, headers: &HeaderMap) -> Response {
    let site = shared.site();
    if let Some(url) = site.redirects.get(place) {
        return Redirect::temporary(url).into_response();
    }
    let Some(bytes) = site.files.get(place) else { return StatusCode::NOT_FOUND.into_response() };
    let (trouble, size) = (site.troubles.get(place).copied(), bytes.len());
    let etag = match trouble {
        Some(Trouble::Status(status)) => return StatusCode::from_u16(status).unwrap().into_response(),
        Some(Trouble::Bare) => return body(shared, place, bytes.clone().into(), 0).into_response(),
        Some(Trouble::Restless) => format!("\"{}\"", site.asked.len() / 3),
        _ => format!("\"{:.16}\"", hex::encode(Sha256::digest(bytes))),
    };
    if headers.get(header::IF_MATCH).is_some_and(|wanted| *wanted != etag) && trouble != Some(Trouble::Restless) {
        return StatusCode::PRECONDITION_FAILED.into_response();
    }
    let range =
        headers.get(header::RANGE).map(|range| range.to_str().unwrap()["bytes=".len()..].split_once('-').unwrap());
    let (start, end) = range.map_or((0, size), |(first, last)| {
        (first.parse().unwrap(), last.parse().map_or(size, |last: usize| size.min(last + 1)))
    });
    let response = Response::builder().header(header::ETAG, etag);
    let response = match range {
        Some(_) if start >= size => return StatusCode::RANGE_NOT_SATISFIABLE.into_response(),
        Some(_) => response.status(206).header(header::CONTENT_RANGE, format!("bytes {start}-{}/{size}", end - 1)),
        None => response,
    };
    let part = Bytes::copy_from_slice(&bytes[start..end]);
    response.header(header::CONTENT_LENGTH, part.len()).body(body(shared, place, part, start)).unwrap()
}
