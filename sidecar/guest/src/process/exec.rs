//! A command that ends with its connection.

use super::child::Child;
use super::family;
use super::spawn::{Launch, random_id};
use crate::server::{Guest, Outcome};
use davit_guest_protocol::channel::{Receiver, Sender};
use davit_guest_protocol::{Ending, Exec, Frame, MAX_BUFFERED_BYTES, Tag};
use std::io;
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout};

/// A command whose output is not streamed is killed once it has printed this much.
const FLOOD_BYTES: usize = 64 * 1024 * 1024;
/// A command that is not streamed is said to be under way only after this long, since most have ended by then.
const QUICK: Duration = Duration::from_secs(1);

pub async fn exec(guest: &Guest, mut exec: Exec, sender: &Sender, mut receiver: Receiver) -> Outcome {
    let _counted = guest.execs.clone();
    let input = if exec.config.stdin { receiver.receive_whole().await? } else { Vec::new() };
    exec.id.iter().for_each(|id| family::kill(id, None));
    let id = exec.id.clone().unwrap_or_else(|| random_id("exec"));
    let mut launch = Launch::of(guest, id, &exec.config)?;
    launch.dies_with_guest = true;
    let mut turn = None;
    if let Some(name) = &exec.session {
        let (began, limit) = (Instant::now(), Duration::from_millis(exec.config.timeout_ms.unwrap_or(u64::MAX)));
        let Ok(entered) = timeout(limit, guest.sessions.enter(name, &exec.config, &mut launch)).await else {
            let hint = Some("it never started, since an earlier command of its session was still running".into());
            return finish_unstarted(sender, "", Ending { hint, ..Ending::timed_out() }).await;
        };
        turn = Some(entered?);
        exec.config.timeout_ms = Some(limit.saturating_sub(began.elapsed()).as_millis() as u64);
    }
    let ending = match launch.start(guest)? {
        Ok(child) => supervise(child, &exec, &input, sender).await?,
        Err(why) => {
            return finish_unstarted(sender, &format!("{}\n", why.message), Ending::with_code(Ending::NOT_STARTED))
                .await;
        }
    };
    let hint = turn.and_then(|turn| turn.leave().err());
    Ok(sender.send_json(Tag::End, &Ending { hint, ..ending }).await?)
}

async fn finish_unstarted(sender: &Sender, stderr: &str, ending: Ending) -> Outcome {
    sender.send_json(Tag::Head, &()).await?;
    sender.send(Tag::Stderr, stderr.as_bytes()).await?;
    Ok(sender.send_json(Tag::End, &ending).await?)
}

async fn supervise(mut child: Child, exec: &Exec, mut input: &[u8], sender: &Sender) -> io::Result<Ending> {
    let (handle, sink) = (child.handle.clone(), child.input.take());
    let feed = async move {
        // A command need not read its input, so failing to give it all is no error.
        if let Some(sink) = sink {
            let _ = sink.write_all(&mut input).await;
        }
        std::future::pending().await
    };
    let announce = async {
        if !exec.streamed {
            sleep(QUICK).await;
        }
        sender.send_json(Tag::Head, &()).await?;
        std::future::pending().await
    };
    tokio::select! {
        biased;
        ending = announce => ending,
        ending = feed => ending,
        ending = handle.enforce_timeout(exec.config.timeout_ms) => ending,
        ending = forward(&mut child, exec.streamed, sender) => ending,
    }
}

/// Output that is not streamed is still read past its limit, so that the command can finish.
async fn forward(child: &mut Child, streamed: bool, sender: &Sender) -> io::Result<Ending> {
    let mut printed = [0, 0];
    while let Some(Frame { tag, data }) = child.next_output().await {
        let count = &mut printed[usize::from(tag == Tag::Stderr)];
        let space = if streamed { usize::MAX } else { MAX_BUFFERED_BYTES.saturating_sub(*count) };
        *count += data.len();
        sender.send(tag, &data[..data.len().min(space)]).await?;
        if !streamed && printed[0] + printed[1] > FLOOD_BYTES {
            child.handle.kill();
        }
    }
    Ok(Ending { truncated: !streamed && printed.iter().any(|count| *count > MAX_BUFFERED_BYTES), ..child.ending() })
}
