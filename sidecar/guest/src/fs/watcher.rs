//! The changes in a folder, through inotify. They are read one at a time, so a large new tree takes little memory.

use super::{failed_at, is_virtual, require_folder};
use crate::process::Reader;
use crate::server::Outcome;
use davit_guest_protocol::{Code, Refusal};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use std::collections::{HashMap, VecDeque};
use std::ffi::OsStr;
use std::fs::ReadDir;
use std::io;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const MAX_FOLDERS: usize = 10_000;
const READ_BYTES: usize = 8 * 1024;

pub struct Change {
    pub kind: ChangeKind,
    pub path: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ChangeKind {
    Created,
    /// The file was put in a new folder before that folder's watch began.
    Found,
    Written,
    AttributesChanged,
    Removed,
    /// The two halves of one move have the same cookie.
    MovedOut {
        cookie: u32,
    },
    MovedIn {
        cookie: u32,
    },
    /// Changes came too fast, and some were lost.
    Overflow,
}

/// An event of inotify's, with the watch on its folder and the name in that folder.
struct Notice {
    watch: i32,
    flags: ReadFlags,
    cookie: u32,
    name: PathBuf,
}

/// A tree whose folders are being given their watches.
#[derive(Default)]
struct Scan {
    reading: Option<ReadDir>,
    unread: Vec<PathBuf>,
    is_new: bool,
}

pub struct Watcher {
    inotify: Reader,
    pub top: PathBuf,
    recursive: bool,
    folders: HashMap<i32, PathBuf>,
    notices: VecDeque<Notice>,
    scan: Scan,
}

fn limit_reached(why: &str) -> Refusal {
    Code::LimitReached.because(format!("{why}; watch a smaller folder, or end another watch"))
}

impl Watcher {
    pub async fn start(top: &Path, recursive: bool) -> Outcome<Self> {
        require_folder(top)?;
        let inotify =
            inotify::init(CreateFlags::CLOEXEC).map_err(|_| limit_reached("the node allows no more watches"))?;
        let (folders, notices, scan) = Default::default();
        let mut watcher = Self { inotify: Reader::new(inotify)?, top: top.into(), recursive, folders, notices, scan };
        watcher.add_tree(top, false)?;
        watcher.next_found().await?;
        Ok(watcher)
    }

    /// Waits for the next change. `None` once the folder has been removed or moved.
    pub async fn next(&mut self) -> Outcome<Option<Change>> {
        loop {
            match self.next_at_hand().await? {
                None if self.folders.values().any(|folder| *folder == self.top) => {
                    self.notices = self.inotify.when_readable(|| self.read()).await?;
                }
                change => return Ok(change),
            }
        }
    }

    /// The next change, if it has already happened.
    pub async fn next_past(&mut self) -> Outcome<Option<Change>> {
        loop {
            if let Some(change) = self.next_at_hand().await? {
                return Ok(Some(change));
            }
            match self.read() {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
                read => self.notices = read?,
            }
        }
    }

    async fn next_at_hand(&mut self) -> Outcome<Option<Change>> {
        loop {
            if let Some(path) = self.next_found().await? {
                return Ok(Some(Change { kind: ChangeKind::Found, path }));
            }
            let Some(notice) = self.notices.pop_front() else { return Ok(None) };
            if let Some(change) = self.take(notice)? {
                return Ok(Some(change));
            }
        }
    }

    fn read(&self) -> io::Result<VecDeque<Notice>> {
        let mut buffer = [MaybeUninit::uninit(); READ_BYTES];
        let (mut reader, mut notices) = (inotify::Reader::new(&self.inotify, &mut buffer), VecDeque::new());
        while notices.is_empty() || !reader.is_buffer_empty() {
            let event = reader.next()?;
            let name = OsStr::from_bytes(event.file_name().unwrap_or_default().to_bytes()).into();
            notices.push_back(Notice { watch: event.wd(), flags: event.events(), cookie: event.cookie(), name });
        }
        Ok(notices)
    }

