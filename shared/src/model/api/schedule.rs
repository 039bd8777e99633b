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
    /// When the schedule next runs. Null while it is paused.
    pub next_run_at: Option<Timestamp>,
    /// The schedule's last 10 runs, newest first.
    pub last_runs: Vec<ScheduleRun>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ScheduleRun {
    pub at: Timestamp,
    /// When the run was due. Null for a run by hand.
    pub due_at: Option<Timestamp>,
    /// `fired`, `skipped`, `missed` or `failed`. A run that fired becomes `failed` if the work that it began fails.
    pub outcome: String,
    /// The state of the work that the run began: `running`, `succeeded`, `failed`, or `stopped` by a request.
    pub state: Option<State>,
    /// Why the run failed, or did not fire.
    pub reason: Option<String>,
    /// The name of the sandbox that the run created or acted on.
    pub sandbox: Option<String>,
    /// The name of the flow that the run created.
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
        let schedule = std::mem::take(view.record.schedule_mut());
        Ok(Self {
            next_run_at: schedule.next_at.map(Into::into),
            last_runs: schedule.runs.into_iter().map(Into::into).collect(),
            resource: Resource::of(view)?,
        })
    }
}
