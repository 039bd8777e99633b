//! Changes of state, and their events. An event goes to its project's stream, to its resource's own list, and to the
//! webhooks that ask for it, all in the commit that made the change.

use super::kinds::schedule;
use super::transaction::{Depth, Handle, Transaction, command, keys, read, to_json};
use super::{budget, queue, retention, route, usage};
use crate::model::api::{Failure, JobName};
use crate::model::id::Id;
use crate::model::record::{Batch, Project, Record, Ref, StoredEvent};
use crate::model::vocabulary::{Kind, State};

/// About how many batches a project's stream keeps, and how many events of a resource's own list are shown.
pub const PROJECT_BATCHES: u64 = 10_000;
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
    if tx[record].kind != Kind::Job {
        tx[record].updated_at = tx.now;
    }
    push(tx, record, state.as_str(), Some(previous).filter(|previous| *previous != State::default()), None);
    usage::note(tx, record);
    schedule::follow(tx, record);
    route::touch(tx, record);
}

fn describe(tx: &Transaction, note: Note, record: Handle) -> StoredEvent {
    let (subject, resource, is_own) = (&tx[note.subject], &tx[record], note.subject == record);
    let job = if is_own { queue::job::newest(tx, record) } else { Some(note.subject) };
    let job = job.map(|job| &tx[job]).filter(|job| job.job_details().finished_at.is_none_or(|at| at == tx.now));
    let own_reason = tx.pending.reason.as_deref().or(resource.cause.as_deref()).filter(|_| is_own);
    StoredEvent {
        id: String::new(),
        actor: String::new(),
        r#type: format!("{}.{}", subject.kind, note.what),
        at: tx.now,
        resource: resource.resource_name(),
        sequence: resource.event_sequence,
        generation: resource.generation,
        labels: resource.labels.clone(),
        state: note.state,
        previous_state: note.previous_state,
        job: job.map(|job| JobName { id: job.id.clone(), action: job.job_details().action.clone() }),
        // The error leaves out the container's output, which is not for every receiver.
        error: subject.error.clone().map(|error| Failure { logs: None, ..error }),
        results: tx.pending.results.clone().filter(|_| is_own),
        reason: note.reason.or_else(|| own_reason.map(String::from)),
    }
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

fn write_batch(tx: &mut Transaction, record: Handle, events: &[StoredEvent]) {
    let (list, batch) = (keys::events_of(&tx[record].reference), Batch::of(events));
    let Some(last) = events.last() else { return };
    let texts = [to_json(&batch), to_json(last), to_json(batch.earlier())];
    budget::count_events(tx, record, last.sequence.min(RESOURCE_EVENTS) * (texts[0].len() as u64 + ADDED_BYTES));
    let mut write =
        command!["events", keys::events(&tx[record].project), PROJECT_BATCHES, list, events.len()].with(texts);
    for (event, number) in events.iter().zip(1..) {
        for receiver in receivers(tx, record, &event.r#type) {
            let json = to_json(event);
            let delivery = queue_delivery(tx, receiver, &event.r#type, json.len() as u64 + ADDED_BYTES);
            write.0.extend([delivery.to_string(), u32::to_string(&number), json]);
        }
    }
    tx.write(write);
    if tx[record].event_sequence > RESOURCE_EVENTS {
        tx.write(command!["LTRIM", list, -(RESOURCE_EVENTS as i64), -1]);
    }
}

pub fn flush(tx: &mut Transaction) {
    let mut batches: Vec<(Handle, Vec<StoredEvent>)> = Vec::new();
    for note in std::mem::take(&mut tx.pending.events) {
        let subject = note.subject;
        let Some(record) = (if tx[subject].kind == Kind::Job { tx.owner(subject) } else { Some(subject) }) else {
            continue;
        };
        tx[record].event_sequence += 1;
        let event = describe(tx, note, record);
        match batches.last_mut() {
            Some((_, batch)) if batch[0].is_batched_with(&event) => batch.push(event),
            _ => batches.push((record, vec![event])),
        }
    }
    batches.into_iter().for_each(|(record, events)| write_batch(tx, record, &events));
    tx.pending.reason = None;
    tx.pending.results = None;
}
