//! A span for each request. OpenTelemetry's SDK needs threads, which a Worker lacks, so each platform exports its own way.

use crate::Context;
use axum::extract::{MatchedPath, Request};
use axum::http::HeaderValue;
use axum::response::{IntoResponse, Response};
use davit_shared::model::trace::{HEADER, TraceParent};

/// The answer's header that has the request's own span, as W3C's Trace Context names it.
const ANSWER_HEADER: &str = "traceresponse";

pub trait Tracer: Send + Sync {
    fn begin(&self, parent: Option<TraceParent>, route: Route) -> Box<dyn Span>;
}

/// A span that is dropped before its end is of a request whose client has left.
pub trait Span: Send {
    fn context(&self) -> TraceParent;

    fn end(self: Box<Self>, status: u16);
}

/// What a span says of its request. The query is left out, since it may name a user's files.
pub struct Route {
    pub method: String,
    /// The path with its parameters in braces.
    pub pattern: String,
    pub path: String,
}

impl Route {
    pub fn span_name(&self) -> String {
        format!("{} {}", self.method, self.pattern).trim_end().into()
    }

    /// The attributes, by OpenTelemetry's conventions for HTTP.
    pub fn attributes(self) -> [(&'static str, String); 3] {
        [("http.request.method", self.method), ("http.route", self.pattern), ("url.path", self.path)]
    }
}

pub const STATUS_ATTRIBUTE: &str = "http.response.status_code";

/// Begins the request's span, and has its jobs belong under that. With no tracer they belong under the caller's own span.
pub(crate) fn begin(request: &mut Request) -> Option<Box<dyn Span>> {
    let parent = request.headers().get(HEADER).and_then(|header| TraceParent::parse(header.to_str().ok()?));
    let tracer = request.extensions().get::<Context>()?.platform.tracer.as_ref();
    let span = tracer.map(|tracer| {
        let pattern: String =
            request.extensions().get::<MatchedPath>().map(|path| path.as_str().into()).unwrap_or_default();
        // A user may give a token itself in place of its id.
        let path =
            if pattern.contains("{token}") { &pattern } else { request.uri().path() }.chars().take(300).collect();
        tracer.begin(parent, Route { method: request.method().to_string(), pattern, path })
    });
    let own = span.as_ref().map(|span| span.context()).or(parent)?;
    let context = request.extensions_mut().get_mut::<Context>()?;
    context.store = context.store.clone().with_trace(Some(own));
    span
}

pub(crate) fn end(span: Box<dyn Span>, response: Response) -> Response {
    let header = HeaderValue::try_from(String::from(span.context())).expect("it is hex");
    span.end(response.status().as_u16());
    ([(ANSWER_HEADER, header)], response).into_response()
}
