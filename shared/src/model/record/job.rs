//! A job's record.

use super::{Project, Ref};
use crate::model::api::{Failure, ResourceName};
use crate::model::id::Id;
use crate::model::time::Moment;
use crate::model::vocabulary::{Action, Phase, State};
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
pub struct JobRecord {
    #[serde(rename = "ref")]
    pub reference: Ref,
    pub project: Project,
    pub id: Id,
    pub resource: ResourceName,
    pub action: Action,
    pub generation: u64,
    pub state: State,
    pub attempts: u32,
    pub max_attempts: Option<u32>,
    pub lost_leases: u32,
    pub phase: Option<Phase>,
    #[serde(default)]
    pub phases: Vec<PhaseRecord>,
    pub error: Option<Failure>,
    pub created_at: Moment,
    pub started_at: Option<Moment>,
    pub finished_at: Option<Moment>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct PhaseRecord {
    pub phase: Phase,
    pub at: Moment,
}
