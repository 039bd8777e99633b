//! The life of a sandbox that E2B's SDKs use: its timeout, and which keys have its access token.

use super::Rules;
use super::sandbox::{Sandbox, is_asleep};
use crate::model::access::KeyRef;
use crate::model::api::Change;
use crate::model::record::{Project, Record, RunStage, Timeout, TimeoutAction};
use crate::model::refusal::{Refusal, Refused};
use crate::model::spec::{Filesystem, SandboxFields};
use crate::model::vocabulary::{Desired, Kind, State};
use crate::policy::request::idempotency::{self, Answer};
use crate::policy::request::{self, Caller, Request, Verb, WriteOptions};
use crate::policy::transaction::{Handle, Transaction};
use crate::policy::{queue::job, route, timer};

/// The run that the SDKs take for granted, and the shortest that a sandbox gets when something else wakes it.
pub const DEFAULT_RUN_MS: u64 = 300_000;
/// A new sandbox that is not ready after this long has lost the request that was waiting for it.
const LONGEST_START_MS: u64 = 120_000;
/// A gateway tries each key's token, so only the newest keys are kept.
const MAX_KEYS: usize = 16;

/// A request for a sandbox's access token.
pub struct Connect {
    pub run_ms: u64,
    /// Whether a paused sandbox is to start its processes anew.
    pub reboot: bool,
}

pub fn timeout_of(record: &Record) -> Option<&Timeout> {
    record.as_sandbox()?.e2b.timeout.as_ref()
}

/// Whether the SDKs are to see the sandbox as `running`, so that its timeout counts. One that has gone idle is still in
/// its run, since the next call wakes it.
pub fn is_running(record: &Record) -> bool {
    record.desired == Desired::Running || is_asleep(record)
}

/// Whether the sandbox is paused, and the next request is to wake it.
pub fn auto_resumes(record: &Record) -> bool {
    record.desired == Desired::Paused && !record.parked && timeout_of(record).is_some_and(|it| it.auto_resume)
}

/// `field` asks for something that may give the sandbox a new container.
fn check_keeps_files(fields: &SandboxFields, field: &str) -> Result<(), Refusal> {
    match fields.filesystem {
        Some(Filesystem::Discard) => {
            Err(Refused::InvalidSpec.because("needs a template that keeps its filesystem").at(field))
        }
        _ => Ok(()),
    }
}

pub fn check(request: &Request, fields: &SandboxFields) -> Result<(), Refusal> {
    let pauses = request.e2b.timeout.as_ref().is_some_and(|timeout| timeout.action != TimeoutAction::Delete);
    if pauses { check_keeps_files(fields, "autoPause") } else { Ok(()) }
}

/// The verb that pauses a sandbox. One that has no processes to freeze is stopped.
pub fn verb_to_pause(record: &Record, keeps_memory: bool) -> Verb {
    let has_processes =
        timer::is_running(&record.state) && record.desired != Desired::Stopped || record.state == State::Paused;
    if keeps_memory && has_processes { Verb::Pause } else { Verb::Stop }
}

pub fn check_pause(record: &Record, verb: Verb) -> Result<(), Refusal> {
    if verb == Verb::Stop { check_keeps_files(&record.sandbox().admission, "memory") } else { Ok(()) }
}

fn add_key(tx: &mut Transaction, record: Handle, key: &KeyRef) {
    let keys = &mut tx[record].sandbox_mut().e2b.keys;
    if !keys.contains(key) {
        keys.insert(0, key.clone());
        keys.truncate(MAX_KEYS);
        tx[record].workload.has_route = true;
        route::touch(tx, record);
    }
}

/// Gives a new sandbox what its request has for the SDKs.
pub fn create(tx: &mut Transaction, record: Handle, request: &Request) {
    request.e2b.keys.iter().for_each(|key| add_key(tx, record, key));
    if let Some(timeout) = request.e2b.timeout.clone() {
        tx[record].sandbox_mut().e2b.timeout = Some(timeout);
        tx[record].expires_at = Some(tx.now.plus_ms(LONGEST_START_MS));
    }
}

fn enter(tx: &mut Transaction, record: Handle, stage: RunStage, expires_in_ms: Option<u64>) {
    tx[record].sandbox_mut().e2b.timeout.iter_mut().for_each(|timeout| timeout.stage = stage);
    tx[record].expires_at = expires_in_ms.map(|ms| tx.now.plus_ms(ms));
}

