//! Finding, making and changing the records of a transaction.

use super::stored::Stored;
use super::{Depth, Found, Read, Source, Transaction, Unreadable, keys, read};
use crate::model::id::Id;
use crate::model::record::{Body, Project, Record, Ref};
use crate::model::vocabulary::Kind;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

static NO_BODY: Body = Body { spec: None, base: None, allocations: BTreeMap::new() };

/// A record that exists, in one transaction. `tx[handle]` reads it, or changes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Handle(pub(super) usize);

pub(super) struct Slot {
    pub reference: Ref,
    pub found: Found,
    /// `None` for a record that this transaction has made up, and that Redis is not asked about.
    pub source: Option<Source>,
    pub changed: Option<Record>,
    pub is_erased: bool,
    pub has_new_status: bool,
    pub depth: Cell<Depth>,
    pub is_checked: Cell<bool>,
}

impl Slot {
    pub fn stored(&self) -> Option<&Stored> {
        match &self.found {
            Found::Record(stored) => Some(stored),
            Found::Missing | Found::Unreadable(..) => None,
        }
    }

    fn record(&self) -> Option<&Record> {
        self.changed.as_ref().or(self.stored().map(|stored| &stored.record))
    }
}

impl Index<Handle> for Transaction<'_> {
    type Output = Record;

    fn index(&self, handle: Handle) -> &Record {
        self.slots[handle.0].record().expect("a handle is given only for a record")
    }
}

impl IndexMut<Handle> for Transaction<'_> {
    fn index_mut(&mut self, handle: Handle) -> &mut Record {
        let slot = &mut self.slots.as_mut()[handle.0];
        if slot.changed.is_none() {
            slot.changed = slot.record().cloned();
            slot.is_checked.set(true);
            self.changed.push(handle);
        }
        slot.changed.as_mut().expect("a handle is given only for a record")
    }
}

/// The read that finds a record by its name.
pub fn named(project: &Project, kind: &Kind, name: &str, depth: Depth) -> Read {
    Read::field(&keys::names(project, kind), name).follow(depth, Ref::new(project, kind, "").as_str(), 1)
}

/// The read that finds the records of a kind that belong to `owner`.
pub fn owned_by(owner: &Record, kind: &Kind) -> Read {
    read!["ZRANGE", keys::owner_index(&owner.project, kind, &owner.id), 0, -1].and_records(Depth::Brief)
}

