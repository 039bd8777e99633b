//! Wait queues and semaphores.
//!
//! A semaphore admits a limited number of lease holders, across all sidecars. It bounds the work on one node, and lets
//! one holder pull an image while the others wait.

use crate::model::record::{Record, Ref, WaitQueue};
use crate::policy::transaction::{Handle, Read, Transaction, command, keys, read};

/// Admits at most `limit` lease holders at once, across all sidecars.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Semaphore {
    pub name: String,
    pub limit: u32,
}

pub fn first(tx: &Transaction, name: &str) -> Option<Ref> {
    tx.refs(read!["ZRANGE", keys::waiting(name), 0, 0]).pop()
}

pub fn wake_first(tx: &mut Transaction, name: &str) {
    tx.write(command!["wake_first", name]);
}

pub fn outlook_read(record: &Record) -> Option<Read> {
    let queue = record.waits.queue.as_ref().filter(|queue| queue.listed_in.is_some())?;
    Some(Read::field(keys::OUTLOOK, &queue.name))
}

/// The fleets' outlook for the wait queue that the record stands in.
pub fn outlook(tx: &Transaction, record: Handle) -> Option<String> {
    tx.read(outlook_read(&tx[record])?).text()
}

pub fn leave(tx: &mut Transaction, record: Handle) {
    let Some(WaitQueue { name, listed_in, .. }) = tx[record].waits.queue.clone() else { return };
    tx[record].waits.queue = None;
    tx.write(command!["leave", name, tx[record].reference].with(listed_in));
}

/// A record that is in the queue already keeps its place.
pub fn join(tx: &mut Transaction, record: Handle, queue: WaitQueue) {
    if tx[record].waits.queue.as_ref().is_some_and(|old| old.name != queue.name) {
        leave(tx, record);
    }
    tx.write(command!["join", queue.name, tx[record].reference]);
    tx[record].waits.queue = Some(queue);
}

/// Has the record's lease hold exactly the `wanted` semaphores. If one is full, the lease holds none, and the full one
/// is returned.
pub fn hold_semaphores<'a>(tx: &mut Transaction, record: Handle, wanted: &'a [Semaphore]) -> Option<&'a Semaphore> {
    let held = tx[record].waits.semaphores.clone();
    if held.is_empty() && wanted.is_empty() {
        return None;
    }
    let has_place = |Semaphore { name, limit }: &Semaphore| {
        held.contains(name) || tx.holds(Read::at_most(i64::from(*limit) - 1, [read!["SCARD", keys::semaphore(name)]]))
    };
    let full = wanted.iter().find(|semaphore| !has_place(semaphore));
    let waits = &mut tx[record].waits;
    waits.semaphores = wanted.iter().filter(|_| full.is_none()).map(|semaphore| semaphore.name.clone()).collect();
    let freed: Vec<_> = held.difference(&waits.semaphores).cloned().collect();
    if waits.queue.as_ref().is_some_and(|queue| waits.semaphores.contains(&queue.name)) {
        leave(tx, record);
    }
    freed.iter().for_each(|name| wake_first(tx, name));
    full
}
