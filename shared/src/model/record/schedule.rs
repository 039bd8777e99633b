//! The details of schedules.

use super::Ref;
use crate::model::id::Id;
use crate::model::sparse::sparse;
use crate::model::time::Moment;
use crate::model::vocabulary::State;

sparse! {
    pub struct ScheduleRecord {
        pub next_at: Option<Moment>,
        /// The latest runs, newest first.
        pub runs: Vec<RunRecord>,
        /// The sandboxes or flows that runs have created, oldest first.
        pub children: Vec<Ref>,
        /// The children that runs have deleted, and that may still count against the quota.
        pub leaving: Vec<Ref>,
        /// The job of the last run.
        pub job: Option<Ref>,
        /// Why the last run to end failed.
        pub failure: Option<String>,
    }

    pub struct RunRecord {
        pub at: Moment,
        pub due_at: Option<Moment>,
        pub outcome: String,
        pub state: Option<State>,
        pub reason: Option<String>,
        pub sandbox: Option<String>,
        pub flow: Option<String>,
        pub job: Option<Id>,
    }
}
