//! A resource's expiry, its `idle` action, a backup, and a service's scaling down. `timers` has each resource by
//! when the soonest of them may be due.

use super::kinds::{autoscale, e2b, service};
use super::queue::{self, job};
use super::request::{self, Verb};
use super::transaction::{Depth, Handle, Transaction, command, keys, read};
use super::volumes::{backup, snapshot};
use super::{restore, route};
use crate::model::record::{Details, Record, Ref};
use crate::model::spec::IdleAction;
use crate::model::time::Moment;
use crate::model::vocabulary::{Kind, State};

/// Sidecars look at the queue this often anyway, and learn of later timers then.
const LOOK_INTERVAL_MS: u64 = 5000;
const REPORT_RECHECK_MS: u64 = 100;
const SILENT_GATEWAY_RECHECK_MS: u64 = 60_000;
const RESTORE_RECHECK_MS: u64 = 60_000;

pub fn is_running(state: &State) -> bool {
    matches!(state, State::Ready | State::Unhealthy | State::Degraded)
}

/// `ttl` is in milliseconds. Zero, like `None`, means that the record never expires.
pub fn set_ttl(tx: &mut Transaction, record: Handle, ttl: Option<u64>) {
    tx[record].expires_at = ttl.filter(|ttl| *ttl > 0).map(|ttl| tx.now.plus_ms(ttl));
}

/// When the record was last used. Activity gives a record no new version, so it is read by itself.
pub fn active_at(tx: &Transaction, record: Handle) -> Option<Moment> {
    let stored = tx.field(&keys::record(&tx[record].reference), "active_at").parse().map(Moment);
    stored.max(tx[record].active_at)
}

fn idle_at(record: &Record, active_at: Moment) -> Option<Moment> {
    let is_settled = match &record.details {
        Details::Sandbox(sandbox) => sandbox.idle_check,
        Details::Service(service) => service.asleep,
        _ => false,
    };
    record.idle_rule().filter(|_| is_running(&record.state) && !is_settled).map(|rule| active_at.plus_ms(rule.after))
}

fn expires_at(record: &Record) -> Option<Moment> {
    record.expires_at.filter(|_| !record.is_protected())
}

fn scale_down_at(record: &Record) -> Option<Moment> {
    if let Details::Service(service) = &record.details { service.scale_down_at } else { None }
}

fn set(tx: &mut Transaction, record: Handle, at: Option<Moment>) {
    match at {
        Some(at) => tx.write(command!["ZADD", keys::TIMERS, at, tx[record].reference]),
        None if tx[record].has_timer => tx.write(command!["ZREM", keys::TIMERS, tx[record].reference]),
        None => return,
    }
    tx[record].has_timer = at.is_some();
}

pub fn arm(tx: &mut Transaction, handle: Handle) {
    let record = &tx[handle];
    let idle_at = idle_at(record, record.active_at.unwrap_or(tx.now));
    let times = [expires_at(record), idle_at, backup::due_at(record), scale_down_at(record)];
    let at = times.into_iter().flatten().min().filter(|_| !record.hidden && !record.is_deleted());
    set(tx, handle, at);
    if at.is_some_and(|at| at < tx.now.plus_ms(LOOK_INTERVAL_MS)) {
        tx.write(command!["hint"]);
    }
}

/// Notes activity.
pub fn touch(tx: &mut Transaction, record: Handle) {
    tx[record].active_at = Some(tx.now);
    tx[record].workload.idle_since = None;
    arm(tx, record);
}

/// Called when a sidecar has changed a state. Coming up counts as activity.
pub fn note_state(tx: &mut Transaction, record: Handle, previous: &State) {
    if is_running(previous) { arm(tx, record) } else { touch(tx, record) }
}

/// When to judge again, if a gateway may have had requests for the record that it has not reported.
fn wait_for_gateways(tx: &mut Transaction, record: Handle, idle_at: Moment) -> Option<Moment> {
    let rule = tx[record].idle_rule().filter(|_| tx[record].workload.has_route)?.clone();
    let since = tx[record].workload.idle_since.filter(|since| *since >= idle_at).unwrap_or(tx.now);
    tx[record].workload.idle_since = Some(since);
    if route::awaits_reports(tx, since) {
        return Some(tx.now.plus_ms(REPORT_RECHECK_MS));
    }
    // A pause loses nothing, but every other action ends processes that may be serving.
    let ends_processes = tx[record].kind == Kind::Service || rule.action != IdleAction::Pause;
    (ends_processes && route::may_be_served_unseen(tx, record)).then(|| {
        tx[record].workload.idle_since = None;
        tx.now.plus_ms(rule.after.min(SILENT_GATEWAY_RECHECK_MS))
    })
}

