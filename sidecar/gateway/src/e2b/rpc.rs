//! The Connect protocol, in JSON. A stream's messages are each in an envelope: a byte of flags, a length, and the JSON.

use super::error::{Error, invalid};
use crate::connect::OpenCall;
use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::{FromRequest, Request};
use axum::response::{IntoResponse, Response};
use data_encoding::BASE64;
use davit_guest_protocol::{Frame, MAX_MESSAGE_BYTES, Tag};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use hyper::header::{self, HeaderMap};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::convert::Infallible;
use std::io;
use std::time::Duration;
use tokio::time::{Instant, timeout};
use tokio_util::codec::LengthDelimitedCodec;
use tokio_util::io::StreamReader;

const UNARY: &str = "application/json";
const STREAMING: &str = "application/connect+json";
const END_OF_STREAM: u8 = 2;
/// A stream that is silent sends a message this often, so that no proxy on its way takes it for dead.
const KEEPALIVE: Duration = Duration::from_secs(20);

/// How long a request may take to arrive.
const LONGEST_REQUEST: Duration = Duration::from_secs(60);

/// An error of a call that has one answer.
pub struct Failure(pub Error);

impl<E: Into<Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let (status, error) = self.0.in_connects_form();
        (status, Json(error)).into_response()
    }
}

pub type Answer = Result<Json<Value>, Failure>;

/// A request's message, with what its headers say.
pub struct Call<T> {
    pub message: T,
    /// The Unix user that the call is for, if it names one.
    pub user: Option<String>,
    pub timeout: Option<Duration>,
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, Error> {
    // serde's own words may quote a value, and that may be a secret.
    let explain = |error: serde_path_to_error::Error<serde_json::Error>| match error.inner().to_string() {
        why if why.starts_with("unknown field") || why.starts_with("missing field") => invalid(why),
        _ => invalid(format!("{}: is malformed", error.path())),
    };
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(json)).map_err(explain)
}

/// The user is the name in Basic authentication, which has no password.
fn user(headers: &HeaderMap) -> Result<Option<String>, Error> {
    let credentials = headers.get(header::AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Basic "));
    let name =
        |credentials| Some(String::from_utf8(BASE64.decode(credentials).ok()?).ok()?.split_once(':')?.0.to_owned());
    let named = credentials.map(|it| name(it).ok_or_else(|| invalid("Authorization: is malformed"))).transpose()?;
    Ok(named.filter(|name| !name.is_empty()))
}

fn time_limit(headers: &HeaderMap) -> Result<Option<Duration>, Error> {
    let Some(given) = headers.get("connect-timeout-ms") else { return Ok(None) };
    let ms = given.to_str().ok().filter(|text| text.len() <= 10).and_then(|text| text.parse().ok());
    let ms = ms.ok_or_else(|| invalid("Connect-Timeout-Ms: must be a number of up to 10 digits"))?;
    Ok((ms > 0).then(|| Duration::from_millis(ms)))
}

fn content_type(headers: &HeaderMap) -> Option<&str> {
    headers.get(header::CONTENT_TYPE)?.to_str().ok()?.split(';').next()
}

/// The messages of a request that is a stream.
pub fn messages<T: DeserializeOwned>(body: Body) -> impl Stream<Item = Result<T, Error>> {
    let bytes = StreamReader::new(body.into_data_stream().map_err(io::Error::other));
    let envelopes =
        LengthDelimitedCodec::builder().length_field_offset(1).max_frame_length(MAX_MESSAGE_BYTES).new_read(bytes);
    envelopes.map(|json| parse(&json.map_err(|_| invalid("a message is cut short, or is over 4 MiB"))?))
}

impl<T: DeserializeOwned> Call<T> {
    async fn read(request: Request) -> Result<Self, Error> {
        let (head, body) = request.into_parts();
        let message = match content_type(&head.headers) {
            Some(UNARY) => {
                let json = axum::body::to_bytes(body, MAX_MESSAGE_BYTES).await;
                parse(&json.map_err(|_| invalid("the request is cut short, or is over 4 MiB"))?)?
            }
            Some(STREAMING) => messages(body).next().await.ok_or_else(|| invalid("the request has no message"))??,
            _ => return Err(Error::Unimplemented("only Connect's JSON is spoken here".into())),
        };
        Ok(Self { message, user: user(&head.headers)?, timeout: time_limit(&head.headers)? })
    }
}

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for Call<T> {
    type Rejection = Response;

    async fn from_request(request: Request, _: &S) -> Result<Self, Response> {
        let is_streaming = content_type(request.headers()) == Some(STREAMING);
        let refuse =
            |error| if is_streaming { respond(stream::iter([Err(error)])) } else { Failure(error).into_response() };
        timeout(LONGEST_REQUEST, Self::read(request)).await.unwrap_or(Err(Error::DeadlineExceeded)).map_err(refuse)
    }
}

fn envelope(flags: u8, message: &Value) -> Bytes {
    let json = message.to_string();
    [&[flags][..], &(json.len() as u32).to_be_bytes(), json.as_bytes()].concat().into()
}

/// Answers with a stream, which an error ends.
pub fn respond(messages: impl Stream<Item = Result<Value, Error>> + Send + 'static) -> Response {
    let envelopes = stream::unfold(Some(messages.boxed()), async |messages| {
        let mut messages = messages?;
        Some(match messages.next().await {
            Some(Ok(message)) => (envelope(0, &message), Some(messages)),
            Some(Err(error)) => (envelope(END_OF_STREAM, &json!({"error": error.in_connects_form().1})), None),
            None => (envelope(END_OF_STREAM, &json!({})), None),
        })
    });
    ([(header::CONTENT_TYPE, STREAMING)], Body::from_stream(envelopes.map(Ok::<_, Infallible>))).into_response()
}

/// Answers with a message for each of a guest's frames. `translate` is given `None` for a keepalive, and may leave a
/// frame out.
pub fn relay(
    call: Result<OpenCall, Error>,
    limit: Option<Duration>,
    mut translate: impl FnMut(Option<Frame>) -> Result<Option<Value>, Error> + Send + 'static,
) -> Response {
    let call = match call {
        Ok(call) => call,
        Err(error) => return respond(stream::iter([Err(error)])),
    };
    let deadline = limit.map(|limit| Instant::now() + limit);
    let frames = stream::try_unfold(Some(call), move |call| async move {
        let Some(mut call) = call else { return Ok(None) };
        let left = deadline.map_or(KEEPALIVE, |deadline| deadline.saturating_duration_since(Instant::now()));
        if left.is_zero() {
            return Err(Error::DeadlineExceeded);
        }
        let frame = timeout(left.min(KEEPALIVE), call.next()).await.ok().transpose()?;
        let has_ended = frame.as_ref().is_some_and(|frame| frame.tag == Tag::End);
        Ok(Some((frame, (!has_ended).then_some(call))))
    });
    respond(frames.try_filter_map(move |frame| std::future::ready(translate(frame))))
}
