//! A folder as an overlay mount would show it, read from the mount's layers.
//!
//! A tenant may be changing the files meanwhile. So each name is looked up in an open folder, and no link is followed.

use crate::index::{MAX_DEPTH, MAX_ENTRIES, too_large};
use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;
use std::collections::BTreeSet;
use std::ffi::{CStr, CString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::sync::OnceLock;

/// Linux follows this many links in one path.
const MAX_LINKS: usize = 40;
const LONGEST_PATH: usize = 4096;

static NAMESPACE: OnceLock<&str> = OnceLock::new();

/// A rootless engine mounts its overlays with `userxattr`.
pub fn choose_namespace() -> io::Result<()> {
    let is_rootless = std::fs::read_to_string("/proc/self/uid_map")?.split_whitespace().nth(1) != Some("0");
    NAMESPACE.get_or_init(|| if is_rootless { "user.overlay." } else { "trusted.overlay." });
    Ok(())
}

/// How the names of overlayfs's own extended attributes begin.
pub fn overlay_namespace() -> &'static str {
    NAMESPACE.get().expect("it is chosen at the start")
}

/// `None` if the name has gone, or is now of another kind.
pub fn unless_changed<T>(result: rustix::io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::NXIO | Errno::INVAL) => Ok(None),
        other => Ok(Some(other?)),
    }
}

pub fn open_folder(parent: impl AsFd, name: &CStr) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::NOATIME | OFlags::CLOEXEC;
    fs::openat(parent, name, flags, Mode::empty())
}

/// One of overlayfs's own attributes of a file or a folder.
pub fn overlay_attribute(file: impl AsFd, name: &str) -> io::Result<Option<Vec<u8>>> {
    let mut value = vec![0; LONGEST_PATH];
    match fs::fgetxattr(file, format!("{}{name}", overlay_namespace()), &mut value[..]) {
        Err(Errno::NODATA | Errno::NOTSUP) => Ok(None),
        length => Ok(Some(value[..length?].into())),
    }
}

pub fn is_opaque(folder: impl AsFd) -> io::Result<bool> {
    Ok(overlay_attribute(folder, "opaque")?.as_deref() == Some(b"y"))
}

/// The default is an empty folder.
#[derive(Clone, Default)]
pub struct Folder {
    /// The folder in each layer that has it, topmost first.
    pub layers: Vec<Rc<OwnedFd>>,
    /// Whether whiteouts and opaque folders have their meaning here.
    pub is_overlay: bool,
}

/// A name in a folder.
pub struct Node {
    pub parent: Rc<OwnedFd>,
    pub name: CString,
    pub stat: Stat,
}

impl Node {
    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.stat.st_mode)
    }

    pub fn is_folder(&self) -> bool {
        self.kind() == FileType::Directory
    }

    pub fn inode(&self) -> (u64, u64) {
        (self.stat.st_dev, self.stat.st_ino)
    }

    /// Opens a regular file. `None` if it is no longer one.
    pub fn open_file(&self) -> io::Result<Option<File>> {
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOATIME | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = unless_changed(fs::openat(&self.parent, &self.name, flags, Mode::empty()))?.map(File::from);
        Ok(file.filter(|file| file.metadata().is_ok_and(|now| now.is_file())))
    }

    pub fn link_target(&self) -> io::Result<Option<CString>> {
        unless_changed(fs::readlinkat(&self.parent, &self.name, Vec::new()))
    }
}

impl Folder {
    /// Opens folders of the node's, as the layers of one folder.
    pub fn at(paths: &[impl AsRef<str>], is_overlay: bool) -> io::Result<Self> {
        let open = |path: &str| {
            let opened = fs::open(path, OFlags::DIRECTORY | OFlags::NOATIME | OFlags::CLOEXEC, Mode::empty());
            opened.map(Rc::new).map_err(|error| io::Error::other(format!("{path}: {error}")))
        };
        Ok(Self { layers: paths.iter().map(|path| open(path.as_ref())).collect::<Result<_, _>>()?, is_overlay })
    }

