//! Gets a stop signal to an app that runs behind a shell.
//!
//! A shell passes no signal on: it dies, and the container with it. So each shell above the app is frozen, the app is
//! signalled, and the shells get the signal once the app has ended. A shell that traps the signal is taken to be the app.

use crate::process::table::{self, Entry};
use rustix::process::{Pid, Signal, kill_process};
use std::fs;
use std::os::unix::fs::FileTypeExt;

/// The signals that would end a shell, and that an app may want to handle.
const STOP_SIGNALS: [Signal; 6] = [Signal::HUP, Signal::INT, Signal::QUIT, Signal::USR1, Signal::USR2, Signal::TERM];
const SHELLS: [&str; 4] = ["sh", "ash", "dash", "bash"];
/// These pass the app's output on, and end by themselves when that output ends.
const FILTERS: [&str; 8] = ["tee", "cat", "grep", "sed", "awk", "ts", "logger", "gzip"];
/// How many looks the filters have to end in, after the app.
const LOOKS_FOR_FILTERS: u32 = 20;

/// A script has its own name, which follows its shell's on the command line.
fn is_shell(process: &Entry) -> bool {
    let line = fs::read(format!("/proc/{}/cmdline", process.pid)).unwrap_or_default();
    let line = String::from_utf8_lossy(&line);
    let program = line.split('\0').next().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
    SHELLS.contains(&process.name.as_str()) || SHELLS.contains(&program)
}

fn is_filter(process: &Entry) -> bool {
    let reads_pipe = fs::metadata(format!("/proc/{}/fd/0", process.pid)).is_ok_and(|it| it.file_type().is_fifo());
    reads_pipe && (FILTERS.contains(&process.name.as_str()) || is_shell(process))
}

fn has(set: u64, signal: Signal) -> bool {
    set >> (signal.as_raw() - 1) & 1 == 1
}

/// Shells handle these unasked, and their background jobs ignore them.
fn is_from_keyboard(signal: Signal) -> bool {
    matches!(signal, Signal::INT | Signal::QUIT)
}

fn is_in_the_way(process: &Entry, signal: Signal) -> bool {
    // Bash with a trap on EXIT catches every signal, SIGABRT included.
    let has_trap = !has(process.caught, Signal::ABORT) && has(process.ignored | process.caught, signal);
    is_shell(process) && (is_from_keyboard(signal) || !has_trap)
}

pub struct Stopping {
    signal: Signal,
    command: Pid,
    /// The frozen shells below the command.
    shells: Vec<Pid>,
    apps: Vec<Pid>,
    filters: Vec<Pid>,
    looks: u32,
}

impl Stopping {
    /// `None` if the command can be signalled as it is.
    pub fn begin(command: Pid, signal: Signal) -> Option<Self> {
        STOP_SIGNALS.iter().find(|it| **it == signal)?;
        table::read().iter().find(|process| process.pid == command && is_in_the_way(process, signal))?;
        let (shells, apps, filters) = Default::default();
        let mut stopping = Self { signal, command, shells, apps, filters, looks: 0 };
        stopping.freeze(command);
        stopping.apps.iter().for_each(|app| _ = kill_process(*app, signal));
        Some(stopping)
    }

    fn freeze(&mut self, shell: Pid) {
        let _ = kill_process(shell, Signal::STOP);
        for child in table::read().iter().filter(|process| process.parent == Some(shell)) {
            if is_filter(child) {
                self.filters.push(child.pid);
            } else if is_in_the_way(child, self.signal) {
                self.shells.push(child.pid);
                self.freeze(child.pid);
            } else if !(is_from_keyboard(self.signal) && has(child.ignored, self.signal)) {
                self.apps.push(child.pid);
            }
        }
    }

    fn release(&self, shell: Pid) {
        let _ = kill_process(shell, self.signal).and_then(|()| kill_process(shell, Signal::CONT));
    }

    /// Takes one look. `None` once the command has had the signal.
    pub fn advance(mut self) -> Option<Self> {
        let table = table::read();
        let is_any_alive = |pids: &[Pid]| table.iter().any(|it| !it.is_zombie && pids.contains(&it.pid));
        if is_any_alive(&self.apps) {
            return Some(self);
        }
        std::mem::take(&mut self.shells).into_iter().rev().for_each(|shell| self.release(shell));
        self.looks += 1;
        if is_any_alive(&self.filters) && self.looks < LOOKS_FOR_FILTERS {
            return Some(self);
        }
        self.release(self.command);
        None
    }
}
