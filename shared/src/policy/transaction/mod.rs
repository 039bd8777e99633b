//! A transaction: what a rule has read, and what it wants written.
//!
//! A rule never waits for Redis. What it reads comes from the replies so far, or is a guess. When it is done, the store
//! sends its [`Plan`]: Redis checks each read, and makes the writes only if all were right. Otherwise Redis answers with
//! the truth, and the rule is run again. So a rule must cope with any guess, such as a record that seems to be missing,
//! but nothing that it decides from a wrong one has any effect.
//!
//! - `records`: finding, making and changing records. `stored`: a record's hash.
//! - `entries`: the indexes and counters, which follow from the records. `links`: what is fetched along with a record.
//! - `read`, `keys`: the reads and writes of other keys. `facts`: what is known, and guessed. `plan`: the result.

mod entries;
mod facts;
pub mod keys;
mod links;
mod plan;
mod read;
mod records;
mod stored;

pub use entries::indexes_of_all;
pub use facts::{Facts, Guesses, Source};
pub use plan::{Plan, Take};
pub use read::{Command, Depth, Read, Value, to_json};
pub(crate) use read::{command, read};
pub use records::{Handle, named, owned_by};
pub use stored::{Found, Unreadable};

use super::event::Note;
use super::queue::LeaseStatus;
use crate::model::record::{Project, Ref};
use crate::model::time::Moment;
use crate::model::trace::TraceParent;
use elsa::FrozenVec;
use records::Slot;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

struct Reading {
    value: Value,
    source: Source,
    is_checked: bool,
}

/// Work that rules leave for the end of the transaction, or for each other.
#[derive(Default)]
pub struct Pending {
    pub events: Vec<Note>,
    /// A holder's reason for a change of state, and a flow's results.
    pub reason: Option<String>,
    pub results: Option<String>,
    /// The records whose meters are to be looked at.
    pub meters: BTreeSet<Handle>,
    /// The routes that have changed, each with the records that have left it.
    pub routes: BTreeMap<Ref, Vec<Ref>>,
    /// The leases that this transaction has interrupted or ended.
    pub leases: BTreeMap<Ref, LeaseStatus>,
    /// The projects that keep more retired records than their share.
    pub over_history: BTreeSet<Project>,
    pub take: Option<Take>,
    /// The records to read once the writes are made.
    pub then_records: Vec<(Ref, Depth)>,
    pub then_reads: Vec<Read>,
    /// Whether the writes open a call, whose answer can then be waited for in the same round trip.
    pub opens_call: bool,
}

/// Who a transaction is for.
#[derive(Clone, Copy)]
pub enum Actor<'a> {
    Named(&'a str),
    /// The holder of the stored key with this digest.
    Key(&'a str),
}

pub struct Transaction<'a> {
    /// The time by Redis's clock, or a little before it.
    pub now: Moment,
    /// Whether the rule may plan on taking a pool member.
    pub may_take: bool,
    pub actor: Actor<'a>,
    /// The span that new jobs belong under.
    pub trace: Option<TraceParent>,
    pub pending: Pending,
    facts: &'a Facts,
    guesses: Option<&'a Guesses>,
    slots: FrozenVec<Box<Slot>>,
    handles: RefCell<BTreeMap<Ref, Handle>>,
    changed: Vec<Handle>,
    readings: RefCell<BTreeMap<Read, Reading>>,
    /// The values that this transaction's own writes give to reads.
    written: BTreeMap<Read, Value>,
    writes: Vec<Command>,
    is_unchecked: Cell<bool>,
    /// Whether the rule lacks something that only Redis can give, so that its writes are not to be sent.
    needs_reply: Cell<bool>,
    unreadable: RefCell<Option<(Ref, Unreadable)>>,
    skipped: RefCell<Vec<Ref>>,
}

impl<'a> Transaction<'a> {
    pub fn new(now: Moment, facts: &'a Facts, guesses: Option<&'a Guesses>) -> Self {
        Self {
            now,
            may_take: false,
            actor: Actor::Named("system"),
            trace: None,
            pending: Pending::default(),
            facts,
            guesses,
            slots: FrozenVec::new(),
            handles: RefCell::default(),
            changed: Vec::new(),
            readings: RefCell::default(),
            written: BTreeMap::new(),
            writes: Vec::new(),
            is_unchecked: Cell::new(false),
            needs_reply: Cell::new(false),
            unreadable: RefCell::default(),
            skipped: RefCell::default(),
        }
    }

