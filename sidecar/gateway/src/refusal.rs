//! The answers that the gateway gives itself. `Davit-Error` tells them from a container's.

use davit_shared::model::vocabulary::State;
use davit_shared::policy::headers;
use http_body_util::Full;
use hyper::body::Bytes;
use hyper::header::{self, HeaderValue};
use hyper::{Response, StatusCode};

#[derive(Debug)]
pub enum Refusal {
    BadRequest(&'static str),
    HeadersTooLarge,
    UnknownHost,
    UnknownPort,
    TokenNeeded,
    CrossOrigin,
    NotRunning(State),
    NotReady,
    OverQuota,
    NoRoutes,
    Unreachable,
    /// Nothing is listening on a port that was not declared.
    PortClosed,
    NoAnswer,
    AnswerHeadersTooLarge,
}

/// The `Davit-Error` of one of the gateway's own answers. A container can send that header, but not this extension.
#[derive(Clone, Copy)]
pub struct OwnError(pub &'static str);

impl Refusal {
    pub fn response(&self) -> Response<Full<Bytes>> {
        let unavailable = StatusCode::SERVICE_UNAVAILABLE;
        let (status, code, text) = match self {
            Self::BadRequest(why) => (StatusCode::BAD_REQUEST, "bad_request", *why),
            Self::HeadersTooLarge => (
                StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
                "headers_too_large",
                &*format!("The request is over {}.", headers::limit_in_words()),
            ),
            Self::AnswerHeadersTooLarge => (
                StatusCode::BAD_GATEWAY,
                "answer_headers_too_large",
                &*format!("The container's answer is over {}.", headers::limit_in_words()),
            ),
            Self::UnknownHost => (StatusCode::NOT_FOUND, "unknown_host", "Nothing is served under this host name."),
            Self::UnknownPort => (StatusCode::NOT_FOUND, "unknown_port", "It has no such HTTP port."),
            Self::TokenNeeded => {
                (StatusCode::UNAUTHORIZED, "token_needed", "This needs a token that has not expired or been revoked.")
            }
            Self::CrossOrigin => {
                (StatusCode::FORBIDDEN, "cross_origin", "A page from elsewhere must send the token itself.")
            }
            Self::NotRunning(state) => (unavailable, "not_running", &*format!("It is {state}.")),
            Self::NotReady => (unavailable, "not_ready", "No container is ready."),
            Self::OverQuota => {
                (unavailable, "quota_exceeded", "It is idle, and its project's quota has no room to wake it.")
            }
            Self::NoRoutes => (unavailable, "no_routes", "The gateway cannot read its routes."),
            Self::Unreachable => (StatusCode::BAD_GATEWAY, "unreachable", "No container could be reached."),
            Self::PortClosed => (StatusCode::BAD_GATEWAY, "port_closed", "Nothing is listening on this port."),
            Self::NoAnswer => (StatusCode::BAD_GATEWAY, "no_answer", "The container did not answer."),
        };
        let mut response = plain(status, text);
        response.extensions_mut().insert(OwnError(code));
        let headers = response.headers_mut();
        headers.insert("davit-error", HeaderValue::from_static(code));
        match self {
            Self::TokenNeeded => headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")),
            Self::NotReady | Self::NoRoutes => headers.insert(header::RETRY_AFTER, HeaderValue::from_static("1")),
            _ => None,
        };
        response
    }
}

pub fn plain(status: StatusCode, text: &str) -> Response<Full<Bytes>> {
    let response = Response::builder().status(status).header(header::CONTENT_TYPE, "text/plain; charset=utf-8");
    response.header(header::CACHE_CONTROL, "no-store").body(format!("{text}\n").into()).expect("its parts are constant")
}
