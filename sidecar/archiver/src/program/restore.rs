//! Writes an index's tree into a volume, or into the upper layer of a container that has never run.
//!
//! All names are made first, then the chunks are written as they come, and the attributes are set last.

use crate::folder::{Folder, display, names_of, open_folder};
use crate::index::{Entry, Index, Kind, damaged};
use crate::tree::Tree;
use crate::{attributes, fingerprint, space};
use davit_archiver::{ChunkId, Precedence, Written};
use rustix::fs::{self, AtFlags, FileType, FlockOperation, Mode, OFlags};
use rustix::io::Errno;
use std::collections::HashMap;
use std::ffi::{CStr, CString, OsStr};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

const CONFLICTS_LISTED: usize = 100;
/// The disk is looked at again after so many bytes, since other copies may be filling it too.
const BETWEEN_SPACE_CHECKS: usize = 8 << 20;

/// An entry's position, and an offset in that file.
type Spot = (usize, u64);

/// A folder that entries are being made in.
struct Level {
    position: usize,
    /// The position of the top folder, or of the mount, that the folder is in.
    top: usize,
    folder: Rc<OwnedFd>,
    /// The image's folder at the same path, if the image is a new one.
    base: Folder,
    /// Whether the folder is in an upper layer. Any other may already hold the image's files.
    is_layer: bool,
}

pub struct Restore {
    tree: Tree,
    index: Index,
    /// For each entry that has been made, the position of its folder's entry.
    parents: Vec<Option<usize>>,
    /// The top folder and the mounts, by their entries' positions.
    tops: HashMap<usize, Rc<OwnedFd>>,
    /// The entry that each group of hard links was first made as, within each top folder. No link crosses a mount.
    links: HashMap<(usize, u32), usize>,
    /// Where each chunk that has yet to come belongs.
    wanted: HashMap<ChunkId, Vec<Spot>>,
    /// The length and the spots of each chunk that has been written to only the first of several.
    repeated: Vec<(usize, Vec<Spot>)>,
    unchecked_bytes: usize,
    last_folder: Option<(usize, Rc<OwnedFd>)>,
    last_file: Option<(usize, File)>,
    written: Written,
}

fn remove(folder: &OwnedFd, name: &CStr) -> io::Result<()> {
    match fs::unlinkat(folder, name, AtFlags::empty()) {
        Err(Errno::NOENT) => Ok(()),
        Err(Errno::ISDIR) => {
            rustix::process::fchdir(folder)?;
            std::fs::remove_dir_all(OsStr::from_bytes(name.to_bytes()))
        }
        removed => Ok(removed?),
    }
}

fn make_file(folder: &OwnedFd, Entry { name, kind, .. }: &Entry) -> io::Result<()> {
    let node = |kind, number| fs::mknodat(folder, name, kind, Mode::empty(), number);
    Ok(match kind {
        Kind::File { length, .. } => {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            fs::ftruncate(fs::openat(folder, name, flags, Mode::empty())?, *length)
        }
        Kind::Symlink(target) => fs::symlinkat(target, folder, name),
        Kind::Fifo => node(FileType::Fifo, 0),
        Kind::Device { is_block: true, number } => node(FileType::BlockDevice, *number),
        Kind::Device { is_block: false, number } => node(FileType::CharacterDevice, *number),
        Kind::Deleted => node(FileType::CharacterDevice, 0),
        Kind::Folder => fs::mkdirat(folder, name, Mode::RWXU),
    }?)
}

impl Restore {
    pub fn begin(mut tree: Tree, index: Index, precedence: Precedence) -> io::Result<Self> {
        if tree.image.is_some() != index.image.is_some() {
            return Err(damaged("a volume and a root filesystem cannot stand in for each other"));
        }
        // An archiver that an earlier try left may still be writing.
        fs::flock(&tree.own.layers[0], FlockOperation::LockExclusive)?;
        // The engine will follow the tree's own links to a mount. A trial with no mounts shows where they lead.
        let mounts = tree.substitutes.iter().filter(|it| it.folder.is_some());
        let on_the_way: Vec<_> = mounts.flat_map(|it| names_of(it.given.as_bytes())).collect();
        if index.entries.iter().any(|it| matches!(it.kind, Kind::Symlink(_)) && on_the_way.contains(&it.name)) {
            let substitutes = std::mem::take(&mut tree.substitutes);
            tree = Tree { substitutes, ..Self::make_names(tree, index.clone(), precedence)?.tree };
            tree.follow_links()?;
        }
        Self::make_names(tree, index, precedence)
    }

