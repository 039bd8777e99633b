use super::{Detail, Failure, Resource};
use crate::model::record::ResourceView;
use crate::model::vocabulary::Kind;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Rollout {
    #[serde(flatten)]
    pub resource: Resource,
    /// Its name.
    pub template: String,
    pub revision: u64,
    pub progress: RolloutProgress,
    /// The last 10, newest first.
    pub failures: Vec<RolloutFailure>,
}

/// Counts of sandboxes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct RolloutProgress {
    /// Those that it selects, and that had another revision or image.
    pub total: u32,
    /// Being updated, or on their way back.
    pub updating: u32,
    pub updated: u32,
    /// They were not running, and update when they next do.
    pub deferred: u32,
    /// They have their old revision again.
    pub failed: u32,
    /// Deleted or changed meanwhile.
    pub skipped: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RolloutFailure {
    /// Its name.
    pub sandbox: String,
    pub error: Failure,
}

impl Detail for Rollout {
    const KIND: Kind = Kind::Rollout;

    fn of(mut view: ResourceView) -> serde_json::Result<Self> {
        let record = &mut view.record;
        Ok(Self {
            template: record.resource.take().map(|template| template.name).unwrap_or_default(),
            revision: record.revision,
            progress: record.progress,
            failures: std::mem::take(&mut record.failures),
            resource: Resource::of(view)?,
        })
    }
}
