use super::resource::Answer;
use super::table::{Route, routes};
use crate::auth::Session;
use crate::error::ApiError;
use crate::output::accepts_stream;
use crate::query::{MAX_PAGE, Query, Selector};
use axum::Json;
use axum::http::{HeaderMap, Uri};
use axum::response::IntoResponse;
use axum::response::sse::{self, Sse};
use davit_shared::model::access::Scope;
use davit_shared::model::api::{Event, Page};
use davit_shared::model::spec::{EventFilter, EventPattern, unknown_word};
use davit_shared::model::time::Moment;
use davit_shared::model::vocabulary::Kind;
use davit_shared::store::{Direction, EventCursor, EventPage, EventQuery};
use futures_util::{StreamExt, stream};
use std::convert::Infallible;
use std::time::Duration;
use utoipa::IntoParams;

/// How often a quiet stream is written to. Writing is also the only way to learn that the client has left.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
/// How long one stream lasts. After that the client reconnects.
const STREAM_LIFE: Duration = Duration::from_secs(15 * 60);

pub fn routes() -> Vec<Route> {
    routes! {
        Scope::Read => [list_events],
    }
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
struct Parameters {
    /// Only the events of this resource and its jobs: an id, a sandbox's name, or `kind/name`.
    resource: Option<String>,
    /// Only the events of this type, such as `sandbox.failed` or `node.*`. Repeat it to allow several.
    #[param(required = false)]
    r#type: Vec<String>,
    /// The most events to list in one page; 50 by default.
    #[param(minimum = 1, maximum = 200)]
    limit: Option<u32>,
    /// The `next_cursor` of the page before.
    #[param(value_type = Option<String>)]
    cursor: Option<EventCursor>,
    /// The events after the one with this id, oldest first; `0-0` for all that are kept.
    #[param(value_type = Option<String>)]
    after: Option<EventCursor>,
}

fn resource_of(text: &str) -> Result<(Kind, String), String> {
    let Some((kind, name)) = text.split_once('/') else {
        return Ok((Kind::of_id(text).unwrap_or(Kind::Sandbox), text.to_owned()));
    };
    let found = Kind::RESOURCES.into_iter().find(|known| known.as_str() == kind);
    found
        .map(|kind| (kind, name.to_owned()))
        .ok_or_else(|| unknown_word("kind", kind, &Kind::RESOURCES.each_ref().map(Kind::as_str)))
}

fn read_request(uri: &Uri, headers: &HeaderMap, streams: bool) -> Result<(EventQuery, Direction), ApiError> {
    let mut query = Query::of(uri);
    let Parameters { resource, r#type, limit, cursor, after } = Parameters {
        resource: query.take("resource"),
        r#type: query.take_all("type"),
        limit: query.take("limit"),
        cursor: query.take("cursor"),
        after: query.take("after"),
    };
    let mut filter = EventFilter::default();
    Selector::read(&mut query).narrow(&mut filter.labels, &mut query.invalid);
    let invalid = &mut query.invalid;
    let known = |pattern: &String| pattern.parse::<EventPattern>().map_err(|why| invalid.note("type", why)).is_ok();
    filter.types = r#type.into_iter().filter(known).collect();
    let resource = resource.and_then(|text| resource_of(&text).map_err(|why| invalid.note("resource", why)).ok());
    invalid.require_between("limit", limit, 1, MAX_PAGE);
    let last_seen = headers.get("last-event-id").map(|id| id.to_str().unwrap_or_default().parse());
    let last_seen = last_seen.and_then(|id| id.map_err(|why| invalid.note("Last-Event-ID", why)).ok());
    query.finish()?;
    let direction = match (streams, after) {
        (false, None) => Direction::Before(cursor),
        (_, after) => Direction::After(last_seen.or(cursor).or(after)),
    };
    Ok((EventQuery { resource, filter, limit: limit.unwrap_or(50) }, direction))
}

/// List or follow events
///
/// With `Accept: text/event-stream` events are streamed from now on, or from `Last-Event-ID` or `after`.
#[utoipa::path(get, path = "/v1/events", tag = "events",
    params(Parameters, Selector, ("Last-Event-ID" = Option<String>, Header, description = "Resumes a stream.")),
    responses((status = OK, description = "One page, or a stream with one event a message",
        content((Page<Event> = "application/json"), (String = "text/event-stream")))))]
async fn list_events(session: Session, headers: HeaderMap, uri: Uri) -> Answer {
    let streams = accepts_stream(&headers);
    let (query, direction) = read_request(&uri, &headers, streams)?;
    let page = session.store.events(&session.caller, &query, &direction).await?;
    if streams {
        return Ok(follow(session, query, page).into_response());
    }
    let items = page.events().map_err(ApiError::internal)?;
    Ok(Json(Page { items, next_cursor: page.cursor.filter(|_| page.more).map(|EventCursor(id)| id) }).into_response())
}

/// If Redis fails the stream just ends, and the client resumes from its last id.
fn follow(session: Session, query: EventQuery, first: EventPage) -> impl IntoResponse {
    let (opening, ends) = (messages(&first), Moment::now() + STREAM_LIFE);
    let later = stream::unfold((session, query, first), move |(session, query, last)| async move {
        let page = session.store.next_events(&session.caller, &query, &last, KEEP_ALIVE).await.ok()?;
        (Moment::now() < ends).then(|| (messages(&page), (session, query, page)))
    });
    Sse::new(stream::iter([opening]).chain(later).flat_map(stream::iter).map(Ok::<_, Infallible>))
}

fn messages(page: &EventPage) -> Vec<sse::Event> {
    let gap = page.gap.then(|| sse::Event::default().event("gap").data("some earlier events are no longer kept"));
    let message = |event: Event| sse::Event::default().id(&event.facts.id).json_data(&event).ok();
    let mut messages: Vec<_> = gap.into_iter().chain(page.events().into_iter().flatten().filter_map(message)).collect();
    // An id alone moves the client's place on without being a message, and keeps the stream alive.
    if let (true, Some(EventCursor(id))) = (messages.is_empty(), &page.cursor) {
        messages.push(sse::Event::default().id(id));
    }
    messages
}
