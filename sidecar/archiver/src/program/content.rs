//! Cuts files into chunks, and remembers them so that a file that has not changed is not read again.

use crate::attributes::changed;
use crate::folder::Node;
use crate::index::{Extent, Kind, Time, to_bytes};
use davit_archiver::{ChunkId, Pass};
use fastcdc::v2020::FastCDC;
use rustix::fs::{SeekFrom, fstat, seek};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::time::{Duration, SystemTime};

const SMALLEST_CHUNK: usize = 16 << 10;
const USUAL_CHUNK: usize = 64 << 10;
const LARGEST_CHUNK: usize = 256 << 10;
const READ_BYTES: u64 = 4 << 20;
/// A file's times come from a clock that ticks a few hundred times a second, or on some filesystems once.
const TICK: Duration = Duration::from_millis(50);

/// Where `bytes` are cut. Each cut depends only on the bytes just before it, so an insertion moves no later cut.
fn cuts(bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
    FastCDC::new(bytes, SMALLEST_CHUNK, USUAL_CHUNK, LARGEST_CHUNK)
        .map(|chunk| chunk.offset..chunk.offset + chunk.length)
}

type Put<'a> = &'a mut dyn FnMut(ChunkId, &[u8]) -> io::Result<()>;

/// Takes each chunk that is not known, which is known from then on.
pub struct Output<'a>(pub Option<(&'a mut HashSet<ChunkId>, Put<'a>)>);

impl Output<'_> {
    pub fn lacks(&self, id: &ChunkId) -> bool {
        self.0.as_ref().is_some_and(|(known, _)| !known.contains(id))
    }

    pub fn put(&mut self, id: ChunkId, bytes: &[u8]) -> io::Result<()> {
        let Some((known, put)) = &mut self.0 else { return Ok(()) };
        if known.insert(id) { put(id, bytes) } else { Ok(()) }
    }
}

/// The next run of the file that is not a hole. The seek also waits for any write that is under way.
fn next_data(file: &File, from: u64) -> io::Result<Option<Range<u64>>> {
    match seek(file, SeekFrom::Data(from)).and_then(|start| Ok(start..seek(file, SeekFrom::Hole(start))?)) {
        Err(Errno::NXIO) => Ok(None),
        run => Ok(Some(run?)),
    }
}

fn read_run(file: &File, run: Range<u64>, extents: &mut Vec<Extent>, output: &mut Output) -> io::Result<()> {
    seek(file, SeekFrom::Start(run.start))?;
    let (mut reader, mut offset) = (file.take(run.end - run.start), run.start);
    let mut buffer = Vec::with_capacity(reader.limit().min(READ_BYTES) as usize);
    loop {
        let wanted = READ_BYTES - buffer.len() as u64;
        let is_last = ((&mut reader).take(wanted).read_to_end(&mut buffer)? as u64) < wanted;
        let mut used = 0;
        for cut in cuts(&buffer).take_while(|cut| is_last || cut.end < buffer.len()) {
            let (bytes, length) = (&buffer[cut.clone()], cut.len() as u32);
            let chunk = ChunkId::of(bytes);
            output.put(chunk, bytes)?;
            extents.push(Extent { offset, length, chunk });
            (offset, used) = (offset + u64::from(length), cut.end);
        }
        buffer.drain(..used);
        if is_last {
            return Ok(());
        }
    }
}

/// Reads the first `length` bytes of a file.
pub fn read(file: &File, length: u64, output: &mut Output) -> io::Result<Vec<Extent>> {
    let (mut extents, mut from) = (Vec::new(), 0);
    while let Some(run) = next_data(file, from)?.filter(|run| run.start < length && !run.is_empty()) {
        from = run.end;
        read_run(file, run.start..run.end.min(length), &mut extents, output)?;
    }
    Ok(extents)
}

/// Reads the chunks that the output lacks. Returns false if one of them is no longer there.
fn read_again(file: &File, extents: &[Extent], output: &mut Output) -> io::Result<bool> {
    for Extent { offset, length, chunk } in extents {
        if output.lacks(chunk) {
            let mut bytes = vec![0; *length as usize];
            if file.read_exact_at(&mut bytes, *offset).is_err() || ChunkId::of(&bytes) != *chunk {
                return Ok(false);
            }
            output.put(*chunk, &bytes)?;
        }
    }
    Ok(true)
}

