//! The processes that outlive their clients, and the table of them.

mod attach;

use super::buffer::Buffer;
use super::child::{Child, Handle};
use super::descriptor::Writer;
use super::spawn::{Launch, random_id, set_size};
use crate::fs::timestamp;
use crate::server::{Guest, Outcome};
use davit_guest_protocol::envd::Running;
use davit_guest_protocol::{self as protocol, Code, Ending, ProcessConfig, ProcessState, Refusal, TerminalSize};
use rustix::process::{Signal, kill_process_group};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime};
use tokio::sync::watch;
use tokio::time::timeout;

const MAX_RUNNING: usize = 128;
/// This many processes that have ended are remembered, with this much of their output in all.
const MAX_ENDED: usize = 128;
const ENDED_OUTPUT_BYTES: usize = 4 * 1024 * 1024;
const SHOWN_COMMAND_BYTES: usize = 1024;
/// A process is held back for a client that reads slowly, but not for one that has read nothing for this long.
const FOLLOWER_PATIENCE: Duration = Duration::from_secs(5);
const INPUT_DEADLINE: Duration = Duration::from_secs(30);
const KILL_DEADLINE: Duration = Duration::from_secs(10);
/// Ctrl-D, which ends the input of a program that reads a terminal.
const END_OF_FILE: &[u8] = b"\x04";

#[derive(Default)]
struct State {
    output: Buffer,
    ending: Option<Ending>,
    followers: HashMap<u64, Progress>,
    /// How the process is listed to E2B's SDKs, for as long as it runs.
    listing: Option<Running>,
    tty: Option<TerminalSize>,
    /// The process's input, until that is closed. With a terminal, it is the terminal.
    input: Option<Arc<Writer>>,
}

/// How far a client that follows the output has read.
#[derive(Clone, Copy)]
struct Progress {
    offset: u64,
    /// Whether the process is held back for this client however slowly it reads.
    misses_nothing: bool,
}

pub struct Process {
    handle: Arc<Handle>,
    command: Vec<String>,
    started_at: SystemTime,
    state: watch::Sender<State>,
    /// Writers take turns, so that two pieces of input are never mixed.
    writing: tokio::sync::Mutex<()>,
}

/// The processes that are running, oldest first, and those that have ended, in the order in which they did.
#[derive(Clone, Default)]
pub struct Processes(Arc<Mutex<Vec<Arc<Process>>>>);

fn shortened(command: &[String]) -> Vec<String> {
    let mut room = SHOWN_COMMAND_BYTES;
    let shorten = |word: &String| {
        let shown = (room > 0).then(|| word[..word.floor_char_boundary(room)].to_owned());
        room = room.saturating_sub(word.len() + 1);
        shown
    };
    command.iter().map_while(shorten).collect()
}

impl Processes {
    fn table(&self) -> MutexGuard<'_, Vec<Arc<Process>>> {
        self.0.lock().expect("no holder panics")
    }

    /// Finds a process by its id, or the newest with this pid.
    pub fn get(&self, id: &str) -> Outcome<Arc<Process>> {
        let why = "it was deleted, or it ended long ago, or its container or its guest has been started again";
        let is_named = |process: &&Arc<Process>| process.handle.id == id || id.parse() == Ok(process.pid());
        let found = self.table().iter().filter(is_named).max_by_key(|process| process.started_at).cloned();
        found.ok_or_else(|| Code::ProcessNotFound.because(format!("there is no process `{id}`: {why}")))
    }

    /// Newest first.
    pub fn list(&self) -> Vec<protocol::Process> {
        let mut all = self.table().clone();
        all.sort_by_key(|process| process.started_at);
        all.iter().rev().map(|process| process.describe()).collect()
    }

    pub fn start(&self, guest: &Guest, id: Option<String>, config: &ProcessConfig) -> Outcome<protocol::Process> {
        let id = id.unwrap_or_else(|| random_id("proc"));
        self.get(&id).or_else(|_| self.spawn(guest, id, config, false)).map(|process| process.describe())
    }

    /// Starts a process that [`Self::running`] lists as `asked`. As at E2B, it lasts until its pipes are closed.
    pub fn start_listed(
        &self,
        guest: &Guest,
        config: &ProcessConfig,
        asked: ProcessConfig,
        tag: Option<String>,
    ) -> Outcome<Arc<Process>> {
        let process = self.spawn(guest, random_id("proc"), config, config.tty.is_none())?;
        process.state.send_modify(|state| state.listing = Some(Running { pid: process.pid(), config: asked, tag }));
        Ok(process)
    }

    pub fn running(&self) -> Vec<Running> {
        let listing = |process: &Arc<Process>| {
            let config = ProcessConfig { command: process.command.clone(), ..ProcessConfig::default() };
            process.state.borrow().listing.clone().unwrap_or(Running { pid: process.pid(), config, tag: None })
        };
        self.table().iter().filter(|process| !process.has_ended()).map(listing).collect()
    }

    fn spawn(&self, guest: &Guest, id: String, config: &ProcessConfig, awaits_outputs: bool) -> Outcome<Arc<Process>> {
        if self.table().iter().filter(|process| !process.has_ended()).count() >= MAX_RUNNING {
            return Err(Code::LimitReached.because(format!("a container may run {MAX_RUNNING} processes; delete one")));
        }
        let launch = Launch::of(guest, id, config)?;
        let command = shortened(&launch.command);
        let mut child = launch.start(guest)??;
        child.awaits_outputs = awaits_outputs;
        let state =
            watch::Sender::new(State { tty: config.tty, input: child.input.take().map(Arc::new), ..State::default() });
        let (handle, started_at) = (child.handle.clone(), SystemTime::now());
        let process = Arc::new(Process { handle, command, started_at, state, writing: Default::default() });
        self.table().push(process.clone());
        let (table, timeout_ms, started) = (self.clone(), config.timeout_ms, process.clone());
        tokio::spawn(async move {
            tokio::select! {
                () = process.keep_output(child) => table.retire(&process),
                () = process.handle.enforce_timeout(timeout_ms) => {}
            }
        });
        Ok(started)
    }

    /// Notes that a process has ended, and makes room by forgetting those that ended first.
    fn retire(&self, ended: &Arc<Process>) {
        let mut table = self.table();
        table.sort_by_key(|process| Arc::ptr_eq(process, ended));
        let (mut bytes, mut forgotten) = (0, Vec::new());
        for (count, process) in table.iter().rev().filter(|process| process.has_ended()).enumerate() {
            bytes += process.state.borrow().output.len();
            if bytes > ENDED_OUTPUT_BYTES && process.state.borrow().followers.is_empty() {
                process.state.send_modify(|state| state.output.clear());
            }
            forgotten.extend((count >= MAX_ENDED).then(|| process.clone()));
        }
        table.retain(|process| !forgotten.iter().any(|other| Arc::ptr_eq(process, other)));
    }

    pub async fn delete(&self, id: &str) -> Outcome<protocol::Process> {
        let process = self.get(id)?;
        process.handle.kill();
        let _ = timeout(KILL_DEADLINE, process.state.subscribe().wait_for(|state| state.ending.is_some())).await;
        self.table().retain(|other| !Arc::ptr_eq(other, &process));
        Ok(process.describe())
    }
}

