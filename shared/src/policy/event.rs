//! Changes of state, and their events. An event goes to its project's stream, to its resource's own list, and to the
//! webhooks that ask for it, all in the commit that made the change.

use super::kinds::schedule;
use super::transaction::{Depth, Handle, Transaction, command, keys, read, to_json};
use super::{budget, queue, retention, route, usage};
use crate::model::api::{Failure, JobName, ResourceName};
use crate::model::id::Id;
use crate::model::record::{Project, Record, Ref};
use crate::model::time::Moment;
use crate::model::vocabulary::{Kind, State};
use serde::Serialize;
use std::collections::BTreeMap;

/// About how many events a project's stream keeps, and how many a resource's own list does.
pub const PROJECT_EVENTS: u64 = 10_000;
pub const RESOURCE_EVENTS: u64 = 100;
/// The bytes of an event's id and actor, which Redis adds.
const ADDED_BYTES: u64 = 64;

/// An event that is written when the transaction concludes, by which time its record has its error and its job.
pub struct Note {
    subject: Handle,
    what: String,
    state: State,
    previous_state: Option<State>,
    reason: Option<String>,
}

#[derive(Serialize)]
struct Event<'a> {
    r#type: &'a str,
    at: Moment,
    resource: ResourceName,
    sequence: u64,
    generation: u64,
    labels: &'a BTreeMap<String, String>,
    state: &'a State,
    #[serde(skip_serializing_if = "Option::is_none")]
    previous_state: Option<&'a State>,
    #[serde(skip_serializing_if = "Option::is_none")]
    job: Option<JobName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Failure>,
    #[serde(skip_serializing_if = "Option::is_none")]
    results: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'a str>,
}

fn push(tx: &mut Transaction, subject: Handle, what: &str, previous_state: Option<State>, reason: Option<String>) {
    let record = &tx[subject];
    let is_silent = match record.kind {
        Kind::Task | Kind::Delivery | Kind::Replica => true,
        Kind::Job => record.job_details().is_silent,
        _ => false,
    };
    if !is_silent && !record.hidden {
        let state = record.state.clone();
        tx.pending.events.push(Note { subject, what: what.into(), state, previous_state, reason });
    }
}

/// Notes an event that is not a change of state.
pub fn note(tx: &mut Transaction, subject: Handle, what: &str, reason: Option<String>) {
    push(tx, subject, what, None, reason);
}

pub fn set_state(tx: &mut Transaction, record: Handle, state: State) {
    if tx[record].state == state {
        return;
    }
    let previous = std::mem::replace(&mut tx[record].state, state.clone());
    tx[record].updated_at = tx.now;
    push(tx, record, state.as_str(), Some(previous).filter(|previous| *previous != State::default()), None);
    usage::note(tx, record);
    schedule::follow(tx, record);
    route::touch(tx, record);
}

fn describe(tx: &Transaction, note: &Note, record: Handle, r#type: &str) -> String {
    let (subject, resource, is_own) = (&tx[note.subject], &tx[record], note.subject == record);
    let job = if is_own { queue::job::newest(tx, record) } else { Some(note.subject) };
    let job = job.map(|job| &tx[job]).filter(|job| job.job_details().finished_at.is_none_or(|at| at == tx.now));
    let own_reason = tx.pending.reason.as_deref().or(resource.cause.as_deref()).filter(|_| is_own);
    to_json(&Event {
        r#type,
        at: tx.now,
        resource: resource.resource_name(),
        sequence: resource.event_sequence,
        generation: resource.generation,
        labels: &resource.labels,
        state: &note.state,
        previous_state: note.previous_state.as_ref(),
        job: job.map(|job| JobName { id: job.id.clone(), action: job.job_details().action.clone() }),
        // The error leaves out the container's output, which is not for every receiver.
        error: subject.error.clone().map(|error| Failure { logs: None, ..error }),
        results: tx.pending.results.as_deref().filter(|_| is_own),
        reason: note.reason.as_deref().or(own_reason),
    })
}

fn webhooks(tx: &Transaction, project: &Project) -> Vec<Handle> {
    let stored = tx.refs(read!["SMEMBERS", keys::webhooks(project)].and_records(Depth::Brief));
    tx.listed(stored, Depth::Brief, |record| {
        let hears = || record.project == *project || project.is_system() && record.webhook().hears_system;
        record.kind == Kind::Webhook && !record.is_deleted() && hears()
    })
}

/// The records whose subscriptions ask for an event of `record`.
fn receivers(tx: &Transaction, record: Handle, r#type: &str) -> Vec<Handle> {
    if matches!(r#type, "job.queued" | "job.running") {
        return Vec::new();
    }
    let others = webhooks(tx, &tx[record].project).into_iter().filter(|webhook| *webhook != record);
    let wants = |receiver: &Handle| {
        tx[*receiver].subscription.as_ref().is_some_and(|filter| filter.matches(r#type, &tx[record].labels))
    };
    (tx[record].kind != Kind::Webhook).then_some(record).into_iter().chain(others).filter(wants).collect()
}

/// Redis gives the delivery the event as its spec, once the event has an id.
fn queue_delivery(tx: &mut Transaction, receiver: Handle, r#type: &str, bytes: u64) -> Ref {
    let reference = tx[receiver].sibling(&Kind::Delivery, &Id::random(Kind::Delivery.id_prefix()));
    let mut delivery = Record {
        owner: Some(tx[receiver].resource_name()),
        generation: 1,
        state: State::Pending,
        ..Record::new(reference.clone(), r#type, tx.now)
    };
    delivery.delivery_mut().tried_since = tx.now;
    let delivery = retention::create(tx, delivery);
    budget::add(tx, delivery, bytes);
    queue::wake(tx, delivery);
    reference
}

pub fn flush(tx: &mut Transaction) {
    for note in std::mem::take(&mut tx.pending.events) {
        let subject = note.subject;
        let Some(record) = (if tx[subject].kind == Kind::Job { tx.owner(subject) } else { Some(subject) }) else {
            continue;
        };
        tx[record].event_sequence += 1;
        let r#type = format!("{}.{}", tx[subject].kind, note.what);
        let json = describe(tx, &note, record, &r#type);
        let (bytes, count) = (json.len() as u64 + ADDED_BYTES, tx[record].event_sequence);
        budget::count_events(tx, record, count.min(RESOURCE_EVENTS) * bytes);
        let deliveries: Vec<_> =
            receivers(tx, record, &r#type).into_iter().map(|to| queue_delivery(tx, to, &r#type, bytes)).collect();
        let list = keys::events_of(&tx[record].reference);
        let event = command!["event", keys::events(&tx[record].project), PROJECT_EVENTS, list].with([json]);
        tx.write(event.with(deliveries.iter().map(Ref::to_string)));
        if count > RESOURCE_EVENTS {
            tx.write(command!["LTRIM", list, -(RESOURCE_EVENTS as i64), -1]);
        }
    }
    tx.pending.reason = None;
    tx.pending.results = None;
}
