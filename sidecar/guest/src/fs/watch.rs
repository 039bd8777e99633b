//! Reports the changes in a folder to the host.

use super::watcher::{Change, ChangeKind, Watcher};
use crate::server::Outcome;
use davit_guest_protocol::channel::Sender;
use davit_guest_protocol::{FileEvent, FileEventKind, Tag};

/// Ends when the folder is removed or moved.
pub async fn watch(path: &str, recursive: bool, sender: &Sender) -> Outcome {
    let mut watcher = Watcher::start(path.as_ref(), recursive).await?;
    sender.send_json(Tag::Head, &()).await?;
    while let Some(Change { kind, path }) = watcher.next().await? {
        let kind = match kind {
            ChangeKind::Created | ChangeKind::Found | ChangeKind::MovedIn { .. } => FileEventKind::Created,
            ChangeKind::Written | ChangeKind::AttributesChanged => FileEventKind::Modified,
            ChangeKind::Removed | ChangeKind::MovedOut { .. } => FileEventKind::Removed,
            ChangeKind::Overflow => FileEventKind::Overflow,
        };
        sender.send_json(Tag::Event, &FileEvent { kind, path: path.to_string_lossy().into() }).await?;
    }
    Ok(sender.end().await?)
}
