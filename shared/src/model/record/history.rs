//! How events are stored. Those of one commit have most of their fields in common, so those fields are stored once.

use super::Ref;
use crate::model::api::{Failure, JobName, ResourceName};
use crate::model::id::Id;
use crate::model::sparse::{is_default, sparse};
use crate::model::time::Moment;
use crate::model::vocabulary::{Action, State};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A whole event.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StoredEvent {
    /// Redis adds the id and the actor.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub id: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub actor: String,
    pub r#type: String,
    pub at: Moment,
    pub resource: ResourceName,
    pub sequence: u64,
    pub generation: u64,
    pub labels: BTreeMap<String, String>,
    pub state: State,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_state: Option<State>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<JobName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
    /// A flow's results, as a text of JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub results: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl StoredEvent {
    /// An event's id as a time and a number, which sort as the events do.
    pub fn split_id(id: &str) -> Option<(i64, u64)> {
        let (time, number) = id.split_once('-')?;
        time.parse().ok().zip(number.parse().ok())
    }

    /// The events in an entry of a project's stream, oldest first. The entry has its last event whole, and may have
    /// a list of the [`Item`]s before that.
    pub fn read_entry(last: &str, earlier: Option<&str>) -> Option<Vec<Self>> {
        let last: Self = serde_json::from_str(last).ok()?;
        let earlier: Vec<Item> = serde_json::from_str(earlier.unwrap_or("[]")).ok()?;
        let places = -(earlier.len() as i64)..0;
        let earlier: Option<Vec<_>> =
            earlier.into_iter().zip(places).map(|(item, at)| item.beside(&last, at)).collect();
        Some(earlier?.into_iter().chain([last]).collect())
    }

    /// Whether `next` has all in common with this event that a [`Batch`] has only once.
    pub fn is_batched_with(&self, next: &Self) -> bool {
        (&self.resource, self.generation, &self.labels, &self.job, self.at)
            == (&next.resource, next.generation, &next.labels, &next.job, next.at)
    }
}

sparse! {
    pub struct Remarks {
        /// The event's state, if its type does not end with it.
        pub state: Option<State>,
        pub error: Option<Failure>,
        pub results: Option<String>,
        pub reason: Option<String>,
    }
}

/// What is an event's own among those of its batch: its type, its previous state and its remarks.
#[derive(Serialize, Deserialize)]
pub struct Item(String, Option<State>, #[serde(default, skip_serializing_if = "is_default")] Remarks);

fn state_in(r#type: &str) -> &str {
    r#type.rsplit('.').next().unwrap_or_default()
}

impl Item {
    pub fn of(event: &StoredEvent) -> Self {
        let remarks = Remarks {
            state: (event.state.as_str() != state_in(&event.r#type)).then(|| event.state.clone()),
            error: event.error.clone(),
            results: event.results.clone(),
            reason: event.reason.clone(),
        };
        Self(event.r#type.clone(), event.previous_state.clone(), remarks)
    }

    /// The whole event, which comes `later` places after `other` in their batch.
    fn beside(self, other: &StoredEvent, later: i64) -> Option<StoredEvent> {
        let Self(r#type, previous_state, Remarks { state, error, results, reason }) = self;
        let (time, number) = StoredEvent::split_id(&other.id)?;
        Some(StoredEvent {
            id: format!("{time}-{}", number.checked_add_signed(later)?),
            sequence: other.sequence.checked_add_signed(later)?,
            state: state.unwrap_or_else(|| state_in(&r#type).to_owned().into()),
            r#type,
            previous_state,
            error,
            results,
            reason,
            ..other.clone()
        })
    }
}

/// Events that follow each other in one commit: their time, the first one's sequence, the resource's generation, name,
/// labels and job, and an item for each. An element of a resource's own list is `[DELAY, NUMBER, ACTOR, BATCH]`. The
/// first event's id is the batch's time plus the delay, and the number.
#[derive(Serialize, Deserialize)]
pub struct Batch(Moment, u64, u64, String, BTreeMap<String, String>, Option<(Id, Action)>, Vec<Item>);

impl Batch {
    /// `events` is not empty.
    pub fn of(events: &[StoredEvent]) -> Self {
        let StoredEvent { at, sequence, generation, resource, labels, job, .. } = &events[0];
        let (job, items) = (job.clone().map(|job| (job.id, job.action)), events.iter().map(Item::of).collect());
        Self(*at, *sequence, *generation, resource.name.clone(), labels.clone(), job, items)
    }

    /// The element for one event that already has its id.
    pub fn element_of(event: StoredEvent) -> Option<impl Serialize> {
        let (time, number) = StoredEvent::split_id(&event.id)?;
        Some((time - event.at.0, number, event.actor.clone(), Self::of(&[event])))
    }

    /// The items before the last.
    pub fn earlier(&self) -> &[Item] {
        &self.6[..self.6.len() - 1]
    }

    /// The events in an element of this resource's list.
    pub fn read(resource: &Ref, element: &str) -> Option<Vec<StoredEvent>> {
        let (delay, number, actor, batch): (i64, u64, String, Self) = serde_json::from_str(element).ok()?;
        let Self(at, sequence, generation, name, labels, job, items) = batch;
        let id = format!("{}-{number}", at.0 + delay);
        let resource = ResourceName { kind: resource.kind(), id: resource.id(), name };
        let job = job.map(|(id, action)| JobName { id, action });
        let first =
            StoredEvent { id, actor, at, resource, sequence, generation, labels, job, ..StoredEvent::default() };
        items.into_iter().zip(0..).map(|(item, later)| item.beside(&first, later)).collect()
    }
}
