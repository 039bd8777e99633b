//! Finds where a path leads, for the operations that write.
//!
//! The guest is root, and the container's user may own the folders and links on the way. So a path is followed a name at
//! a time, each folder is held open, and a link that root did not make is followed only with that user's rights.

use super::{failed_at, not_found, refuse_virtual};
use crate::account::Account;
use crate::server::Outcome;
use davit_guest_protocol::{Code, Refusal};
use rustix::fs::{Mode, OFlags};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

/// Linux's own limit on the links in one path.
const MAX_LINKS: usize = 40;

/// Opens what has this name, unless it is a link.
pub fn open_itself(path: &Path, flags: OFlags) -> io::Result<File> {
    let always = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags | always, Mode::empty())?.into())
}

/// A folder that is held open, so that nothing can be put in its place.
pub struct Folder(pub File);

impl Folder {
    pub fn open(path: &Path) -> io::Result<Self> {
        open_itself(path, OFlags::DIRECTORY).map(Self)
    }

    /// A path to a name in this folder. It is good only while the folder is held.
    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        Path::new(&format!("/proc/self/fd/{}", self.0.as_raw_fd())).join(name)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LastLink {
    Follow,
    Keep,
}

/// Where a path leads, whether or not anything is there.
pub struct Place {
    /// The nearest folder above the place that exists.
    pub folder: Folder,
    /// The path of `folder`, with no link in it.
    folder_path: PathBuf,
    /// The names below that folder, innermost first.
    rest: Vec<OsString>,
}

pub fn in_the_way(path: &Path) -> Refusal {
    Code::FileRejected.because(format!("{path:?} is there, and is not a folder"))
}

fn innermost_first(path: &Path) -> impl Iterator<Item = OsString> {
    path.iter().rev().filter(|name| *name != ".").map(Into::into)
}

impl Place {
    /// `user` is the container's. This thread may be left acting as that user.
    pub fn find(path: &Path, last_link: LastLink, user: &Account) -> Outcome<Self> {
        let root = Folder::open("/".as_ref())?;
        let mut place = Self { folder: root, folder_path: "/".into(), rest: innermost_first(path).collect() };
        let mut links = 0;
        while let Some(name) = place.rest.last().cloned() {
            let found = match open_itself(&place.folder.join(&name), OFlags::PATH) {
                Err(error) if error.kind() == ErrorKind::NotFound && !place.rest.contains(&"..".into()) => break,
                found => found.map_err(not_found(path))?,
            };
            let (metadata, is_last) = (found.metadata()?, place.rest.len() == 1 && name != ".." && name != "/");
            if metadata.is_symlink() && (!is_last || last_link == LastLink::Follow) {
                links += 1;
                if links > MAX_LINKS {
                    return Err(Code::FileRejected.because(format!("{path:?} has a link in a loop")));
                }
                if metadata.uid() != 0 {
                    user.act_as()?;
                }
                let target = rustix::fs::readlinkat(&found, "", Vec::new()).map_err(io::Error::from)?;
                place.rest.pop();
                place.rest.extend(innermost_first(OsString::from_vec(target.into_bytes()).as_ref()));
            } else if is_last {
                break;
            } else if metadata.is_dir() {
                place.enter(Folder(found));
            } else {
                return Err(in_the_way(&place.folder_path.join(name)));
            }
        }
        refuse_virtual(&place.path()).map(|()| place)
    }

    /// Goes into the folder that the next name stands for.
    fn enter(&mut self, folder: Folder) {
        match self.rest.pop() {
            Some(name) if name != ".." => self.folder_path.push(name),
            _ => drop(self.folder_path.pop()),
        }
        self.folder = folder;
    }

    /// The place's own path, for messages and comparisons.
    pub fn path(&self) -> PathBuf {
        self.folder_path.iter().chain(self.rest.iter().rev().map(OsString::as_os_str)).collect()
    }

    /// A path by which to use what is at the place. `None` if a folder above the place is missing.
    pub fn entry(&self) -> Option<PathBuf> {
        (self.rest.len() <= 1).then(|| self.folder.join(self.rest.first().map_or(".".as_ref(), Path::new)))
    }

    /// What is at the place. A link is described itself.
    pub fn metadata(&self) -> Option<fs::Metadata> {
        self.entry()?.symlink_metadata().ok()
    }

    /// Makes the folders that are missing above the place, and returns [`Self::entry`].
    pub fn make_way(&mut self, owner: &Account) -> Outcome<PathBuf> {
        loop {
            match self.entry() {
                Some(entry) => return Ok(entry),
                None => self.make_next(owner).map(|(folder, _)| self.enter(folder))?,
            }
        }
    }

    /// Makes the place a folder. Returns the folder if it is new.
    pub fn make_folder(mut self, owner: &Account) -> Outcome<Option<Folder>> {
        self.make_way(owner)?;
        if self.metadata().is_some_and(|found| found.is_dir()) {
            return Ok(None);
        }
        self.make_next(owner).map(|(folder, is_new)| is_new.then_some(folder))
    }

    /// Makes the outermost missing folder, and says whether it is new: another request may just have made it.
    fn make_next(&self, owner: &Account) -> Outcome<(Folder, bool)> {
        let name = self.rest.last().cloned().unwrap_or_default();
        let (entry, path) = (self.folder.join(&name), self.folder_path.join(&name));
        let is_new = match fs::create_dir(&entry) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => false,
            made => made.map(|()| true).map_err(failed_at(&path))?,
        };
        let folder = Folder::open(&entry).map_err(|_| in_the_way(&path))?;
        if is_new {
            fchown(&folder.0, Some(owner.uid), Some(owner.gid)).map_err(failed_at(&path))?;
        }
        Ok((folder, is_new))
    }
}