/// A file's runs of data, in pieces that are named by where they lie.
fn pieces(node: &Node, file: &File) -> io::Result<Vec<Extent>> {
    let (length, mut extents, mut from) = (node.stat.st_size as u64, Vec::new(), 0);
    while let Some(run) = next_data(file, from)?.filter(|run| run.start < length && !run.is_empty()) {
        from = run.end.min(length);
        extents.extend((run.start..from).step_by(LARGEST_CHUNK).map(|offset| Extent {
            offset,
            length: (from - offset).min(LARGEST_CHUNK as u64) as u32,
            chunk: ChunkId::of(&to_bytes(&(node.inode(), changed(&node.stat), offset))),
        }));
    }
    Ok(extents)
}

/// The files' pieces, for a copy within the node. Nothing is hashed, and a file is read only if the output takes its
/// pieces. A file that changes gets other names, and so the copy fails.
///
/// Each file is cut only once, since space that was allocated and never written counts as data only while it is cached.
#[derive(Default)]
pub struct Pieces(HashMap<((u64, u64), Time), Vec<Extent>>);

impl Pieces {
    pub fn content(&mut self, node: &Node, output: &mut Output) -> io::Result<Option<Kind>> {
        let Some(file) = node.open_file()? else { return Ok(None) };
        let extents = match self.0.entry((node.inode(), changed(&node.stat))) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(pieces(node, &file)?),
        };
        let mut bytes = Vec::new();
        for Extent { offset, length, chunk } in &*extents {
            if output.lacks(chunk) {
                bytes.resize(*length as usize, 0);
                file.read_exact_at(&mut bytes, *offset)?;
                output.put(*chunk, &bytes)?;
            }
        }
        Ok(Some(Kind::File { length: node.stat.st_size as u64, extents: extents.clone() }))
    }
}

/// What a file held while it had this change time.
#[derive(Serialize, Deserialize)]
struct Stamp {
    changed: Time,
    length: u64,
    extents: Vec<Extent>,
    /// Whether any later write must give the file another change time.
    is_settled: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Stamps {
    by_inode: HashMap<(u64, u64), Stamp>,
    #[serde(skip)]
    seen: HashSet<(u64, u64)>,
    /// During a pass that reads ahead: a file that last changed before this time is settled.
    #[serde(skip)]
    settled_before: Option<Time>,
}

impl Stamps {
    /// Before a pass that reads ahead, `flush` must write the files' dirty pages out. A write through a mapping changes
    /// a file's time only if its page was clean.
    pub fn begin(&mut self, pass: Pass, flush: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        self.seen.clear();
        self.settled_before = None;
        if pass == Pass::Ahead {
            let since = (SystemTime::now() - TICK).duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
            self.settled_before = Some(Time { seconds: since.as_secs() as i64, nanoseconds: since.subsec_nanos() });
            flush()?;
        }
        Ok(())
    }

    /// Leaves only what a later session can rely on.
    pub fn prune(&mut self) {
        self.by_inode.retain(|inode, stamp| stamp.is_settled && self.seen.contains(inode));
    }

    /// A regular file's content. `None` if the file has gone, or is left to the final pass.
    pub fn content(&mut self, node: &Node, output: &mut Output) -> io::Result<Option<Kind>> {
        let (inode, length) = (node.inode(), node.stat.st_size as u64);
        self.seen.insert(inode);
        let stamp = self.by_inode.get(&inode).filter(|it| it.changed == changed(&node.stat) && it.length == length);
        if let Some(Stamp { extents, .. }) = stamp {
            let is_whole = extents.iter().all(|extent| !output.lacks(&extent.chunk))
                || node.open_file()?.map(|file| read_again(&file, extents, output)).transpose()? == Some(true);
            if is_whole {
                return Ok(Some(Kind::File { length, extents: extents.clone() }));
            }
        }
        let Some(file) = node.open_file()? else { return Ok(None) };
        let stat = fstat(&file)?;
        let (changed, length) = (changed(&stat), stat.st_size as u64);
        let latest = Time { seconds: changed.seconds + i64::from(changed.nanoseconds == 0), ..changed };
        if self.settled_before.is_some_and(|before| latest >= before) {
            return Ok(None);
        }
        let (extents, is_settled) = (read(&file, length, output)?, self.settled_before.is_some());
        self.by_inode
            .insert((stat.st_dev, stat.st_ino), Stamp { changed, length, extents: extents.clone(), is_settled });
        Ok(Some(Kind::File { length, extents }))
    }
}
