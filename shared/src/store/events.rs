//! Reading events, and replaying their deliveries.

use super::script::{Blocking, script};
use super::{Caller, Error, Store};
use crate::model::api::Event;
use crate::model::record::ResourceView;
use crate::model::spec::EventFilter;
use crate::model::vocabulary::Kind;
use serde::Deserialize;
use serde_json::json;
use std::str::FromStr;
use std::time::Duration;

/// An event's id, as a place in the streams.
#[derive(Clone, Debug, Deserialize, serde::Serialize)]
#[serde(transparent)]
pub struct EventCursor(pub String);

impl FromStr for EventCursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_number = |part: &str| (1..16).contains(&part.len()) && part.bytes().all(|b| b.is_ascii_digit());
        match text.split_once('-') {
            Some((time, sequence)) if is_number(time) && is_number(sequence) => Ok(Self(text.into())),
            _ => Err("must be an event's id, such as 1700000000000-42"),
        }
    }
}

#[derive(Clone, Debug)]
pub struct EventQuery {
    /// The resource whose events are wanted: its kind, and its id or name.
    pub resource: Option<(Kind, String)>,
    pub filter: EventFilter,
    pub limit: u32,
}

/// Which way to read, and from where.
#[derive(Clone, Debug)]
pub enum Direction {
    /// Newest first; with no cursor, from the newest.
    Before(Option<EventCursor>),
    /// Oldest first; with no cursor, from now on.
    After(Option<EventCursor>),
}

#[derive(Debug, Deserialize)]
pub struct EventPage {
    #[serde(default)]
    items: Vec<String>,
    /// How far the script looked.
    pub cursor: Option<EventCursor>,
    pub more: bool,
    /// Whether some events after the cursor that was given are no longer kept.
    #[serde(default)]
    pub gap: bool,
    streams: Vec<String>,
    resource: Option<String>,
}

impl EventPage {
    pub fn events(&self) -> serde_json::Result<Vec<Event>> {
        self.items.iter().map(|json| Event::from_stored(json)).collect()
    }
}

fn event_args(caller: &Caller, query: &EventQuery, direction: &Direction) -> serde_json::Value {
    let resource = (query.resource.as_ref())
        .map(|(kind, target)| json!({"project": caller.project(kind), "kind": kind, "target": target}));
    let (Direction::Before(cursor) | Direction::After(cursor)) = direction;
    let forward = matches!(direction, Direction::After(_));
    json!({
        "projects": caller.projects(&Kind::Job),
        "resource": resource,
        "types": query.filter.types,
        "labels": query.filter.labels,
        "limit": query.limit,
        "forward": forward,
        if forward { "after" } else { "before" }: cursor,
    })
}

impl Store {
    pub async fn events(&self, caller: &Caller, query: &EventQuery, direction: &Direction) -> Result<EventPage, Error> {
        self.run(script!("events"), event_args(caller, query, direction)).await
    }

    /// Reads the page after `last`, which was read forwards. If there is none yet, blocks for up to `patience`.
    pub async fn next_events(
        &self,
        caller: &Caller,
        query: &EventQuery,
        last: &EventPage,
        patience: Duration,
    ) -> Result<EventPage, Error> {
        let block = last.cursor.as_ref().filter(|_| !last.more).map(|EventCursor(cursor)| {
            let mut read = redis::cmd("XREAD");
            read.arg("COUNT").arg(1).arg("BLOCK").arg(patience.as_millis()).arg("STREAMS").arg(&last.streams);
            Blocking { command: read.arg(vec![cursor; last.streams.len()]).take(), patience }
        });
        // The resource is found by id from now on, since a delete frees the name before its last events.
        let resource = query.resource.clone().zip(last.resource.clone()).map(|((kind, _), id)| (kind, id));
        let args =
            event_args(caller, &EventQuery { resource, ..query.clone() }, &Direction::After(last.cursor.clone()));
        self.run_after(block, script!("events"), args).await
    }

    pub async fn replay(&self, caller: &Caller, delivery: &str) -> Result<ResourceView, Error> {
        self.run(script!("replay"), json!({"project": caller.project, "id": delivery})).await
    }
}
