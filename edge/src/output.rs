//! What a container gives out, as one JSON answer or as server-sent events.

use crate::call::{OpenCall, read};
use crate::error::ApiError;
use axum::Json;
use axum::body::Body;
use axum::http::{HeaderMap, header};
use axum::response::sse::{Event, Sse};
use axum::response::{AppendHeaders, IntoResponse, Response};
use data_encoding::BASE64;
use davit_shared::model::api::{Ending, FileEvent, Output, Piece, Position, Problem, ReplicaTask};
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

/// How many bytes at the end are the start of a character whose rest has yet to come.
fn unfinished(encoding: Encoding, bytes: &[u8]) -> usize {
    let last = bytes.utf8_chunks().last().filter(|_| encoding == Encoding::Utf8).map(|chunk| chunk.invalid());
    last.filter(|last| str::from_utf8(last).is_err_and(|error| error.error_len().is_none())).map_or(0, <[u8]>::len)
}

/// `offset` is where the output begins, for a process. Nothing else has offsets.
pub async fn respond(
    call: OpenCall,
    encoding: Encoding,
    streamed: bool,
    offset: Option<u64>,
) -> Result<Response, ApiError> {
    let values = |ReplicaTask { replica, revision, task }| [replica.to_string(), revision.to_string(), task];
    let label = call.source.clone().map(|source| AppendHeaders(ReplicaTask::HEADERS.into_iter().zip(values(source))));
    let reading = Reading { call, encoding, offset, streams: Default::default(), last_stream: 0, has_begun: false };
    Ok((label, if streamed { as_events(reading).await? } else { buffered(reading).await? }).into_response())
}

struct Reading {
    call: OpenCall,
    encoding: Encoding,
    /// For a process: the offset after all that has been read.
    offset: Option<u64>,
    /// What has been read of stdout and of stderr, and not yet given out.
    streams: [Vec<u8>; 2],
    /// Which of them was added to last.
    last_stream: usize,
    has_begun: bool,
}

async fn as_events(mut reading: Reading) -> Result<Response, ApiError> {
    // Until the call is under way, an error can still be the answer's status.
    reading.call.begin().await?;
    let events = stream::unfold(Some(reading), async |reading| {
        let mut reading = reading?;
        let (events, goes_on) = reading.next_events().await;
        Some((stream::iter(events), goes_on.then_some(reading)))
    });
    // The first comment sends the headers on their way, which tells a client that a watch is in place.
    let events = stream::iter([Event::default().comment("")]).chain(events.flatten());
    Ok(Sse::new(events.map(Ok::<_, Infallible>)).into_response())
}

/// The answer to a long command is begun early, with spaces before its JSON: a server may learn that its client
/// has left only by writing, and proxies give up on silence.
async fn buffered(mut reading: Reading) -> Result<Response, ApiError> {
    if let Some(ending) = reading.collect().await? {
        return Ok(Json(reading.output(ending, None)).into_response());
    }
    let pieces = stream::unfold(Some(reading), async |reading| {
        let mut reading = reading?;
        let output = match reading.collect().await {
            Ok(None) => return Some((Ok(b" ".to_vec()), Some(reading))),
            Ok(Some(ending)) => reading.output(ending, None),
            Err(error) => reading.output(Ending::default(), Some(error.problem())),
        };
        Some((serde_json::to_vec(&output), None))
    });
    Ok(([(header::CONTENT_TYPE, "application/json")], Body::from_stream(pieces)).into_response())
}

fn event(name: &str, data: &impl serde::Serialize) -> Event {
    Event::default().event(name).json_data(data).expect("it is plain data")
}

impl Reading {
    fn add(&mut self, tag: Tag, data: Vec<u8>) {
        self.last_stream = usize::from(tag == Tag::Stderr);
        self.offset = self.offset.map(|offset| offset.saturating_add(data.len() as u64));
        self.streams[self.last_stream].extend(data);
    }

