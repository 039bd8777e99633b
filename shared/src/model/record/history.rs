//! A resource's own list of events. Whole events would be a quarter of a sandbox's memory, so the list has a short form.

use super::Ref;
use crate::model::api::{Failure, JobName, ResourceName};
use crate::model::id::Id;
use crate::model::sparse::{is_default, sparse};
use crate::model::time::Moment;
use crate::model::vocabulary::{Action, State};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// An event as a project's stream and a delivery have it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
    /// Whether `next` has all in common with this event that a [`Batch`] has only once.
    pub fn is_batched_with(&self, next: &Self) -> bool {
        (&self.resource, self.generation, &self.labels, &self.job, self.at)
            == (&next.resource, next.generation, &next.labels, &next.job, next.at)
    }
}

sparse! {
    pub struct Remarks {
        pub error: Option<Failure>,
        pub results: Option<String>,
        pub reason: Option<String>,
    }
}

/// An event's type, state, previous state and remarks.
#[derive(Serialize, Deserialize)]
struct Item(String, State, Option<State>, #[serde(default, skip_serializing_if = "is_default")] Remarks);

/// Events that follow each other in one commit: their time, the first one's sequence, the resource's generation, name,
/// labels and job, and an item for each. An element of the list is `[ID, ACTOR, BATCH]`, with the first event's id.
#[derive(Serialize, Deserialize)]
pub struct Batch(Moment, u64, u64, String, BTreeMap<String, String>, Option<(Id, Action)>, Vec<Item>);

impl Batch {
    /// `events` is not empty.
    pub fn of(events: &[StoredEvent]) -> Self {
        let item = |event: &StoredEvent| {
            let remarks =
                Remarks { error: event.error.clone(), results: event.results.clone(), reason: event.reason.clone() };
            Item(event.r#type.clone(), event.state.clone(), event.previous_state.clone(), remarks)
        };
        let StoredEvent { at, sequence, generation, resource, labels, job, .. } = &events[0];
        let (job, items) = (job.clone().map(|job| (job.id, job.action)), events.iter().map(item).collect());
        Self(*at, *sequence, *generation, resource.name.clone(), labels.clone(), job, items)
    }

    /// The events in an element of this resource's list.
    pub fn read(resource: &Ref, element: &str) -> Option<Vec<StoredEvent>> {
        let (id, actor, Self(at, sequence, generation, name, labels, job, items)): (String, String, Self) =
            serde_json::from_str(element).ok()?;
        let (time, place) = id.split_once('-')?;
        let place: u64 = place.parse().ok()?;
        let event = |(Item(r#type, state, previous_state, Remarks { error, results, reason }), later)| StoredEvent {
            id: format!("{time}-{}", place + later),
            actor: actor.clone(),
            r#type,
            at,
            resource: ResourceName { kind: resource.kind(), id: resource.id(), name: name.clone() },
            sequence: sequence + later,
            generation,
            labels: labels.clone(),
            state,
            previous_state,
            job: job.clone().map(|(id, action)| JobName { id, action }),
            error,
            results,
            reason,
        };
        Some(items.into_iter().zip(0u64..).map(event).collect())
    }
}
