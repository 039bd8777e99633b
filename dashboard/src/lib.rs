//! The dashboard's files, built into the binary. The Worker has the same ones as its static assets.

use axum::Router;
use axum::body::Body;
use axum::http::{HeaderMap, HeaderName, HeaderValue, header};
use axum::routing::get;
use rust_embed::Embed;

/// The file of response headers, in Cloudflare's format. Its one rule is for every file.
const HEADERS: &str = "_headers";

#[derive(Embed)]
#[folder = "public"]
struct Files;

fn headers(media_type: &str) -> HeaderMap {
    let rule = include_str!("../public/_headers").lines().filter_map(|line| line.trim().split_once(": "));
    let parse =
        |(name, value): (&str, &str)| Some((name.parse::<HeaderName>().ok()?, value.parse::<HeaderValue>().ok()?));
    rule.chain([(header::CONTENT_TYPE.as_str(), media_type)]).filter_map(parse).collect()
}

pub fn router() -> Router {
    let files = Files::iter().filter(|name| name != HEADERS).filter_map(|name| Some((Files::get(&name)?, name)));
    files.fold(Router::new(), |router, (file, name)| {
        let (headers, data) = (headers(file.metadata.mimetype()), file.data);
        router.route(&format!("/{}", name.trim_end_matches("index.html")), get(async || (headers, Body::from(data))))
    })
}
