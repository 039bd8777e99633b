//! Stores one record in format 2, and takes it out of format 1.

use super::fields::Hash;
use super::old_keys::{self, Listings};
use super::record::{self, Converted};
use crate::model::record::{Batch, Record, Ref};
use crate::model::time::Moment;
use crate::model::vocabulary::Kind;
use crate::policy::kinds::secret;
use crate::policy::placement::ports;
use crate::policy::transaction::{Depth, Handle, Transaction, command, keys, read, to_json};
use crate::policy::{budget, queue, readings, retention};

/// Whether an adopted snapshot found its name taken.
fn shares_name(tx: &Transaction, record: &Record) -> bool {
    let named = || tx.field(&old_keys::names(&record.project, &record.kind), &record.name);
    record.kind == Kind::Snapshot && !record.is_deleted() && named().as_str() != record.id.as_str()
}

fn keep_texts(tx: &mut Transaction, record: Handle, Converted { status, texts, versions, newest, .. }: &Converted) {
    status.iter().for_each(|status| tx.set_status(record, status.clone()));
    texts.iter().for_each(|(name, text)| tx.set_text(record, name, Some(text.clone())));
    versions.iter().for_each(|(name, version)| secret::put_version(tx, record, name, version.clone()));
    newest.iter().for_each(|(name, newest)| tx[record].secrets.entry(name.clone()).or_default().newest = *newest);
}

fn keep_events(tx: &mut Transaction, reference: &Ref, events: &[String]) {
    let element = |json: &String| Some(to_json(&Batch::element_of(serde_json::from_str(json).ok()?)?));
    let elements: Vec<_> = events.iter().filter_map(element).collect();
    if !elements.is_empty() {
        tx.write(command!["RPUSH", keys::events_of(reference)].with(elements));
    }
}

fn keep_ports(tx: &mut Transaction, Converted { record, issued, .. }: &Converted) {
    for (field, value) in issued.iter().filter(|_| !record.finalized) {
        value.iter().for_each(|value| tx.write(command!["HSET", keys::issued(&record.id), field, value]));
    }
    for allocation in record.body.iter().flat_map(|body| body.allocations.values()) {
        ports::charge(
            tx,
            &allocation.node.id,
            &record.project,
            &Vec::from_iter(allocation.host_ports.values().copied()),
        );
    }
}

fn keep_place_in_queue(tx: &mut Transaction, Converted { record, lease, waits_in, .. }: &Converted, listed: &Listings) {
    // A lease is left to expire, by when its holder has stopped acting on the node.
    if let Some(token) = lease {
        tx.write(command!["HSET", keys::HOLDERS, record.reference, token]);
        tx.write(command!["ZADD", keys::LEASES, listed.leased_until.unwrap_or(tx.now), record.reference]);
    }
    // Wait queues have other names now. Their waiters join them again, and those that asked first do so first.
    let due = listed.due_at.into_iter().chain(waits_in.as_ref().map(|_| record.updated_at)).min();
    due.into_iter().for_each(|at| queue::wake_at(tx, &record.reference, at));
}

/// Offers a pool member that could be claimed. Such a member has no job in format 2.
fn keep_offer(tx: &mut Transaction, record: Handle, job: Option<Handle>) {
    let Some(member) = tx[record].as_sandbox().and_then(|sandbox| sandbox.member.as_ref()) else { return };
    let warm = read!["ZSCORE", old_keys::warm(&member.template), tx[record].reference];
    let Some(since) = tx.read(warm).parse().map(Moment) else { return queue::wake(tx, record) };
    tx[record].sandbox_mut().member.iter_mut().for_each(|member| member.warm_since = Some(since));
    tx[record].job = None;
    job.into_iter().for_each(|job| retention::retire(tx, job));
}

/// Converts the resource's newest job, which may be in no index.
fn convert_job(tx: &mut Transaction, record: Handle) -> Option<Handle> {
    let job = convert(tx, &tx[record].job_ref()?)?;
    // A request that the first step broke off may have retired the job already.
    if tx[job].retired_at.is_some() && tx[record].retired_at.is_none() {
        tx[job].retired_at = None;
    }
    Some(job)
}

fn store(tx: &mut Transaction, converted: &Converted, listed: &Listings) -> Handle {
    let Record { reference, sequence, kind, .. } = &converted.record;
    let record = retention::create(tx, converted.record.clone());
    tx.write(command!["HSET", keys::record(reference), "sequence", sequence.unwrap_or_default()]);
    keep_events(tx, reference, &listed.events);
    converted.withdrawn.iter().for_each(|version| tx.write(command!["HSET", keys::WITHDRAWN, reference, version]));
    keep_texts(tx, record, converted);
    keep_ports(tx, converted);
    keep_place_in_queue(tx, converted, listed);
    let job = convert_job(tx, record);
    keep_offer(tx, record, job);
    match kind {
        Kind::Job => return record,
        Kind::Project => super::add_project(tx, &converted.record.name.as_str().into()),
        // Pool members and their volumes are in no index.
        Kind::Node => super::add_sources(tx, [old_keys::groups(reference.id())]),
        _ => {}
    }
    budget::measure(tx, record);
    record
}

/// Converts a record, unless that has been done. One that cannot be read is kept as it is, and is named as damaged.
pub fn convert(tx: &mut Transaction, reference: &Ref) -> Option<Handle> {
    let key = old_keys::record(reference);
    let (hash, listed) = tx.unchecked(|| (tx.read(read!["HGETALL", key]), Listings::of(tx, reference)));
    // The reads above came with this one, and hold for as long as it does.
    let (json, stored) = (tx.field(&key, "record"), tx.try_get(reference, Depth::Brief));
    let hash = Hash(hash.pairs().into_iter().collect());
    if hash.text("record") != json.text() {
        tx.read_again(read!["HGETALL", key]);
    }
    if !json.exists() || stored != Ok(None) {
        return stored.ok().flatten();
    }
    tx.write(command!["DEL", key]);
    let Ok(mut converted) = record::read(reference, &hash) else {
        tx.write(command!["HSET", keys::record(reference)].with(hash.0.into_iter().flat_map(<[String; 2]>::from)));
        readings::note_damaged(tx, reference);
        return None;
    };
    listed.add_to(&mut converted.record);
    converted.record.shares_name = shares_name(tx, &converted.record);
    old_keys::delete_entries(tx, &converted);
    Some(store(tx, &converted, &listed))
}
