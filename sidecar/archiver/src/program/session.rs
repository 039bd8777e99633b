//! Carries out a sidecar's requests, one after another.

use crate::content::Output;
use crate::index::{Index, damaged, to_bytes};
use crate::mark;
use crate::packed::Packed;
use crate::pipe::reply;
use crate::restore::Restore;
use crate::scan::{Cache, Purpose, scan};
use crate::tree::Tree;
use bytes::Bytes;
use davit_archiver::{Chunk, ChunkId, IDS_AT_ONCE, Location, Pass, Precedence, Reply, Request, Sink, Written};
use std::collections::HashSet;
use std::io;
use std::path::Path;

const INDEX_PIECE_BYTES: usize = 256 << 10;

/// A tree that is open for reading.
struct Source {
    files: Files,
    index: Index,
}

enum Files {
    Tree(Box<Tree>, Cache),
    Packed(Packed),
}

enum Target {
    Tree(Box<Restore>),
    Packed { packed: Packed, part: String, index: Index, wanted: HashSet<ChunkId> },
}

#[derive(Default)]
pub struct Session {
    sources: Vec<Source>,
    /// The chunks that the sidecar has, or that are in the spool.
    known: HashSet<ChunkId>,
    spool: Option<Packed>,
    has_read_ahead: bool,
    /// The pieces of the index that is to be written.
    index: Vec<u8>,
    target: Option<Target>,
}

fn out_of_turn() -> io::Error {
    io::Error::other("a request came out of turn")
}

fn send_chunk(id: ChunkId, bytes: &[u8]) -> io::Result<()> {
    reply(&Reply::Chunk(Chunk { id, bytes: Bytes::copy_from_slice(bytes) }))
}

impl Source {
    fn open(location: &Location) -> io::Result<Self> {
        if let Location::Packed { folder, part } = location {
            return Packed::open(Path::new(folder), part).map(|(it, index)| Self { files: Files::Packed(it), index });
        }
        let tree = Tree::open(location)?;
        let cache = Cache::load(&tree);
        Ok(Self { files: Files::Tree(tree.into(), cache), index: Index::default() })
    }

    fn scan(&mut self, pass: Pass, purpose: Purpose, output: &mut Output) -> io::Result<()> {
        match &mut self.files {
            Files::Packed(packed) => packed.read(&self.index, output),
            Files::Tree(tree, cache) => scan(tree, cache, pass, purpose, output).map(|index| self.index = index),
        }
    }
}

impl Target {
    fn begin(location: &Location, index: Index, precedence: Precedence) -> io::Result<Self> {
        let Location::Packed { folder, part } = location else {
            return Ok(Self::Tree(Restore::begin(Tree::open(location)?, index, precedence)?.into()));
        };
        let packed = Packed::create(Path::new(folder))?;
        packed.check_space(index.chunks().map(|extent| u64::from(extent.length)).sum())?;
        let wanted = index.chunks().map(|extent| extent.chunk).collect();
        Ok(Self::Packed { packed, part: part.clone(), index, wanted })
    }

    fn put(&mut self, id: ChunkId, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Tree(restore) => restore.put(id, bytes),
            Self::Packed { packed, wanted, .. } => wanted.take(&id).map_or(Ok(()), |id| packed.put(id, bytes)),
        }
    }

    fn finish(self) -> io::Result<Written> {
        match self {
            Self::Tree(restore) => restore.finish(),
            Self::Packed { packed, part, index, .. } => {
                packed.keep([(part, &index)]).map(|()| Written { tree: index.tree(), ..Written::default() })
            }
        }
    }
}

impl Session {
    pub fn is_open(&self) -> bool {
        !self.sources.is_empty() || !self.index.is_empty() || self.target.is_some()
    }

    fn scan(&mut self, pass: Pass, sink: Sink) -> io::Result<()> {
        self.has_read_ahead |= pass == Pass::Ahead;
        for source in &mut self.sources {
            if let (Sink::Spool, None, Files::Tree(tree, _)) = (sink, &self.spool, &source.files) {
                self.spool = Some(Packed::temporary(&tree.disk)?);
            }
            let mut put = |id, bytes: &[u8]| match sink {
                Sink::Spool => self.spool.as_mut().ok_or_else(out_of_turn)?.put(id, bytes),
                Sink::Sidecar | Sink::Nowhere => send_chunk(id, bytes),
            };
            source.scan(
                pass,
                Purpose::Any,
                &mut Output((sink != Sink::Nowhere).then_some((&mut self.known, &mut put))),
            )?;
        }
        Ok(())
    }

