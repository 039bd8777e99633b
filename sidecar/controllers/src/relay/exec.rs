//! A user's command. It is started at most once, and never outlives its time-out or its client.

use super::{Answer, CallContext, RelayError, forward, receive};
use crate::Services;
use davit_runtime::{Fault, FaultKind, KillTarget, Printed, Process, ProcessEnd, StartError};
use davit_shared::model::api::{Ending, MAX_BUFFERED_BYTES};
use davit_shared::model::record::Stage;
use davit_shared::model::spec::{Exec, hint};
use davit_shared::store::{Abandoned, CallHandle, Frame, Pipe, Tag, TakenCall};
use futures_util::{StreamExt, TryStreamExt};
use std::convert::Infallible;
use std::pin::{Pin, pin};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

/// Output that is not streamed shares the node's connection, so a command that prints this much is killed.
const FLOOD_BYTES: usize = 64 * 1024 * 1024;
const QUICK: Duration = Duration::from_secs(1);
const THAW_POLL: Duration = Duration::from_millis(100);
/// How long to go on reading what a killed command had already printed.
const DRAIN_AFTER_KILL: Duration = Duration::from_millis(100);
/// A program's complaint comes in a small piece of output, so larger pieces than this are not searched for a complaint.
const COMPLAINT_BYTES: usize = 4096;

enum End {
    Ended(ProcessEnd),
    TimedOut,
    Flooded,
}

/// The start of stdout and of stderr.
#[derive(Default)]
struct Kept {
    streams: [Vec<u8>; 2],
    truncated: bool,
}

