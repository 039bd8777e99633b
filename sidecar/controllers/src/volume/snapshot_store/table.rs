//! A snapshot's *table* says which packs hold its indexes and its chunks. Its postcard encoding is part of format 2.

use super::Place;
use super::objects::{Key, Object};
use davit_archiver::{ChunkId, Tree};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// How many bytes of chunks, or of an index, go in one pack.
pub const PACK_BYTES: usize = 4 << 20;
/// No pack has this number.
pub const TABLE_NUMBER: u64 = u64::MAX;

#[derive(Default, Serialize, Deserialize)]
pub struct Table {
    /// The tries that wrote the packs. The first is the snapshot's own.
    pub writers: Vec<Writer>,
    pub packs: Vec<Pack>,
    pub parts: BTreeMap<String, PartTable>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Writer {
    pub place: Place,
    pub key: Key,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Pack {
    /// A position in `writers`.
    pub writer: usize,
    pub number: u64,
    /// The pack's length once it is opened.
    pub length: u32,
    /// The pack's size and ETag in the store, by which a later snapshot sees that it is still as it was written.
    pub stored_bytes: u64,
    pub tag: Option<String>,
    /// The pack's chunks that the snapshot uses.
    pub chunks: Vec<Slot>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Slot {
    pub id: ChunkId,
    pub offset: u32,
    pub length: u32,
}

#[derive(Default, Serialize, Deserialize)]
pub struct PartTable {
    pub tree: Tree,
    /// The positions of the packs that are the part's index, in order.
    pub index: Vec<usize>,
    /// The positions of the packs that have the part's chunks.
    pub packs: Vec<usize>,
}

impl Pack {
    pub fn used_bytes(&self) -> u64 {
        self.chunks.iter().map(|slot| u64::from(slot.length)).sum()
    }
}

impl Table {
    pub fn object(&self, pack: &Pack) -> Object {
        let Writer { place, key } = &self.writers[pack.writer];
        Object { path: place.pack(pack.number), key: *key, number: pack.number }
    }

    /// The numbers of the packs that the snapshot has from each of the other tries.
    pub fn borrowed(&self) -> Vec<(&Place, Vec<u64>)> {
        let numbers =
            |writer| self.packs.iter().filter(|it| it.writer == writer).map(|it| it.number).collect::<Vec<_>>();
        let all = self.writers.iter().enumerate().skip(1).map(|(position, writer)| (&writer.place, numbers(position)));
        all.filter(|(_, numbers)| !numbers.is_empty()).collect()
    }
}