/// Takes the record's idle action, if it has been idle for long enough. `is_probed` is true once its `idle.busy` probe
/// and its guest have said that it is not busy.
pub fn judge_idleness(tx: &mut Transaction, record: Handle, is_probed: bool) {
    let Some(rule) = tx[record].idle_rule().cloned() else { return arm(tx, record) };
    tx[record].active_at = active_at(tx, record);
    let idle_at = idle_at(&tx[record], tx[record].active_at.unwrap_or(tx.now));
    let Some(idle_at) = idle_at.filter(|at| *at <= tx.now) else { return arm(tx, record) };
    if tx.read(read!["COUNT_AHEAD", keys::calls_of(&tx[record].reference)]).exists()
        || job::unfinished(tx, record).is_some()
    {
        return touch(tx, record);
    }
    if let Some(again) = wait_for_gateways(tx, record, idle_at) {
        return set(tx, record, Some(again));
    }
    if tx[record].kind == Kind::Service {
        return service::fall_asleep(tx, record);
    }
    if (rule.has_probe || tx[record].sandbox().has_guest) && !is_probed {
        tx[record].sandbox_mut().idle_check = true;
        queue::wake(tx, record);
        return arm(tx, record);
    }
    let verb = match rule.action {
        IdleAction::Pause => Verb::Pause,
        IdleAction::Archive => Verb::Archive,
        IdleAction::Delete if !tx[record].is_protected() => Verb::Delete,
        IdleAction::Stop | IdleAction::Delete => Verb::Stop,
    };
    request::order_because(tx, record, verb, Some("idle"), false);
}

/// Does what is due for a resource whose timer has come.
pub fn fire(tx: &mut Transaction, resource: &Ref) {
    tx.write(command!["ZREM", keys::TIMERS, resource]);
    let Some(record) = tx.get_at(resource, Depth::View) else { return };
    tx[record].has_timer = false;
    let now = tx.now;
    let has_come = |at: Option<Moment>| at.is_some_and(|at| at <= now);
    if tx[record].is_deleted() {
        // A deleted resource has no timers, so this one was put off just as the resource was deleted.
    } else if restore::is_doubtful(tx, &tx[record]) {
        // Its last use is as old as the backup, so its idle time begins again.
        if tx[record].idle_rule().is_some() {
            tx[record].active_at = Some(tx.now);
        }
        if tx[record].on_hold.is_none() && has_come(backup::due_at(&tx[record])) {
            backup::back_up(tx, record);
        }
        set(tx, record, Some(tx.now.plus_ms(RESTORE_RECHECK_MS)));
    } else if has_come(expires_at(&tx[record])) && tx[record].kind == Kind::Snapshot {
        snapshot::discard(tx, record);
    } else if has_come(expires_at(&tx[record])) {
        e2b::expire(tx, record);
    } else if has_come(backup::due_at(&tx[record])) {
        backup::back_up(tx, record);
    } else if has_come(scale_down_at(&tx[record])) {
        autoscale::scale_down(tx, record);
    } else {
        judge_idleness(tx, record, false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::vocabulary::Desired;
    use crate::policy::testing::installation;
    use serde_json::json;

    #[test]
    fn a_sandbox_expires_at_its_time_unless_it_is_protected() {
        let mut tx = installation();
        let [plain, protected] =
            [false, true].map(|it| tx.ready_sandbox(&it.to_string(), json!({"ttl": "1m", "protected": it})));
        tx.now = tx.now.plus_ms(59_999);
        tx.fire_timer(plain);
        assert_eq!((&tx[plain].desired, tx[plain].has_timer), (&Desired::Running, true));
        tx.now = tx.now.plus_ms(1);
        [plain, protected].into_iter().for_each(|sandbox| tx.fire_timer(sandbox));
        assert_eq!((&tx[plain].desired, tx[plain].cause.as_deref()), (&Desired::Deleted, Some("ttl")));
        assert_eq!(tx[protected].desired, Desired::Running);
    }

    #[test]
    fn an_exec_that_is_running_counts_as_activity() {
        let mut tx = installation();
        let sandbox = tx.ready_sandbox("a", json!({"idle": {"after": "1m", "action": "stop"}}));
        for (execs, desired) in [("1", Desired::Running), ("", Desired::Stopped)] {
            tx.assume(read!["COUNT_AHEAD", keys::calls_of(&tx[sandbox].reference)], execs);
            tx.now = tx.now.plus_ms(60_000);
            tx.fire_timer(sandbox);
            assert_eq!(tx[sandbox].desired, desired);
        }
    }
}
