//! A transaction is planned from the facts that Redis has given it, and guesses at the rest.

use super::{Found, Read, Value};
use crate::model::record::Ref;
use std::collections::HashMap;
use std::sync::Mutex;

/// Each of the two generations of guesses takes about this much memory at most.
const GENERATION_BYTES: usize = 2 * 1024 * 1024;
const LARGEST_GUESS: usize = GENERATION_BYTES / 8;

/// Redis's answers in the course of one transaction, each with the number of its reply.
#[derive(Default)]
pub struct Facts {
    replies: u32,
    records: HashMap<Ref, (Found, u32)>,
    values: HashMap<Read, (Value, u32)>,
}

/// Where a transaction has something from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// All that one reply gives is of one instant.
    LatestReply,
    EarlierReply,
    Guess,
}

impl Facts {
    pub fn add_reply(&mut self, records: Vec<(Ref, Found)>, values: Vec<(Read, Value)>) {
        self.replies += 1;
        let reply = self.replies;
        self.records.extend(records.into_iter().map(|(reference, found)| (reference, (found, reply))));
        self.values.extend(values.into_iter().map(|(read, value)| (read, (value, reply))));
    }

    fn with_source<T: Clone>(&self, (fact, reply): &(T, u32)) -> (T, Source) {
        (fact.clone(), if *reply == self.replies { Source::LatestReply } else { Source::EarlierReply })
    }

    pub fn record(&self, reference: &Ref) -> Option<(Found, Source)> {
        self.records.get(reference).map(|fact| self.with_source(fact))
    }

    pub fn value(&self, read: &Read) -> Option<(Value, Source)> {
        self.values.get(read).map(|fact| self.with_source(fact))
    }
}

#[derive(Default)]
struct Generation {
    records: HashMap<Ref, Found>,
    /// The values by [`Read::unfollowed`].
    values: HashMap<String, Value>,
    bytes: usize,
}

/// The values that a process last saw or wrote. Redis checks each guess, so a wrong one costs a round trip and nothing else.
/// Whatever is not here is guessed to be absent.
#[derive(Default)]
pub struct Guesses(Mutex<[Generation; 2]>);

impl Guesses {
    /// Changes the younger generation, which first takes the place of the older if it is full.
    fn change(&self, bytes: usize, change: impl FnOnce(&mut Generation, &mut Generation)) {
        let mut generations = self.0.lock().expect("no holder panics");
        let [young, old] = &mut *generations;
        if young.bytes + bytes > GENERATION_BYTES {
            *old = std::mem::take(young);
        }
        young.bytes += bytes;
        change(young, old);
    }

    pub fn record(&self, reference: &Ref) -> Found {
        let generations = self.0.lock().expect("no holder panics");
        let age = generations.iter().position(|generation| generation.records.contains_key(reference));
        let found = age.map(|age| generations[age].records[reference].clone()).unwrap_or_default();
        drop(generations);
        if age == Some(1) {
            self.note_record(reference, found.clone());
        }
        found
    }

    pub fn value(&self, read: &Read) -> Value {
        let generations = self.0.lock().expect("no holder panics");
        let age = generations.iter().position(|generation| generation.values.contains_key(read.unfollowed()));
        let value = age.map(|age| generations[age].values[read.unfollowed()].clone()).unwrap_or_default();
        drop(generations);
        if age == Some(1) {
            self.note_value(read, value.clone());
        }
        value
    }

    pub fn note_record(&self, reference: &Ref, found: Found) {
        let size = match &found {
            Found::Record(stored) => Some(stored.size()).filter(|size| *size <= LARGEST_GUESS),
            Found::Missing | Found::Unreadable(..) => None,
        };
        self.change(size.unwrap_or(0), |young, old| {
            old.records.remove(reference);
            let replaced = young.records.remove(reference);
            let mut kept = size.map(|_| found);
            if let Some(Found::Record(replaced)) = replaced {
                young.bytes = young.bytes.saturating_sub(replaced.size());
                // A brief reading of the same version must not take the place of a whole one.
                if matches!(&kept, Some(Found::Record(new)) if new.version == replaced.version && new.record.body.is_none()) {
                    kept = Some(Found::Record(replaced));
                }
            }
            young.records.extend(kept.map(|found| (reference.clone(), found)));
        });
    }

    pub fn note_value(&self, read: &Read, value: Value) {
        let size =
            Some(read.0.len() + value.as_str().len() + 64).filter(|size| value.exists() && *size <= LARGEST_GUESS);
        self.change(size.unwrap_or(0), |young, old| {
            old.values.remove(read.unfollowed());
            match size {
                Some(_) => young.values.insert(read.unfollowed().into(), value),
                None => young.values.remove(read.unfollowed()),
            };
        });
    }
}
