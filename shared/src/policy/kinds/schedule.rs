//! Schedules: arming them, firing them, and following how their runs end.

use super::Rules;
use crate::model::api::Change;
use crate::model::record::{Record, Ref, RunRecord};
use crate::model::refusal::{Refusal, Refused};
use crate::model::spec::{Admission, Overlap, ScheduleSpec};
use crate::model::time::Moment;
use crate::model::vocabulary::{Desired, Kind, State};
use crate::policy::queue::job;
use crate::policy::request::idempotency::{self, Answer};
use crate::policy::request::{self, Caller, Checked, Request, Submission, Verb, WriteOptions};
use crate::policy::transaction::{Depth, Handle, Transaction};
use crate::policy::{budget, event};

const RUNS_KEPT: usize = 10;
const MAX_ACTIVE: usize = 100;

/// A tick's reading of a schedule.
#[derive(Clone, Copy, Debug)]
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

pub struct Schedule;

impl Rules for Schedule {
    fn after(&self, tx: &mut Transaction, record: Handle, request: &Submission, _: Checked) {
        let asked = if let Admission::Schedule(next_at) = request.admission { next_at } else { None };
        let (now, is_active) = (tx.now, tx[record].desired == Desired::Running);
        let schedule = tx[record].schedule_mut();
        // Whoever changes, pauses or deletes the schedule has dealt with the failure.
        schedule.failure = None;
        // A due time that has already come is left for its tick, which may be late.
        schedule.next_at = schedule.next_at.filter(|at| *at <= now).or(asked).filter(|_| is_active);
    }
}

/// How a run has ended, and why if it failed. `subject` is the sandbox or flow that the run created, or its action's job.
fn ending(tx: &Transaction, handle: Handle) -> Option<(State, Option<String>)> {
    let subject = &tx[handle];
    let was_cut_short = subject.state == State::Stopped && subject.cause.as_deref() == Some("volume_full");
    if subject.state == State::Failed || subject.state == State::Lost && subject.parked || was_cut_short {
        let named = subject.owner.clone().unwrap_or_else(|| subject.resource_name());
        let why = (subject.error.as_ref().map(|error| error.message.clone()))
            .or(was_cut_short.then(|| "a volume grew past its `size`".into()))
            .or(tx.pending.reason.clone())
            .unwrap_or_else(|| format!("it is {}", subject.state));
        return Some((State::Failed, Some(format!("{} `{}`: {why}", named.kind, named.name))));
    }
    let has_exited = || {
        let was_cancelled = job::newest(tx, handle).is_some_and(|job| tx[job].state == State::Cancelled);
        subject.kind == Kind::Sandbox && subject.desired == Desired::Running && !was_cancelled
    };
    match subject.state {
        State::Succeeded => Some((State::Succeeded, None)),
        State::Stopped if has_exited() => Some((State::Succeeded, None)),
        State::Stopped | State::Archived | State::Deleted | State::Cancelled | State::Superseded => {
            Some((State::Stopped, None))
        }
        _ => None,
    }
}

/// Called when a record's state changes, in case it is a sandbox, flow or job that a schedule's run began.
pub fn follow(tx: &mut Transaction, subject: Handle) {
    let Some((state, why)) = (!tx[subject].scheduled_by.is_empty()).then(|| ending(tx, subject)).flatten() else {
        return;
    };
    for (schedule, job) in std::mem::take(&mut tx[subject].scheduled_by) {
        let Some(record) = tx.brief(&schedule).filter(|record| !tx[*record].is_deleted()) else { continue };
        let schedule = tx[record].schedule_mut();
        schedule.failure = why.clone();
        for run in
            schedule.runs.iter_mut().filter(|run| run.job.as_ref() == Some(&job) && run.state == Some(State::Running))
        {
            run.state = Some(state.clone());
            run.reason = why.clone();
            if why.is_some() {
                run.outcome = "failed".into();
            }
        }
        if why.is_some() {
            event::note(tx, record, "failed", why.clone());
        }
    }
}

fn remember(tx: &mut Transaction, record: Handle, run: RunRecord, timer: Option<Timer>) {
    event::note(tx, record, &run.outcome, run.reason.clone());
    let run = RunRecord { at: tx.now, due_at: timer.map(|timer| timer.due_at), ..run };
    let schedule = tx[record].schedule_mut();
    if run.outcome == "failed" {
        schedule.failure = run.reason.clone();
    }
    schedule.runs.insert(0, run);
    schedule.runs.truncate(RUNS_KEPT);
    timer.into_iter().for_each(|timer| schedule.next_at = timer.next_at);
}

