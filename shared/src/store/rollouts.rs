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
    /// Find the next of its sandboxes.
    List,
    /// Begin to update up to this many that are running.
    Admit(u32),
    /// Have the next of the others update when they wake.
    Defer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Missing,
    /// Its image has yet to be looked up.
    Unresolved,
    Resolved,
}

#[derive(Clone, Debug, Deserialize)]
pub struct RolloutView {
    pub target: Target,
    pub is_listed: bool,
    /// How many it has yet to come to, and how many it has passed over because they were not running.
    pub awake: u32,
    pub asleep: u32,
    pub progress: RolloutProgress,
    /// The newest.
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
