//! Watches as the SDKs expect them: streamed, or kept here to be polled. An upload is written under a temporary name, and
//! is reported as if it had been written in place.

use super::entry::{Describer, size_in_list};
use crate::fs::{self, Change, ChangeKind, Watcher};
use crate::process::random_id;
use crate::server::Outcome;
use davit_guest_protocol::channel::Sender;
use davit_guest_protocol::envd::{Event, EventKind, WatchOptions};
use davit_guest_protocol::{Code, MAX_MESSAGE_BYTES, Refusal, Tag};
use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

/// A watch that is polled lasts until it is ended, and the node's kernel allows only so many.
const MAX_POLLED: usize = 32;
const NEW_FILE: &[EventKind] = &[EventKind::Create, EventKind::Chmod, EventKind::Write];

struct Watch {
    watcher: Watcher,
    describer: Option<Describer>,
    /// The cookie of the last move of an upload to its name, and the events that the upload is reported as.
    upload: Option<(u32, &'static [EventKind])>,
}

impl Watch {
    async fn start(path: &Path, WatchOptions { recursive, with_entries }: WatchOptions) -> Outcome<Self> {
        let watcher = Watcher::start(path, recursive).await?;
        Ok(Self { watcher, describer: with_entries.then(Describer::new), upload: None })
    }

    fn events(&mut self, Change { kind, path }: Change) -> Outcome<Vec<Event>> {
        let has_content = || path.symlink_metadata().is_ok_and(|found| found.is_file() && found.len() > 0);
        let kinds: &[_] = match kind {
            ChangeKind::Overflow => {
                return Err(Code::LimitReached.because("changes came faster than they were read, and some were lost"));
            }
            ChangeKind::MovedOut { cookie } if fs::is_temporary(&path) => {
                self.upload = Some((cookie, if fs::is_replacement(&path) { &[EventKind::Write] } else { NEW_FILE }));
                &[]
            }
            _ if fs::is_temporary(&path) => &[],
            ChangeKind::MovedIn { cookie } => {
                self.upload.filter(|(moved, _)| *moved == cookie).map_or(&[EventKind::Create], |(_, kinds)| kinds)
            }
            ChangeKind::Found if has_content() => &[EventKind::Create, EventKind::Write],
            ChangeKind::Created | ChangeKind::Found => &[EventKind::Create],
            ChangeKind::Written => &[EventKind::Write],
            ChangeKind::AttributesChanged => &[EventKind::Chmod],
            ChangeKind::Removed => &[EventKind::Remove],
            ChangeKind::MovedOut { .. } => &[EventKind::Rename],
        };
        let inside = path.strip_prefix(&self.watcher.top).ok().filter(|inside| *inside != Path::new(""));
        let name = inside.unwrap_or(".".as_ref()).to_string_lossy();
        let entry = |kind| match kind {
            EventKind::Remove | EventKind::Rename => None,
            _ => self.describer.as_ref()?.describe(&path).ok(),
        };
        Ok(kinds.iter().map(|&kind| Event { name: name.to_string(), kind, entry: entry(kind) }).collect())
    }
}

pub async fn stream(path: &Path, options: WatchOptions, sender: &Sender) -> Outcome {
    let mut watch = Watch::start(path, options).await?;
    sender.send_json(Tag::Head, &()).await?;
    while let Some(change) = watch.watcher.next().await? {
        for event in watch.events(change)? {
            sender.send_json(Tag::Event, &event).await?;
        }
    }
    Ok(sender.end().await?)
}

type Polled = Arc<tokio::sync::Mutex<Watch>>;

/// The watches that are polled, by id. Between polls the kernel keeps their changes.
#[derive(Default)]
pub struct Watches(Mutex<HashMap<String, Polled>>);

fn no_watch() -> Refusal {
    Code::WatchNotFound.because("there is no such watch; it was stopped, or its sandbox has been started again")
}

impl Watches {
    fn table(&self) -> MutexGuard<'_, HashMap<String, Polled>> {
        self.0.lock().expect("no holder panics")
    }

    pub async fn start(&self, path: &Path, options: WatchOptions) -> Outcome<String> {
        let (watch, id) = (Watch::start(path, options).await?, random_id("watch"));
        let mut table = self.table();
        if table.len() >= MAX_POLLED {
            return Err(Code::LimitReached.because(format!("a sandbox may have {MAX_POLLED} polled watches; stop one")));
        }
        table.insert(id.clone(), Arc::new(watch.into()));
        Ok(id)
    }

    /// What does not fit in one answer is left for the next.
    pub async fn poll(&self, id: &str) -> Outcome<Vec<Event>> {
        let watch = self.table().get(id).cloned().ok_or_else(no_watch)?;
        let (mut watch, mut events, mut bytes) = (watch.lock().await, Vec::new(), 0);
        while bytes < MAX_MESSAGE_BYTES / 2
            && let Some(change) = watch.watcher.next_past().await?
        {
            let new = watch.events(change)?;
            bytes += size_in_list(&new);
            events.extend(new);
        }
        Ok(events)
    }

    pub fn end(&self, id: &str) -> Outcome {
        self.table().remove(id).map(drop).ok_or_else(no_watch)
    }
}
