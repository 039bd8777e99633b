//! A command that has started: its output, its time-out, and its end.

use super::descriptor::{Reader, Writer};
use super::family;
use super::reaper::ExitCode;
use davit_guest_protocol::{Ending, Frame, Tag};
use rustix::process::Pid;
use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use tokio::time::{Instant, sleep, sleep_until};

/// How long the output may stay open after the command has exited. What it left running may keep it open for ever.
const LATE_OUTPUT: Duration = Duration::from_millis(200);
/// The most that a pipe holds. Reading that much more gets all that the command printed before it exited.
const PIPE_BYTES: usize = 1024 * 1024;
/// Where cgroups v2, and v1, count the processes that were killed for lack of memory.
const MEMORY_EVENTS: [&str; 2] = ["/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"];

pub fn oom_kills() -> Option<u64> {
    let events = MEMORY_EVENTS.into_iter().find_map(|path| fs::read_to_string(path).ok())?;
    events.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
}

/// The part of a command that can be used while its output is being read.
pub struct Handle {
    pub id: String,
    pub pid: Pid,
    exit_code: ExitCode,
    timed_out: AtomicBool,
}

impl Handle {
    /// Once the command has exited, its pid may be another's.
    pub fn is_running(&self) -> bool {
        self.exit_code.borrow().is_none()
    }

    /// Kills the command with its children. What a command has left behind by ending by itself is left alone.
    pub fn kill(&self) {
        if self.is_running() {
            family::kill(&self.id, Some(self.pid));
        }
    }

    /// Kills the command at its time-out. The future never ends.
    pub async fn enforce_timeout<T>(&self, timeout_ms: Option<u64>) -> T {
        if let Some(timeout) = timeout_ms {
            sleep(Duration::from_millis(timeout)).await;
            self.timed_out.store(self.is_running(), Ordering::Relaxed);
            self.kill();
        }
        std::future::pending().await
    }
}

pub struct Child {
    pub handle: Arc<Handle>,
    pub input: Option<Writer>,
    /// The outputs that are still open.
    outputs: Vec<(Tag, Reader)>,
    /// Whether the command lasts until its outputs are closed, even by what it left running.
    pub awaits_outputs: bool,
    /// Once the command has exited: until when its output is waited for.
    deadline: Option<Instant>,
    /// How much has been read from the last of `outputs` since the deadline.
    late_bytes: usize,
    oom_kills: Option<u64>,
}

/// Reads and drops what is printed from now on, so that a server that was left running never gets SIGPIPE.
fn discard(output: Reader) {
    tokio::spawn(async move { while !output.read().await.is_empty() {} });
}

impl Child {
    /// `oom_kills` is the count from before the command started, since the command may be killed at once.
    pub fn new(
        id: String,
        pid: Pid,
        exit_code: ExitCode,
        input: Option<Writer>,
        outputs: Vec<(Tag, Reader)>,
        oom_kills: Option<u64>,
    ) -> Self {
        let handle = Arc::new(Handle { id, pid, exit_code, timed_out: false.into() });
        Self { handle, input, outputs, awaits_outputs: false, deadline: None, late_bytes: 0, oom_kills }
    }

    /// The next piece of output. `None` once the command has exited, and all that it printed has been given.
    pub async fn next_output(&mut self) -> Option<Frame> {
        let mut exit_code = self.handle.exit_code.clone();
        while self.deadline.is_none_or(|deadline| Instant::now() < deadline && !self.outputs.is_empty()) {
            let is_held_open = self.awaits_outputs && !self.outputs.is_empty();
            let read = async |index: usize| Some((index, self.outputs.get(index)?.1.read().await));
            let (index, data) = tokio::select! {
                Some(read) = read(0) => read,
                Some(read) = read(1) => read,
                _ = exit_code.wait_for(Option::is_some), if self.deadline.is_none() && !is_held_open => {
                    self.deadline = Some(Instant::now() + LATE_OUTPUT);
                    continue;
                }
                () = sleep_until(self.deadline.unwrap_or_else(Instant::now)), if self.deadline.is_some() => break,
            };
            if !data.is_empty() {
                return Some(Frame { tag: self.outputs[index].0, data });
            }
            self.outputs.remove(index);
        }
        self.next_late_output()
    }

    fn next_late_output(&mut self) -> Option<Frame> {
        while let Some((tag, output)) = self.outputs.last() {
            let data = if self.late_bytes < PIPE_BYTES { output.try_read().unwrap_or_default() } else { Vec::new() };
            if !data.is_empty() {
                self.late_bytes += data.len();
                return Some(Frame { tag: *tag, data });
            }
            self.late_bytes = 0;
            discard(self.outputs.pop()?.1);
        }
        None
    }

    /// Call this once there is no more output.
    pub fn ending(&self) -> Ending {
        if self.handle.timed_out.load(Ordering::Relaxed) {
            return Ending::timed_out();
        }
        let exit_code = *self.handle.exit_code.borrow();
        let oom_killed = exit_code == Some(Ending::KILLED) && oom_kills() > self.oom_kills;
        Ending { exit_code, oom_killed, ..Ending::default() }
    }
}

/// A command that nobody is waiting for any more is killed.
impl Drop for Child {
    fn drop(&mut self) {
        self.handle.kill();
        self.outputs.drain(..).for_each(|(_, output)| discard(output));
    }
}
