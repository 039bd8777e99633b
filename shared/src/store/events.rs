//! Reading events.

use super::script::Blocking;
use super::{Caller, Error, Refusal, Store};
use crate::model::api::Event;
use crate::model::id::Id;
use crate::model::record::{Batch, Project, Ref, StoredEvent};
use crate::model::spec::EventFilter;
use crate::model::vocabulary::Kind;
use crate::policy::event::{PROJECT_BATCHES, RESOURCE_EVENTS};
use crate::policy::request;
use crate::policy::transaction::{Depth, Transaction, keys, read};
use std::str::FromStr;
use std::time::Duration;

/// How many events a page with a filter looks at.
const FILTERED_BATCH: usize = 500;

/// An event's id, as a place in the streams.
#[derive(Clone, Debug)]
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

#[derive(Debug, Default)]
pub struct EventPage {
    items: Vec<StoredEvent>,
    /// How far the page looked.
    pub cursor: Option<EventCursor>,
    pub more: bool,
    /// Whether some events after the cursor that was given are no longer kept.
    pub gap: bool,
    /// The id of the installation's latest event, or a later one, when the page was read.
    latest: String,
    /// The id of the resource whose events these are.
    resource: Option<Id>,
}

impl EventPage {
    pub fn events(&self) -> serde_json::Result<Vec<Event>> {
        self.items.iter().cloned().map(Event::of).collect()
    }
}

fn place(id: &str) -> (i64, u64) {
    StoredEvent::split_id(id).unwrap_or_default()
}

impl Direction {
    fn reaches(&self, event: &StoredEvent) -> bool {
        match self {
            Self::Before(cursor) => cursor.as_ref().is_none_or(|cursor| place(&event.id) < place(&cursor.0)),
            Self::After(cursor) => cursor.as_ref().is_some_and(|cursor| place(&event.id) > place(&cursor.0)),
        }
    }
}

/// At least `count` events of a project's stream if it has them, and whether there is a gap before them.
fn of_project(tx: &Transaction, project: &Project, direction: &Direction, count: usize) -> (Vec<StoredEvent>, bool) {
    let events = |read| {
        // An entry's fields are `event` and `earlier`, each followed by its value.
        let entries: Vec<(String, Vec<String>)> = tx.read(read).json().unwrap_or_default();
        let read = |fields: &[String]| StoredEvent::read_entry(fields.get(1)?, fields.get(3).map(String::as_str));
        entries.iter().filter_map(|(_, fields)| read(fields)).flatten().collect::<Vec<_>>()
    };
    let (stream, past) = (keys::events(project), |cursor: &EventCursor| format!("({}", cursor.0));
    let mut found = match direction {
        Direction::Before(None) => events(read!["XREVRANGE", stream, "+", "-", "COUNT", count]),
        Direction::Before(Some(cursor)) => {
            // An entry has its last event's id, so the first one from the cursor on may have events before the cursor.
            let mut found = events(read!["XRANGE", stream, cursor.0, "+", "COUNT", 1]);
            found.extend(events(read!["XREVRANGE", stream, past(cursor), "-", "COUNT", count]));
            found
        }
        Direction::After(None) => return (Vec::new(), false),
        Direction::After(Some(cursor)) => events(read!["XRANGE", stream, past(cursor), "+", "COUNT", count]),
    };
    found.retain(|event| direction.reaches(event));
    let gap = matches!(direction, Direction::After(_)) && {
        let is_full = tx.read(read!["XLEN", stream]).number() as u64 >= PROJECT_BATCHES;
        let oldest = events(read!["XRANGE", stream, "-", "+", "COUNT", 1]);
        is_full && oldest.first().is_some_and(|oldest| direction.reaches(oldest))
    };
    (found, gap)
}

