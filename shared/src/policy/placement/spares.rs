//! Which spare networks a node has, and who takes them.
//!
//! Each container that could use a spare orders one of its class, whether or not it found one. The orders are filled once
//! the node is quiet. So a node comes to hold as many as its largest burst of starts took, and a node that starts nothing
//! holds none. The newest is taken first, so that those beyond the present need grow old and are dropped.

use super::{Lacking, ports, requirements};
use crate::model::id::Id;
use crate::model::record::{Project, Spare, SpareClass, Spares};
use crate::model::sparse::is_default;
use crate::model::time::Moment;
use crate::policy::kinds::node;
use crate::policy::queue;
use crate::policy::transaction::{Handle, Transaction, command, keys, read, to_json};
use std::collections::BTreeSet;
use std::time::Duration;

pub const SPARES_TASK: &str = "spares";
/// The field of `issued:NODE` that has the node's [`Spares`].
const FIELD: &str = "spares";
/// Making a spare takes the CPU that a start would use, so it waits until the node has begun none for this long.
const QUIET: Duration = Duration::from_secs(1);
const LIFE: Duration = Duration::from_secs(24 * 3600);
/// A spare that is not ready after this long was begun by a sidecar that has died.
const TIME_TO_MAKE: Duration = Duration::from_secs(600);
/// Docker runs a process for each published port.
const MAX_PORTS: usize = 4;

#[derive(Debug, PartialEq)]
pub enum SpareStep {
    Make(Spare),
    /// These are no longer on record, and are to be removed from the node.
    Remove(Vec<Id>),
    Rest,
}

/// The name of the semaphore that is held for each start on the node.
pub fn start_semaphore(node: &Id) -> String {
    format!("{node}:start")
}

fn load(tx: &Transaction, node: &Id) -> Spares {
    tx.field(&keys::issued(node), FIELD).json().unwrap_or_default()
}

/// An unchanged value is not written, so that placements on a busy node do not conflict over it.
fn store(tx: &mut Transaction, node: &Id, spares: &Spares) {
    if load(tx, node) != *spares {
        tx.set_field(&keys::issued(node), FIELD, (!is_default(spares)).then(|| to_json(spares)));
    }
}

fn limit(tx: &Transaction, node: Handle) -> usize {
    if node::is_open(&tx[node]) { tx[node].node().spare_limit as usize } else { 0 }
}

fn is_at_present_address(tx: &Transaction, node: Handle, spare: &Spare) -> bool {
    tx[node].node().capacity.as_ref().is_some_and(|capacity| capacity.address == spare.address)
}

/// If Redis may have lost writes, it may have forgotten that a spare was taken.
fn may_be_taken(tx: &Transaction, spares: &Spares) -> bool {
    !spares.held.is_empty() && tx.is_doubtful(spares.made_under.as_deref())
}

fn put_off(tx: &mut Transaction, node: &Id) {
    tx.write(command!["ZADD", keys::SPARES_DUE, tx.now + QUIET, node]);
}

fn call_task(tx: &mut Transaction, node: &Id) {
    put_off(tx, node);
    let task = queue::task(tx, SPARES_TASK);
    queue::wake_at(tx, &task, tx.now + QUIET);
}

/// Takes a spare of this class if the node has one, and orders one for the next time.
pub(super) fn take(tx: &mut Transaction, node: Handle, class: SpareClass) -> Option<Spare> {
    let (id, limit) = (tx[node].id.clone(), limit(tx, node));
    if limit == 0 || class.ports.len() > MAX_PORTS {
        return None;
    }
    let mut spares = load(tx, &id);
    let fits = |spare: &Spare| spare.is_ready && spare.is_of(&class) && is_at_present_address(tx, node, spare);
    let found = spares.held.iter().rposition(fits).filter(|_| !may_be_taken(tx, &spares));
    let taken = found.map(|at| spares.held.remove(at));
    spares.wanted.extend((spares.wanted.len() < limit).then_some(class));
    store(tx, &id, &spares);
    call_task(tx, &id);
    taken
}

