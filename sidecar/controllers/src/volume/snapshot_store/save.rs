//! Writes a snapshot's packs and its table. A chunk that an earlier snapshot has is not written again.

use super::buffers::Buffer;
use super::objects::{Object, Objects, Put, plain_tag};
use super::table::{PACK_BYTES, Pack, PartTable, Slot, TABLE_NUMBER, Table, Writer};
use super::{PACKS, Place, SnapshotStore, Stored, TABLES};
use crate::volume::CopyError;
use davit_archiver::{Chunk, ChunkId, Tree};
use davit_shared::model::id::random_bytes;
use futures_util::future::{BoxFuture, try_join_all};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt, TryFutureExt};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

/// A snapshot shares the packs of at most this many tries, since each costs requests when it is taken and deleted.
const MOST_LENDERS: usize = 32;

/// The packs of an earlier snapshot that a new one may share.
#[derive(Default)]
pub struct Base(Table);

impl SnapshotStore {
    /// A pack that is less than half used is left out, so that its chunks are written again and it can go in the end.
    /// So is a pack that the store no longer has as it was written, so that damage does not pass to later snapshots.
    pub async fn base(&self, place: &Place) -> Result<Base, CopyError> {
        let mut table = match async { self.table(place, &self.manifest(place).await?.1.stored).await }.await {
            Err(CopyError::Corrupt(_) | CopyError::NotConfigured(_)) | Ok(None) => return Ok(Base::default()),
            table => table?.unwrap_or_default(),
        };
        table.packs.retain(|pack| 2 * pack.used_bytes() >= u64::from(pack.length));
        let mut used = BTreeMap::<usize, u64>::new();
        table.packs.iter().for_each(|pack| *used.entry(pack.writer).or_default() += pack.used_bytes());
        let mut lenders: Vec<_> = used.keys().copied().collect();
        lenders.sort_by_key(|writer| Reverse(used[writer]));
        lenders.truncate(MOST_LENDERS);
        let listed =
            try_join_all(lenders.iter().map(|writer| self.list(table.writers[*writer].place.path(PACKS)))).await?;
        let stored: HashMap<_, _> =
            listed.into_iter().flatten().map(|it| (it.location, (it.size, plain_tag(it.e_tag)))).collect();
        let is_intact = |pack: &Pack| {
            let found = stored.get(&table.writers[pack.writer].place.pack(pack.number));
            found.is_some_and(|(size, tag)| *size == pack.stored_bytes && (tag.is_none() || *tag == pack.tag))
        };
        let packs = table.packs.iter().filter(|pack| is_intact(pack)).cloned().collect();
        Ok(Base(Table { packs, ..table }))
    }
}

/// A snapshot that is being written. Its chunks come first, and then each part's index, chunk ids and tree.
pub struct Saver {
    objects: Objects,
    window: usize,
    table: Table,
    /// The position of the pack that has each chunk.
    packs_by_chunk: HashMap<ChunkId, usize>,
    used: HashSet<ChunkId>,
    /// The pack that is being filled, and its position.
    open: Option<(usize, Buffer)>,
    uploads: FuturesUnordered<BoxFuture<'static, Result<(usize, Put), CopyError>>>,
    part: (Vec<usize>, BTreeSet<usize>),
    written: u64,
}

impl Saver {
    /// `window` is how many packs may be on their way at once.
    pub fn new(store: &SnapshotStore, place: &Place, Base(mut table): Base, window: usize) -> Self {
        table.writers.insert(0, Writer { place: place.clone(), key: random_bytes() });
        table.packs.iter_mut().for_each(|pack| pack.writer += 1);
        table.parts.clear();
        let slots = table.packs.iter().enumerate().flat_map(|(at, pack)| pack.chunks.iter().map(move |it| (it.id, at)));
        let (packs_by_chunk, objects) = (slots.collect(), Objects::new(&store.objects));
        let (used, open, uploads, part) = Default::default();
        Self { objects, window, table, packs_by_chunk, used, open, uploads, part, written: 0 }
    }

    /// The chunks that need not be sent.
    pub fn known(&self) -> impl Iterator<Item = ChunkId> {
        self.table.packs.iter().flat_map(|pack| &pack.chunks).map(|slot| slot.id)
    }

    async fn await_uploads(&mut self, until_left: usize) -> Result<(), CopyError> {
        while self.uploads.len() > until_left {
            let Some((position, Put { bytes, tag })) = self.uploads.next().await.transpose()? else { break };
            self.table.packs[position].stored_bytes = bytes;
            self.table.packs[position].tag = tag;
            self.written += bytes;
        }
        Ok(())
    }

