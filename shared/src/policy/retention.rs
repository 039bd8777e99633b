//! The beginning and the end of a record: it is created, finalized once deleted, retired, and at last erased.

use super::transaction::{Depth, Handle, Read, Transaction, command, keys, read};
use super::{budget, kinds, queue};
use crate::model::record::{Project, Record, Ref};
use crate::model::time::Moment;
use crate::model::vocabulary::Kind;
use std::time::Duration;

pub const RETENTION_TASK: &str = "retention";
/// While Redis is short of memory, a retired record is kept only for whoever is waiting on its job.
const SHORT_RETENTION: Duration = Duration::from_secs(5);
/// This batch is more than one request retires, so that erasing keeps up.
const ERASED_AT_ONCE: u32 = 32;

pub fn create(tx: &mut Transaction, record: Record) -> Handle {
    let record = tx.insert(record);
    budget::add(tx, record, budget::SMALL_RECORD);
    record
}

fn history(project: &Project) -> Read {
    Read::field(&keys::usage(project), "history")
}

/// Starts the retention of a record that will not change again. A record that users cannot ask for has none.
pub fn retire(tx: &mut Transaction, record: Handle) {
    let is_unseen = tx[record].hidden || tx[record].kind == Kind::Replica;
    tx[record].retired_at = Some(if is_unseen { Moment(0) } else { tx.now });
    let project = tx[record].project.clone();
    let has_space = || tx.holds(Read::at_most(budget::history_limit(tx, &project), [history(&project)]));
    if !project.is_system() && !tx.unchecked(has_space) {
        tx.pending.over_history.insert(project);
    }
}

/// Retires a resource, and the newest job that is kept for as long as it.
pub fn retire_with_job(tx: &mut Transaction, record: Handle) {
    retire(tx, record);
    if let Some(job) = queue::job::newest(tx, record) {
        retire(tx, job);
    }
}

fn erase_soon(tx: &mut Transaction) {
    let task = queue::task(tx, RETENTION_TASK);
    queue::wake_at(tx, &task, tx.now + SHORT_RETENTION);
}

/// Called once a resource is deleted and nothing of it is left anywhere.
pub fn finalize(tx: &mut Transaction, record: Handle) {
    tx[record].finalized = true;
    retire_with_job(tx, record);
    kinds::of(&tx[record].kind).finalized(tx, record);
    budget::measure(tx, record);
    if tx.unchecked(|| budget::is_redis_short(tx)) {
        erase_soon(tx);
    }
}

/// Ends the retention of a record that was retired by `before`.
pub fn erase(tx: &mut Transaction, reference: &Ref, before: Moment) {
    let Some(record) = tx.brief(reference) else {
        tx.write(command!["ZREM", keys::RETIRED, reference]);
        return tx.write(command!["ZREM", keys::retired(reference.project()), reference]);
    };
    // A delivery that has been replayed since it was listed is no longer retired.
    if tx[record].retired_at.is_none_or(|at| at > before) {
        return;
    }
    kinds::of(&tx[record].kind).erased(tx, record);
    if tx[record].workload.has_route {
        tx.write(command!["ZREM", keys::ROUTES, reference]);
    }
    tx.erase(record);
}

/// The records whose retention has ended, and the time by which they were retired. Retention gives way when Redis is
/// short of memory.
pub fn ended(tx: &mut Transaction, retention: Duration, limit: u32) -> (Vec<Ref>, Moment) {
    let is_short = tx.unchecked(|| budget::is_redis_short(tx));
    let before = Moment(tx.now.0 - if is_short { SHORT_RETENTION } else { retention }.as_millis() as i64);
    let oldest = read!["ZRANGE", keys::RETIRED, 0, limit.max(1) - 1, "WITHSCORES"];
    let oldest = tx.unchecked(|| tx.read(oldest).pairs());
    // Records that were retired too recently for this pass must not wait for the next minute tick.
    if is_short && !oldest.is_empty() {
        erase_soon(tx);
    }
    let has_ended = |(_, at): &(String, String)| at.parse().is_ok_and(|at: i64| at <= before.0);
    (oldest.into_iter().take_while(has_ended).map(|(reference, _)| reference.as_str().into()).collect(), before)
}

/// The oldest of a project's retired records that have to go for it to be a little under its share again, and whether
/// more have to go after them. Those that were retired after `before` stay, since whoever retired them is about to read
/// them.
fn past_share(tx: &Transaction, project: &Project, before: Moment) -> (Vec<Ref>, bool) {
    let oldest = read!["ZRANGEBYSCORE", keys::retired(project), "-inf", before, "LIMIT", 0, ERASED_AT_ONCE];
    let retired = tx.read(read!["ZCARD", keys::retired(project)]).number();
    let mut excess = tx.read(history(project)).number() - budget::history_limit(tx, project) * 63 / 64;
    let is_needed = |reference: &Ref| {
        let record = tx.try_get(reference, Depth::Brief).ok().flatten();
        let is_needed = excess > 0;
        excess -= record.map_or(0, |record| tx[record].bytes as i64);
        is_needed
    };
    let doomed: Vec<_> = tx.refs(oldest.and_records(Depth::Brief)).into_iter().take_while(is_needed).collect();
    let has_more = excess > 0 && retired > doomed.len() as i64;
    (doomed, has_more)
}

/// Erases the records that a project keeps past its share, and answers with whether it came to any. One that cannot be
/// read is left to its retention, so that it does not stand in the way of the rest.
pub fn trim(tx: &mut Transaction, project: &Project, before: Moment) -> bool {
    let (doomed, has_more) = tx.unchecked(|| past_share(tx, project, before));
    for reference in &doomed {
        match tx.try_get(reference, Depth::Brief) {
            Ok(_) => erase(tx, reference, before),
            Err(_) => tx.write(command!["ZREM", keys::retired(project), reference]),
        }
    }
    // The project may retire nothing more, and then no later request would trim the rest.
    if has_more {
        tx.write(command!["SADD", keys::UNTRIMMED, project]);
        erase_soon(tx);
    }
    !doomed.is_empty()
}

/// The projects that a trim has left past their share, and the time by which the records that may go were retired.
pub fn untrimmed(tx: &Transaction) -> (Vec<Project>, Moment) {
    let projects = tx.read(read!["SMEMBERS", keys::UNTRIMMED]).json().unwrap_or_default();
    (projects, Moment(tx.now.0 - SHORT_RETENTION.as_millis() as i64 / 2))
}

/// Goes on with a trim that left the project past its share. `before` is part of a read, so it cannot come from `tx.now`,
/// which differs in each attempt.
pub fn trim_again(tx: &mut Transaction, project: &Project, before: Moment) -> bool {
    tx.write(command!["SREM", keys::UNTRIMMED, project]);
    trim(tx, project, before)
}
