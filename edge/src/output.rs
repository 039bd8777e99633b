//! A container's stdout and stderr, as one JSON answer or as server-sent events.

use crate::call::OpenCall;
use crate::error::ApiError;
use axum::Json;
use axum::body::Body;
use axum::http::{HeaderMap, header};
use axum::response::sse::{Event, Sse};
use axum::response::{AppendHeaders, IntoResponse, Response};
use data_encoding::BASE64;
use davit_shared::model::api::{Ending, Output, Piece, Problem, ReplicaTask};
use davit_shared::model::spec::Encoding;
use davit_shared::store::{Frame, Tag};
use futures_util::{StreamExt, stream};
use std::convert::Infallible;

pub fn accepts_stream(headers: &HeaderMap) -> bool {
    let accept = headers.get(header::ACCEPT).and_then(|accept| accept.to_str().ok());
    accept.is_some_and(|accept| accept.contains("text/event-stream"))
}

fn encode(encoding: Encoding, bytes: &[u8]) -> String {
    match encoding {
        Encoding::Utf8 => String::from_utf8_lossy(bytes).into_owned(),
        Encoding::Base64 => BASE64.encode(bytes),
    }
}

pub async fn respond(call: OpenCall, encoding: Encoding, streamed: bool) -> Result<Response, ApiError> {
    let values = |ReplicaTask { replica, revision, task }| [replica.to_string(), revision.to_string(), task];
    let label = call.source.clone().map(|source| AppendHeaders(ReplicaTask::HEADERS.into_iter().zip(values(source))));
    Ok((label, body(call, encoding, streamed).await?).into_response())
}

async fn body(mut call: OpenCall, encoding: Encoding, streamed: bool) -> Result<Response, ApiError> {
    if !streamed {
        return buffered(Collecting { call, encoding, streams: Default::default(), has_begun: false }).await;
    }
    // Until the sidecar says that the call is under way, an error can still be the answer's status.
    call.next().await?;
    let stream = Streaming { call, encoding, held: Default::default() };
    let events = stream::unfold(Some(stream), async |stream| {
        let mut stream = stream?;
        let (events, goes_on) = stream.next().await;
        Some((stream::iter(events), goes_on.then_some(stream)))
    });
    Ok(Sse::new(events.flatten().map(Ok::<_, Infallible>)).into_response())
}

/// Collects the output for an answer that is not streamed. The sidecar keeps that output within its size limit.
struct Collecting {
    call: OpenCall,
    encoding: Encoding,
    streams: [Vec<u8>; 2],
    has_begun: bool,
}

impl Collecting {
    /// Returns `None` whenever a command that has begun is silent for a moment.
    async fn next(&mut self) -> Result<Option<Ending>, ApiError> {
        loop {
            match self.call.poll().await? {
                Some(Frame { tag: Tag::Stdout, data }) => self.streams[0].extend(data),
                Some(Frame { tag: Tag::Stderr, data }) => self.streams[1].extend(data),
                Some(end @ Frame { tag: Tag::End, .. }) => return Ok(Some(end.parse()?)),
                Some(_) => self.has_begun = true,
                None if self.has_begun => return Ok(None),
                None => {}
            }
        }
    }

    fn output(&self, ending: Ending, error: Option<Problem>) -> Output {
        let (encoding, [stdout, stderr]) =
            (self.encoding, self.streams.each_ref().map(|bytes| encode(self.encoding, bytes)));
        let lossy = encoding == Encoding::Utf8 && self.streams.iter().any(|bytes| str::from_utf8(bytes).is_err());
        Output { ending, stdout, stderr, encoding, lossy, source: self.call.source.clone(), error }
    }
}

/// The answer to a long command is begun early, with spaces before its JSON: a server may learn that its client
/// has left only by writing, and proxies give up on silence.
async fn buffered(mut collecting: Collecting) -> Result<Response, ApiError> {
    if let Some(ending) = collecting.next().await? {
        return Ok(Json(collecting.output(ending, None)).into_response());
    }
    let pieces = stream::unfold(Some(collecting), async |collecting| {
        let mut collecting = collecting?;
        let output = match collecting.next().await {
            Ok(None) => return Some((Ok(b" ".to_vec()), Some(collecting))),
            Ok(Some(ending)) => collecting.output(ending, None),
            Err(error) => collecting.output(Ending::default(), Some(error.problem())),
        };
        Some((serde_json::to_vec(&output), None))
    });
    Ok(([(header::CONTENT_TYPE, "application/json")], Body::from_stream(pieces)).into_response())
}

struct Streaming {
    call: OpenCall,
    encoding: Encoding,
    /// The first bytes of a character whose rest has not come yet, for stdout and for stderr.
    held: [Vec<u8>; 2],
}

fn event(name: &str, data: &impl serde::Serialize) -> Event {
    Event::default().event(name).json_data(data).expect("it is plain data")
}

impl Streaming {
    /// Returns the next events, and whether more will follow.
    async fn next(&mut self) -> (Vec<Event>, bool) {
        let last = match self.call.poll().await {
            Ok(Some(Frame { tag: Tag::Stdout, data })) => {
                return (self.piece(0, &data, false).into_iter().collect(), true);
            }
            Ok(Some(Frame { tag: Tag::Stderr, data })) => {
                return (self.piece(1, &data, false).into_iter().collect(), true);
            }
            Ok(Some(end @ Frame { tag: Tag::End, .. })) => end.parse::<Ending>().map_err(ApiError::from),
            // An empty comment keeps the stream alive. Writing is also how a server learns that its client has left.
            Ok(_) => return (vec![Event::default().comment("")], true),
            Err(error) => Err(error),
        };
        let last = last.map_or_else(|error| event("error", &error.problem()), |ending| event("end", &ending));
        ([self.piece(0, &[], true), self.piece(1, &[], true), Some(last)].into_iter().flatten().collect(), false)
    }

    fn piece(&mut self, index: usize, data: &[u8], is_last: bool) -> Option<Event> {
        let mut bytes = [&self.held[index][..], data].concat();
        let unfinished = match bytes.utf8_chunks().last() {
            Some(chunk) if self.encoding == Encoding::Utf8 && !is_last => chunk.invalid().len(),
            _ => 0,
        };
        self.held[index] = bytes.split_off(bytes.len() - unfinished);
        (!bytes.is_empty()).then(|| event(["stdout", "stderr"][index], &Piece { data: encode(self.encoding, &bytes) }))
    }
}
