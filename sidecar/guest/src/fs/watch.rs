//! Reports changes in a folder, through inotify.

use super::{failed_at, is_virtual, require_folder};
use crate::process::Reader;
use crate::server::Outcome;
use davit_guest_protocol::channel::Sender;
use davit_guest_protocol::{Code, FileEvent, FileEventKind, Tag};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const MAX_FOLDERS: usize = 10_000;
const READ_BYTES: usize = 8 * 1024;

struct Watcher<'a> {
    inotify: Reader,
    top: &'a Path,
    recursive: bool,
    folders: HashMap<i32, PathBuf>,
    sender: &'a Sender,
}

/// A change, with the watch on its folder and the name in that folder.
struct Change {
    watch: i32,
    flags: ReadFlags,
    name: PathBuf,
}

fn limit_reached(why: &str) -> davit_guest_protocol::Refusal {
    Code::LimitReached.because(format!("{why}; watch a smaller folder, or end another watch"))
}

/// Ends when the folder is removed or moved.
pub async fn watch(path: &str, recursive: bool, sender: &Sender) -> Outcome {
    let top = Path::new(path);
    require_folder(top)?;
    let inotify = inotify::init(CreateFlags::CLOEXEC).map_err(|_| limit_reached("the node allows no more watches"))?;
    let mut watcher = Watcher { inotify: Reader::new(inotify)?, top, recursive, folders: HashMap::new(), sender };
    watcher.add_tree(top, false).await?;
    sender.send_json(Tag::Head, &()).await?;
    while watcher.folders.values().any(|folder| folder == top) {
        for change in watcher.inotify.when_readable(|| watcher.read()).await? {
            watcher.take(change).await?;
        }
    }
    Ok(sender.end().await?)
}

impl Watcher<'_> {
    fn read(&self) -> io::Result<Vec<Change>> {
        let mut buffer = [MaybeUninit::uninit(); READ_BYTES];
        let (mut reader, mut changes) = (inotify::Reader::new(&self.inotify, &mut buffer), Vec::new());
        while changes.is_empty() || !reader.is_buffer_empty() {
            let event = reader.next()?;
            let name = OsStr::from_bytes(event.file_name().unwrap_or_default().to_bytes()).into();
            changes.push(Change { watch: event.wd(), flags: event.events(), name });
        }
        Ok(changes)
    }

    async fn report(&self, kind: FileEventKind, path: &Path) -> io::Result<()> {
        self.sender.send_json(Tag::Event, &FileEvent { kind, path: path.to_string_lossy().into() }).await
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

    /// What was put in a new folder before its watch began is reported as it is found.
    async fn add_tree(&mut self, folder: &Path, is_new: bool) -> Outcome {
        self.add(folder)?;
        let mut folders = Vec::from_iter(self.recursive.then(|| folder.to_owned()));
        // Each folder is watched before it is read, so that no file falls between the two.
        while let Some(folder) = folders.pop() {
            for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
                let path = entry.path();
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) && !is_virtual(&path) {
                    self.add(&path)?;
                    folders.push(path.clone());
                }
                if is_new {
                    self.report(FileEventKind::Created, &path).await?;
                }
                // The guest's other requests share this thread.
                tokio::task::consume_budget().await;
            }
        }
        Ok(())
    }

    fn remove_tree(&mut self, gone: &Path) {
        for (watch, _) in self.folders.extract_if(|_, folder| folder.starts_with(gone)) {
            let _ = inotify::remove_watch(&self.inotify, watch);
        }
    }

    async fn take(&mut self, Change { watch, flags, name }: Change) -> Outcome {
        if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
            self.add_tree(self.top, false).await?;
            return Ok(self.report(FileEventKind::Overflow, self.top).await?);
        }
        let Some(folder) = self.folders.get(&watch) else { return Ok(()) };
        let is_own = name.as_os_str().is_empty();
        let (path, is_folder) =
            if is_own { (folder.clone(), true) } else { (folder.join(name), flags.contains(ReadFlags::ISDIR)) };
        let removals = ReadFlags::DELETE | ReadFlags::MOVED_FROM | ReadFlags::DELETE_SELF | ReadFlags::MOVE_SELF;
        let kind = match () {
            // A change to a folder itself is also reported by the watch on its parent.
            () if is_own && path != self.top => return Ok(()),
            () if flags.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO) => FileEventKind::Created,
            () if flags.intersects(removals) => FileEventKind::Removed,
            () => FileEventKind::Modified,
        };
        self.report(kind, &path).await?;
        match kind {
            FileEventKind::Created if is_folder && self.recursive => self.add_tree(&path, true).await?,
            FileEventKind::Removed if is_folder => self.remove_tree(&path),
            _ => {}
        }
        Ok(())
    }
}
