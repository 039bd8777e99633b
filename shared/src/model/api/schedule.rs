use super::{Detail, Resource};
use crate::model::id::Id;
use crate::model::record::{ResourceView, RunRecord};
use crate::model::time::Timestamp;
use crate::model::vocabulary::{Kind, State};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Schedule {
    #[serde(flatten)]
    pub resource: Resource,
    /// Null while it is paused.
    pub next_run_at: Option<Timestamp>,
    /// The last 10, newest first.
    pub last_runs: Vec<ScheduleRun>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ScheduleRun {
    pub at: Timestamp,
    /// Null for a run by hand.
    pub due_at: Option<Timestamp>,
    /// `fired`, `skipped`, `missed` or `failed`. One that fired becomes `failed` if what it began fails.
    pub outcome: String,
    /// Of what it began: `running`, `succeeded`, `failed`, or `stopped` by a request.
    pub state: Option<State>,
    /// Why it failed, or did not fire.
    pub reason: Option<String>,
    /// The name of the sandbox that it created or acted on.
    pub sandbox: Option<String>,
    /// The name of the flow that it created.
    pub flow: Option<String>,
    pub job: Option<Id>,
}

impl From<RunRecord> for ScheduleRun {
    fn from(RunRecord { at, due_at, outcome, state, reason, sandbox, flow, job }: RunRecord) -> Self {
        Self { at: at.into(), due_at: due_at.map(Into::into), outcome, state, reason, sandbox, flow, job }
    }
}

impl Detail for Schedule {
    const KIND: Kind = Kind::Schedule;

    fn of(mut view: ResourceView) -> serde_json::Result<Self> {
        let schedule = view.record.schedule.take().unwrap_or_default();
        Ok(Self {
            next_run_at: schedule.next_at.map(Into::into),
            last_runs: schedule.runs.into_iter().map(Into::into).collect(),
            resource: Resource::of(view)?,
        })
    }
}