    /// The read's value. It does not show this transaction's own writes, except those of [`Self::set_field`] and
    /// [`Self::set_expiring`].
    pub fn read(&self, read: Read) -> Value {
        if let Some(value) = self.written.get(&read) {
            return value.clone();
        }
        let mut readings = self.readings.borrow_mut();
        let reading = readings.entry(read).or_insert_with_key(|read| {
            let guess = || (self.guesses.map(|guesses| guesses.value(read)).unwrap_or_default(), Source::Guess);
            let (value, source) = self.facts.value(read).unwrap_or_else(guess);
            Reading { value, source, is_checked: false }
        });
        reading.is_checked |= !self.is_unchecked.get();
        reading.value.clone()
    }

    pub fn field(&self, hash: &str, field: &str) -> Value {
        self.read(Read::field(hash, field))
    }

    /// Whether a test holds. A test is guessed to hold, so it should be put so that it usually does.
    pub fn holds(&self, test: Read) -> bool {
        !self.read(test).exists()
    }

    /// Runs `look`, whose reads need not still be true at the commit. This is for what only guides a choice, and for
    /// what changes too often to hold still.
    pub fn unchecked<T>(&self, look: impl FnOnce() -> T) -> T {
        let was_unchecked = self.is_unchecked.replace(true);
        let seen = look();
        self.is_unchecked.set(was_unchecked);
        seen
    }

    /// Has the rule run again with a new answer to an unchecked read that has proved to be out of date.
    pub fn read_again(&self, read: Read) {
        self.read(read);
        self.needs_reply.set(true);
    }

    /// Runs `look` for one of many tenants' records. `None` if it met a record that cannot be read, which then fails
    /// nothing else.
    pub fn isolated<T>(&self, look: impl FnOnce() -> T) -> Option<T> {
        let earlier = self.unreadable.take();
        let seen = look();
        match self.unreadable.replace(earlier) {
            None => return Some(seen),
            Some((reference, Unreadable::Damaged)) => self.skipped.borrow_mut().push(reference),
            Some((_, Unreadable::Newer)) => {}
        }
        None
    }

    pub fn write(&mut self, command: Command) {
        self.writes.push(command);
    }

    /// Sets a hash's field, or with `None` deletes it.
    pub fn set_field(&mut self, hash: &str, field: &str, value: Option<String>) {
        self.written.insert(Read::field(hash, field), Value::new(value.as_deref().unwrap_or_default()));
        self.write(match value {
            Some(value) => command!["HSET", hash, field].with([value]),
            None => command!["HDEL", hash, field],
        });
    }

    /// Sets a string that expires after this many milliseconds.
    pub fn set_expiring(&mut self, key: &str, value: &str, lifetime: u64) {
        self.written.insert(read!["GET", key], Value::new(value));
        self.write(command!["SET", key, value, "PX", lifetime]);
    }

    /// The actor's name, as events have it.
    pub fn actor(&self) -> String {
        match self.actor {
            Actor::Named(name) => name.into(),
            Actor::Key(digest) => self.field(keys::KEYS, digest).as_str().into(),
        }
    }

    /// Redis's replication id, unless it is withheld. It changes when Redis restarts or a replica takes over, which is
    /// when writes can have been lost.
    pub fn replication_id(&self) -> Option<String> {
        self.read(read!["INFO", "replication", "master_replid"]).text()
    }

    /// Whether writes may have been lost since something was made under this replication id.
    pub fn is_doubtful(&self, made_under: Option<&str>) -> bool {
        made_under.is_some_and(|then| self.replication_id().is_some_and(|now| now != then))
    }
}

#[cfg(test)]
impl Transaction<'_> {
    /// Has a read give this value.
    pub fn assume(&mut self, read: Read, value: &str) {
        self.written.insert(read, Value::new(value));
    }

    pub fn commands(&self) -> &[Command] {
        &self.writes
    }

    /// The writes so far, beside those of records, each as its words with spaces between.
    pub fn writes(&self) -> Vec<String> {
        self.writes.iter().map(|command| command.0.join(" ")).collect()
    }
}
