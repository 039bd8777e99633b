//! The guest's program as a container's first process, where the driver can neither copy it in nor start it.
//!
//! It sets the container up, keeps a guest running, and starts the container's own command when the guest is told to.
//! From then on it is an init: it passes signals on, collects orphans, and exits as the command does.
//!
//! - `setup` works out how the command is run, and prepares its folders.
//! - `shells` gets a signal to an app that runs behind a shell.
//! - `requests` and `usage` have what a guest is asked only in such a container.

pub mod requests;
mod setup;
mod shells;
pub mod usage;

use davit_guest_protocol::PROGRAM_PATH;
use davit_guest_protocol::init::{LOGS_PATH, SETUP_FAILED};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait};
use setup::Container;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::{Duration, Instant};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

/// The guest sends this signal to PID 1 to have the command started. It is harmless once the command is PID 1.
const LAUNCH: Signal = Signal::CONT;
const BEFORE_NEXT_GUEST: Duration = Duration::from_millis(100);
/// Nomad writes output to its files every 100 ms, so it has caught up once they have not grown for this long.
const LOGS_QUIET: Duration = Duration::from_millis(250);
const LOGS_DEADLINE: Duration = Duration::from_secs(10);

fn own_program(argument: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0(PROGRAM_PATH).arg(argument).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
    command
}

fn start_guest(container: &Container) -> io::Result<Child> {
    let mut guest = own_program("serve").env_clear().envs(&container.env).stdin(Stdio::piped()).spawn()?;
    let line = [serde_json::to_vec(&container.startup)?, b"\n".into()].concat();
    // A guest that has already died is collected and replaced like any other.
    let _ = guest.stdin.take().map(|mut input| input.write_all(&line));
    Ok(guest)
}

/// Keeps a guest running in a container whose own command is PID 1.
pub fn keep_guest() -> io::Result<()> {
    let container = Container::read()?;
    loop {
        let _ = start_guest(&container).and_then(|mut guest| guest.wait());
        std::thread::sleep(BEFORE_NEXT_GUEST);
    }
}

/// Every signal that a process can handle, as it comes.
fn signals() -> mpsc::UnboundedReceiver<Signal> {
    let (sender, receiver) = mpsc::unbounded_channel();
    for which in (1..32).filter_map(Signal::from_named_raw).filter(|which| *which != Signal::PIPE) {
        let (Ok(mut stream), sender) = (signal(SignalKind::from_raw(which.as_raw())), sender.clone()) else { continue };
        tokio::spawn(async move { while stream.recv().await.is_some() && sender.send(which).is_ok() {} });
    }
    receiver
}

/// Nomad stops collecting a container's output the moment that it exits, and would lose the last of it.
fn await_logs() {
    let size = || {
        let files = std::fs::read_dir(LOGS_PATH).into_iter().flatten().flatten();
        files.filter_map(|file| Some((file.file_name(), file.metadata().ok()?.len()))).collect::<Vec<_>>()
    };
    let began = Instant::now();
    loop {
        let before = size();
        std::thread::sleep(LOGS_QUIET);
        if size() == before || began.elapsed() > LOGS_DEADLINE {
            return;
        }
    }
}

/// Returns the container's exit code.
async fn supervise(words: Vec<String>) -> io::Result<i32> {
    let (container, mut signals) = (Container::read()?, signals());
    container.prepare()?;
    if !container.has_init {
        own_program("keep").spawn()?;
    }
    let (mut guest, mut command, mut stopping) = (None, None, None::<shells::Stopping>);
    loop {
        if container.has_init && guest.is_none() {
            guest = start_guest(&container).ok().map(|guest| Pid::from_child(&guest));
        }
        let needs_a_look = stopping.is_some() || container.has_init && guest.is_none();
        let next = tokio::select! {
            next = signals.recv() => next,
            () = tokio::time::sleep(BEFORE_NEXT_GUEST), if needs_a_look => None,
        };
        stopping = stopping.and_then(shells::Stopping::advance);
        match (next, command) {
            (None, _) => {}
            (Some(Signal::CHILD), _) => {
                while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
                    if Some(pid) == command {
                        return Ok(status.exit_status().unwrap_or(128 + status.terminating_signal().unwrap_or(0)));
                    }
                    if guest.take_if(|guest| *guest == pid).is_some() {
                        tokio::time::sleep(BEFORE_NEXT_GUEST).await;
                    }
                }
            }
            (Some(LAUNCH), None) => match container.launch(words.clone()) {
                Ok(pid) => command = Some(pid),
                Err(code) => return Ok(code),
            },
            (Some(LAUNCH), Some(_)) => {}
            (Some(other), None) => return Ok(128 + other.as_raw()),
            (Some(other), Some(pid)) => match shells::Stopping::begin(pid, other) {
                Some(begun) => stopping = Some(begun),
                None => drop(kill_process(pid, other)),
            },
        }
    }
}

/// `words` is the command line that the engine made from the image and the job.
pub async fn run(words: Vec<String>) -> ExitCode {
    if !rustix::process::getpid().is_init() {
        eprintln!("this runs only as a container's first process");
        return ExitCode::FAILURE;
    }
    let code = supervise(words).await.map_or_else(
        |error| {
            eprintln!("{error}");
            SETUP_FAILED
        },
        |code| code as u8,
    );
    // What the command left behind ends with it, as it would if this process exited now.
    let _ = rustix::process::kill_process_group(Pid::INIT, Signal::KILL);
    await_logs();
    code.into()
}
