//! Opens a volume, or a container's root filesystem.

use crate::containerd;
use crate::folder::Folder;
use davit_archiver::{Layers, Location, Mount, SECRETS_FILE};
use std::ffi::{CStr, CString};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

pub struct Tree {
    /// The volume's folder, or the container's upper layer.
    pub own: Folder,
    /// The image's layers. A volume has none.
    pub lower: Folder,
    pub image: Option<String>,
    pub substitutes: Vec<Substitute>,
    /// The folder above, which the engine removes with the volume or the container. The archiver's notes are there.
    pub notes: PathBuf,
    /// A folder on the node's disk, outside any limit that the tree is under.
    pub disk: PathBuf,
    /// A shared lock on `notes`, which keeps a volume from being moved into a file system of its own.
    pub _lock: File,
}

/// A path at which the tree's own files do not count.
pub struct Substitute {
    pub path: Vec<CString>,
    /// The path as it was given, with its links not followed.
    pub given: String,
    /// The folder that is mounted there. With `None`, the path is left out.
    pub folder: Option<Folder>,
}

impl Tree {
    pub fn open(location: &Location) -> io::Result<Self> {
        let left_out = match location {
            Location::Volume { secrets_file, .. } => secrets_file.as_deref(),
            Location::Root { .. } => Some(SECRETS_FILE),
            Location::Packed { .. } => None,
        };
        let (own, lower, image, mounts) = match location {
            Location::Volume { folder, mounts, .. } => (folder.clone(), Vec::new(), None, &mounts[..]),
            Location::Packed { folder, .. } => (folder.clone(), Vec::new(), None, &[][..]),
            Location::Root { layers, image, mounts } => {
                let (upper, lower) = match layers {
                    Layers::Overlay { upper, lower } => (upper.clone(), lower.clone()),
                    Layers::Containerd { sockets, namespace, key } => containerd::layers(sockets, namespace, key)?,
                };
                (upper, lower, Some(image.clone()), &mounts[..])
            }
        };
        let above = |levels| Path::new(&own).ancestors().nth(levels).unwrap_or(Path::new("/"));
        let (notes, disk, lock) = (above(1).into(), above(2).into(), File::open(above(1))?);
        lock.lock_shared()?;
        let (own, lower) = (Folder::at(&[own], image.is_some())?, Folder::at(&lower, true)?);
        let substitute = |given: &str, folder| Substitute { path: Vec::new(), given: given.into(), folder };
        let mut substitutes = Vec::new();
        for Mount { path, folder } in mounts {
            substitutes.push(substitute(path, Some(Folder::at(&[folder], false)?)));
        }
        substitutes.extend(left_out.map(|path| substitute(path, None)));
        let mut tree = Self { own, lower, image, substitutes, notes, disk, _lock: lock };
        tree.follow_links().map(|()| tree)
    }

    /// Finds where each substitute is, by the links that the tree has now.
    pub fn follow_links(&mut self) -> io::Result<()> {
        let merged = self.own.over(&self.lower);
        self.substitutes.iter_mut().try_for_each(|it| merged.resolve(it.given.as_bytes()).map(|path| it.path = path))
    }

    /// Whether Davit itself has put this name at the top of a container, as it does the guest and the mark of a claim.
    pub fn is_ours(&self, path: &[CString]) -> bool {
        let is_left_out = |it: &Substitute| it.folder.is_none() && it.path == path;
        matches!(path, [name] if self.image.is_some() && name.as_bytes().starts_with(b".davit-"))
            || self.substitutes.iter().any(is_left_out)
    }

    pub fn mount_at(&self, path: &[CString]) -> Option<&Folder> {
        self.substitutes.iter().filter(|it| it.path == path).find_map(|it| it.folder.as_ref())
    }

    /// The names in the folder at `path` that lead to mounts.
    pub fn ways_to_mounts<'a>(&'a self, path: &'a [CString]) -> impl Iterator<Item = &'a CStr> {
        let mounts = self.substitutes.iter().filter(|it| it.folder.is_some());
        mounts.filter_map(move |it| Some(it.path.strip_prefix(path)?.first()?.as_c_str()))
    }

    /// Writes the dirty pages of the tree's filesystems to their disks.
    pub fn flush(&self) -> io::Result<()> {
        let mut folders = self.substitutes.iter().filter_map(|it| it.folder.as_ref()).chain([&self.own]);
        Ok(folders.try_for_each(|folder| rustix::fs::syncfs(&folder.layers[0]))?)
    }
}
