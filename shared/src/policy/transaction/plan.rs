//! A transaction's plan: the checks for Redis to make, and the writes.

use super::entries::Entries;
use super::stored::Stored;
use super::{Command, Depth, Found, Guesses, Read, Source, Transaction, Unreadable, Value, command, keys};
use crate::model::id::random_bytes;
use crate::model::record::{Project, Record, Ref};
use data_encoding::BASE64URL_NOPAD;
use std::collections::BTreeSet;
use std::sync::Arc;

/// Asks for a pool member, which Redis chooses at the commit. The transaction has a stand-in for each word of the
/// member's offer, and Redis puts the real words in their place.
#[derive(Clone, Debug)]
pub struct Take {
    /// The sorted set of offers.
    pub set: String,
    pub words: usize,
    /// The requirements that the member's node must meet, as JSON.
    pub requirements: String,
    /// The start of each stand-in. It is random, so that no user's text has it.
    pub stand_in: String,
}

impl Take {
    /// The stand-in for the offer's word at this place, counted from 0.
    pub fn word(&self, place: usize) -> String {
        format!("{}{:02}", self.stand_in, place + 1)
    }
}

pub struct Check<What, Expected> {
    pub what: What,
    pub expected: Expected,
    pub source: Source,
}

pub struct Plan {
    /// The version that each record must have.
    pub records: Vec<Check<(Ref, Depth), Found>>,
    pub reads: Vec<Check<Read, Value>>,
    /// Empty if the rule changed nothing, or lacks something to decide by.
    pub writes: Vec<Command>,
    pub then_records: Vec<(Ref, Depth)>,
    pub then_reads: Vec<Read>,
    pub opens_call: bool,
    pub take: Option<Take>,
    /// Whether all that the rule read is known to have been true at one instant.
    pub is_confirmed: bool,
    pub unreadable: Option<(Ref, Unreadable)>,
    /// The damaged records that were passed over.
    pub skipped: Vec<Ref>,
    pub over_history: BTreeSet<Project>,
    written_records: Vec<(Ref, Found)>,
    written_values: Vec<(Read, Value)>,
}

impl Transaction<'_> {
    /// With `is_wanted` false, as after a refusal, the plan has no writes.
    pub fn into_plan(mut self, is_wanted: bool) -> Plan {
        let unreadable = self.unreadable.take();
        let has_writes = is_wanted && unreadable.is_none() && !self.needs_reply.get();
        let (writes, written_records) = if has_writes { self.record_writes() } else { Default::default() };
        if writes.is_empty() {
            // With nothing to write, what was to be read afterwards is read now.
            let (records, reads) = (self.pending.then_records.split_off(0), self.pending.then_reads.split_off(0));
            records.iter().for_each(|(reference, depth)| _ = self.try_get(reference, *depth));
            reads.into_iter().for_each(|read| _ = self.read(read));
        }
        let is_sent = |source, is_checked| is_checked || source == Source::Guess;
        let slots = self.slots.into_vec().into_iter();
        let records: Vec<_> = (slots.filter_map(|slot| Some((slot.source?, slot))))
            .filter(|(source, slot)| is_sent(*source, slot.is_checked.get()))
            .map(|(source, slot)| Check { what: (slot.reference, slot.depth.get()), expected: slot.found, source })
            .collect();
        let reads: Vec<_> = (self.readings.into_inner().into_iter())
            .filter(|(_, reading)| is_sent(reading.source, reading.is_checked))
            .map(|(what, reading)| Check { what, expected: reading.value, source: reading.source })
            .collect();
        let mut sources = records.iter().map(|check| check.source).chain(reads.iter().map(|check| check.source));
        Plan {
            is_confirmed: !self.needs_reply.get() && sources.all(|source| source == Source::LatestReply),
            records,
            reads,
            take: self.pending.take.filter(|_| !writes.is_empty()),
            opens_call: self.pending.opens_call && !writes.is_empty(),
            writes,
            then_records: self.pending.then_records,
            then_reads: self.pending.then_reads,
            unreadable,
            skipped: self.skipped.into_inner(),
            over_history: self.pending.over_history,
            written_records,
            written_values: self.written.into_iter().collect(),
        }
    }

    /// Notes each name that is taken or freed, since the next request is likely to be for it.
    fn note_names(&mut self) {
        let is_named = |record: &&Record| record.goes_by(&record.name);
        let read = |record: &Record| Read::field(&keys::names(&record.project, &record.kind), &record.name);
        let (mut freed, mut taken) = (Vec::new(), Vec::new());
        for change in self.changes() {
            match change.map(|record| record.filter(is_named)) {
                [Some(old), None] => freed.push((read(old), Value::default())),
                [None, Some(new)] => taken.push((read(new), Value::new(new.id.as_str()))),
                _ => {}
            }
        }
        self.written.extend(freed.into_iter().chain(taken));
    }

    /// All the writes, in order: the records, their entries in the indexes, the rules' own writes, and the routes.
    fn record_writes(&mut self) -> (Vec<Command>, Vec<(Ref, Found)>) {
        let (mut before, mut after) = (Entries::default(), Entries::default());
        for [old, new] in self.changes() {
            old.into_iter().for_each(|record| before.add(record));
            new.into_iter().for_each(|record| after.add(record));
        }
        self.note_names();
        let version =
            if self.changed.is_empty() { String::new() } else { BASE64URL_NOPAD.encode(&random_bytes::<9>()) };
        let (mut writes, mut written) = (Vec::new(), Vec::new());
        for handle in &self.changed {
            let slot = &mut self.slots.as_mut()[handle.0];
            let Some(record) = slot.changed.take() else { continue };
            let mut found = Found::Missing;
            if slot.is_erased {
                let names =
                    [keys::record(&slot.reference), keys::texts(&slot.reference), keys::events_of(&slot.reference)];
                writes.extend(names.map(|key| command!["DEL", key]));
            } else {
                let stored = Stored::write(slot, record, &version, &mut writes);
                // Only Redis knows a new record's sequence, so such a record cannot be guessed.
                if stored.record.sequence.is_some() {
                    found = Found::Record(Arc::new(stored));
                }
            }
            written.push((slot.reference.clone(), found));
        }
        before.change_to(after, &mut writes);
        writes.append(&mut self.writes);
        for (route, withdrawn) in std::mem::take(&mut self.pending.routes) {
            writes.push(command!["route", route].with(withdrawn.iter().map(Ref::to_string)));
        }
        (writes, written)
    }
}

impl Plan {
    /// Notes what the plan has written, for later transactions to guess.
    pub fn note_committed(&mut self, guesses: &Guesses) {
        self.written_records.drain(..).for_each(|(reference, found)| guesses.note_record(&reference, found));
        self.written_values.drain(..).for_each(|(read, value)| guesses.note_value(&read, value));
    }
}
