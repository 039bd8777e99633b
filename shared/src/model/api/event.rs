use super::{Failure, ResourceName, Results};
use crate::model::id::Id;
use crate::model::record::StoredEvent;
use crate::model::time::Timestamp;
use crate::model::vocabulary::{Action, State};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use utoipa::ToSchema;

/// One change to a resource or to its job.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Event {
    pub time: Timestamp,
    #[serde(flatten)]
    #[schema(inline)]
    pub facts: EventFacts,
    /// The results of a flow that has ended, by step.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<BTreeMap<String, BTreeMap<String, Vec<String>>>>)]
    pub results: Option<BTreeMap<String, Results>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct EventFacts {
    /// The event's id, which also serves as a cursor and as a `Last-Event-ID`.
    pub id: String,
    /// A kind and what happened, such as `sandbox.ready` or `job.failed`.
    pub r#type: String,
    pub resource: ResourceName,
    /// The event's number among those of its resource, counted from 1.
    pub sequence: u64,
    pub generation: u64,
    /// Who caused the event: a key's id, `admin` for `DAVIT_ADMIN_KEY`, `schedule:NAME`, `join`, or `system`.
    pub actor: String,
    /// The resource's labels.
    pub labels: BTreeMap<String, String>,
    /// The job's state for a job's event; otherwise the resource's state.
    pub state: State,
    pub previous_state: Option<State>,
    /// The job that the event is about, or that caused it.
    pub job: Option<JobName>,
    pub error: Option<Failure>,
    /// Why the change happened, where no job or error says.
    pub reason: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct JobName {
    pub id: Id,
    pub action: Action,
}

impl Event {
    pub fn from_stored(json: &str) -> serde_json::Result<Self> {
        Self::of(serde_json::from_str(json)?)
    }

    pub(crate) fn of(stored: StoredEvent) -> serde_json::Result<Self> {
        let facts = EventFacts {
            id: stored.id,
            r#type: stored.r#type,
            resource: stored.resource,
            sequence: stored.sequence,
            generation: stored.generation,
            actor: stored.actor,
            labels: stored.labels,
            state: stored.state,
            previous_state: stored.previous_state,
            job: stored.job,
            error: stored.error,
            reason: stored.reason,
        };
        let results = stored.results.as_deref().map(serde_json::from_str).transpose()?;
        Ok(Self { time: stored.at.into(), facts, results })
    }
}