/// Brings the timeout in line with the sandbox's state, whoever changed that. A run counts from when the sandbox is ready,
/// so that a slow start does not use it up. The caller arms the timer.
pub fn follow_state(tx: &mut Transaction, record: Handle) {
    let Some(Timeout { stage, run_ms, retention_ms, .. }) = timeout_of(&tx[record]).cloned() else { return };
    let is_up = tx[record].desired == Desired::Running && timer::is_running(&tx[record].state);
    match stage {
        _ if tx[record].is_deleted() => {}
        RunStage::Suspended { left_ms } if is_running(&tx[record]) => {
            resume_for(tx, record, left_ms.max(run_ms).max(DEFAULT_RUN_MS));
        }
        RunStage::Suspended { .. } => {}
        _ if !is_running(&tx[record]) => {
            let left_ms = match stage {
                RunStage::Resuming { run_ms } => run_ms,
                _ => tx[record].expires_at.map_or(0, |at| at.since(tx.now).as_millis() as u64),
            };
            enter(tx, record, RunStage::Suspended { left_ms }, retention_ms);
        }
        RunStage::Creating if is_up => enter(tx, record, RunStage::Running, Some(run_ms)),
        RunStage::Resuming { run_ms } if is_up => enter(tx, record, RunStage::Running, Some(run_ms)),
        RunStage::Creating | RunStage::Resuming { .. } | RunStage::Running => {}
    }
}

/// The run begins at once if the sandbox is woken before its pause has been carried out.
fn resume_for(tx: &mut Transaction, record: Handle, run_ms: u64) {
    enter(tx, record, RunStage::Resuming { run_ms }, None);
    follow_state(tx, record);
}

/// Does what is due for a resource that has expired, which for any but a sandbox with a timeout is to delete it.
pub fn expire(tx: &mut Transaction, record: Handle) {
    let in_run = timeout_of(&tx[record]).filter(|timeout| timeout.stage == RunStage::Running);
    let verb = match in_run.map(|timeout| timeout.action) {
        None | Some(TimeoutAction::Delete) => Verb::Delete,
        Some(action) => verb_to_pause(&tx[record], action == TimeoutAction::Pause),
    };
    match verb != Verb::Delete && is_asleep(&tx[record]) {
        true => Sandbox.repeated(tx, record, verb),
        false => request::order_because(tx, record, verb, Some("ttl"), false),
    }
}

/// Lets `key` use the sandbox, and wakes the sandbox if need be. A run that is under way is never made shorter, and a
/// sandbox that was not created through E2B's API keeps its own `ttl`.
pub fn connect(
    tx: &mut Transaction,
    (caller, key): (&Caller, &KeyRef),
    target: &str,
    &Connect { run_ms, reboot }: &Connect,
) -> Result<Answer, Refusal> {
    let record = request::find_live(tx, &caller.project, &Kind::Sandbox, target)?;
    let stage = timeout_of(&tx[record]).map(|timeout| timeout.stage);
    let verb = match (&tx[record].desired, &tx[record].state) {
        // A start would end the processes that may be alive there, or begin without the sandbox's files.
        (_, State::Lost) => {
            let why =
                format!("sandbox `{}` is lost with its node; wait for the node, or `recover` it", tx[record].name);
            return Err(Refused::NotRunning.because(why));
        }
        (Desired::Running, State::Stopped | State::Failed) => Some(Verb::Restart),
        (Desired::Running, _) => None,
        _ if reboot && !is_running(&tx[record]) => {
            check_keeps_files(&tx[record].sandbox().admission, "memory")?;
            Some(Verb::Restart)
        }
        _ => Some(Verb::Resume),
    };
    add_key(tx, record, key);
    let options = WriteOptions { watch: true, ..WriteOptions::default() };
    let answer = match verb {
        Some(verb) => request::submit(tx, caller, &Request::new(Kind::Sandbox, verb, target), &options)?,
        None => idempotency::answer(tx, (caller, &options), record, job::unfinished(tx, record), Change::Unchanged),
    };
    match stage {
        Some(RunStage::Suspended { .. }) => resume_for(tx, record, run_ms),
        Some(RunStage::Resuming { run_ms: planned }) => resume_for(tx, record, run_ms.max(planned)),
        Some(RunStage::Running) => {
            tx[record].expires_at = tx[record].expires_at.map(|at| at.max(tx.now.plus_ms(run_ms)))
        }
        Some(RunStage::Creating) | None => {}
    }
    timer::touch(tx, record);
    Ok(answer)
}