    async fn close_pack(&mut self) -> Result<(), CopyError> {
        let Some((position, buffer)) = self.open.take() else { return Ok(()) };
        self.await_uploads(self.window - 1).await?;
        self.table.packs[position].length = buffer.bytes.len() as u32;
        let upload = self.objects.write(self.table.object(&self.table.packs[position]), buffer.into());
        self.uploads.push(upload.map_ok(move |put| (position, put)).boxed());
        Ok(())
    }

    /// Answers with the position of the pack that the bytes are put in, and their offset.
    async fn append(&mut self, bytes: &[u8]) -> Result<(usize, u32), CopyError> {
        if self.open.as_ref().is_some_and(|(_, buffer)| buffer.bytes.len() + bytes.len() > PACK_BYTES) {
            self.close_pack().await?;
        }
        let (position, buffer) = self.open.get_or_insert_with(|| {
            let position = self.table.packs.len();
            let (length, stored_bytes, tag, chunks) = Default::default();
            self.table.packs.push(Pack { writer: 0, number: position as u64, length, stored_bytes, tag, chunks });
            (position, self.objects.buffer(PACK_BYTES))
        });
        buffer.bytes.extend_from_slice(bytes);
        Ok((*position, (buffer.bytes.len() - bytes.len()) as u32))
    }

    pub async fn add_chunk(&mut self, Chunk { id, bytes }: Chunk) -> Result<(), CopyError> {
        let (position, offset) = self.append(&bytes).await?;
        self.table.packs[position].chunks.push(Slot { id, offset, length: bytes.len() as u32 });
        self.packs_by_chunk.insert(id, position);
        Ok(())
    }

    /// An index has packs of its own, since a restore reads all of it first.
    pub async fn add_index(&mut self, piece: &[u8]) -> Result<(), CopyError> {
        if self.part.0.is_empty() {
            self.close_pack().await?;
        }
        let (position, _) = self.append(piece).await?;
        if self.part.0.last() != Some(&position) {
            self.part.0.push(position);
        }
        Ok(())
    }

    pub fn add_ids(&mut self, ids: Vec<ChunkId>) -> Result<(), CopyError> {
        for id in ids {
            let missing = || CopyError::Garbled("the node did not send all of the snapshot's chunks".into());
            self.part.1.insert(*self.packs_by_chunk.get(&id).ok_or_else(missing)?);
            self.used.insert(id);
        }
        Ok(())
    }

    pub fn end_part(&mut self, name: &str, tree: Tree) {
        let (index, packs) = std::mem::take(&mut self.part);
        self.table.parts.insert(name.into(), PartTable { tree, index, packs: packs.into_iter().collect() });
    }

    /// Leaves in the table only the packs and the chunks that its parts use.
    fn drop_unused(&mut self) {
        let lists = self.table.parts.values().flat_map(|part| part.index.iter().chain(&part.packs));
        let kept: Vec<usize> = lists.copied().collect::<BTreeSet<_>>().into_iter().collect();
        for position in self.table.parts.values_mut().flat_map(|part| part.index.iter_mut().chain(&mut part.packs)) {
            *position = kept.partition_point(|other| other < position);
        }
        let packs = std::mem::take(&mut self.table.packs).into_iter().enumerate();
        self.table.packs = packs.filter(|(at, _)| kept.binary_search(at).is_ok()).map(|(_, pack)| pack).collect();
        let mut writers = vec![0];
        for pack in &mut self.table.packs {
            pack.chunks.retain(|slot| self.used.contains(&slot.id));
            writers.extend((!writers.contains(&pack.writer)).then_some(pack.writer));
            pack.writer = writers.iter().take_while(|writer| **writer != pack.writer).count();
        }
        self.table.writers = writers.into_iter().map(|writer| self.table.writers[writer].clone()).collect();
    }

    /// Writes the table. It is not a snapshot until its manifest has been published.
    pub async fn finish(mut self) -> Result<(Table, Stored), CopyError> {
        self.close_pack().await?;
        self.await_uploads(0).await?;
        self.drop_unused();
        let (Writer { place, key }, bytes) =
            (&self.table.writers[0], postcard::to_stdvec(&self.table).expect("it is plain data"));
        let (object, table_bytes) = (Object { path: place.path(TABLES), key: *key, number: TABLE_NUMBER }, bytes.len());
        let written = self.written + self.objects.write(object, bytes.into()).await?.bytes;
        let stored = Stored { key: *key, chunks: 0, bytes: written, table_bytes: Some(table_bytes) };
        Ok((self.table, stored))
    }
}
