//! The queue, as rules use it: waking resources, and ending their leases. `lua/lib/queue.lua` keeps it.
//!
//! - `job`: the handle on one request. `wait_queue`: waiting for a semaphore or for capacity.
//! - `holder`: the writes under a lease. `ending`: how a lease ends. `claim`: how one begins.

pub mod claim;
pub mod ending;
pub mod holder;
pub mod job;
pub mod wait_queue;

use super::backoff::Backoff;
use super::transaction::{Handle, Transaction, command, keys, read};
use super::volumes::hold;
use super::{kinds, retention, route};
use crate::model::api::Failure;
use crate::model::record::{Record, Ref};
use crate::model::time::Moment;
use crate::model::vocabulary::{Kind, State};
use serde::Deserialize;
use std::time::Duration;

const BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));

/// A part of the queue with limits of its own, so that maintenance and webhooks never hold up a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Resources,
    Tasks,
    Deliveries,
}

impl Lane {
    pub fn of(kind: &Kind) -> Self {
        match kind {
            Kind::Task => Self::Tasks,
            Kind::Delivery => Self::Deliveries,
            _ => Self::Resources,
        }
    }

    pub(crate) fn key(self) -> &'static str {
        match self {
            Self::Resources => keys::DUE,
            Self::Tasks => keys::DUE_TASKS,
            Self::Deliveries => keys::DUE_DELIVERIES,
        }
    }
}

/// The right to work on one generation of one resource.
#[derive(Clone, Debug)]
pub struct Lease {
    pub resource: Ref,
    /// The lease's fencing token. It is random, since a counter can move backwards in a failover.
    pub token: String,
    pub generation: u64,
    /// When the lease began.
    pub since: Moment,
}

impl Lease {
    pub fn lane(&self) -> Lane {
        Lane::of(&self.resource.kind())
    }

    pub(crate) fn status(&self, tx: &Transaction) -> LeaseStatus {
        let stored = match tx.read(read!["LEASE", self.resource, self.token]).as_str() {
            "" => LeaseStatus::Held,
            "interrupted" => LeaseStatus::Interrupted,
            _ => LeaseStatus::Lost,
        };
        tx.pending.leases.get(&self.resource).map_or(stored, |changed| stored.max(*changed))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LeaseStatus {
    Held,
    /// The lease is still held, but the resource has changed and no write will be accepted.
    Interrupted,
    Lost,
}

/// When a resource is next due, once its lease has ended.
#[derive(Clone, Copy)]
pub enum Due {
    Now,
    At(Moment),
    WhenWoken,
    Never,
}

/// Has a resource looked at now, or as soon as its holder is done.
pub fn wake_ref(tx: &mut Transaction, resource: &Ref) {
    tx.write(command!["wake", resource, Lane::of(&resource.kind()).key()]);
}

pub fn wake(tx: &mut Transaction, record: Handle) {
    wake_ref(tx, &tx[record].reference.clone());
}

/// Has a resource looked at by `at`, or as soon after as its holder is done. An earlier due time stands.
pub fn wake_at(tx: &mut Transaction, resource: &Ref, at: Moment) {
    tx.write(command!["wake", resource, Lane::of(&resource.kind()).key(), at]);
}

/// Has the record's holder, if it has one, write no more. Unless `is_urgent`, the holder learns so at its next write.
pub fn fence_off(tx: &mut Transaction, record: Handle, is_urgent: bool) {
    if !tx.is_new(record) {
        let reference = tx[record].reference.clone();
        tx.write(command!["interrupt", reference].with(is_urgent.then(|| "urgent".into())));
        tx.pending.leases.entry(reference).or_insert(LeaseStatus::Interrupted);
    }
}

/// Called when what is wanted of the resource has changed.
pub fn interrupt(tx: &mut Transaction, record: Handle) {
    fence_off(tx, record, true);
    tx[record].waiting_for = None;
    tx[record].failures = 0;
    tx[record].updated_at = tx.now;
    wait_queue::leave(tx, record);
    wake(tx, record);
}

pub fn is_leased(tx: &Transaction, resource: &Ref) -> bool {
    tx.read(read!["HEXISTS", keys::HOLDERS, resource]).exists()
}

/// Ends the lease on a record that holds nothing under it, or that cannot be read.
pub fn release_ref(tx: &mut Transaction, resource: &Ref, due: Due) {
    let due = match due {
        Due::Now => "now".into(),
        Due::At(at) => at.to_string(),
        Due::WhenWoken => "woken".into(),
        Due::Never => "never".into(),
    };
    tx.write(command!["release", resource, Lane::of(&resource.kind()).key(), due]);
    tx.pending.leases.insert(resource.clone(), LeaseStatus::Lost);
}

/// Ends the lease, and gives up what was held under it.
pub fn release(tx: &mut Transaction, record: Handle, due: Due) {
    wait_queue::hold_semaphores(tx, record, &[]);
    if tx[record].kind == Kind::Snapshot {
        hold::end(tx, record);
    }
    release_ref(tx, &tx[record].reference.clone(), due);
}

/// Counts a failure, and says when to try again. `jitter` is from 0 to 1.
pub fn back_off(tx: &mut Transaction, record: Handle, jitter: f64) -> Due {
    tx[record].failures += 1;
    Due::At(tx.now + BACKOFF.after(tx[record].failures).mul_f64((1.0 + jitter) / 2.0))
}

/// Nothing more is tried for this generation, except to tidy up after it.
pub fn park(tx: &mut Transaction, record: Handle, failure: Option<Failure>) {
    tx[record].parked = true;
    tx[record].error = failure;
    tx[record].updated_at = tx.now;
    kinds::of(&tx[record].kind).parked(tx, record);
    route::touch(tx, record);
}

/// A maintenance task is a resource too, and so runs on one sidecar at a time. This makes it if it is new.
pub fn task(tx: &mut Transaction, name: &str) -> Ref {
    let reference = Ref::system(&Kind::Task, name);
    if tx.unchecked(|| tx.try_get(&reference, super::transaction::Depth::Brief)) == Ok(None) {
        let record = Record { state: State::Running, generation: 1, ..Record::new(reference.clone(), name, tx.now) };
        tx.brief(&reference);
        retention::create(tx, record);
    }
    reference
}

pub fn wake_task(tx: &mut Transaction, name: &str) {
    let task = task(tx, name);
    wake_ref(tx, &task);
}
