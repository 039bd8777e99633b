//! A container's logs, without its secrets.

use super::command::Tail;
use crate::secrets::{Mask, Vault};
use davit_runtime::{ExecAndFiles, Fault, FaultKind, Printed};
use davit_shared::model::record::Allocation;
use davit_shared::store::{Frame, KeptLogs, LogQuery, Tag};
use futures_util::{StreamExt, TryStreamExt};
use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;
use tokio::time::timeout;

const DEADLINE: Duration = Duration::from_secs(10);
const FAILURE_LINES: u32 = 20;
const FAILURE_BYTES: usize = 4096;
const KEPT_LINES: u32 = 100;
/// How many bytes of each stream are kept. They stay in Redis for as long as a deleted sandbox does.
const KEPT_BYTES: usize = 8 * 1024;
/// A node keeps three log files of 10 MB, so it has dropped none while it holds less than two.
const SURELY_HELD_BYTES: usize = 20_000_000;
/// The most bytes that the node adds to each line that it stores.
const LINE_OVERHEAD: usize = 72;

/// Judges whether some output may have parts missing. A node does not say when it has dropped an old log file, so the
/// gauge counts the space that the output takes on the node.
#[derive(Default)]
pub struct Gauge {
    stored_bytes: AtomicUsize,
    is_damaged: AtomicBool,
}

impl Gauge {
    pub fn count(&self, Frame { tag, data }: &Frame) {
        self.is_damaged.fetch_or(*tag == Tag::Gap, Ordering::Relaxed);
        let escaped = data.iter().filter(|byte| !(0x20..0x7f).contains(*byte) || b"\"\\<>&".contains(byte)).count();
        self.stored_bytes.fetch_add(data.len() + 5 * escaped + LINE_OVERHEAD, Ordering::Relaxed);
    }

    pub fn may_have_gap(&self) -> bool {
        self.is_damaged.load(Ordering::Relaxed) || self.stored_bytes.load(Ordering::Relaxed) >= SURELY_HELD_BYTES
    }

    /// Counts the frames as they pass, and passes on only those that are output.
    pub fn watch(self: &Arc<Self>, logs: Printed) -> Printed {
        let gauge = self.clone();
        logs.inspect_ok(move |frame| gauge.count(frame)).try_filter(|frame| ready(frame.tag != Tag::Gap)).boxed()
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
pub async fn read_all(node: &dyn ExecAndFiles, container: &str, mut take: impl FnMut(&Frame)) -> Result<(), Fault> {
    let mut logs = node.logs(container, &LogQuery { tail: None, ..last(0) });
    let silent = |_| Fault::new(FaultKind::TimedOut, "the engine stopped sending a container's output");
    while let Some(frame) = timeout(DEADLINE, logs.try_next()).await.map_err(silent)?? {
        take(&frame);
        tokio::task::consume_budget().await;
    }
    Ok(())
}

/// The last log lines to show with a failure: both streams together, if there is any output to be had.
pub async fn last_lines(
    node: &dyn ExecAndFiles,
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
    node: &dyn ExecAndFiles,
    vault: &Vault<'_>,
    allocation: &Allocation,
    container: &str,
) -> Option<KeptLogs> {
    let gauge = Arc::new(Gauge::default());
    let logs = masked(
        gauge.watch(node.logs(container, &last(KEPT_LINES))),
        vault.mask(&allocation.progress.secrets).await.ok()?,
    );
    let [stdout, stderr] = timeout(DEADLINE, tails(logs, KEPT_BYTES)).await.ok()?.ok()?;
    let is_cut = stdout.is_cut() || stderr.is_cut();
    let (stdout, stderr) = (stdout.text(), stderr.text());
    let gap = is_cut || gauge.may_have_gap() || stdout.lines().count() + stderr.lines().count() >= KEPT_LINES as usize;
    Some(KeptLogs { stdout, stderr, gap })
}