impl Process {
    fn pid(&self) -> u32 {
        self.handle.pid.as_raw_pid().unsigned_abs()
    }

    fn has_ended(&self) -> bool {
        self.state.borrow().ending.is_some()
    }

    pub fn describe(&self) -> protocol::Process {
        let state = self.state.borrow();
        let Ending { exit_code, timed_out, oom_killed, .. } = state.ending.clone().unwrap_or_default();
        protocol::Process {
            id: self.handle.id.clone(),
            pid: self.pid(),
            command: self.command.clone(),
            state: if state.ending.is_some() { ProcessState::Exited } else { ProcessState::Running },
            exit_code,
            timed_out,
            oom_killed,
            tty: state.tty,
            started_at: timestamp(self.started_at),
            offset: state.output.end(),
        }
    }

    async fn keep_output(&self, mut child: Child) {
        let mut changes = self.state.subscribe();
        while let Some(frame) = child.next_output().await {
            let start = self.state.borrow().output.start_after(frame.data.len());
            let has_read = |follower: &Progress| follower.offset >= start;
            let _ = timeout(FOLLOWER_PATIENCE, changes.wait_for(|state| state.followers.values().all(has_read))).await;
            let _ =
                changes.wait_for(|state| state.followers.values().all(|it| has_read(it) || !it.misses_nothing)).await;
            self.state.send_modify(|state| {
                state.followers.retain(|_, follower| has_read(follower));
                state.output.push(&frame);
            });
        }
        self.state.send_modify(|state| {
            state.ending = Some(child.ending());
            state.input = None;
            state.listing = None;
        });
    }

    fn ended(&self) -> Refusal {
        Code::ProcessEnded.because(format!("process `{}` has ended", self.handle.id))
    }

    /// Waits until the process has room for the input. What it has not taken is left in `input`.
    async fn write(&self, input: &mut &[u8]) -> Outcome {
        let _turn = self.writing.lock().await;
        let closed = || match self.has_ended() {
            true => self.ended(),
            false => Code::InputClosed.because("its input is closed, or it was started without `stdin: true`"),
        };
        let sink = self.state.borrow().input.clone().ok_or_else(closed)?;
        sink.write_all(input).await.map_err(|_| closed())
    }

    pub async fn give_input(&self, input: &[u8], close: bool) -> Outcome<protocol::Process> {
        let has_terminal = self.state.borrow().tty.is_some();
        let all = [input, if close && has_terminal { END_OF_FILE } else { &[] }].concat();
        let mut left = &all[..];
        timeout(INPUT_DEADLINE, self.write(&mut left)).await.map_err(|_| {
            let taken = all.len() - left.len();
            Code::InputBlocked.because(format!("it is not reading its input: in 30 s it took the first {taken} bytes"))
        })??;
        if close && !has_terminal {
            self.state.send_modify(|state| state.input = None);
        }
        Ok(self.describe())
    }

    /// Signals the process's whole group, so that the signal reaches a program that runs behind `sh -c`.
    pub fn signal(&self, number: i32) -> Outcome<protocol::Process> {
        let signal = Signal::from_named_raw(number).ok_or(Code::InvalidParameter.because("there is no such signal"))?;
        if !self.handle.is_running() {
            return Err(self.ended());
        }
        kill_process_group(self.handle.pid, signal).map_err(|_| self.ended())?;
        Ok(self.describe())
    }

    pub fn resize(&self, size: TerminalSize) -> Outcome<protocol::Process> {
        self.state.borrow().tty.ok_or(Code::NoTerminal.because("it was started without `tty`"))?;
        set_size(self.state.borrow().input.as_ref().ok_or_else(|| self.ended())?, size)?;
        self.state.send_modify(|state| state.tty = Some(size));
        Ok(self.describe())
    }
}
