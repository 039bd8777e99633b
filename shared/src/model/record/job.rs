//! A job's record.

use super::{Project, Record, Ref};
use crate::model::api::{Failure, ResourceName};
use crate::model::id::Id;
use crate::model::sparse::sparse;
use crate::model::time::Moment;
use crate::model::trace::TraceParent;
use crate::model::vocabulary::{Action, Phase, State};

sparse! {
    pub struct JobDetails {
        pub action: Action,
        /// The state that the request gave the resource, which a retry gives it again. A job that succeeds drops it.
        pub resource_state: State,
        pub attempts: u32,
        /// The attempts that have failed.
        pub failed_attempts: u32,
        pub max_attempts: Option<u32>,
        pub lost_leases: u32,
        /// The latest phases, each with the milliseconds from the job's creation until it began.
        pub phases: Vec<(Phase, i64)>,
        /// Whether the job has been retried, and has entered no phase since.
        pub is_between_phases: bool,
        pub started_at: Option<Moment>,
        pub finished_at: Option<Moment>,
        /// Whether the job needed no sidecar, and has no events.
        pub is_silent: bool,
        /// Whether someone waits for the job's end.
        pub watched: bool,
        /// Whether a request to an idle sandbox began the job, so that calls wait for its end.
        pub wakes: bool,
        /// The span of the request that led to the job.
        pub trace: Option<TraceParent>,
    }
}

impl JobDetails {
    /// The phase that the job is in, or ended in.
    pub fn phase(&self) -> Option<&Phase> {
        self.phases.last().filter(|_| !self.is_between_phases).map(|(phase, _)| phase)
    }
}

/// A job, as the store returns it.
#[derive(Clone, Debug)]
pub struct JobRecord {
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
    pub phases: Vec<PhaseRecord>,
    pub error: Option<Failure>,
    pub created_at: Moment,
    pub started_at: Option<Moment>,
    pub finished_at: Option<Moment>,
    pub trace: Option<TraceParent>,
}

impl From<&Record> for JobRecord {
    fn from(record: &Record) -> Self {
        let job = record.job_details();
        let entered = |(phase, after): &(Phase, i64)| PhaseRecord {
            phase: phase.clone(),
            at: Moment(record.created_at.0 + after),
        };
        Self {
            reference: record.reference.clone(),
            project: record.project.clone(),
            id: record.id.clone(),
            resource: record.owner.clone().unwrap_or_default(),
            action: job.action.clone(),
            generation: record.generation,
            state: record.state.clone(),
            attempts: job.attempts,
            max_attempts: job.max_attempts,
            lost_leases: job.lost_leases,
            phase: job.phase().cloned(),
            phases: job.phases.iter().map(entered).collect(),
            error: record.error.clone(),
            created_at: record.created_at,
            started_at: job.started_at,
            finished_at: job.finished_at,
            trace: job.trace,
        }
    }
}

#[derive(Clone, Debug)]
pub struct PhaseRecord {
    pub phase: Phase,
    pub at: Moment,
}