impl Transaction<'_> {
    fn add_slot(&self, reference: &Ref, found: Found, source: Option<Source>) -> Handle {
        let handle = Handle(self.slots.len());
        self.slots.push(Box::new(Slot {
            reference: reference.clone(),
            found,
            source,
            changed: None,
            is_erased: false,
            has_new_status: false,
            depth: Cell::new(Depth::Brief),
            is_checked: Cell::new(false),
        }));
        self.handles.borrow_mut().insert(reference.clone(), handle);
        handle
    }

    /// The record with this ref. It is an error only if the record cannot be read.
    pub fn try_get(&self, reference: &Ref, depth: Depth) -> Result<Option<Handle>, Unreadable> {
        let known = self.handles.borrow().get(reference).copied();
        let handle = known.unwrap_or_else(|| {
            let guess = || (self.guesses.map(|guesses| guesses.record(reference)).unwrap_or_default(), Source::Guess);
            let (found, source) = self.facts.record(reference).unwrap_or_else(guess);
            self.add_slot(reference, found, Some(source))
        });
        let slot = &self.slots[handle.0];
        slot.depth.set(slot.depth.get().max(depth));
        slot.is_checked.set(slot.is_checked.get() || !self.is_unchecked.get());
        match slot.found {
            Found::Unreadable(why, _) => Err(why),
            _ => Ok((slot.record().is_some() && !slot.is_erased).then_some(handle)),
        }
    }

    /// The record with this ref. One that cannot be read fails the transaction.
    pub fn get_at(&self, reference: &Ref, depth: Depth) -> Option<Handle> {
        self.try_get(reference, depth).unwrap_or_else(|why| {
            self.unreadable.borrow_mut().get_or_insert((reference.clone(), why));
            None
        })
    }

    pub fn get(&self, reference: &Ref) -> Option<Handle> {
        self.get_at(reference, Depth::Whole)
    }

    pub fn brief(&self, reference: &Ref) -> Option<Handle> {
        self.get_at(reference, Depth::Brief)
    }

    /// The record that `record` belongs to.
    pub fn owner(&self, record: Handle) -> Option<Handle> {
        self.brief(&self[record].owner_ref()?)
    }

    /// Finds a record by its id or its name. A hidden record cannot be found.
    pub fn find_at(&self, project: &Project, kind: &Kind, id_or_name: &str, depth: Depth) -> Option<Handle> {
        // A ref has `:` between its parts, so a target with one could name a record of another kind.
        if id_or_name.contains(':') {
            return None;
        }
        if id_or_name.contains('_') {
            return self.get_at(&Ref::new(project, kind, id_or_name), depth).filter(|found| !self[*found].hidden);
        }
        let id = self.read(named(project, kind, id_or_name, depth)).text();
        let has_name =
            |record: &Record| record.kind == *kind && record.project == *project && record.goes_by(id_or_name);
        self.listed(id.map(|id| Ref::new(project, kind, &id)), depth, has_name).pop()
    }

    pub fn find(&self, project: &Project, kind: &Kind, id_or_name: &str) -> Option<Handle> {
        self.find_at(project, kind, id_or_name, Depth::Brief)
    }

    /// The records of an index as this transaction leaves it: those of `stored` that still `belong`, and then those that
    /// have come to.
    pub fn listed(
        &self,
        stored: impl IntoIterator<Item = Ref>,
        depth: Depth,
        belongs: impl Fn(&Record) -> bool,
    ) -> Vec<Handle> {
        let mut all: Vec<_> = stored.into_iter().filter_map(|reference| self.get_at(&reference, depth)).collect();
        all.retain(|handle| belongs(&self[*handle]));
        for handle in self.changed.iter().filter(|handle| !self.slots[handle.0].is_erased) {
            if belongs(&self[*handle]) && !all.contains(handle) {
                all.push(*handle);
            }
        }
        all
    }

    /// The refs that a read lists.
    pub fn refs(&self, read: Read) -> Vec<Ref> {
        self.read(read).json().unwrap_or_default()
    }

    /// The records of a kind that belong to `owner`, oldest first. Each is listed until it is seen to be gone.
    pub fn owned(&self, owner: Handle, kind: &Kind) -> Vec<Handle> {
        let is_stored = self.slots[owner.0].source.is_some();
        let stored = if is_stored { self.refs(owned_by(&self[owner], kind)) } else { Vec::new() };
        let is_owner = |name: &crate::model::api::ResourceName| name.id == self[owner].id;
        self.listed(stored, Depth::Brief, |record| {
            record.kind == *kind && !record.hidden && !record.finalized && record.owner.as_ref().is_some_and(is_owner)
        })
    }

    /// Adds a record whose ref is new.
    pub fn insert(&mut self, record: Record) -> Handle {
        let known = self.handles.borrow().get(&record.reference).copied();
        let handle = known.unwrap_or_else(|| self.add_slot(&record.reference, Found::Missing, None));
        self.slots.as_mut()[handle.0].changed = Some(record);
        self.changed.push(handle);
        handle
    }

    /// Takes a record to be stored as it is given, without asking Redis.
    pub fn assume_stored(&mut self, record: Record) -> Handle {
        self.add_slot(&record.reference.clone(), Found::Record(Arc::new(Stored::assumed(record))), None)
    }

    /// Whether this transaction has made the record.
    pub fn is_new(&self, record: Handle) -> bool {
        self.as_stored(record).is_none()
    }

    /// The record as it was before this transaction.
    pub fn as_stored(&self, record: Handle) -> Option<&Record> {
        self.slots[record.0].stored().map(|stored| &stored.record)
    }

    pub fn erase(&mut self, record: Handle) {
        self.index_mut(record);
        self.slots.as_mut()[record.0].is_erased = true;
    }

    /// Each record that has been changed, as it was and as it is.
    pub fn changes(&self) -> impl Iterator<Item = [Option<&Record>; 2]> {
        self.changed.iter().map(|handle| {
            let slot = &self.slots[handle.0];
            [slot.stored().map(|stored| &stored.record), slot.changed.as_ref().filter(|_| !slot.is_erased)]
        })
    }

    /// How much this transaction has added to the sum of `amount` over all records.
    pub fn growth(&self, amount: impl Fn(&Record) -> u64) -> i64 {
        self.changes().map(|[before, after]| after.map_or(0, &amount) as i64 - before.map_or(0, &amount) as i64).sum()
    }

    /// The record's body. If it was read in brief, the rule is run again with all of it.
    pub fn body(&self, record: Handle) -> &Body {
        let slot = &self.slots[record.0];
        slot.depth.set(slot.depth.get().max(Depth::Whole));
        self[record].body.as_deref().unwrap_or_else(|| {
            slot.is_checked.set(true);
            self.needs_reply.set(true);
            &NO_BODY
        })
    }

    pub fn body_mut(&mut self, record: Handle) -> &mut Body {
        self.body(record);
        Arc::make_mut(self[record].body.get_or_insert_default())
    }

    /// A status is outside the record's version, so that writing one conflicts with nothing.
    pub fn set_status(&mut self, record: Handle, status: String) {
        self[record].status = Some(status);
        self.slots.as_mut()[record.0].has_new_status = true;
    }

    /// One of the large texts that are kept beside the record.
    pub fn text(&self, record: Handle, name: &str) -> Option<String> {
        self[record].texts.get(name)?;
        self.field(&keys::texts(&self[record].reference), name).text()
    }

    /// Stores a text beside the record, or with `None` deletes it.
    pub fn set_text(&mut self, record: Handle, name: &str, text: Option<String>) {
        match &text {
            Some(text) => self[record].texts.insert(name.into(), text.len() as u64),
            None if self[record].texts.contains_key(name) => self[record].texts.remove(name),
            None => return,
        };
        self.set_field(&keys::texts(&self[record].reference), name, text);
    }

    /// The record of another kind, with this id, in the same project.
    pub fn sibling(&self, record: Handle, kind: &Kind, id: &Id) -> Option<Handle> {
        self.get(&self[record].sibling(kind, id))
    }
}
