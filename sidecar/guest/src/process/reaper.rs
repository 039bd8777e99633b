//! Collects exit codes. The guest adopts the orphans of the commands that it starts, so whatever a user has started
//! descends from the guest, and no zombie is left to an entrypoint that would not collect it.

use rustix::process::{Pid, WaitOptions, getpid, set_child_subreaper, wait};
use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

/// A shell reports a signal as this plus its number.
const SIGNALLED: i32 = 128;

/// A process's exit code, once it has one.
pub type ExitCode = watch::Receiver<Option<i64>>;

#[derive(Clone, Default)]
pub struct Reaper(Arc<Mutex<HashMap<Pid, watch::Sender<Option<i64>>>>>);

impl Reaper {
    pub fn start() -> io::Result<Self> {
        set_child_subreaper(Some(getpid()))?;
        let (reaper, mut exits) = (Self::default(), signal(SignalKind::child())?);
        let own = reaper.clone();
        tokio::spawn(async move {
            while exits.recv().await.is_some() {
                own.collect();
            }
        });
        Ok(reaper)
    }

    fn collect(&self) {
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            let code = status.exit_status().or(status.terminating_signal().map(|signal| SIGNALLED + signal));
            if let Some(watched) = self.0.lock().expect("no holder panics").remove(&pid) {
                watched.send_replace(code.map(Into::into));
            }
        }
    }

    /// Call this with no `await` since the process was started. The guest's tasks share one thread, so the exit cannot
    /// then have been collected yet.
    pub fn watch(&self, pid: Pid) -> ExitCode {
        let (sender, receiver) = watch::channel(None);
        self.0.lock().expect("no holder panics").insert(pid, sender);
        receiver
    }
}
