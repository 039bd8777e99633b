//! A container's logs, without its secrets.

use super::tail::Tail;
use crate::secrets::{Mask, Vault};
use davit_runtime::{Fault, FaultKind, Printed, Runtime};
use davit_shared::model::record::Allocation;
use davit_shared::store::{Frame, KeptLogs, LogQuery, Tag};
use futures_util::{StreamExt, TryStreamExt};
use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use tokio::time::timeout;

const DEADLINE: Duration = Duration::from_secs(10);
const FAILURE_LINES: u32 = 20;
const FAILURE_BYTES: usize = 4096;
const KEPT_LINES: u32 = 100;
/// How many bytes of each stream are kept. They stay in Redis for as long as a deleted sandbox does.
const KEPT_BYTES: usize = 8 * 1024;

/// Notes whether some output may have parts missing.
#[derive(Clone, Default)]
pub struct GapFlag(Arc<AtomicBool>);

impl GapFlag {
    pub fn is_set(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// Passes on only the frames that are output. A frame that marks a gap sets the flag.
    pub fn watch(&self, logs: Printed) -> Printed {
        let flag = self.0.clone();
        let is_output = move |frame: &Frame| {
            flag.fetch_or(frame.tag == Tag::Gap, Ordering::Relaxed);
            ready(frame.tag != Tag::Gap)
        };
        logs.try_filter(is_output).boxed()
    }
}

fn last(lines: u32) -> LogQuery {
    LogQuery { tail: Some(lines), stdout: true, stderr: true, follow: false, previous: false }
}

pub fn masked(logs: Printed, mask: Mask) -> Printed {
    logs.map_ok(move |frame| Frame { data: mask.apply(&frame.data), ..frame }).boxed()
}

/// The ends of stdout and of stderr.
pub async fn tails(mut logs: Printed, bytes: usize) -> Result<[Tail; 2], Fault> {
    let mut tails = [Tail::of(bytes), Tail::of(bytes)];
    while let Some(frame) = logs.try_next().await? {
        tails[usize::from(frame.tag == Tag::Stderr)].push(&frame.data);
    }
    Ok(tails)
}

/// Reads all the output that the node still holds, a frame at a time.
pub async fn read_all(node: &dyn Runtime, container: &str, mut take: impl FnMut(&Frame)) -> Result<(), Fault> {
    let mut logs = node.logs(container, &LogQuery { tail: None, ..last(0) });
    let silent = |_| Fault::new(FaultKind::TimedOut, "the engine stopped sending a container's output");
    while let Some(frame) = timeout(DEADLINE, logs.try_next()).await.map_err(silent)?? {
        take(&frame);
        tokio::task::consume_budget().await;
    }
    Ok(())
}

/// The last line of stdout. It is not masked, so it is only for a program of Davit's own.
pub async fn last_line(node: &dyn Runtime, container: &str) -> Result<String, Fault> {
    let read = timeout(DEADLINE, tails(node.logs(container, &last(1)), FAILURE_BYTES)).await;
    let [stdout, _] =
        read.map_err(|_| Fault::new(FaultKind::TimedOut, "the engine did not give a container's output"))??;
    Ok(stdout.text())
}

/// The last log lines to show with a failure: both streams together, if there is any output to be had.
pub async fn last_lines(
    node: &dyn Runtime,
    vault: &Vault<'_>,
    allocation: &Allocation,
    container: &str,
) -> Option<String> {
    let mut tail = Tail::of(FAILURE_BYTES);
    timeout(DEADLINE, tail.fill(node.logs(container, &last(FAILURE_LINES)))).await.ok()?.ok()?;
    let text = Some(tail.text().trim_end().to_owned()).filter(|text| !text.is_empty())?;
    Some(vault.redact(&allocation.progress.secrets, &text).await)
}

/// The log lines that outlive the container, if any can be had.
/// A failure to read them does not hold up the container's removal.
pub async fn to_keep(
    node: &dyn Runtime,
    vault: &Vault<'_>,
    allocation: &Allocation,
    container: &str,
) -> Option<KeptLogs> {
    let gap = GapFlag::default();
    let logs = masked(
        gap.watch(node.logs(container, &last(KEPT_LINES))),
        vault.mask(&allocation.progress.secrets).await.ok()?,
    );
    let [stdout, stderr] = timeout(DEADLINE, tails(logs, KEPT_BYTES)).await.ok()?.ok()?;
    let is_cut = stdout.is_cut() || stderr.is_cut();
    let (stdout, stderr) = (stdout.text(), stderr.text());
    let gap = is_cut || gap.is_set() || stdout.lines().count() + stderr.lines().count() >= KEPT_LINES as usize;
    Some(KeptLogs { stdout, stderr, gap })
}
