//! Trees that are kept on a node as indexes and chunks: the file `chunks` has the chunks one after another, and
//! `contents` says what they are. Later releases must be able to read both.

use crate::content::Output;
use crate::index::{Index, damaged, to_bytes};
use crate::space;
use davit_archiver::ChunkId;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

const CHUNKS: &str = "chunks";
const CONTENTS: &str = "contents";
/// The disk's free space is looked at each time that this much more has been written.
const CHECKED_BYTES: u64 = 4 << 20;

#[derive(Serialize, Deserialize)]
struct Contents {
    /// Each tree's index, by the tree's name.
    indexes: BTreeMap<String, Vec<u8>>,
    offsets: HashMap<ChunkId, u64>,
}

pub struct Packed {
    chunks: File,
    length: u64,
    offsets: HashMap<ChunkId, u64>,
    folder: PathBuf,
}

impl Packed {
    fn on(chunks: File, folder: &Path) -> Self {
        Self { chunks, length: 0, offsets: HashMap::new(), folder: folder.into() }
    }

    /// A file with no name, which goes when the program does.
    pub fn temporary(folder: &Path) -> io::Result<Self> {
        Ok(Self::on(tempfile::tempfile_in(folder)?, folder))
    }

    /// The file is a new one, so that an archiver that an earlier try left cannot write to it.
    pub fn create(folder: &Path) -> io::Result<Self> {
        let chunks = tempfile::NamedTempFile::new_in(folder)?.persist(folder.join(CHUNKS))?;
        Ok(Self::on(chunks, folder))
    }

    pub fn open(folder: &Path, part: &str) -> io::Result<(Self, Index)> {
        let contents = std::fs::read(folder.join(CONTENTS))?;
        let whole = contents.split_first_chunk::<32>().filter(|(hash, body)| blake3::hash(body) == **hash);
        let contents = whole.and_then(|(_, body)| postcard::from_bytes(body).ok());
        let Contents { indexes, offsets } = contents.ok_or_else(|| damaged("its copy on the node has been altered"))?;
        let index = Index::parse(indexes.get(part).ok_or_else(|| damaged(format!("it has no `{part}`")))?)?;
        Ok((Self { offsets, ..Self::on(File::open(folder.join(CHUNKS))?, folder) }, index))
    }

    pub fn check_space(&self, bytes: u64) -> io::Result<()> {
        space::check(&self.chunks, bytes)
    }

    pub fn put(&mut self, id: ChunkId, bytes: &[u8]) -> io::Result<()> {
        let end = self.length + bytes.len() as u64;
        if end / CHECKED_BYTES > self.length / CHECKED_BYTES {
            self.check_space(CHECKED_BYTES)?;
        }
        self.chunks.write_all_at(bytes, self.length)?;
        self.offsets.insert(id, std::mem::replace(&mut self.length, end));
        Ok(())
    }

    pub fn has(&self, id: &ChunkId) -> bool {
        self.offsets.contains_key(id)
    }

    /// Passes on each of the index's chunks that is here, and that the output lacks.
    pub fn read(&self, index: &Index, output: &mut Output) -> io::Result<()> {
        let mut bytes = Vec::new();
        for extent in index.chunks() {
            let Some(offset) = self.offsets.get(&extent.chunk).filter(|_| output.lacks(&extent.chunk)) else {
                continue;
            };
            bytes.resize(extent.length as usize, 0);
            if self.chunks.read_exact_at(&mut bytes, *offset).is_err() || ChunkId::of(&bytes) != extent.chunk {
                return Err(damaged("its copy on the node has been altered"));
            }
            output.put(extent.chunk, &bytes)?;
        }
        Ok(())
    }

    /// Adds the indexes, and writes everything to the disk.
    pub fn keep<'a>(self, trees: impl IntoIterator<Item = (String, &'a Index)>) -> io::Result<()> {
        let mut indexes = BTreeMap::new();
        for (name, index) in trees {
            if !index.chunks().all(|extent| self.has(&extent.chunk)) {
                return Err(damaged("some of its chunks are missing"));
            }
            indexes.insert(name, to_bytes(index));
        }
        self.chunks.sync_all()?;
        let body = to_bytes(&Contents { indexes, offsets: self.offsets });
        let mut contents = tempfile::NamedTempFile::new_in(&self.folder)?;
        contents.write_all(blake3::hash(&body).as_bytes())?;
        contents.write_all(&body)?;
        contents.persist(self.folder.join(CONTENTS))?.sync_all()?;
        File::open(&self.folder)?.sync_all()
    }
}
