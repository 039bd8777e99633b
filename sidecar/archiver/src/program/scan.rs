//! Reads a tree into an index.
//!
//! The index has no trace of overlayfs. An opaque or a renamed folder becomes all that it holds, and a deletion of each
//! name of the image's that it hides. So the index can be laid over another image, and on another kernel.

use crate::content::{Output, Pieces, Stamps};
use crate::folder::{Folder, Node, display, is_opaque, names_of, overlay_attribute};
use crate::index::{Entry, Fingerprint, Index, Kind, MAX_DEPTH, MAX_ENTRIES, MAX_INDEX_BYTES, to_bytes, too_large};
use crate::tree::Tree;
use crate::{attributes, fingerprint};
use davit_archiver::Pass;
use rustix::fs::FileType;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::io::{self, Write};
use std::rc::Rc;

/// A release that changes [`Cache`] must change this name, so that it does not misread an earlier release's file.
const CACHE_FILE: &str = "davit-cache-1";

/// What earlier scans of a tree have learnt.
#[derive(Default, Serialize, Deserialize)]
pub struct Cache {
    stamps: Stamps,
    #[serde(skip)]
    pieces: Pieces,
    /// The fingerprints of the image's files, by the hash of the path and whether the fingerprint is deep.
    bases: HashMap<davit_archiver::ChunkId, Fingerprint>,
}

impl Cache {
    /// A cache that is missing or damaged only costs time.
    pub fn load(tree: &Tree) -> Self {
        let bytes = std::fs::read(tree.notes.join(CACHE_FILE)).unwrap_or_default();
        let whole = bytes.split_first_chunk::<32>().filter(|(hash, body)| blake3::hash(body) == **hash);
        whole.and_then(|(_, body)| postcard::from_bytes(body).ok()).unwrap_or_default()
    }

    pub fn save(mut self, tree: &Tree) -> io::Result<()> {
        self.stamps.prune();
        let (mut file, body) = (tempfile::NamedTempFile::new_in(&tree.notes)?, to_bytes(&self));
        file.write_all(blake3::hash(&body).as_bytes())?;
        file.write_all(&body)?;
        Ok(file.persist(tree.notes.join(CACHE_FILE)).map(drop)?)
    }
}

/// What a scan's index is to be good for. Each purpose reads less than the one before it.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Any,
    /// The image's files are not read, so the index can be laid only over the same image.
    SameImage,
    /// As [`Self::SameImage`], and no file is hashed, so the index is good only within this archiver.
    LocalCopy,
}

/// One folder of the tree.
#[derive(Default)]
struct Level {
    /// What the sandbox has put in the folder.
    own: Folder,
    /// The image's folder at the same path.
    base: Folder,
    /// The image's folder that overlayfs takes this one to be a copy of.
    origin: Folder,
    /// Whether a name that `own` lacks is gone, although `base` has it.
    hides_base: bool,
}

struct Scan<'a, 'b> {
    tree: &'a Tree,
    cache: &'a mut Cache,
    output: &'a mut Output<'b>,
    purpose: Purpose,
    /// The path of what is being read. After a failure, it is where that was.
    path: Vec<CString>,
    entries: Vec<Entry>,
    weight: usize,
    links: HashMap<(u64, u64), u32>,
}

impl Scan<'_, '_> {
    fn push(&mut self, node: Option<&Node>, kind: Kind, base: &Folder) -> io::Result<()> {
        if self.entries.len() >= MAX_ENTRIES || self.path.len() > MAX_DEPTH.into() {
            return Err(too_large(format!("the limits are {MAX_ENTRIES} files, and {MAX_DEPTH} levels of folders")));
        }
        let (name, next_link) = (self.path.last().cloned().unwrap_or_default(), self.links.len() as u32);
        let linked = node.filter(|node| !node.is_folder() && node.stat.st_nlink > 1);
        let entry = Entry {
            depth: self.path.len() as u16,
            attributes: node.map(attributes::read).transpose()?.unwrap_or_default(),
            modified: node.map(|node| attributes::modified(&node.stat)).unwrap_or_default(),
            accessed: node.map(|node| attributes::accessed(&node.stat)).unwrap_or_default(),
            link: linked.map(|node| *self.links.entry(node.inode()).or_insert(next_link)),
            base: self.fingerprint(base, &name, kind != Kind::Folder)?,
            name,
            kind,
        };
        self.weight += entry.weight();
        if self.weight > MAX_INDEX_BYTES {
            return Err(too_large("the list of its files and their chunks is past its limit of 1 GiB".into()));
        }
        self.entries.push(entry);
        Ok(())
    }

    fn fingerprint(&mut self, base: &Folder, name: &CStr, is_deep: bool) -> io::Result<Option<Fingerprint>> {
        let node = (self.purpose == Purpose::Any).then(|| base.get(name)).transpose()?;
        let Some(node) = node.flatten() else { return Ok(None) };
        let key = davit_archiver::ChunkId::of(&to_bytes(&(&self.path, is_deep)));
        if let Some(known) = self.cache.bases.get(&key) {
            return Ok(Some(*known));
        }
        Ok(Some(*self.cache.bases.entry(key).or_insert(fingerprint::of_image(base, &node, is_deep)?)))
    }