/// The sandboxes or flows that earlier runs created and that still exist, oldest first: those that have ended, and
/// those that are active.
fn children(tx: &Transaction, record: Handle) -> (Vec<Handle>, Vec<Handle>) {
    let found = tx[record].schedule().children.iter().filter_map(|child| tx.get_at(child, Depth::Brief));
    // A sandbox or flow that is lost may still come back, unless its node was forced out.
    found.filter(|child| !tx[*child].is_deleted()).partition(|child| match tx[*child].state {
        State::Stopped | State::Failed | State::Archived | State::Succeeded => true,
        State::Lost => tx[*child].parked,
        _ => false,
    })
}

/// Why a run does not happen: its outcome, and the reason.
type Declined = (&'static str, Refusal);

struct Run {
    record: Handle,
    job: Option<Handle>,
    change: Change,
}

fn start_run(tx: &mut Transaction, record: Handle, firing: &Firing, caller: &Caller) -> Result<Run, Declined> {
    let missed = || ("missed", Refused::NotFound.because("no tick came within `catch_up` of its time"));
    let request = firing.request.as_ref().ok_or_else(missed)?;
    let ((ended, active), overlap) = (tx.unchecked(|| children(tx, record)), firing.spec.overlap());
    let last_job = tx[record].schedule().job.as_ref().and_then(|job| tx.unchecked(|| tx.brief(job)));
    let overlaps = !active.is_empty() || last_job.is_some_and(|job| tx[job].state.is_unfinished());
    if overlaps && overlap == Overlap::Skip || active.len() >= MAX_ACTIVE {
        return Err(("skipped", Refused::Overlap.because("an earlier run is still going")));
    }
    let past_keeping = ended.len().saturating_sub(firing.spec.keep() as usize);
    let is_due = |(place, child): &(usize, Handle)| {
        !tx[*child].is_protected()
            && !crate::policy::restore::is_doubtful(tx, &tx[*child])
            && if *place < ended.len() { *place < past_keeping } else { overlap == Overlap::Replace }
    };
    let (doomed, kept): (Vec<_>, Vec<_>) = ended.iter().chain(&active).copied().enumerate().partition(is_due);
    let [doomed, kept] = [doomed, kept].map(|children| Vec::from_iter(children.into_iter().map(|(_, child)| child)));

    // A new run may use the quota of the runs that it replaces, unless runs replaced earlier are still being removed.
    let is_charged = |child: &&Ref| tx.unchecked(|| tx.brief(child)).is_some_and(|it| tx[it].workload.charge.is_some());
    let mut leaving: Vec<_> = tx[record].schedule().leaving.iter().filter(is_charged).cloned().collect();
    let mut submission = Submission::new(caller, request, &WriteOptions::default());
    submission.replaces = if leaving.is_empty() { doomed.clone() } else { Vec::new() };
    let checked = request::check(tx, &submission).map_err(|refusal| ("failed", refusal))?;

    for child in doomed {
        request::order(tx, child, Verb::Delete);
        leaving.push(tx[child].reference.clone());
    }
    let change = checked.change;
    let (made, job) = request::apply(tx, submission, checked);
    let children = kept.into_iter().chain((change == Change::Created).then_some(made));
    tx[record].schedule_mut().children = children.map(|child| tx[child].reference.clone()).collect();
    tx[record].schedule_mut().leaving = leaving;
    tx[record].schedule_mut().job = job.map(|job| tx[job].reference.clone());
    Ok(Run { record: made, job, change })
}

/// Notes a run that has begun, and has its end followed.
fn note_run(tx: &mut Transaction, record: Handle, run: &Run, timer: Option<Timer>) {
    // An action that had nothing to do is answered with an earlier job, whose end says nothing of this run.
    let subject = if run.change == Change::Created {
        Some(run.record)
    } else {
        run.job.filter(|job| tx[*job].state.is_unfinished())
    };
    let (job, schedule) = (run.job.map(|job| tx[job].id.clone()), tx[record].reference.clone());
    match subject.zip(job.clone()) {
        Some((subject, job)) => _ = tx[subject].scheduled_by.insert(schedule, job),
        None => tx[record].schedule_mut().failure = None,
    }
    let named = |kind| (tx[run.record].kind == kind).then(|| tx[run.record].name.clone());
    let run = RunRecord {
        outcome: "fired".into(),
        state: Some(if subject.is_some() { State::Running } else { State::Succeeded }),
        sandbox: named(Kind::Sandbox),
        flow: named(Kind::Flow),
        job,
        ..RunRecord::default()
    };
    remember(tx, record, run, timer);
}

fn unchanged(tx: &Transaction, firing: &Firing, generation: u64, timer: Option<Timer>) -> Result<Handle, Refusal> {
    let is_same = |record: &Handle| {
        tx[*record].generation == generation
            && timer.is_none_or(|it| tx[*record].schedule().next_at == Some(it.armed_for))
    };
    let changed = || Refused::GenerationMismatch.because("the schedule has changed meanwhile; try again");
    let record = tx.brief(&firing.record.reference).filter(is_same).ok_or_else(changed)?;
    if tx[record].is_deleted() { Err(Refused::Deleted.because("the schedule has been deleted")) } else { Ok(record) }
}

/// Runs a schedule for a due time, and arms it for its next. Of several ticks that saw the same due time, only the first
/// finds it unchanged. A tick has nobody to answer, so why a run does not happen is recorded with the schedule's runs.
pub fn fire(tx: &mut Transaction, caller: &Caller, firing: &Firing, timer: Timer) -> Result<(), Refusal> {
    let record = unchanged(tx, firing, firing.record.generation, Some(timer))?;
    match start_run(tx, record, firing, caller) {
        Ok(run) => note_run(tx, record, &run, Some(timer)),
        Err((outcome, Refusal { message, .. })) => {
            let run = RunRecord { outcome: outcome.into(), reason: Some(message), ..RunRecord::default() };
            remember(tx, record, run, Some(timer));
        }
    }
    Ok(())
}

/// Runs a schedule now. The answer is of the sandbox or the flow that the run is for.
pub fn fire_by_hand(
    tx: &mut Transaction,
    caller: &Caller,
    firing: &Firing,
    options: &WriteOptions,
) -> Result<Answer, Refusal> {
    if let Some(answer) = idempotency::repeated(tx, caller, options)? {
        return Ok(answer);
    }
    let record = unchanged(tx, firing, options.if_match.unwrap_or(firing.record.generation), None)?;
    budget::check_overdraft(tx, &tx[record].project)?;
    let run = start_run(tx, record, firing, caller).map_err(|(_, refusal)| refusal)?;
    note_run(tx, record, &run, None);
    Ok(idempotency::answer(tx, (caller, options), run.record, run.job, run.change))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::spec::{SandboxSpec, Spec};
    use crate::policy::testing::{NOW, code, installation, request};
    use serde_json::json;

    #[test]
    fn a_due_time_fires_once_an_overlap_is_skipped_and_a_failed_run_is_told() {
        let mut tx = installation();
        let spec = json!({"cron": "* * * * *", "run": {"sandbox": {"image": "web"}}});
        let put = Request { admission: Admission::Schedule(Some(NOW)), ..request::<ScheduleSpec>("s", spec.clone()) };
        let (schedule, spec) = (tx.submit(&put).unwrap(), ScheduleSpec::from_stored(&spec.to_string()).unwrap());
        let record = tx[schedule].clone();
        let mut tick = |minute: u64| {
            let (due_at, run) = (
                NOW.plus_ms(minute * 60_000),
                request::<SandboxSpec>(&format!("run-{minute}"), json!({"image": "web"})),
            );
            let timer = Timer { armed_for: due_at, due_at, next_at: Some(due_at.plus_ms(60_000)) };
            code(fire(&mut tx, &Caller::admin(), &Firing { record: &record, spec: &spec, request: Some(run) }, timer))
        };
        assert_eq!([0, 0, 1].map(&mut tick), [None, Some(Refused::GenerationMismatch), None]);
        let sandbox = tx.find(&record.project, &Kind::Sandbox, "run-0").unwrap();
        tx.settle(sandbox, State::Failed);
        assert_eq!(tx.events(schedule)[1..], ["schedule.fired", "schedule.skipped", "schedule.failed"]);
        assert_eq!(tx[schedule].schedule().failure.as_deref(), Some("sandbox `run-0`: it is failed"));
    }
}