/// Has a spare removed whose allocation is forgotten before it has a container. No other is made on the node until then.
pub(super) fn note_dropped(tx: &mut Transaction, node: &Id, id: &Id) {
    if node::get(tx, node).is_some_and(|node| !tx[node].is_deleted()) {
        let mut spares = load(tx, node);
        spares.dropped.push(id.clone());
        store(tx, node, &spares);
        call_task(tx, node);
    }
}

/// Takes the `doomed` spares off the record, and answers with their ids.
fn discard(tx: &mut Transaction, node: &Id, spares: &mut Spares, doomed: &BTreeSet<Id>) -> Vec<Id> {
    let gone = Vec::from_iter(spares.held.extract_if(.., |spare| doomed.contains(&spare.id)));
    for port in gone.iter().flat_map(|spare| spare.host_ports.values()) {
        ports::give_back(tx, node, &Project::default(), *port, false);
    }
    if spares.held.is_empty() {
        spares.made_under = None;
    }
    store(tx, node, spares);
    gone.into_iter().map(|spare| spare.id).collect()
}

/// The spares that are old, doubtful or over the node's limit, and those that `is_broken`.
fn unwanted(tx: &Transaction, node: Handle, spares: &Spares, is_broken: impl Fn(&Spare) -> bool) -> BTreeSet<Id> {
    let (over, is_doubtful) = (spares.held.len().saturating_sub(limit(tx, node)), may_be_taken(tx, spares));
    let is_unwanted = |(at, spare): &(usize, &Spare)| {
        let is_outdated = tx.now.since(spare.since) >= LIFE || !is_at_present_address(tx, node, spare);
        *at < over || is_doubtful || is_outdated || is_broken(spare)
    };
    spares.held.iter().enumerate().filter(is_unwanted).map(|(_, spare)| spare.id.clone()).collect()
}

/// A spare is made only for a slot that is free, and only while half of the node's ports are.
fn has_space(tx: &Transaction, node: Handle, spares: &Spares) -> bool {
    let (id, [slots, ..]) = (&tx[node].id, node::AMOUNTS);
    let mut needs = requirements::ports(&Project::default(), ports::COUNT as usize / 2);
    needs.extend(requirements::amount(Lacking::Slots, slots, spares.held.len() as u64 + 1));
    spares.held.len() < limit(tx, node) && requirements::lacking(tx, id, &needs).is_none()
}

fn begin(tx: &mut Transaction, node: Handle, spares: &mut Spares, class: SpareClass) -> Option<Spare> {
    let address = tx[node].node().capacity.as_ref()?.address;
    let host_ports = ports::set_aside(tx, node, class.ports.len());
    let spare = Spare {
        id: Id::random("alloc"),
        address,
        host_ports: class.ports.into_iter().zip(host_ports).collect(),
        is_for_step: class.is_for_step,
        is_ready: false,
        since: tx.now,
    };
    spares.held.push(spare.clone());
    spares.made_under = tx.replication_id();
    Some(spare)
}

/// What to do next on a node that has orders. Only one caller at a time may ask, and it reports each spare that it is
/// told to make before it asks again.
pub fn next_step(tx: &mut Transaction, id: &Id) -> SpareStep {
    let Some(node) = node::get(tx, id).filter(|node| node::takes_new_work(&tx[*node])) else {
        tx.write(command!["ZREM", keys::SPARES_DUE, id]);
        return SpareStep::Rest;
    };
    if !tx.read(read!["IS_DUE", keys::SPARES_DUE, id]).exists() {
        return SpareStep::Rest;
    }
    if tx.read(read!["EXISTS", keys::semaphore(start_semaphore(id))]).exists() {
        put_off(tx, id);
        return SpareStep::Rest;
    }
    let mut spares = load(tx, id);
    if !spares.dropped.is_empty() {
        let dropped = std::mem::take(&mut spares.dropped);
        store(tx, id, &spares);
        return SpareStep::Remove(dropped);
    }
    let mut doomed = unwanted(tx, node, &spares, |spare| !spare.is_ready);
    while let Some(class) = spares.wanted.first().cloned().filter(|_| doomed.is_empty()) {
        if has_space(tx, node, &spares) {
            spares.wanted.remove(0);
            let spare = begin(tx, node, &mut spares, class);
            store(tx, id, &spares);
            return spare.map_or(SpareStep::Rest, SpareStep::Make);
        }
        // On a full node, an order takes the place of the oldest spare of another class.
        match spares.held.iter().find(|spare| !spare.is_of(&class)) {
            Some(other) if spares.held.len() >= limit(tx, node) => _ = doomed.insert(other.id.clone()),
            _ => _ = spares.wanted.remove(0),
        }
    }
    if doomed.is_empty() {
        store(tx, id, &spares);
        tx.write(command!["ZREM", keys::SPARES_DUE, id]);
        return SpareStep::Rest;
    }
    SpareStep::Remove(discard(tx, id, &mut spares, &doomed))
}