    fn make_names(tree: Tree, index: Index, precedence: Precedence) -> io::Result<Self> {
        let top = tree.own.layers[0].clone();
        tree.own.names()?.iter().try_for_each(|name| remove(&top, name))?;
        space::check(File::open(&tree.disk)?, index.disk_bytes())?;
        let written = Written { tree: index.tree(), has_new_image: tree.image != index.image, ..Written::default() };
        let (parents, tops) = (vec![None; index.entries.len()], HashMap::from([(0, top)]));
        let (links, wanted, repeated, unchecked_bytes, last_folder, last_file) = Default::default();
        let mut restore = Self {
            tree,
            index,
            parents,
            tops,
            links,
            wanted,
            repeated,
            unchecked_bytes,
            last_folder,
            last_file,
            written,
        };
        restore.make_all(precedence)?;
        Ok(restore)
    }

    fn make_all(&mut self, precedence: Precedence) -> io::Result<()> {
        let is_judged = self.written.has_new_image;
        let base = if is_judged { self.tree.lower.clone() } else { Folder::default() };
        let (folder, is_layer) = (self.tops[&0].clone(), self.tree.own.is_overlay);
        let mut levels = vec![Level { position: 0, top: 0, folder, base, is_layer }];
        let mut path = Vec::new();
        for position in 1..self.index.entries.len() {
            let Entry { depth, name, .. } = &self.index.entries[position];
            // The entry is in a folder that has given way to a file of the image's.
            if usize::from(*depth) > levels.len() {
                continue;
            }
            levels.truncate((*depth).into());
            path.truncate(levels.len() - 1);
            path.push(name.clone());
            let level = &levels[levels.len() - 1];
            let made = match is_judged.then(|| self.judge(position, &level.base, &path, precedence)).transpose() {
                Ok(Some(false)) => continue,
                judged => judged.and_then(|_| self.make(position, level, &path)),
            };
            levels.extend(made.map_err(|error| self.at(&path, error))?);
        }
        Ok(())
    }

    fn at(&self, path: &[CString], error: io::Error) -> io::Error {
        io::Error::new(error.kind(), format!("at `{:.200}`: {error}", display(path)))
    }

    /// Whether an entry is to be laid over a new image.
    fn judge(&mut self, position: usize, base: &Folder, path: &[CString], precedence: Precedence) -> io::Result<bool> {
        let entry = &mut self.index.entries[position];
        let (node, is_folder) = (base.get(&entry.name)?, entry.kind == Kind::Folder);
        if precedence == Precedence::Sandbox {
            // A whiteout that hides nothing would be listed, and yet not be there.
            return Ok(entry.kind != Kind::Deleted || node.is_some());
        }
        let new = node.as_ref().map(|node| fingerprint::of_image(base, node, !is_folder)).transpose()?;
        // A folder that the image has dropped stays, for the sandbox's own files in it.
        if new == entry.base || is_folder && new.is_none() {
            return Ok(true);
        }
        let own = (entry.kind != Kind::Deleted).then(|| fingerprint::of_entry(&entry.kind, &entry.attributes));
        let merged = node.filter(|node| is_folder && node.is_folder());
        if own != new && (own != entry.base || is_folder && merged.is_none()) {
            self.written.conflict_count += 1;
            if self.written.conflicts.len() < CONFLICTS_LISTED {
                self.written.conflicts.push(format!("{:.200}", display(path)));
            }
        }
        if let Some(node) = &merged {
            entry.attributes = attributes::read(node)?;
        }
        Ok(merged.is_some())
    }

