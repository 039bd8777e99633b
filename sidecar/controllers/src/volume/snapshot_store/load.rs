//! Reads a snapshot's indexes and chunks.

use super::objects::{Object, Objects};
use super::table::{PACK_BYTES, Pack, PartTable, TABLE_NUMBER, Table};
use super::{Manifest, Place, SnapshotStore, Stored, TABLES, timed};
use crate::volume::CopyError;
use crate::volume::link::Link;
use davit_archiver::Chunk;
use davit_runtime::VolumeOwner;
use davit_shared::model::id::Id;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryFutureExt, TryStreamExt};
use hyper::body::Bytes;

/// An index is passed on in pieces of this size, so that each fits in a message.
const PIECE_BYTES: usize = 1 << 20;

pub struct Opened<'a> {
    store: &'a SnapshotStore,
    place: Place,
    manifest: Manifest,
    /// `None` in format 1.
    table: Option<Table>,
    window: usize,
}

impl SnapshotStore {
    /// `None` if the snapshot is in format 1.
    pub(super) async fn table(&self, place: &Place, stored: &Stored) -> Result<Option<Table>, CopyError> {
        let Some(length) = stored.table_bytes else { return Ok(None) };
        let object = Object { path: place.path(TABLES), key: stored.key, number: TABLE_NUMBER };
        let bytes = Objects::new(&self.objects).read(object, "its table".into(), length).await?;
        postcard::from_bytes(&bytes).map(Some).map_err(|_| CopyError::Corrupt("its table cannot be read".into()))
    }

    pub async fn open(&self, place: &Place) -> Result<Opened<'_>, CopyError> {
        let (read, window) = timed(self.manifest(place)).await;
        let (_, manifest) = read?;
        let table = self.table(place, &manifest.stored).await?;
        Ok(Opened { store: self, place: place.clone(), manifest, table, window })
    }

    /// The manifest of a try at this snapshot that is published and whole. A manifest that was slow to arrive may have
    /// landed after the next try had erased its packs.
    pub async fn find_whole(&self, installation: &Id, snapshot: &Id) -> Result<Option<Manifest>, CopyError> {
        for place in self.published(installation, Some(snapshot)).await? {
            let read = async {
                let opened = self.open(&place).await?;
                opened.verify().await.map(|()| opened.manifest)
            };
            match read.await {
                Err(CopyError::Corrupt(_)) => {}
                read => return read.map(Some),
            }
        }
        Ok(None)
    }

    fn packs<'a>(
        &self,
        table: &'a Table,
        positions: impl Iterator<Item = usize> + Send + 'a,
        window: usize,
    ) -> BoxStream<'a, Result<(&'a Pack, Bytes), CopyError>> {
        let objects = Objects::new(&self.objects);
        let read = move |position: usize| {
            let pack = &table.packs[position];
            let what = format!("pack {} of snapshot {}", pack.number, table.writers[pack.writer].place.snapshot);
            objects.read(table.object(pack), what, PACK_BYTES).map_ok(move |bytes| (pack, bytes))
        };
        stream::iter(positions).map(read).buffered(window).boxed()
    }

    /// Reads each of a table's packs back. Opening a pack shows that it is as it was sealed.
    pub async fn verify(&self, table: &Table, window: usize) -> Result<(), CopyError> {
        self.packs(table, 0..table.packs.len(), window).try_for_each(async |_| Ok(())).await
    }
}

impl Opened<'_> {
    pub fn is_format_1(&self) -> bool {
        self.table.is_none()
    }

    /// Reads all of the snapshot back, if it is in format 2.
    async fn verify(&self) -> Result<(), CopyError> {
        let Some(table) = &self.table else { return Ok(()) };
        self.store.verify(table, self.window).await
    }

    /// Restores a snapshot in format 1 into a volume that is being filled.
    pub async fn unpack(&self, link: &Link, volume: &VolumeOwner<'_>) -> Result<(), CopyError> {
        self.store.unpack((&self.place, &self.manifest, self.window), link, volume).await
    }

    fn part(&self, name: &str) -> Result<(&Table, &PartTable), CopyError> {
        let found = self.table.as_ref().and_then(|table| Some((table, table.parts.get(name)?)));
        found.ok_or_else(|| CopyError::Corrupt(format!("it has no `{name}`")))
    }

    pub fn checksum(&self, part: &str) -> Result<String, CopyError> {
        match self.is_format_1() {
            true => Ok(self.manifest.status.contents.tree.checksum.clone()),
            false => self.part(part).map(|(_, part)| part.tree.checksum.clone()),
        }
    }

    pub fn index(&self, part: &str) -> Result<BoxStream<'_, Result<Bytes, CopyError>>, CopyError> {
        let (table, part) = self.part(part)?;
        let pieces = |(_, bytes): (&Pack, Bytes)| {
            stream::iter(bytes.chunks(PIECE_BYTES).map(|piece| Ok(bytes.slice_ref(piece))).collect::<Vec<_>>())
        };
        Ok(self.store.packs(table, part.index.iter().copied(), self.window).map_ok(pieces).try_flatten().boxed())
    }

    /// The part's chunks, and any that another part has in the same packs.
    pub fn chunks(&self, part: &str) -> Result<BoxStream<'_, Result<Chunk, CopyError>>, CopyError> {
        let (table, part) = self.part(part)?;
        let chunks = |(pack, bytes): (&Pack, Bytes)| {
            let ranges =
                pack.chunks.iter().map(|slot| (slot.id, slot.offset as usize..(slot.offset + slot.length) as usize));
            stream::iter(ranges.map(|(id, range)| Ok(Chunk { id, bytes: bytes.slice(range) })).collect::<Vec<_>>())
        };
        Ok(self.store.packs(table, part.packs.iter().copied(), self.window).map_ok(chunks).try_flatten().boxed())
    }
}