pub fn note_made(tx: &mut Transaction, node: &Id, id: &Id) {
    let mut spares = load(tx, node);
    if let Some(spare) = spares.held.iter_mut().find(|spare| spare.id == *id) {
        spare.is_ready = true;
        spare.since = tx.now;
    }
    store(tx, node, &spares);
}

/// Drops a node's orders after a failure, since the rest would fail as well. Its next start orders again.
pub fn give_up(tx: &mut Transaction, node: &Id) {
    let mut spares = Spares { wanted: Vec::new(), ..load(tx, node) };
    let unfinished = spares.held.iter().filter(|spare| !spare.is_ready).map(|spare| spare.id.clone()).collect();
    discard(tx, node, &mut spares, &unfinished);
    tx.write(command!["ZREM", keys::SPARES_DUE, node]);
}

/// Drops all of a node's spares from the record, since some may have been taken without its knowing.
pub fn forget_all(tx: &mut Transaction, node: &Id) {
    let mut spares = load(tx, node);
    let all = spares.held.iter().map(|spare| spare.id.clone()).collect();
    discard(tx, node, &mut spares, &all);
}

/// Drops the spares that are no longer wanted, or were not `running` when the node listed them. Answers with the rest.
pub fn review(tx: &mut Transaction, id: &Id, running: &BTreeSet<Id>, listed_at: Moment) -> BTreeSet<Id> {
    let mut spares = load(tx, id);
    let is_broken = |spare: &Spare| match spare.is_ready {
        true => spare.since < listed_at && !running.contains(&spare.id),
        false => listed_at.since(spare.since) >= TIME_TO_MAKE,
    };
    if let Some(node) = node::get(tx, id) {
        let doomed = unwanted(tx, node, &spares, is_broken);
        discard(tx, id, &mut spares, &doomed);
    }
    spares.held.into_iter().map(|spare| spare.id).collect()
}

