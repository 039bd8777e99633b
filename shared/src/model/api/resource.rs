use super::{Failure, Job};
use crate::model::domain::Domain;
use crate::model::id::Id;
use crate::model::record::ResourceView;
use crate::model::time::Timestamp;
use crate::model::vocabulary::{Kind, State};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;
use utoipa::ToSchema;

/// The fields that every resource has.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Resource {
    pub id: Id,
    pub kind: Kind,
    pub name: String,
    pub state: State,
    /// Rises by one with each request that changes the resource.
    pub generation: u64,
    pub labels: BTreeMap<String, String>,
    /// The resource's spec as it was stored, in its canonical spelling.
    #[schema(value_type = Object)]
    pub spec: Value,
    /// Why nothing is happening, when something should be; or a note that the resource's node is unreachable.
    pub waiting_for: Option<String>,
    pub error: Option<Failure>,
    /// On a write, that request's job; otherwise the resource's newest job.
    pub job: Option<Job>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

impl Resource {
    /// Joins what a resource waits for with what the fleets say of that wait.
    pub(super) fn wait(reason: Option<String>, outlook: Option<String>) -> Option<String> {
        reason.map(|reason| match outlook {
            Some(outlook) => format!("{reason}. {outlook}"),
            None => reason,
        })
    }

    pub(super) fn of(
        ResourceView { record, spec, job, outlook, node_note, .. }: ResourceView,
    ) -> serde_json::Result<Self> {
        Ok(Self {
            id: record.id,
            kind: record.kind,
            name: record.name,
            state: record.state,
            generation: record.generation,
            labels: record.labels,
            spec: serde_json::from_str(spec.as_deref().unwrap_or("{}"))?,
            waiting_for: Self::wait(record.waiting_for, outlook).or(node_note),
            error: record.error,
            job: job.map(Into::into),
            created_at: record.created_at.into(),
            updated_at: record.updated_at.into(),
        })
    }
}

/// A kind of resource, as the API shows it.
pub trait Detail: Serialize + Sized {
    const KIND: Kind;

    fn of(view: ResourceView) -> serde_json::Result<Self>;

    /// Like [`Self::of`], but with the resource's URLs under the domain, if it has any.
    fn under(view: ResourceView, _: Option<&Domain>) -> serde_json::Result<Self> {
        Self::of(view)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    /// The page's items, newest first.
    pub items: Vec<T>,
    /// Pass as `cursor` for the next page. Null on the last page; an earlier page may be short.
    pub next_cursor: Option<String>,
}