    /// Answers with the new level, if the entry is a folder.
    fn make(&mut self, position: usize, level: &Level, path: &[CString]) -> io::Result<Option<Level>> {
        let (entry, folder) = (self.index.entries[position].clone(), &level.folder);
        let is_there = !level.is_layer && entry.kind == Kind::Folder && open_folder(folder, &entry.name).is_ok();
        if !level.is_layer && !is_there {
            remove(folder, &entry.name)?;
        }
        if let Some(&first) = entry.link.and_then(|link| self.links.get(&(level.top, link))) {
            let from = self.folder_of(first)?;
            fs::linkat(from, &self.index.entries[first].name, folder, &entry.name, AtFlags::empty())?;
            return Ok(None);
        }
        if !is_there && (level.is_layer || entry.kind != Kind::Deleted) {
            make_file(folder, &entry)?;
        }
        self.parents[position] = (entry.kind != Kind::Deleted).then_some(level.position);
        self.links.extend(entry.link.map(|link| ((level.top, link), position)));
        for extent in entry.extents() {
            self.wanted.entry(extent.chunk).or_default().push((position, extent.offset));
        }
        if entry.kind != Kind::Folder {
            return Ok(None);
        }
        let (base, mount) = (level.base.open(&entry.name)?, self.tree.mount_at(path).map(|it| it.layers[0].clone()));
        self.tops.extend(mount.clone().map(|mount| (position, mount)));
        Ok(Some(match mount {
            Some(folder) => Level { position, top: position, folder, base, is_layer: false },
            None => Level {
                position,
                top: level.top,
                folder: open_folder(folder, &entry.name)?.into(),
                base,
                is_layer: level.is_layer,
            },
        }))
    }

    fn open(&self, position: usize) -> io::Result<Rc<OwnedFd>> {
        match (self.tops.get(&position), self.parents[position]) {
            (Some(top), _) => Ok(top.clone()),
            (None, parent) => {
                Ok(open_folder(self.open(parent.unwrap_or(0))?, &self.index.entries[position].name)?.into())
            }
        }
    }

    /// The folder that an entry has been made in.
    fn folder_of(&mut self, position: usize) -> io::Result<Rc<OwnedFd>> {
        let parent = self.parents[position].unwrap_or(0);
        match &self.last_folder {
            Some((last, folder)) if *last == parent => Ok(folder.clone()),
            _ => Ok(self.last_folder.insert((parent, self.open(parent)?)).1.clone()),
        }
    }

    fn file(&mut self, position: usize) -> io::Result<&File> {
        let file = match self.last_file.take() {
            Some((last, file)) if last == position => file,
            _ => {
                let (folder, flags) = (self.folder_of(position)?, OFlags::RDWR | OFlags::NOFOLLOW | OFlags::CLOEXEC);
                fs::openat(folder, &self.index.entries[position].name, flags, Mode::empty())?.into()
            }
        };
        Ok(&self.last_file.insert((position, file)).1)
    }

    fn write(&mut self, (position, offset): Spot, bytes: &[u8]) -> io::Result<()> {
        self.unchecked_bytes += bytes.len();
        if self.unchecked_bytes > BETWEEN_SPACE_CHECKS {
            self.unchecked_bytes = 0;
            space::check(File::open(&self.tree.disk)?, bytes.len() as u64)?;
        }
        self.file(position)?.write_all_at(bytes, offset)
    }

    /// A chunk's other spots wait for the end. They may be gigabytes of zeros, and the sidecar is waiting to send more.
    pub fn put(&mut self, id: ChunkId, bytes: &[u8]) -> io::Result<()> {
        let Some(spots) = self.wanted.remove(&id) else { return Ok(()) };
        self.write(spots[0], bytes)?;
        self.repeated.extend((spots.len() > 1).then_some((bytes.len(), spots)));
        Ok(())
    }

    /// A folder's attributes are set after those of what it holds, so that nothing inherits its default ACL.
    pub fn finish(mut self) -> io::Result<Written> {
        if !self.wanted.is_empty() {
            return Err(damaged("some of its chunks are missing"));
        }
        for (length, spots) in std::mem::take(&mut self.repeated) {
            let mut bytes = vec![0; length];
            self.file(spots[0].0)?.read_exact_at(&mut bytes, spots[0].1)?;
            spots[1..].iter().try_for_each(|spot| self.write(*spot, &bytes))?;
        }
        for position in (0..self.index.entries.len()).rev() {
            let folder = self.parents[position].map(|_| self.folder_of(position)).transpose()?;
            let entry = &self.index.entries[position];
            let own = folder.as_ref().map(|folder| (folder, entry.name.as_c_str()));
            for (folder, name) in own.into_iter().chain(self.tops.get(&position).map(|top| (top, c"."))) {
                attributes::write(folder, name, entry).map_err(|it| self.at(std::slice::from_ref(&entry.name), it))?;
            }
        }
        self.tree.flush()?;
        Ok(self.written)
    }
}
