//! The end of each request, for the access log and the metrics.

use crate::Gateway;
use crate::headers::{self, Client};
use crate::proxy::{Answer, host_name};
use crate::refusal::OwnError;
use davit_shared::model::e2b::{UPLOADS_PATH, split_label};
use davit_shared::model::record::Ref;
use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};
use hyper::http::uri::Authority;
use hyper::{Method, Request, Response, header};
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use tokio::time::Instant;

/// The status for a client that left before it was answered, as nginx has it.
const CLIENT_LEFT: u16 = 499;
const MAX_LOGGED_CHARACTERS: usize = 1000;

/// What the access log says of a request. It has no query and no header but the agent, since those carry tokens.
struct Line {
    client: IpAddr,
    is_tls: bool,
    method: Method,
    host: String,
    path: String,
    agent: Option<String>,
    resource: Option<Ref>,
}

/// A request in flight. It is counted and logged when it is dropped, which is when its answer has been sent or given up.
pub struct Entry {
    gateway: Arc<Gateway>,
    began: Instant,
    line: Option<Line>,
    status: u16,
    error: Option<OwnError>,
    bytes: u64,
}

fn bounded(text: &str) -> String {
    text.chars().take(MAX_LOGGED_CHARACTERS).collect()
}

/// The URL for a build's upload has its signature in its path.
fn without_signature(path: &str) -> &str {
    path.find(UPLOADS_PATH).map_or(path, |start| &path[..start + UPLOADS_PATH.len()])
}

fn resource_at(gateway: &Gateway, host: &str, port: Option<u16>) -> Option<Ref> {
    let (table, domain) = (&gateway.table, gateway.options.domain.as_ref());
    let of_e2b = || table.by_label(&split_label(domain?.split(host)?.0)?.1.to_name());
    let found = port.map_or_else(|| table.by_host(host, domain), |port| table.by_port(port));
    Some(found.map(|(entry, _)| entry).or_else(of_e2b)?.resource.clone())
}

impl Line {
    fn of(gateway: &Gateway, client: Client, port: Option<u16>, request: &Request<Incoming>) -> Self {
        let (headers, trusted) = (request.headers(), &gateway.options.trusted_proxies);
        let in_header = || Authority::try_from(headers.get(header::HOST)?.as_bytes()).ok();
        let host = request.uri().authority().cloned().or_else(in_header).map(|it| host_name(&it)).unwrap_or_default();
        Self {
            client: headers::real_address(&headers::hops(headers, client), trusted),
            is_tls: headers::came_by_tls(headers, client, trusted),
            method: request.method().clone(),
            path: bounded(without_signature(request.uri().path())),
            agent: headers.get(header::USER_AGENT).and_then(|agent| agent.to_str().ok()).map(bounded),
            resource: resource_at(gateway, &host, port),
            host: bounded(&host),
        }
    }
}

impl Entry {
    /// `None` if the gateway keeps neither a log nor metrics.
    pub fn begin(
        gateway: &Arc<Gateway>,
        client: Client,
        port: Option<u16>,
        request: &Request<Incoming>,
    ) -> Option<Self> {
        let line = gateway.options.has_access_log.then(|| Line::of(gateway, client, port, request));
        (line.is_some() || gateway.options.has_metrics).then(|| {
            gateway.metrics.request_began();
            Self { gateway: gateway.clone(), began: Instant::now(), line, status: CLIENT_LEFT, error: None, bytes: 0 }
        })
    }

    pub fn follow(mut self, answer: Answer) -> Response<axum::body::Body> {
        self.status = answer.status().as_u16();
        self.error = answer.extensions().get().copied();
        self.gateway.metrics.request_answered(self.began.elapsed());
        answer.map(|body| axum::body::Body::new(Counted { body, entry: self }))
    }
}

/// An answer's body, whose size hint is kept so that its length is still sent.
struct Counted<B> {
    body: B,
    entry: Entry,
}

impl<B: Body<Data = Bytes> + Unpin> Body for Counted<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        self.entry.bytes +=
            frame.iter().flatten().filter_map(Frame::data_ref).map(|data| data.len() as u64).sum::<u64>();
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let (status, bytes, error) = (self.status, self.bytes, self.error.map(|OwnError(code)| code));
        self.gateway.metrics.request_ended(status, error, bytes);
        let Some(Line { client, is_tls, method, host, path, agent, resource }) = &self.line else { return };
        tracing::info!(
            %client,
            scheme = if *is_tls { "https" } else { "http" },
            method = bounded(method.as_str()),
            host,
            path,
            status,
            error,
            bytes,
            seconds = self.began.elapsed().as_micros() as f64 / 1e6,
            agent,
            project = resource.as_ref().map(|it| display(it.project())),
            resource = resource.as_ref().map(|it| display(it.id())),
            "request"
        );
    }
}
