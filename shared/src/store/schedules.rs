//! Firing schedules.

use super::requests::merged;
use super::script::script;
use super::{Caller, Error, Request, Store, WriteOptions, Written};
use crate::model::record::{Record, ResourceView};
use crate::model::spec::ScheduleSpec;
use crate::model::time::Moment;
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Debug, Deserialize)]
pub struct DueSchedules {
    /// The tick's time, or Redis's if the tick came late.
    pub now: Moment,
    #[serde(default)]
    pub schedules: Vec<ResourceView>,
}

/// A tick's reading of a schedule.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Timer {
    pub armed_for: Moment,
    pub due_at: Moment,
    pub next_at: Option<Moment>,
}

/// One run of a schedule, as it was read.
pub struct Firing<'a> {
    pub record: &'a Record,
    pub spec: &'a ScheduleSpec,
    /// The request that the run makes. `None` to record that the due time was missed.
    pub request: Option<Request>,
}

impl Firing<'_> {
    fn args(&self, caller: &Caller, options: &WriteOptions, timer: Option<Timer>) -> impl Serialize {
        let request = self.request.as_ref().map(|request| request.submission(caller, &WriteOptions::default(), false));
        let rest = json!({
            "ref": self.record.reference,
            "generation": options.if_match.unwrap_or(self.record.generation),
            "overlap": self.spec.overlap(),
            "keep": self.spec.keep(),
            "timer": timer,
            "request": serde_json::to_value(request).expect("a request is plain data"),
        });
        merged(options.args(caller), rest)
    }
}

impl Store {
    pub async fn due_schedules(&self, tick: Moment, offset: usize, limit: usize) -> Result<DueSchedules, Error> {
        self.run(script!("due_schedules"), json!({"at": tick, "offset": offset, "limit": limit})).await
    }

    /// Runs a schedule for a due time. This is refused if another tick has done so, or the schedule has changed.
    pub async fn fire(&self, firing: &Firing<'_>, timer: Timer) -> Result<(), Error> {
        let record = firing.record;
        let caller =
            Caller { project: record.project.clone(), operator: false, actor: format!("schedule:{}", record.name) };
        self.run(script!("fire"), firing.args(&caller, &WriteOptions::default(), Some(timer))).await
    }

    /// Runs a schedule now. Answers with the sandbox or the flow that it made.
    pub async fn fire_by_hand(
        &self,
        caller: &Caller,
        firing: &Firing<'_>,
        options: &WriteOptions,
    ) -> Result<Written, Error> {
        self.run(script!("fire"), firing.args(caller, options, None)).await
    }
}
