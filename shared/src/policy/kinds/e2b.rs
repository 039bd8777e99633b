//! The life of a sandbox that E2B's SDKs use: its timeout, and which keys have its access token.

use super::sandbox::find_live;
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

/// Whether the SDKs are to see the sandbox as `running`. In any other state it is `paused` to them, since a connect
/// brings it back.
pub fn is_running(record: &Record) -> bool {
    record.desired == Desired::Running && !matches!(record.state, State::Stopped | State::Failed | State::Lost)
}

/// Whether the sandbox is paused, and the next request is to wake it.
pub fn auto_resumes(record: &Record) -> bool {
    record.desired == Desired::Paused && !record.parked && timeout_of(record).is_some_and(|it| it.auto_resume)
}

pub fn check(request: &Request, fields: &SandboxFields) -> Result<(), Refusal> {
    let pauses = request.e2b.timeout.as_ref().is_some_and(|timeout| timeout.action != TimeoutAction::Delete);
    if pauses && fields.filesystem == Some(Filesystem::Discard) {
        return Err(Refused::InvalidSpec.because("needs a template that keeps its filesystem").at("autoPause"));
    }
    Ok(())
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
    let (is_wanted, is_up) = (tx[record].desired == Desired::Running, timer::is_running(&tx[record].state));
    match stage {
        _ if tx[record].is_deleted() => {}
        RunStage::Suspended if is_wanted => {
            enter(tx, record, RunStage::Resuming { run_ms: run_ms.max(DEFAULT_RUN_MS) }, None);
        }
        RunStage::Suspended => {}
        _ if !is_wanted => enter(tx, record, RunStage::Suspended, retention_ms),
        RunStage::Creating if is_up => enter(tx, record, RunStage::Running, Some(run_ms)),
        RunStage::Resuming { run_ms } if is_up => enter(tx, record, RunStage::Running, Some(run_ms)),
        RunStage::Creating | RunStage::Resuming { .. } | RunStage::Running => {}
    }
}

/// What is done to a resource when it expires.
pub fn verb_at_expiry(record: &Record) -> Verb {
    match timeout_of(record).filter(|timeout| timeout.stage == RunStage::Running).map(|timeout| timeout.action) {
        None | Some(TimeoutAction::Delete) => Verb::Delete,
        Some(TimeoutAction::Pause) if timer::is_running(&record.state) => Verb::Pause,
        Some(TimeoutAction::Pause | TimeoutAction::Stop) => Verb::Stop,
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
    let record = find_live(tx, &caller.project, &Kind::Sandbox, target)?;
    add_key(tx, record, key);
    let options = WriteOptions { watch: true, ..WriteOptions::default() };
    let answer = if is_running(&tx[record]) {
        idempotency::answer(tx, (caller, &options), record, job::unfinished(tx, record), Change::Unchanged)
    } else {
        let has_exited = tx[record].desired == Desired::Running;
        let verb = if reboot || has_exited { Verb::Restart } else { Verb::Resume };
        request::submit(tx, caller, &Request::new(Kind::Sandbox, verb, target), &options)?
    };
    match timeout_of(&tx[record]).map(|timeout| timeout.stage) {
        Some(RunStage::Resuming { .. }) => enter(tx, record, RunStage::Resuming { run_ms }, None),
        Some(RunStage::Running) => {
            tx[record].expires_at = tx[record].expires_at.map(|at| at.max(tx.now.plus_ms(run_ms)))
        }
        Some(RunStage::Creating | RunStage::Suspended) | None => {}
    }
    follow_state(tx, record);
    timer::touch(tx, record);
    Ok(answer)
}

/// Has the sandbox's run end `run_ms` from now.
pub fn set_timeout(tx: &mut Transaction, project: &Project, target: &str, run_ms: u64) -> Result<(), Refusal> {
    let record = find_live(tx, project, &Kind::Sandbox, target)?;
    match timeout_of(&tx[record]).map(|timeout| timeout.stage) {
        _ if tx[record].desired != Desired::Running => {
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
    let record = find_live(tx, project, &Kind::Sandbox, target)?;
    let Some(timeout) = &mut tx[record].sandbox_mut().e2b.timeout else {
        return Err(Refused::Unsupported.because("the sandbox was not created through E2B's API; give it a `ttl`"));
    };
    timeout.retention_ms = ms;
    if timeout.stage == RunStage::Suspended {
        enter(tx, record, RunStage::Suspended, ms);
        timer::arm(tx, record);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::record::E2bRecord;
    use crate::model::spec::{SandboxSpec, Spec};
    use crate::policy::kinds::Rules;
    use crate::policy::kinds::sandbox::Sandbox;
    use crate::policy::testing::{code, installation};
    use serde_json::json;

    fn created(tx: &mut Transaction, timeout: Timeout) -> Handle {
        let spec = SandboxSpec::from_request(br#"{"image": "web"}"#).unwrap().1;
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