    /// The folder itself, which must have a layer.
    pub fn itself(&self) -> io::Result<Node> {
        Ok(Node { parent: self.layers[0].clone(), name: c".".into(), stat: fs::fstat(&self.layers[0])? })
    }

    /// This folder, with `lower` beneath it.
    pub fn over(&self, lower: &Self) -> Self {
        Self { layers: [&self.layers[..], &lower.layers].concat(), is_overlay: self.is_overlay }
    }

    /// The names in any layer, those of whiteouts too.
    pub fn names(&self) -> io::Result<BTreeSet<CString>> {
        let mut names = BTreeSet::new();
        for layer in &self.layers {
            for entry in unless_changed(Dir::read_from(layer))?.into_iter().flatten() {
                names.extend(unless_changed(entry)?.map(|entry| entry.file_name().to_owned()));
                if names.len() > MAX_ENTRIES {
                    return Err(too_large(format!("the limit is {MAX_ENTRIES} files")));
                }
            }
        }
        names.retain(|name| !matches!(name.as_bytes(), b"." | b".."));
        Ok(names)
    }

    pub fn get(&self, name: &CStr) -> io::Result<Option<Node>> {
        for layer in &self.layers {
            if let Some(stat) = unless_changed(fs::statat(layer, name, AtFlags::SYMLINK_NOFOLLOW))? {
                let node = Node { parent: layer.clone(), name: name.into(), stat };
                let is_whiteout = self.is_overlay && node.kind() == FileType::CharacterDevice && stat.st_rdev == 0;
                return Ok((!is_whiteout).then_some(node));
            }
        }
        Ok(None)
    }

    /// The folder of this name, which is empty if there is none.
    pub fn open(&self, name: &CStr) -> io::Result<Self> {
        let mut layers = Vec::new();
        for layer in &self.layers {
            let folder = match open_folder(layer, name) {
                Err(Errno::NOENT) => continue,
                // Anything but a folder hides the layers below it.
                Err(Errno::NOTDIR | Errno::LOOP) => break,
                opened => opened?,
            };
            let hides_the_rest = self.is_overlay && is_opaque(&folder)?;
            layers.push(Rc::new(folder));
            if hides_the_rest {
                break;
            }
        }
        Ok(Self { layers, is_overlay: self.is_overlay })
    }

    pub fn descend(&self, names: &[CString]) -> io::Result<Self> {
        names.iter().try_fold(self.clone(), |folder, name| folder.open(name))
    }

    /// The names that a path leads through once its links are followed, with this folder as the root.
    pub fn resolve(&self, path: &[u8]) -> io::Result<Vec<CString>> {
        let (mut resolved, mut rest, mut links) = (Vec::<(CString, Self)>::new(), names_of(path), 0);
        rest.reverse();
        while let Some(name) = rest.pop().filter(|_| resolved.len() <= MAX_DEPTH.into()) {
            if name.as_bytes() == b".." {
                resolved.pop();
                continue;
            }
            let folder = resolved.last().map_or(self, |(_, folder)| folder);
            let link = folder.get(&name)?.filter(|node| node.kind() == FileType::Symlink);
            match link.filter(|_| links < MAX_LINKS).map(|link| link.link_target()).transpose()?.flatten() {
                Some(target) => {
                    links += 1;
                    resolved.retain(|_| !target.as_bytes().starts_with(b"/"));
                    rest.extend(names_of(target.as_bytes()).into_iter().rev());
                }
                None => resolved.push((name.clone(), folder.open(&name)?)),
            }
        }
        Ok(resolved.into_iter().map(|(name, _)| name).collect())
    }
}

pub fn names_of(path: &[u8]) -> Vec<CString> {
    let names = path.split(|byte| *byte == b'/').filter(|name| !matches!(*name, b"" | b"."));
    names.filter_map(|name| CString::new(name).ok()).collect()
}

/// A path, for a message.
pub fn display(names: &[CString]) -> String {
    names.iter().map(|name| format!("/{}", name.to_string_lossy())).collect()
}
