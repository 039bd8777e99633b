use super::{Detail, Failure, Resource};
use crate::model::record::{ResourceView, RolloutRecord};
use crate::model::vocabulary::Kind;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Rollout {
    #[serde(flatten)]
    pub resource: Resource,
    /// The template's name.
    pub template: String,
    pub revision: u64,
    pub progress: RolloutProgress,
    /// The rollout's last 10 failures, newest first.
    pub failures: Vec<RolloutFailure>,
}

/// Counts of sandboxes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct RolloutProgress {
    /// Sandboxes that the rollout selects, and that had another revision or image.
    pub total: u32,
    /// Sandboxes that are being updated, or are going back to their old revision.
    pub updating: u32,
    pub updated: u32,
    /// Sandboxes that were not running, and that update when they next run.
    pub deferred: u32,
    /// Sandboxes whose update failed, and that have their old revision again.
    pub failed: u32,
    /// Sandboxes that were deleted or changed during the rollout.
    pub skipped: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct RolloutFailure {
    /// The sandbox's name.
    pub sandbox: String,
    pub error: Failure,
}

impl Detail for Rollout {
    const KIND: Kind = Kind::Rollout;

    fn of(mut view: ResourceView) -> serde_json::Result<Self> {
        let RolloutRecord { revision, progress, failures, .. } = std::mem::take(view.record.rollout_mut());
        Ok(Self {
            template: view.record.owner.take().map(|template| template.name).unwrap_or_default(),
            revision,
            progress,
            failures,
            resource: Resource::of(view)?,
        })
    }
}