    /// Takes what can be given out of the stream that was added to last, with the offset after it. The start of a
    /// character is left until its rest has come.
    fn take_finished(&mut self) -> (Vec<u8>, Option<u64>) {
        let bytes = &mut self.streams[self.last_stream];
        let left = bytes.split_off(bytes.len() - unfinished(self.encoding, bytes));
        let offset = self.offset.map(|offset| offset.saturating_sub(left.len() as u64));
        (std::mem::replace(bytes, left), offset)
    }

    /// Collects the output for an answer that is not streamed, whose size the sidecar or the gateway has bounded.
    /// Returns `None` whenever a command that has begun is silent for a moment.
    async fn collect(&mut self) -> Result<Option<Ending>, ApiError> {
        loop {
            match self.call.poll().await? {
                Some(Frame { tag: tag @ (Tag::Stdout | Tag::Stderr), data }) => self.add(tag, data),
                Some(gap @ Frame { tag: Tag::Gap, .. }) => self.offset = Some(read::<Position>(&gap.data)?.offset),
                Some(end @ Frame { tag: Tag::End, .. }) => return read(&end.data).map(Some),
                Some(_) => self.has_begun = true,
                None if self.has_begun => return Ok(None),
                None => {}
            }
        }
    }

    fn output(&mut self, ending: Ending, error: Option<Problem>) -> Output {
        if self.offset.is_some() && ending.exit_code.is_none() {
            (self.streams[self.last_stream], self.offset) = self.take_finished();
        }
        let (encoding, [stdout, stderr]) =
            (self.encoding, self.streams.each_ref().map(|bytes| encode(self.encoding, bytes)));
        let lossy = encoding == Encoding::Utf8 && self.streams.iter().any(|bytes| str::from_utf8(bytes).is_err());
        Output { ending, stdout, stderr, encoding, lossy, offset: self.offset, source: self.call.source.clone(), error }
    }

    fn piece(&self, stream: usize, bytes: &[u8], offset: Option<u64>) -> Option<Event> {
        let piece = Piece { data: encode(self.encoding, bytes), offset };
        let event = (!bytes.is_empty()).then(|| event(["stdout", "stderr"][stream], &piece))?;
        Some(offset.into_iter().fold(event, |event, offset| event.id(offset.to_string())))
    }

    /// Gives out the starts of characters whose rest will never come.
    fn flush(&mut self) -> Vec<Event> {
        let streams = std::mem::take(&mut self.streams);
        streams.iter().enumerate().filter_map(|(stream, bytes)| self.piece(stream, bytes, self.offset)).collect()
    }

    /// Returns the next events, and whether more will follow.
    async fn next_events(&mut self) -> (Vec<Event>, bool) {
        match self.call.poll().await.and_then(|frame| self.events_of(frame)) {
            Ok(events) => events,
            // A client that asks again from its last offset gets the whole of an unfinished character.
            Err(error) if self.offset.is_some() => (vec![event("error", &error.problem())], false),
            Err(error) => ([self.flush(), vec![event("error", &error.problem())]].concat(), false),
        }
    }

    fn events_of(&mut self, frame: Option<Frame>) -> Result<(Vec<Event>, bool), ApiError> {
        Ok(match frame {
            Some(Frame { tag: tag @ (Tag::Stdout | Tag::Stderr), data }) => {
                self.add(tag, data);
                let (bytes, offset) = self.take_finished();
                (self.piece(self.last_stream, &bytes, offset).into_iter().collect(), true)
            }
            Some(Frame { tag: Tag::Gap, data }) => {
                let (position, events) = (read::<Position>(&data)?, self.flush());
                self.offset = Some(position.offset);
                ([events, vec![event("gap", &position).id(position.offset.to_string())]].concat(), true)
            }
            Some(Frame { tag: Tag::Event, data }) => (vec![event("change", &read::<FileEvent>(&data)?)], true),
            Some(Frame { tag: Tag::End, data }) => {
                let ending: Ending = read::<Option<_>>(&data)?.unwrap_or_default();
                let is_over = self.offset.is_none() || ending.exit_code.is_some();
                ([if is_over { self.flush() } else { Vec::new() }, vec![event("end", &ending)]].concat(), false)
            }
            // An empty comment keeps the stream alive. Writing is also how a server learns that its client has left.
            _ => (vec![Event::default().comment("")], true),
        })
    }
}