/// Up to `most` of the nodes that have orders and are due, and when the first of all is due.
pub fn due(tx: &Transaction, most: usize) -> (Vec<Id>, Option<Moment>) {
    let first = tx.read(read!["ZRANGE", keys::SPARES_DUE, 0, most - 1, "WITHSCORES"]).pairs();
    let first =
        Vec::from_iter(first.iter().filter_map(|(node, at)| Some((node.as_str().into(), Moment(at.parse().ok()?)))));
    let soonest = first.first().map(|(_, at)| *at);
    (first.into_iter().filter(|(_, at)| *at <= tx.now).map(|(node, _)| node).collect(), soonest)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::request::Verb;
    use crate::policy::testing::installation;

    fn class(ports: &[u16]) -> SpareClass {
        SpareClass { ports: ports.iter().copied().collect(), is_for_step: false }
    }

    /// Fills the node's orders. Answers with the spares that were made, and those that were removed.
    fn fill(tx: &mut Transaction, node: Handle) -> (Vec<Id>, Vec<Id>) {
        let (id, mut made, mut removed) = (tx[node].id.clone(), Vec::new(), Vec::new());
        tx.assume(read!["IS_DUE", keys::SPARES_DUE, id], "1");
        loop {
            match next_step(tx, &id) {
                SpareStep::Make(spare) => {
                    note_made(tx, &id, &spare.id);
                    made.push(spare.id);
                }
                SpareStep::Remove(ids) => removed.extend(ids),
                SpareStep::Rest => return (made, removed),
            }
        }
    }

    fn stocked(tx: &mut Transaction, count: usize) -> (Handle, Vec<Id>) {
        let node = tx.healthy_node("n");
        (0..count).for_each(|_| assert_eq!(take(tx, node, class(&[80])), None));
        (node, fill(tx, node).0)
    }

    #[test]
    fn a_node_holds_as_many_as_its_largest_burst_up_to_its_limit_and_each_is_taken_once_newest_first() {
        let mut tx = installation();
        let (node, made) = stocked(&mut tx, 5);
        assert_eq!(made.len(), 3);
        let taken = Vec::from_iter((0..4).filter_map(|_| take(&mut tx, node, class(&[80]))));
        assert!(taken.iter().map(|spare| &spare.id).eq(made.iter().rev()));
        assert_eq!(BTreeSet::from_iter(taken.iter().map(|spare| spare.host_ports[&80])).len(), 3);

        let mut tx = installation();
        let (node, _) = stocked(&mut tx, 1);
        for _ in 0..4 {
            assert!(take(&mut tx, node, class(&[80])).is_some());
            assert_eq!(fill(&mut tx, node).0.len(), 1);
        }
    }

    #[test]
    fn a_spare_serves_only_its_own_class_and_makes_way_for_another_on_a_full_node() {
        let mut tx = installation();
        let (node, made) = stocked(&mut tx, 3);
        assert_eq!(take(&mut tx, node, SpareClass { is_for_step: true, ..class(&[80]) }), None);
        assert_eq!(take(&mut tx, node, class(&[80, 81])), None);
        assert_eq!(take(&mut tx, node, class(&[1, 2, 3, 4, 5])), None);
        let (new, removed) = fill(&mut tx, node);
        assert_eq!((new.len(), &removed[..]), (2, &made[..2]));
    }

    #[test]
    fn none_is_made_while_a_container_starts_and_none_is_taken_before_it_is_ready() {
        let mut tx = installation();
        let (node, _) = stocked(&mut tx, 0);
        let (id, starting) = (tx[node].id.clone(), read!["EXISTS", keys::semaphore(start_semaphore(&tx[node].id))]);
        take(&mut tx, node, class(&[]));
        tx.assume(starting.clone(), "1");
        assert_eq!(next_step(&mut tx, &id), SpareStep::Rest);
        tx.assume(starting, "");
        let SpareStep::Make(begun) = next_step(&mut tx, &id) else { panic!("nothing was made") };
        assert_eq!(take(&mut tx, node, class(&[])), None);
        // Its sidecar has died, so the next one removes it.
        assert_eq!(fill(&mut tx, node).1, [begun.id]);
    }

    #[test]
    fn one_that_was_taken_and_never_joined_is_removed_before_another_is_made() {
        let mut tx = installation();
        let (node, made) = stocked(&mut tx, 1);
        let id = tx[node].id.clone();
        take(&mut tx, node, class(&[80]));
        note_dropped(&mut tx, &id, &made[0]);
        assert_eq!(next_step(&mut tx, &id), SpareStep::Remove(made));
        assert!(matches!(next_step(&mut tx, &id), SpareStep::Make(_)));
    }

    #[test]
    fn none_is_taken_once_redis_may_have_lost_writes() {
        let (mut tx, replication) = (installation(), read!["INFO", "replication", "master_replid"]);
        tx.assume(replication.clone(), "one");
        let (node, made) = stocked(&mut tx, 2);
        tx.assume(replication, "two");
        assert_eq!(take(&mut tx, node, class(&[80])), None);
        assert_eq!(fill(&mut tx, node).1, made);
        assert!(take(&mut tx, node, class(&[80])).is_some());
    }

    #[test]
    fn a_review_drops_those_that_were_not_running_and_all_on_a_closed_node() {
        let mut tx = installation();
        let (node, made) = stocked(&mut tx, 2);
        let (id, running, now) = (tx[node].id.clone(), BTreeSet::from([made[0].clone()]), tx.now);
        assert_eq!(review(&mut tx, &id, &running, now).len(), 2, "one may have been made since the listing");
        assert_eq!(review(&mut tx, &id, &running, now + QUIET), running);
        tx.act(Verb::Cordon, node).unwrap();
        assert!(review(&mut tx, &id, &running, now).is_empty());
    }
}