/// The events of a resource's own list, and whether there is a gap before them.
fn of_resource(tx: &Transaction, resource: &Ref, direction: &Direction) -> (Vec<StoredEvent>, bool) {
    let batches = tx.read(read!["LRANGE", keys::events_of(resource), 0, -1]).list();
    let mut all: Vec<_> = batches.iter().filter_map(|batch| Batch::read(resource, batch)).flatten().collect();
    let count = all.len().min(RESOURCE_EVENTS as usize);
    let mut wanted = all.split_off(all.len() - count);
    wanted.retain(|event| direction.reaches(event));
    let gap = matches!(direction, Direction::After(_)) && wanted.len() == count && count as u64 >= RESOURCE_EVENTS;
    (wanted, gap)
}

fn page(tx: &Transaction, caller: &Caller, query: &EventQuery, direction: &Direction) -> Result<EventPage, Refusal> {
    let [time, sequence] = ["event_time", "sequence"].map(|field| tx.field(keys::META, field).number());
    let mut page = EventPage { latest: format!("{time}-{sequence}"), ..EventPage::default() };
    let batch = if query.filter == EventFilter::default() { query.limit as usize + 1 } else { FILTERED_BATCH };
    let sources = match &query.resource {
        Some((kind, target)) => {
            let project = caller.project(kind);
            // With an id the events can be read at once, beside the record.
            let by_id = target.contains('_').then(|| of_resource(tx, &Ref::new(&project, kind, target), direction));
            let record = &tx[request::find(tx, &project, kind, target, Depth::Brief)?];
            page.resource = Some(record.id.clone());
            vec![by_id.unwrap_or_else(|| of_resource(tx, &record.reference, direction))]
        }
        None => caller.projects(&Kind::Job).iter().map(|project| of_project(tx, project, direction, batch)).collect(),
    };
    page.gap = sources.iter().any(|(_, gap)| *gap);
    let mut entries: Vec<_> = sources.into_iter().flat_map(|(entries, _)| entries).collect();
    entries.sort_by_cached_key(|entry| place(&entry.id).1);
    match direction {
        Direction::Before(_) => entries.reverse(),
        Direction::After(cursor) => page.cursor = cursor.clone().or(Some(EventCursor(page.latest.clone()))),
    }
    page.more = entries.len() >= batch;
    for entry in entries.into_iter().take(batch) {
        if page.items.len() == query.limit as usize {
            page.more = true;
            break;
        }
        page.cursor = Some(EventCursor(entry.id.clone()));
        page.items.extend(query.filter.matches(&entry.r#type, &entry.labels).then_some(entry));
    }
    Ok(page)
}

impl Store {
    pub async fn events(&self, caller: &Caller, query: &EventQuery, direction: &Direction) -> Result<EventPage, Error> {
        self.query(|tx| page(tx, caller, query, direction)).await
    }

    /// Reads the page after `last`, which was read forwards. If there is none yet, blocks for up to `patience`, or until
    /// the project has an event.
    pub async fn next_events(
        &self,
        caller: &Caller,
        query: &EventQuery,
        last: &EventPage,
        patience: Duration,
    ) -> Result<EventPage, Error> {
        let projects =
            query.resource.as_ref().map_or_else(|| caller.projects(&Kind::Job), |it| vec![caller.project(&it.0)]);
        let streams: Vec<_> = projects.iter().map(|project| self.prefix.key(&keys::events(project))).collect();
        let block = (!last.more).then(|| {
            let mut read = redis::cmd("XREAD");
            read.arg("COUNT").arg(1).arg("BLOCK").arg(patience.as_millis()).arg("STREAMS").arg(&streams);
            Blocking { command: read.arg(vec![&last.latest; streams.len()]).take(), patience }
        });
        // The resource is found by id from now on, since a delete frees the name before its last events.
        let resource = query.resource.clone().zip(last.resource.as_ref()).map(|((kind, _), id)| (kind, id.to_string()));
        let (query, after) = (EventQuery { resource, ..query.clone() }, Direction::After(last.cursor.clone()));
        self.query_after(block, |tx| page(tx, caller, &query, &after)).await
    }
}