    fn add(&mut self, folder: &Path) -> Outcome {
        if self.folders.len() >= MAX_FOLDERS {
            return Err(limit_reached("a watch covers at most 10,000 folders"));
        }
        let changes = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MODIFY | WatchFlags::ATTRIB;
        let ends = WatchFlags::MOVE | WatchFlags::MOVE_SELF | WatchFlags::DELETE_SELF;
        match inotify::add_watch(&self.inotify, folder, changes | ends | WatchFlags::ONLYDIR) {
            Ok(watch) => drop(self.folders.insert(watch, folder.into())),
            // The folder has gone already, which its parent's watch reports.
            Err(Errno::NOENT | Errno::NOTDIR) => {}
            Err(Errno::NOSPC) => return Err(limit_reached("the node allows no more folders to be watched")),
            Err(error) => return Err(failed_at(folder)(error.into())),
        }
        Ok(())
    }

    fn add_tree(&mut self, folder: &Path, is_new: bool) -> Outcome {
        self.scan = Scan { reading: None, unread: Vec::from_iter(self.recursive.then(|| folder.into())), is_new };
        self.add(folder)
    }

    /// Goes on with the scan, until it ends or finds something in a new tree. Each folder is watched before it is read, so
    /// that no file falls between the two.
    async fn next_found(&mut self) -> Outcome<Option<PathBuf>> {
        loop {
            // The guest's other requests share this thread.
            tokio::task::consume_budget().await;
            let Some(entry) = self.scan.reading.as_mut().and_then(|reading| reading.find_map(Result::ok)) else {
                self.scan.reading = None;
                let Some(folder) = self.scan.unread.pop() else { return Ok(None) };
                self.scan.reading = std::fs::read_dir(folder).ok();
                continue;
            };
            let path = entry.path();
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) && !is_virtual(&path) {
                self.add(&path)?;
                self.scan.unread.push(path.clone());
            }
            if self.scan.is_new {
                return Ok(Some(path));
            }
        }
    }

    fn remove_tree(&mut self, gone: &Path) {
        for (watch, _) in self.folders.extract_if(|_, folder| folder.starts_with(gone)) {
            let _ = inotify::remove_watch(&self.inotify, watch);
        }
    }

    fn take(&mut self, Notice { watch, flags, cookie, name }: Notice) -> Outcome<Option<Change>> {
        if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
            self.add_tree(&self.top.clone(), false)?;
            return Ok(Some(Change { kind: ChangeKind::Overflow, path: self.top.clone() }));
        }
        let Some(folder) = self.folders.get(&watch) else { return Ok(None) };
        let is_own = name.as_os_str().is_empty();
        let (path, is_folder) =
            if is_own { (folder.clone(), true) } else { (folder.join(name), flags.contains(ReadFlags::ISDIR)) };
        let kind = match () {
            // A change to a folder itself is also reported by the watch on its parent.
            () if is_own && path != self.top => return Ok(None),
            () if flags.contains(ReadFlags::CREATE) => ChangeKind::Created,
            () if flags.contains(ReadFlags::MOVED_TO) => ChangeKind::MovedIn { cookie },
            () if flags.intersects(ReadFlags::DELETE | ReadFlags::DELETE_SELF) => ChangeKind::Removed,
            () if flags.intersects(ReadFlags::MOVED_FROM | ReadFlags::MOVE_SELF) => ChangeKind::MovedOut { cookie },
            () if flags.contains(ReadFlags::ATTRIB) => ChangeKind::AttributesChanged,
            () => ChangeKind::Written,
        };
        match kind {
            ChangeKind::Created | ChangeKind::MovedIn { .. } if is_folder && self.recursive => {
                self.add_tree(&path, true)?
            }
            ChangeKind::Removed | ChangeKind::MovedOut { .. } if is_folder => self.remove_tree(&path),
            _ => {}
        }
        Ok(Some(Change { kind, path }))
    }
}