impl Kept {
    /// Reads on past the limit, so that the command can finish. Returns false if the output passes [`FLOOD_BYTES`].
    async fn fill(&mut self, mut output: Printed) -> Result<bool, RelayError> {
        let mut printed = 0;
        while let Some(Frame { tag, data }) = output.try_next().await? {
            let kept = &mut self.streams[usize::from(tag == Tag::Stderr)];
            let space = MAX_BUFFERED_BYTES - kept.len();
            self.truncated |= data.len() > space;
            kept.extend_from_slice(&data[..data.len().min(space)]);
            printed += data.len();
            if printed > FLOOD_BYTES {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn frames(self, ending: Ending) -> Vec<Frame> {
        let [stdout, stderr] = self.streams;
        vec![
            Frame { tag: Tag::Stdout, data: stdout },
            Frame { tag: Tag::Stderr, data: stderr },
            Frame::json(Tag::End, &Ending { truncated: self.truncated, ..ending }),
        ]
    }
}

/// Passes the output on unchanged. The first piece that calls for a hint sets `found`.
fn watch_for_hint(context: &CallContext<'_>, output: Printed, found: Arc<OnceLock<&'static str>>) -> Printed {
    let sudo = context.allocation.spec.sudo;
    let look = move |Frame { data, .. }: &Frame| {
        // An exec is never PID 1, whatever the spec says.
        if let Some(hint) =
            (data.len() <= COMPLAINT_BYTES).then(|| hint(&String::from_utf8_lossy(data), sudo, false)).flatten()
        {
            found.get_or_init(|| hint);
        }
    };
    output.inspect_ok(look).boxed()
}

/// The answer's last frames. A request that cannot be met is an error. A program that cannot be run is a line on
/// stderr, as in a shell.
async fn last_frames(
    context: &CallContext<'_>,
    process: &str,
    end: End,
    mut kept: Kept,
    hint: Option<&str>,
) -> Result<Vec<Frame>, RelayError> {
    let with_code = |code| Ending { exit_code: Some(code), ..Ending::default() };
    let with_hint = |code| Ending { hint: hint.filter(|_| code != 0).map(Into::into), ..with_code(code) };
    // The exit code stands even if its cause cannot be had.
    let was_for_memory = async { context.runtime.exec()?.ran_out_of_memory(&context.container, process).await };
    let ending = match end {
        End::Ended(ProcessEnd::Exited(code)) => with_hint(code),
        End::Ended(ProcessEnd::Killed) if was_for_memory.await.unwrap_or(false) => {
            let limit = context.allocation.spec.memory_limit;
            let hint = format!(
                "the command was killed because its container used all its {limit} of memory; `resources.memory` gives it more"
            );
            Ending { oom_killed: true, hint: Some(hint), ..with_code(Ending::KILLED) }
        }
        End::Ended(ProcessEnd::Killed) => with_hint(Ending::KILLED),
        End::Ended(ProcessEnd::NotStarted { error: error @ StartError::Program { .. }, .. }) => {
            kept.streams[1].extend(format!("{error}\n").bytes());
            with_code(Ending::NOT_STARTED)
        }
        End::Ended(ProcessEnd::NotStarted { error, .. }) => return Err(RelayError::new(422, "exec_rejected", error)),
        End::TimedOut => Ending { timed_out: true, ..with_code(Ending::TIMED_OUT) },
        End::Flooded => with_code(Ending::KILLED),
    };
    Ok(kept.frames(ending))
}

/// Returns `exec` with the variables that the claim of a pool member brought, which the container itself lacks.
async fn with_overlay(context: &CallContext<'_>, exec: &Exec) -> Result<Exec, RelayError> {
    let (overlay, mut versions) = (&context.allocation.progress.overlay, context.allocation.progress.secrets.clone());
    versions.retain(|name, _| overlay.secrets.values().any(|used| used == name));
    let mut env = overlay.values(&context.vault().values_or_newest(&versions).await?);
    env.extend(exec.env.clone());
    Ok(Exec { env, ..exec.clone() })
}

/// A command need not read its input, so failing to give it all is no error.
async fn feed(mut sink: Pin<Box<dyn AsyncWrite + Send>>, input: Vec<u8>) -> Infallible {
    if !input.is_empty() && sink.write_all(&input).await.is_ok() {
        let _ = sink.shutdown().await;
    }
    std::future::pending().await
}

/// Makes a write only once the command has run for [`QUICK`], since a quick command is not worth the write. If the
/// write fails because the client has left, the next renewal finds that too.
async fn unless_quick(write: impl Future) -> Infallible {
    sleep(QUICK).await;
    write.await;
    std::future::pending().await
}

/// A container that is frozen although it should be running is having its snapshot taken, so that is waited out.
async fn start(
    context: &CallContext<'_>,
    runtime: &dyn davit_runtime::Runtime,
    exec: &Exec,
    has_input: bool,
    called_off: &CancellationToken,
) -> Result<Process, Fault> {
    let (began, should_run) = (tokio::time::Instant::now(), context.allocation.progress.stage == Stage::Running);
    loop {
        match runtime.exec()?.spawn(&context.container, &context.call.id, exec, has_input).await {
            Err(fault) if fault.kind == FaultKind::Frozen && should_run && began.elapsed() < exec.timeout.0 => {
                called_off.run_until_cancelled(sleep(THAW_POLL)).await.ok_or(fault)?;
            }
            started => return started,
        }
    }
}

pub async fn run(
    context: &CallContext<'_>,
    pipe: &mut Pipe,
    exec: &Exec,
    has_input: bool,
    streamed: bool,
    called_off: &CancellationToken,
) -> Answer {
    let prepared = async {
        let (mut input, mut is_whole) = (Vec::new(), !has_input);
        while !is_whole {
            let piece;
            (piece, is_whole) = receive(pipe).await?;
            input.extend(piece);
        }
        let own = if streamed { Some(context.services.nodes.borrow(&context.node).await?) } else { None };
        Ok::<_, RelayError>((with_overlay(context, exec).await?, input, own))
    };
    let (exec, input, own) = match prepared.await {
        Ok(prepared) => prepared,
        Err(error) => return Err(error).into(),
    };
    let runtime = own.as_ref().map_or(&context.runtime, |own| &own.runtime);
    let process = match start(context, &**runtime, &exec, has_input, called_off).await {
        Ok(process) => process,
        Err(fault) => return Answer { left_running: fault.blames_node(), ..Err(fault.into()).into() },
    };
    let answer = supervise(context, pipe, streamed, &exec, process, input, called_off).await;
    own.into_iter().for_each(|own| own.give_back());
    answer
}

async fn supervise(
    context: &CallContext<'_>,
    pipe: &mut Pipe,
    streamed: bool,
    exec: &Exec,
    Process { id, output, input: sink, end }: Process,
    input: Vec<u8>,
    called_off: &CancellationToken,
) -> Answer {
    let (killed, mut kept, handle) = (CancellationToken::new(), Kept::default(), pipe.handle.clone());
    // Stores the process's id for another sidecar, should this sidecar die or fail to kill the process.
    let leave_trail = async || drop(handle.note_process(&id).await);
    let kill = async || {
        let target = KillTarget {
            container: &context.container,
            mark: &context.call.id,
            user: exec.user.as_deref(),
            process: Some(&id),
        };
        let outcome = async { context.runtime.exec()?.kill(&target).await }.await;
        if outcome.is_err() {
            leave_trail().await;
        }
        sleep(DRAIN_AFTER_KILL).await;
        killed.cancel();
        outcome.inspect_err(|fault| tracing::warn!(%fault, "could not kill an exec; it will be tried again")).is_err()
    };
    let under_way = [Frame::json(Tag::Head, &())];
    let hint = Arc::new(OnceLock::new());
    let (result, left_running) = {
        let output = watch_for_hint(context, output, hint.clone());
        let output = output.take_until(killed.clone().cancelled_owned()).boxed();
        let mut to_the_end = pin!(async {
            match streamed {
                true => forward(pipe, output).await?,
                false => tokio::select! {
                    filled = kept.fill(output) => if !filled? { return Ok(End::Flooded) },
                    never = unless_quick(pipe.send(&under_way, false)) => match never {},
                },
            }
            Ok(killed.run_until_cancelled(end).await.transpose()?.map_or(End::TimedOut, End::Ended))
        });
        let interrupted = tokio::select! {
            ended = &mut to_the_end => Ok::<Result<_, RelayError>, _>(ended),
            () = sleep(exec.timeout.0) => Err(Ok(End::TimedOut)),
            () = called_off.cancelled() => Err(Err(RelayError::called_off())),
            never = feed(sink, input) => match never {},
            never = unless_quick(leave_trail()) => match never {},
        };
        match interrupted {
            Ok(ended @ Ok(End::Ended(_))) => (ended, false),
            Ok(cut_off) => (cut_off, kill().await),
            // The command's output is still read meanwhile, since the kill may share the output's connection.
            Err(outcome) => match tokio::join!(kill(), to_the_end) {
                // A refusal says more than the time-out that it came just after.
                (left_running, refused @ Ok(End::Ended(ProcessEnd::NotStarted { .. }))) => (refused, left_running),
                (left_running, _) => (outcome, left_running),
            },
        }
    };
    let frames = async { last_frames(context, &id, result?, kept, hint.get().copied()).await }.await;
    Answer { left_running, ..frames.into() }
}

/// Kills an exec whose sidecar died, or could not kill it. If this kill fails too, the exec falls due again.
pub async fn kill_abandoned(services: &Services, call: &TakenCall, abandoned: &Abandoned, handle: &CallHandle) {
    let kill = async {
        for allocation in call.allocations().ok_or_else(RelayError::needs_newer_sidecar)? {
            if let Some(context) = CallContext::of(services, call, Some(&allocation)).await? {
                let (user, process) = (abandoned.user.as_deref(), abandoned.process.as_deref());
                context
                    .runtime
                    .exec()?
                    .kill(&KillTarget { container: &context.container, mark: &call.id, user, process })
                    .await?;
            }
        }
        Ok::<_, RelayError>(())
    };
    match kill.await {
        // The script answers with a refusal, since the call is long gone, but it has ended the exec by then.
        Ok(()) => drop(handle.end_exec().await),
        Err(error) => tracing::debug!(?error, "could not kill an abandoned exec yet"),
    }
}
