//! The minute tick. Cloudflare may deliver a tick late, twice, or twice at once; each script that the tick calls takes
//! effect once.

use davit_shared::model::record::{Record, ResourceView};
use davit_shared::model::spec::{Run, ScheduleSpec, Spec};
use davit_shared::model::time::{Moment, Timestamp};
use davit_shared::model::vocabulary::Kind;
use davit_shared::store::{Error, Firing, Request, Store, Timer, Verb};

const BATCH: usize = 100;
/// Schedules beyond this many batches wait for the next tick.
const MAX_BATCHES: usize = 20;
/// How many characters of a schedule's name begin its sandbox's or flow's name. The rest is left for the due time.
const NAME_STEM: usize = 49;

pub async fn tick(store: &Store, scheduled: Moment) -> Result<(), Error> {
    store.tick(scheduled).await?;
    // A repeated tick goes on to the schedules too, in case the first was cut short.
    let mut unreadable = 0;
    for _ in 0..MAX_BATCHES {
        let due = store.due_schedules(scheduled, unreadable, BATCH).await?;
        for schedule in &due.schedules {
            match fire(store, schedule, due.now).await {
                Some(Err(Error::Refused(_)) | Ok(())) => {}
                Some(Err(error)) => return Err(error),
                None => unreadable += 1,
            }
        }
        if due.schedules.len() < BATCH {
            break;
        }
    }
    Ok(())
}

/// Returns `None` if a later release wrote the schedule.
async fn fire(
    store: &Store,
    ResourceView { record, spec, .. }: &ResourceView,
    now: Moment,
) -> Option<Result<(), Error>> {
    let spec = ScheduleSpec::from_stored(spec.as_deref()?).ok()?;
    let armed_for = record.schedule().next_at?;
    let to_run = spec.time_to_run(armed_for, now);
    let request =
        to_run.and_then(|time| request(record, &spec, &Timestamp::from(time).0.strftime("%Y%m%d-%H%M").to_string()));
    let timer = Timer { armed_for, due_at: to_run.unwrap_or(armed_for), next_at: spec.times_after(now).next() };
    Some(store.fire(&Firing { record, spec: &spec, request }, timer).await)
}

/// The request that one run of a schedule makes. A sandbox or flow that it creates is named after the schedule and
/// `suffix`.
pub fn request(schedule: &Record, spec: &ScheduleSpec, suffix: &str) -> Option<Request> {
    let (own_name, label) = (format!("{:.NAME_STEM$}-{suffix}", schedule.name), schedule.name.parse().ok()?);
    let (verb, name) = match spec.run.as_ref()? {
        Run::Start(name) => (Verb::Start, name),
        Run::Stop(name) => (Verb::Stop, name),
        Run::Restart(name) => (Verb::Restart, name),
        Run::Delete(name) => (Verb::Delete, name),
        Run::Sandbox(sandbox) => {
            let mut sandbox = (**sandbox).clone();
            sandbox.labels.0.insert("schedule".into(), label);
            return Some(Request::with_spec(Verb::Post, Some(&own_name), &sandbox));
        }
        Run::Flow(flow) => {
            let mut flow = (**flow).clone();
            flow.labels.0.insert("schedule".into(), label);
            return Some(Request::with_spec(Verb::Post, Some(&own_name), &flow));
        }
    };
    Some(Request::new(Kind::Sandbox, verb, name.as_str()))
}