    /// The image's folder and name that overlayfs's `redirect` leads to.
    fn redirected(&self, level: &Level, redirect: &[u8]) -> io::Result<(Folder, CString)> {
        let mut names = names_of(redirect);
        names.retain(|name| name.as_bytes() != b"..");
        let name = names.pop().unwrap_or_default();
        Ok((if redirect.starts_with(b"/") { &self.tree.lower } else { &level.origin }.descend(&names)?, name))
    }

    /// With `metacopy`, an upper layer holds a file's new attributes, and leaves its content in the image.
    fn holder_of_content(&self, level: &Level, node: &Node) -> io::Result<Option<Node>> {
        let is_bare = level.own.is_overlay && attributes::is_metacopy(node)?;
        let Some(file) = is_bare.then(|| node.open_file()).transpose()?.flatten() else { return Ok(None) };
        let redirect = overlay_attribute(&file, "redirect")?.unwrap_or_else(|| node.name.as_bytes().into());
        let (folder, name) = self.redirected(level, &redirect)?;
        folder.get(&name)?.map(Some).ok_or_else(|| io::Error::other("the image lacks its content"))
    }

    fn kind(&mut self, level: &Level, node: &Node) -> io::Result<Option<Kind>> {
        if node.kind() != FileType::RegularFile {
            return fingerprint::special_kind(node);
        }
        let holder = self.holder_of_content(level, node)?;
        let holder = holder.as_ref().unwrap_or(node);
        match self.purpose {
            Purpose::LocalCopy => self.cache.pieces.content(holder, self.output),
            Purpose::Any | Purpose::SameImage => self.cache.stamps.content(holder, self.output),
        }
    }

    fn enter(&self, level: &Level, node: &Node) -> io::Result<Level> {
        let (own, base) = (level.own.open(&node.name)?, level.base.open(&node.name)?);
        let is_upper = own.is_overlay && level.own.layers.first().is_some_and(|top| Rc::ptr_eq(top, &node.parent));
        let mut inside = Level { origin: level.origin.open(&node.name)?, hides_base: level.hides_base, own, base };
        let Some(top) = inside.own.layers.first().filter(|_| is_upper).cloned() else { return Ok(inside) };
        if is_opaque(&top)? {
            (inside.origin, inside.hides_base) = (Folder::default(), true);
        } else if let Some(redirect) = overlay_attribute(&top, "redirect")? {
            let (folder, name) = self.redirected(level, &redirect)?;
            (inside.origin, inside.hides_base) = (folder.open(&name)?, true);
            inside.own = Folder { layers: vec![top], is_overlay: true }.over(&inside.origin);
        }
        Ok(inside)
    }

    fn visit(&mut self, level: &Level, name: &CStr, leads_to_mount: bool) -> io::Result<()> {
        if let Some(own) = self.tree.mount_at(&self.path).cloned() {
            self.push(Some(&own.itself()?), Kind::Folder, &level.base)?;
            return self.walk(&Level { own, base: level.base.open(name)?, hides_base: true, ..Level::default() });
        }
        let mut node = level.own.get(name)?;
        if node.is_none() && leads_to_mount {
            node = level.base.get(name)?;
        }
        match (node.as_ref().map(|node| self.kind(level, node)).transpose()?.flatten(), node) {
            (Some(Kind::Folder), Some(node)) => {
                self.push(Some(&node), Kind::Folder, &level.base)?;
                self.walk(&self.enter(level, &node)?)
            }
            (Some(kind), node) => self.push(node.as_ref(), kind, &level.base),
            (None, _) if level.base.get(name)?.is_some() => self.push(None, Kind::Deleted, &level.base),
            (None, _) => Ok(()),
        }
    }

    fn walk(&mut self, level: &Level) -> io::Result<()> {
        let (mut names, ways): (_, Vec<CString>) =
            (level.own.names()?, self.tree.ways_to_mounts(&self.path).map(Into::into).collect());
        names.extend(level.hides_base.then(|| level.base.names()).transpose()?.into_iter().flatten());
        names.extend(ways.iter().cloned());
        for name in names {
            self.path.push(name.clone());
            if !self.tree.is_ours(&self.path) {
                self.visit(level, &name, ways.contains(&name))?;
            }
            self.path.pop();
        }
        Ok(())
    }
}

pub fn scan(tree: &Tree, cache: &mut Cache, pass: Pass, purpose: Purpose, output: &mut Output) -> io::Result<Index> {
    cache.stamps.begin(pass, || tree.flush())?;
    let (path, entries, links) = Default::default();
    let mut scan = Scan { tree, cache, output, purpose, path, entries, weight: 0, links };
    let top = Level { own: tree.own.clone(), base: tree.lower.clone(), origin: tree.lower.clone(), hides_base: false };
    let walked = scan.push(Some(&tree.own.itself()?), Kind::Folder, &Folder::default()).and_then(|()| scan.walk(&top));
    walked.map_err(|error| io::Error::new(error.kind(), format!("at `{:.200}`: {error}", display(&scan.path))))?;
    Ok(Index { image: tree.image.clone(), entries: scan.entries })
}