/// Has the sandbox's run end `run_ms` from now.
pub fn set_timeout(tx: &mut Transaction, project: &Project, target: &str, run_ms: u64) -> Result<(), Refusal> {
    let record = request::find_live(tx, project, &Kind::Sandbox, target)?;
    match timeout_of(&tx[record]).map(|timeout| timeout.stage) {
        _ if !is_running(&tx[record]) => {
            return Err(
                Refused::NotFound.because(format!("sandbox `{}` is paused; connect to it first", tx[record].name))
            );
        }
        _ if tx[record].is_protected() => {
            return Err(
                Refused::Protected.because(format!("sandbox `{}` is protected, and never expires", tx[record].name))
            );
        }
        Some(RunStage::Resuming { .. }) => enter(tx, record, RunStage::Resuming { run_ms }, None),
        _ => tx[record].expires_at = Some(tx.now.plus_ms(run_ms)),
    }
    timer::touch(tx, record);
    Ok(())
}

/// Sets how long the sandbox is kept while it is paused. For one that is paused now, that counts from now.
pub fn set_retention(tx: &mut Transaction, project: &Project, target: &str, ms: Option<u64>) -> Result<(), Refusal> {
    let record = request::find_live(tx, project, &Kind::Sandbox, target)?;
    let Some(timeout) = &mut tx[record].sandbox_mut().e2b.timeout else {
        return Err(Refused::Unsupported.because("the sandbox was not created through E2B's API; give it a `ttl`"));
    };
    timeout.retention_ms = ms;
    if let stage @ RunStage::Suspended { .. } = timeout.stage {
        enter(tx, record, stage, ms);
        timer::arm(tx, record);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::record::E2bRecord;
    use crate::model::spec::{SandboxSpec, Spec};
    use crate::policy::testing::{code, installation};
    use serde_json::json;

    fn created(tx: &mut Transaction, timeout: Timeout) -> Handle {
        created_from(tx, timeout, json!({"image": "web"}))
    }

    fn created_from(tx: &mut Transaction, timeout: Timeout, spec: serde_json::Value) -> Handle {
        let spec = SandboxSpec::from_request(spec.to_string().as_bytes()).unwrap().1;
        let mut request = Request::with_spec(Verb::Post, Some("a"), &spec);
        request.e2b = E2bRecord { keys: vec![KeyRef::Admin], timeout: Some(Timeout { run_ms: 1000, ..timeout }) };
        let answer = request::submit(tx, &Caller::admin(), &request, &WriteOptions::default()).unwrap();
        tx.get(&answer.record).unwrap()
    }

    fn pausing() -> Timeout {
        Timeout { action: TimeoutAction::Pause, ..Timeout::default() }
    }

    fn after(tx: &mut Transaction, sandbox: Handle, ms: u64) -> Desired {
        tx.now = tx.now.plus_ms(ms);
        tx.fire_timer(sandbox);
        tx[sandbox].desired.clone()
    }

    fn connect_for(tx: &mut Transaction, run_ms: u64) {
        connect(tx, (&Caller::admin(), &KeyRef::Admin), "a", &Connect { run_ms, reboot: false }).unwrap();
    }

    #[test]
    fn a_run_counts_from_when_the_sandbox_is_ready_and_one_that_never_is_goes() {
        let mut tx = installation();
        let sandbox = created(&mut tx, Timeout::default());
        assert_eq!(after(&mut tx, sandbox, 30_000), Desired::Running);
        tx.settle(sandbox, State::Ready);
        assert_eq!([999, 1].map(|ms| after(&mut tx, sandbox, ms)), [Desired::Running, Desired::Deleted]);
        let abandoned = created(&mut tx, pausing());
        assert_eq!(after(&mut tx, abandoned, LONGEST_START_MS), Desired::Deleted);
    }

    #[test]
    fn a_paused_sandbox_is_kept_until_its_retention_ends_and_while_it_waits_to_resume() {
        let mut tx = installation();
        let sandbox = created(&mut tx, Timeout::default());
        tx.settle(sandbox, State::Ready);
        tx.act(Verb::Stop, sandbox).unwrap();
        tx.settle(sandbox, State::Stopped);
        assert_eq!(after(&mut tx, sandbox, 1_000_000), Desired::Stopped);
        assert_eq!(code(set_timeout(&mut tx, &Project::default(), "a", 1)), Some(Refused::NotFound));
        connect_for(&mut tx, 5000);
        assert_eq!(after(&mut tx, sandbox, 1_000_000), Desired::Running);
        tx.settle(sandbox, State::Ready);
        assert_eq!(tx[sandbox].expires_at, Some(tx.now.plus_ms(5000)));
        set_retention(&mut tx, &Project::default(), "a", Some(60_000)).unwrap();
        tx.act(Verb::Pause, sandbox).unwrap();
        assert_eq!([59_999, 1].map(|ms| after(&mut tx, sandbox, ms)), [Desired::Paused, Desired::Deleted]);
    }

    #[test]
    fn a_sandbox_that_goes_idle_is_still_in_its_run() {
        for (timeout, at_end) in [(Timeout::default(), Desired::Deleted), (pausing(), Desired::Paused)] {
            let mut tx = installation();
            let sandbox = created_from(&mut tx, timeout, json!({"image": "web", "idle": {"after": "1m"}}));
            tx.settle(sandbox, State::Ready);
            connect_for(&mut tx, 100_000);
            assert_eq!(after(&mut tx, sandbox, 60_000), Desired::Paused);
            tx.settle(sandbox, State::Paused);
            set_timeout(&mut tx, &Project::default(), "a", 1_000_000).unwrap();
            after(&mut tx, sandbox, 999_999);
            assert!(is_running(&tx[sandbox]));
            assert_eq!((after(&mut tx, sandbox, 1), is_running(&tx[sandbox])), (at_end, false));
            assert!(tx[sandbox].is_deleted() || tx[sandbox].expires_at.is_none());
        }
    }

    #[test]
    fn an_operators_pause_keeps_the_time_that_was_left_even_if_it_is_undone_at_once() {
        let mut tx = installation();
        let sandbox = created(&mut tx, Timeout::default());
        tx.settle(sandbox, State::Ready);
        connect_for(&mut tx, 9_000_000);
        [Verb::Pause, Verb::Resume].into_iter().for_each(|verb| _ = tx.act(verb, sandbox).unwrap());
        assert_eq!(tx[sandbox].expires_at, Some(tx.now.plus_ms(9_000_000)));
    }

    #[test]
    fn nothing_is_done_for_a_connect_or_a_pause_that_could_lose_files() {
        let mut tx = installation();
        let sandbox = created_from(&mut tx, Timeout::default(), json!({"image": "web", "filesystem": "discard"}));
        tx.settle(sandbox, State::Ready);
        let pause = |keeps_memory| code(check_pause(&tx[sandbox], verb_to_pause(&tx[sandbox], keeps_memory)));
        assert_eq!([pause(true), pause(false)], [None, Some(Refused::InvalidSpec)]);
        tx[sandbox].state = State::Lost;
        let connected =
            connect(&mut tx, (&Caller::admin(), &KeyRef::Admin), "a", &Connect { run_ms: 1, reboot: false });
        assert_eq!(code(connected), Some(Refused::NotRunning));
    }

    #[test]
    fn a_connect_never_shortens_a_life() {
        let mut tx = installation();
        let sandbox = created(&mut tx, Timeout::default());
        tx.settle(sandbox, State::Ready);
        [60_000, 10].into_iter().for_each(|run_ms| connect_for(&mut tx, run_ms));
        assert_eq!(tx[sandbox].expires_at, Some(tx.now.plus_ms(60_000)));
        tx.act(Verb::Delete, sandbox).unwrap();
        let own = tx.ready_sandbox("a", json!({}));
        connect_for(&mut tx, 10);
        assert_eq!((tx[own].expires_at, &tx[own].sandbox().e2b.keys[..]), (None, &[KeyRef::Admin][..]));
    }

    #[test]
    fn a_call_wakes_a_sandbox_that_auto_resumes_and_a_late_report_of_traffic_does_not() {
        for auto_resume in [false, true] {
            let mut tx = installation();
            let sandbox = created(&mut tx, Timeout { auto_resume, ..pausing() });
            tx.settle(sandbox, State::Ready);
            assert_eq!(after(&mut tx, sandbox, 1000), Desired::Paused);
            tx.settle(sandbox, State::Paused);
            Sandbox.used(&mut tx, sandbox).unwrap();
            assert_eq!(tx[sandbox].desired, Desired::Paused);
            let is_waking = Sandbox.wake_for_call(&mut tx, sandbox, crate::policy::call::Need::Run, None).unwrap();
            assert_eq!(is_waking, auto_resume);
            if auto_resume {
                tx.settle(sandbox, State::Ready);
                assert_eq!(tx[sandbox].expires_at, Some(tx.now.plus_ms(DEFAULT_RUN_MS)));
            }
        }
    }
}
