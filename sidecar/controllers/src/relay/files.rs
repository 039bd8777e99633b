//! Files into and out of a container. The guest reads and writes them while the container runs, and the driver at other
//! times.

use super::fence::WriteFence;
use super::spool::Spool;
use super::{CallContext, RelayError, guest, receive};
use davit_guest_client::Call;
use davit_guest_protocol::{FileHead, Request};
use davit_runtime::{Entry, Fault, FaultKind};
use davit_shared::model::api::{MAX_ARCHIVE_BYTES, MAX_FILE_BYTES};
use davit_shared::model::spec::ContainerPath;
use davit_shared::store::{Frame, Pipe, Tag};
use futures_util::{StreamExt, TryStreamExt};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::io::AsyncReadExt;
use tokio::sync::OwnedMutexGuard;
use tokio::time::timeout;

const NODE_SILENCE: Duration = Duration::from_secs(60);
/// A move or an archive waits for a write, so a guest may not draw one out for longer than this.
const WRITE_DEADLINE: Duration = Duration::from_secs(300);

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

fn too_large(path: &str) -> RelayError {
    RelayError::new(413, "file_too_large", format!("{path} is over the limit of 100 MiB; the gateway has no limit"))
}

fn container_path(path: &str) -> Result<ContainerPath, RelayError> {
    path.parse().map_err(|why: String| RelayError::new(400, "invalid_parameter", why))
}

/// Whether the container can have no guest now: it is paused or stopped, or there is none for its node.
fn rules_out_guest(fault: &Fault) -> bool {
    matches!(fault.kind, FaultKind::NotRunning | FaultKind::Frozen | FaultKind::Unsupported)
}

/// `None` if the driver is to do the work. It may read for a guest that will not start. It may not write for one, since
/// it follows any link as root, and a container can keep its guest from starting.
async fn call_guest(context: &CallContext<'_>, request: &Request) -> Result<Option<Call>, RelayError> {
    match guest::connect(context).await {
        Ok(connection) => guest::call(context, connection, request.clone()).await.map(Some),
        Err(fault) if rules_out_guest(&fault) || !fault.blames_node() && !request.has_input() => Ok(None),
        Err(fault) => Err(fault.into()),
    }
}

/// Serves an `Upload` or an `Unpack`. Nothing is written until all of it has come.
pub async fn write(context: &CallContext<'_>, pipe: &mut Pipe, request: &Request) -> Result<Vec<Frame>, RelayError> {
    let (mut spool, mut is_whole) = (Spool::new(&context.call.project)?, false);
    pipe.expect_file();
    while !is_whole {
        let piece;
        (piece, is_whole) = receive(pipe).await?;
        spool.append(&piece).await?;
    }
    if let Some(call) = call_guest(context, request).await? {
        let written = timeout(WRITE_DEADLINE, write_through_guest(context, call, &mut spool));
        let late =
            |_| RelayError::new(502, "guest_failed", "the container's guest did not write the file in 5 minutes");
        match WriteFence::of(context).around(written).await?.map_err(late)? {
            // The container has stopped meanwhile, and its files may still count.
            Err(error)
                if error.is_guest_lost() && guest::connect(context).await.is_err_and(|it| rules_out_guest(&it)) => {}
            written => return written.map(|()| vec![Frame::end()]),
        }
    }
    write_through_driver(context, request, spool).await.map(|()| vec![Frame::end()])
}

async fn write_through_guest(context: &CallContext<'_>, call: Call, spool: &mut Spool) -> Result<(), RelayError> {
    let mut pieces = spool.pieces().await?;
    while let Some(piece) = pieces.try_next().await? {
        if !call.send(&Frame { tag: Tag::Data, data: piece.into() }).await? {
            break;
        }
    }
    call.send(&Frame::end()).await?;
    Ok(call.answer(&*context.runtime, &context.container).await?)
}

