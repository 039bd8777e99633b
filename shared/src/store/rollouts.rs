//! What a rollout's holder sees of its sandboxes, and what it may do to them.

use super::script::script;
use super::{Changes, Error, Lease, Store};
use crate::model::api::{RolloutFailure, RolloutProgress};
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RolloutStep {
    Look,
    /// Find the next batch of the rollout's sandboxes.
    List,
    /// Begin to update up to this many sandboxes that are running.
    Admit(u32),
    /// Have the next batch of sandboxes that are not running update when they wake.
    Defer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Missing,
    /// The target revision's image has yet to be looked up.
    Unresolved,
    Resolved,
}

#[derive(Clone, Debug, Deserialize)]
pub struct RolloutView {
    pub target: Target,
    pub is_listed: bool,
    /// How many sandboxes the rollout has yet to come to.
    pub awake: u32,
    /// How many sandboxes the rollout has passed over because they were not running.
    pub asleep: u32,
    pub progress: RolloutProgress,
    /// The rollout's newest failure.
    pub last_failure: Option<RolloutFailure>,
}

impl Store {
    pub async fn reconcile_rollout(
        &self,
        lease: &Lease,
        changes: &Changes,
        step: RolloutStep,
    ) -> Result<RolloutView, Error> {
        self.run(script!("reconcile_rollout"), json!({"lease": lease, "changes": changes, "step": step})).await
    }
}
