//! Passes a request to a container's guest, and its answer back.

use super::{BATCH_BYTES, Batch, CallContext, RelayError, receive};
use davit_guest_client::{Call, Connection};
use davit_guest_protocol::{Request, Setup};
use davit_runtime::{Fault, FaultKind};
use davit_shared::model::record::Stage;
use davit_shared::store::{Frame, Pipe, Tag};
use std::time::Duration;
use tokio::time::{Instant, sleep};

const THAW_POLL: Duration = Duration::from_millis(100);
/// How long a request other than an exec waits for a frozen container.
const THAW_PATIENCE: Duration = Duration::from_secs(120);
/// Unless someone is waiting for each frame, the next is waited for this long, so that a short answer is one write to
/// Redis.
const LINGER: Duration = Duration::from_millis(5);

pub async fn connect(context: &CallContext<'_>) -> Result<Connection, Fault> {
    context.services.guests.connect_or_start(&*context.runtime, &context.container).await
}

/// A container that is frozen although it should be running is having its snapshot taken, so that is waited out.
async fn connect_when_thawed(context: &CallContext<'_>, patience: Duration) -> Result<Connection, Fault> {
    let (began, should_run) = (Instant::now(), context.allocation.progress.stage == Stage::Running);
    loop {
        match connect(context).await {
            Err(fault) if fault.kind == FaultKind::Frozen && should_run && began.elapsed() < patience => {
                sleep(THAW_POLL).await;
            }
            connected => return connected,
        }
    }
}

/// The variables that came after the container was made, as with the claim of a pool member.
async fn setup(context: &CallContext<'_>) -> Result<Setup, RelayError> {
    let (overlay, mut versions) = (context.allocation.late_variables(), context.allocation.progress.secrets.clone());
    versions.retain(|name, _| overlay.secrets.values().any(|used| used == name));
    let env = overlay.values(&context.vault().values_or_newest(&versions).await?);
    Ok(Setup { version: context.allocation.setup_version(), env })
}

pub async fn call(context: &CallContext<'_>, connection: Connection, request: Request) -> Result<Call, RelayError> {
    let is_current = connection.setup_version == context.allocation.setup_version();
    let setup = if is_current { None } else { Some(setup(context).await?) };
    Ok(connection.call(request, setup, &context.allocation.spec).await?)
}

/// Returns the answer's last frames. Dropping the future closes the connection, at which the guest kills an exec.
pub async fn relay(context: &CallContext<'_>, pipe: &mut Pipe, request: Request) -> Result<Vec<Frame>, RelayError> {
    let (has_input, linger) = (request.has_input(), if request.is_live() { Duration::ZERO } else { LINGER });
    let (mut input, mut is_whole) = (Vec::new(), !has_input);
    while !is_whole {
        let piece;
        (piece, is_whole) = receive(pipe).await?;
        input.extend(piece);
    }
    let timeout_ms = if let Request::Exec(exec) = &request { exec.config.timeout_ms } else { None };
    let connection = connect_when_thawed(context, timeout_ms.map_or(THAW_PATIENCE, Duration::from_millis)).await?;
    let mut call = call(context, connection, request).await?;
    if has_input && call.send(&Frame { tag: Tag::Data, data: input }).await? {
        call.send(&Frame::end()).await?;
    }
    let (runtime, container) = (&*context.runtime, &context.container);
    loop {
        let (mut batch, mut next) = (Batch::default(), Some(call.receive(runtime, container).await));
        while let Some(frame) = next.take() {
            batch.push(frame.unwrap_or_else(|error| RelayError::from(error).frame()));
            if batch.frames.last().is_some_and(|last| matches!(last.tag, Tag::End | Tag::Error)) {
                return Ok(batch.frames);
            }
            if batch.bytes < BATCH_BYTES {
                next = call.receive_within(linger, runtime, container).await;
            }
        }
        pipe.send(&batch.frames).await?;
    }
}