async fn write_through_driver(
    context: &CallContext<'_>,
    request: &Request,
    mut spool: Spool,
) -> Result<(), RelayError> {
    let (runtime, container) = (context.runtime.clone(), context.container.clone());
    match request {
        Request::Upload { path, mode } => {
            let content = Some((spool.size, spool.pieces().await?.boxed()));
            let entries = vec![Entry { path: container_path(path)?.relative(), mode: *mode, content }];
            write_to_the_end(context, spool, async move { runtime.files()?.write(&container, entries).await }).await
        }
        Request::Unpack { path } => {
            let (folder, members) = (container_path(path)?, spool.members().await?);
            write_to_the_end(context, spool, async move { runtime.files()?.unpack(&container, &folder, members).await })
                .await
        }
        _ => Err(RelayError::needs_newer_sidecar()),
    }
}

/// Runs `write` in a task of its own, since a write that was dropped midway would leave half a file.
async fn write_to_the_end(
    context: &CallContext<'_>,
    spool: Spool,
    write: impl Future<Output = Result<(), Fault>> + Send + 'static,
) -> Result<(), RelayError> {
    let turn = turn_to_copy(&context.container).await;
    let write = async move { (write.await, spool, turn).0 };
    Ok(tokio::spawn(WriteFence::of(context).around(write)).await.map_err(std::io::Error::from)???)
}

/// A download that is whole in its spool.
struct Fetched {
    spool: Spool,
    start: u64,
    size: u64,
    mode: u32,
}

pub async fn download(
    context: &CallContext<'_>,
    pipe: &mut Pipe,
    path: &str,
    as_tar: bool,
) -> Result<Vec<Frame>, RelayError> {
    let through_guest = match call_guest(context, &Request::Download { path: path.into(), as_tar }).await? {
        Some(call) => Some(read_through_guest(context, call, path).await),
        None => None,
    };
    let Fetched { mut spool, start, size, mode } = match through_guest {
        Some(fetched) if !fetched.as_ref().is_err_and(RelayError::is_guest_lost) => fetched?,
        _ => read_through_driver(context, path, as_tar).await?,
    };
    let mut frames = vec![Frame::json(Tag::Head, &FileHead { size: Some(size), mode })];
    let mut file = spool.read(start, size).await?;
    loop {
        let mut data = Vec::with_capacity(pipe.batch_bytes());
        (&mut file).take(pipe.batch_bytes() as u64).read_to_end(&mut data).await?;
        let is_last = data.len() < pipe.batch_bytes();
        frames.push(Frame { tag: Tag::Data, data });
        if is_last {
            frames.push(Frame::end());
            return Ok(frames);
        }
        pipe.expect_file();
        pipe.send(&std::mem::take(&mut frames)).await?;
    }
}

async fn read_through_guest(context: &CallContext<'_>, mut call: Call, path: &str) -> Result<Fetched, RelayError> {
    let (runtime, container) = (&*context.runtime, &context.container);
    let FileHead { size, mode } = call.receive(runtime, container).await?.parse().unwrap_or_default();
    if size.is_some_and(|size| size > MAX_FILE_BYTES) {
        return Err(too_large(path));
    }
    let mut spool = Spool::new(&context.call.project)?;
    while let Frame { tag: Tag::Data, data } = call.receive(runtime, container).await? {
        spool.append(&data).await?;
        if spool.size > MAX_ARCHIVE_BYTES {
            return Err(too_large(path));
        }
    }
    Ok(Fetched { start: 0, size: spool.size, mode, spool })
}

async fn read_through_driver(context: &CallContext<'_>, path: &str, as_tar: bool) -> Result<Fetched, RelayError> {
    let _turn = turn_to_copy(&context.container).await;
    let found = context.runtime.files()?.read(&context.container, &container_path(path)?).await?;
    let mut archive =
        found.ok_or_else(|| RelayError::new(404, "file_not_found", format!("there is no {path} in the container")))?;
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
    let (start, size) = if as_tar { (0, spool.size) } else { spool.first_entry().await? };
    // The engine ends an archive early, with no error, if the file shrinks as it is read.
    if start + size > spool.size {
        return Err(RelayError::new(409, "file_changed", format!("{path} changed while it was being read")));
    }
    Ok(Fetched { spool, start, size, mode: archive.mode })
}
