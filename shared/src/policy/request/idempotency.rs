//! Answers the repeat of a write as the write itself was answered.

use super::{Caller, WriteOptions};
use crate::model::api::Change;
use crate::model::record::{Project, Ref};
use crate::model::refusal::{Refusal, Refused};
use crate::policy::budget;
use crate::policy::queue::job;
use crate::policy::transaction::{Depth, Handle, Transaction, command, keys, read, to_json};
use serde::{Deserialize, Serialize};

const KEPT_MS: u64 = 24 * 3600 * 1000;
const KEY_OVERHEAD: usize = 100;

/// A write's result. Its view is made from what Redis returns after the commit.
pub struct Answer {
    pub change: Change,
    pub record: Ref,
    /// The write's job, which after a repeat need not be the resource's newest.
    pub job: Option<Ref>,
}

#[derive(Serialize, Deserialize)]
struct Memo {
    fingerprint: String,
    job: Ref,
    /// The job names its resource too. This lets one round trip fetch both.
    resource: Option<Ref>,
    change: Change,
}

/// Stores `memo` for a day, under a key that the transaction has found to be free.
pub fn remember(tx: &mut Transaction, project: &Project, key: &str, memo: &str) {
    remember_for(tx, project, key, memo, KEPT_MS);
}

/// Stores `memo` for `ttl` milliseconds, at most a day, and counts it among the project's stored data.
pub fn remember_for(tx: &mut Transaction, project: &Project, key: &str, memo: &str, ttl: u64) {
    tx.write(command!["SET", key, memo, "PX", ttl]);
    budget::charge_until(tx, project, key.len() + memo.len() + KEY_OVERHEAD, tx.now.plus_ms(ttl));
}

fn show(tx: &mut Transaction, options: &WriteOptions, record: Handle, job: Option<Handle>, change: Change) -> Answer {
    if let Some(job) = job.filter(|_| options.watch) {
        job::watch(tx, job);
    }
    let (record, job) = (tx[record].reference.clone(), job.map(|job| tx[job].reference.clone()));
    tx.pending.then_records.push((record.clone(), Depth::View));
    tx.pending.then_records.extend(job.clone().map(|job| (job, Depth::Whole)));
    Answer { change, record, job }
}

/// The answer to a write, which is remembered for its repeats.
pub fn answer(
    tx: &mut Transaction,
    (caller, options): (&Caller, &WriteOptions),
    record: Handle,
    job: Option<Handle>,
    change: Change,
) -> Answer {
    if let Some(((key, fingerprint), job)) = options.idempotency.clone().zip(job) {
        // A request that changes nothing is never refused, so it is not remembered once the project is past its budget.
        if change != Change::Unchanged || budget::check_overdraft(tx, &caller.project).is_ok() {
            let memo = to_json(&Memo {
                fingerprint,
                job: tx[job].reference.clone(),
                resource: Some(tx[record].reference.clone()),
                change,
            });
            remember(tx, &caller.project, &keys::idempotency(&caller.project, key), &memo);
        }
    }
    show(tx, options, record, job, change)
}

pub fn is_repeat(tx: &Transaction, caller: &Caller, options: &WriteOptions) -> bool {
    let is_used = |key: &str| tx.read(read!["EXISTS", keys::idempotency(&caller.project, key)]).exists();
    options.idempotency.as_ref().is_some_and(|(key, _)| is_used(key))
}

/// The answer to a repeat; `None` if this request is the first with its key.
pub fn repeated(tx: &mut Transaction, caller: &Caller, options: &WriteOptions) -> Result<Option<Answer>, Refusal> {
    let Some((key, fingerprint)) = &options.idempotency else { return Ok(None) };
    let Some(memo) = tx.read(read!["GET", keys::idempotency(&caller.project, key)]).json::<Memo>() else {
        return Ok(None);
    };
    if memo.fingerprint != *fingerprint {
        return Err(Refused::IdempotencyConflict.because("this Idempotency-Key was used for a different request"));
    }
    let (job, _) = (tx.get(&memo.job), memo.resource.map(|resource| tx.get_at(&resource, Depth::View)));
    let gone = || Refused::NotFound.because("the resource that this Idempotency-Key was used for no longer exists");
    let record = job.and_then(|job| tx.owner(job)).ok_or_else(gone)?;
    Ok(Some(show(tx, options, record, job, memo.change)))
}