    fn send_index(&self, position: usize) -> io::Result<Reply> {
        let index = &self.sources.get(position).ok_or_else(out_of_turn)?.index;
        let bytes = Bytes::from(to_bytes(index));
        bytes.chunks(INDEX_PIECE_BYTES).try_for_each(|piece| reply(&Reply::Index(bytes.slice_ref(piece))))?;
        let ids: Vec<_> = index.chunks().map(|extent| extent.chunk).collect();
        ids.chunks(IDS_AT_ONCE).try_for_each(|ids| reply(&Reply::Ids(ids.into())))?;
        Ok(Reply::Tree(index.tree()))
    }

    /// With a spool, the chunks come from there, since the files may have changed. Otherwise they are read again.
    fn send_chunks(&mut self) -> io::Result<()> {
        let Some(spool) = &self.spool else { return self.scan(Pass::Final, Sink::Sidecar) };
        let (mut sent, mut put) = (HashSet::new(), send_chunk);
        let mut output = Output(Some((&mut sent, &mut put)));
        self.sources.iter().try_for_each(|source| spool.read(&source.index, &mut output))
    }

    fn copy(&mut self, target: &Location, precedence: Precedence) -> io::Result<Written> {
        let source = self.sources.first_mut().ok_or_else(out_of_turn)?;
        let has_same_image = matches!(
            (&source.files, target),
            (Files::Tree(tree, _), Location::Root { image, .. }) if tree.image.as_ref() == Some(image)
        );
        let (listing, reading) = match has_same_image {
            true => (Purpose::LocalCopy, Purpose::LocalCopy),
            false => (Purpose::Any, Purpose::SameImage),
        };
        source.scan(Pass::Final, listing, &mut Output(None))?;
        let mut target = Target::begin(target, source.index.clone(), precedence)?;
        let mut put = |id, bytes: &[u8]| target.put(id, bytes);
        source.scan(Pass::Final, reading, &mut Output(Some((&mut HashSet::new(), &mut put))))?;
        target.finish()
    }

    fn close(&mut self) {
        let Self { sources, has_read_ahead, .. } = std::mem::take(self);
        for Source { files, .. } in sources.into_iter().filter(|_| has_read_ahead) {
            // The volume or the container may be gone by now. Without its cache, the next scan only reads more.
            if let Files::Tree(tree, cache) = files {
                _ = cache.save(&tree);
            }
        }
    }

    pub fn answer(&mut self, request: Request) -> io::Result<()> {
        let done = |()| Reply::Done;
        let answer = match request {
            Request::Open { trees, spool } => {
                self.close();
                self.sources = trees.iter().map(Source::open).collect::<Result<_, _>>()?;
                if let Some(Location::Packed { folder, .. }) = spool {
                    self.spool = Some(Packed::create(Path::new(&folder))?);
                }
                Ok(Reply::Done)
            }
            Request::Scan(pass, sink) => self.scan(pass, sink).map(done),
            Request::SendIndex(position) => self.send_index(position),
            Request::SendChunks => self.send_chunks().map(done),
            Request::KeepSpool(names) => {
                let trees = names.into_iter().zip(self.sources.iter().map(|source| &source.index));
                self.spool.take().ok_or_else(out_of_turn)?.keep(trees).map(done)
            }
            Request::Prepare { target, precedence } => {
                let index = Index::parse(&std::mem::take(&mut self.index))?;
                Target::begin(&target, index, precedence).map(|target| self.target = Some(target)).map(done)
            }
            Request::Finish => self.target.take().ok_or_else(out_of_turn)?.finish().map(Reply::Written),
            Request::Copy { target, precedence } => self.copy(&target, precedence).map(Reply::Written),
            Request::Mark(volume, origin) => mark::write(&Tree::open(&volume)?, origin.as_deref()).map(done),
            Request::ReadMark(volume) => mark::read(&Tree::open(&volume)?).map(Reply::Mark),
            unanswered => return self.take(unanswered),
        };
        reply(&answer?)
    }

    /// Carries out a request that has no reply.
    fn take(&mut self, request: Request) -> io::Result<()> {
        match request {
            Request::Known(ids) => self.known.extend(ids),
            Request::Index(piece) => self.index.extend(piece),
            Request::Chunk(Chunk { id, bytes }) if ChunkId::of(&bytes) != id => {
                return Err(damaged("a chunk does not match its hash"));
            }
            Request::Chunk(Chunk { id, bytes }) => self.target.as_mut().ok_or_else(out_of_turn)?.put(id, &bytes)?,
            _ => self.close(),
        }
        Ok(())
    }
}
