//! Files into and out of a container.

use super::fence::WriteFence;
use super::spool::Spool;
use super::{CallContext, RelayError, members, receive};
use davit_runtime::{Entry, Fault};
use davit_shared::model::api::{MAX_ARCHIVE_BYTES, MAX_FILE_BYTES};
use davit_shared::model::spec::ContainerPath;
use davit_shared::store::{FileHead, Frame, Pipe, Tag};
use futures_util::{StreamExt, TryStreamExt};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::OwnedMutexGuard;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

const NODE_SILENCE: Duration = Duration::from_secs(60);

/// Waits for a turn to copy files into or out of the container. The engine makes one copy at a time anyway, and waiting
/// here leaves the engine's lock free for probes and execs in between.
async fn turn_to_copy(container: &str) -> OwnedMutexGuard<()> {
    static TURNS: Mutex<BTreeMap<String, Arc<tokio::sync::Mutex<()>>>> = Mutex::new(BTreeMap::new());
    let turn = {
        let mut turns = TURNS.lock().expect("no holder panics");
        turns.retain(|_, turn| Arc::strong_count(turn) > 1);
        turns.entry(container.into()).or_default().clone()
    };
    turn.lock_owned().await
}

fn too_large(path: &ContainerPath) -> RelayError {
    RelayError::new(413, "file_too_large", format!("{path} is over the limit of 100 MiB"))
}

async fn spool_whole(context: &CallContext<'_>, pipe: &mut Pipe) -> Result<Spool, RelayError> {
    let (mut spool, mut is_whole) = (Spool::new(&context.call.project)?, false);
    while !is_whole {
        let piece;
        (piece, is_whole) = receive(pipe).await?;
        spool.append(&piece).await?;
    }
    Ok(spool)
}

/// Runs `write` in a task of its own, since a write that was dropped midway would leave half a file.
async fn write_to_the_end(
    context: &CallContext<'_>,
    spool: Spool,
    write: impl Future<Output = Result<(), Fault>> + Send + 'static,
) -> Result<Vec<Frame>, RelayError> {
    let turn = turn_to_copy(&context.container).await;
    let write = async move { (write.await, spool, turn).0 };
    tokio::spawn(WriteFence::of(context).around(write)).await.map_err(std::io::Error::from)???;
    Ok(vec![Frame::json(Tag::End, &())])
}

pub async fn upload(
    context: &CallContext<'_>,
    pipe: &mut Pipe,
    path: &ContainerPath,
    mode: Option<u32>,
) -> Result<Vec<Frame>, RelayError> {
    let mut spool = spool_whole(context, pipe).await?;
    let content = Some((spool.size, spool.read(0, spool.size).await?.boxed()));
    let (runtime, container) = (context.runtime.clone(), context.container.clone());
    let entries = vec![Entry { path: path.relative(), mode, content }];
    write_to_the_end(context, spool, async move { runtime.files()?.write(&container, entries).await }).await
}

pub async fn unpack(
    context: &CallContext<'_>,
    pipe: &mut Pipe,
    folder: &ContainerPath,
) -> Result<Vec<Frame>, RelayError> {
    let mut spool = spool_whole(context, pipe).await?;
    let file = spool.share().await?;
    let members = spawn_blocking(|| members::list(file)).await.map_err(std::io::Error::from)?;
    let members = members.map_err(|why| {
        RelayError::new(422, "invalid_archive", format!("the body is not a usable tar archive: {why}"))
    })?;
    let (runtime, container, folder) = (context.runtime.clone(), context.container.clone(), folder.clone());
    write_to_the_end(context, spool, async move { runtime.files()?.unpack(&container, &folder, members).await }).await
}

pub async fn download(
    context: &CallContext<'_>,
    pipe: &mut Pipe,
    path: &ContainerPath,
    as_tar: bool,
) -> Result<Vec<Frame>, RelayError> {
    let turn = turn_to_copy(&context.container).await;
    let found = context.runtime.files()?.read(&context.container, path).await?;
    let mut archive =
        found.ok_or_else(|| RelayError::new(404, "file_not_found", format!("there is no {path} in the sandbox")))?;
    match archive.file_size {
        Some(size) if size > MAX_FILE_BYTES => return Err(too_large(path)),
        None if !as_tar => {
            return Err(RelayError::new(
                409,
                "not_a_file",
                format!("{path} is not a file; for a folder, add `tar=true`"),
            ));
        }
        _ => {}
    }
    let mut spool = Spool::new(&context.call.project)?;
    let silent = |_| RelayError::new(502, "node_unreachable", "Docker stopped sending the file");
    while let Some(piece) = timeout(NODE_SILENCE, archive.tar.try_next()).await.map_err(silent)?? {
        spool.append(&piece).await?;
        if spool.size > MAX_ARCHIVE_BYTES {
            return Err(too_large(path));
        }
    }
    drop(turn);
    let (start, size) = if as_tar { (0, spool.size) } else { spool.first_entry().await? };
    // The engine ends an archive early, with no error, if the file shrinks as it is read.
    if start + size > spool.size {
        return Err(RelayError::new(409, "file_changed", format!("{path} changed while it was being read")));
    }
    pipe.send(&[Frame::json(Tag::Head, &FileHead { size, mode: archive.mode })], false).await?;
    let mut pieces = spool.read(start, size).await?;
    while let Some(piece) = pieces.try_next().await? {
        pipe.send(&[Frame { tag: Tag::Data, data: piece.into() }], false).await?;
    }
    Ok(vec![Frame::json(Tag::End, &())])
}
