//! Becoming the container's one guest.

use crate::process::table;
use crate::server::{self, Guest};
use crate::{account, claim};
use davit_guest_protocol::{MAX_FRAME_BYTES, NEEDS_USER, PORT, PROGRAM_PATH, READY, Startup, handshake};
use rustix::process::{Signal, getpid, kill_process};
use std::ffi::CStr;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown};
use std::time::Duration;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

/// A guest has this name only once it has the port.
const NAME: &CStr = c"davit-guest";
const GREETING_DEADLINE: Duration = Duration::from_secs(5);
const BIND_TRIES: u32 = 25;
const BETWEEN_TRIES: Duration = Duration::from_millis(20);

fn signal_other_guests(signal: Signal) {
    let is_guest = |it: &table::Entry| it.name.as_bytes() == NAME.to_bytes() && it.pid != getpid();
    table::read().into_iter().filter(is_guest).for_each(|other| _ = kill_process(other.pid, signal));
}

/// `None` if a guest with the same key has the port. That guest is left alone, since it may have processes.
async fn take_port(key: &str) -> io::Result<Option<TcpListener>> {
    for _ in 0..BIND_TRIES {
        match TcpListener::bind((Ipv4Addr::UNSPECIFIED, PORT)).await {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => signal_other_guests(Signal::CONT),
            bound => return bound.map(Some),
        }
        let greet = async { handshake::greet(&mut TcpStream::connect((Ipv4Addr::LOCALHOST, PORT)).await?, key).await };
        match timeout(GREETING_DEADLINE, greet).await {
            Ok(Ok(_)) => return Ok(None),
            Ok(Err(_)) => signal_other_guests(Signal::KILL),
            Err(_) => return Err(io::Error::other(format!("what has its port, {PORT}, does not answer"))),
        }
        sleep(BETWEEN_TRIES).await;
    }
    Err(io::Error::other(format!("another program has its port, {PORT}")))
}

/// Each host copies the program in under a name of its own, so that none runs a copy that another is still writing.
fn take_usual_path() -> io::Result<()> {
    // A file cannot replace a folder, so any that the container has put there is removed.
    let _ = fs::remove_dir_all(PROGRAM_PATH);
    fs::rename(std::env::args().next().unwrap_or_default(), PROGRAM_PATH)
}

fn remove_spare_copies() {
    let copies = glob::glob(&format!("{PROGRAM_PATH}-*")).into_iter().flatten().flatten();
    copies.for_each(|copy| drop(fs::remove_file(copy)));
}

/// Does what takes root, for a guest that will run as the container's user.
fn leave_to_user() -> io::Result<()> {
    claim::prepare_for_user()?;
    io::stdout().write_all(NEEDS_USER.as_bytes())
}

/// Says that a guest is listening, and lets go of the engine's pipes.
fn report_ready() -> io::Result<()> {
    io::stdout().write_all(READY.as_bytes())?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    Ok(rustix::stdio::dup2_stderr(&null)?)
}

pub async fn run() -> io::Result<()> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    let startup: Startup = serde_json::from_str(&line).map_err(|_| io::Error::other("it was given no key"))?;
    // A guest works without the file, unless its host has to reach it through `pipe`.
    let _ = take_usual_path();
    if account::is_powerless_root() {
        return leave_to_user();
    }
    let Some(listener) = take_port(&startup.key).await? else { return report_ready() };
    rustix::thread::set_name(NAME)?;
    rustix::process::umask(0o022.into());
    remove_spare_copies();
    let guest = Guest::new(startup)?;
    report_ready()?;
    server::run(guest, listener).await
}

/// `io::copy` would use `splice`, which locks a pipe against its reader while it waits for more.
fn pass_on(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; MAX_FRAME_BYTES];
    while let count @ 1.. = from.read(&mut buffer)? {
        to.write_all(&buffer[..count]).and_then(|()| to.flush())?;
    }
    Ok(())
}

/// Joins standard input and output to the guest's port, for a host that has no route to the container.
pub fn pipe() -> io::Result<()> {
    let from_guest = std::net::TcpStream::connect((Ipv4Addr::LOCALHOST, PORT))?;
    from_guest.set_nodelay(true)?;
    let to_guest = from_guest.try_clone()?;
    std::thread::Builder::new().spawn(move || {
        let _ = pass_on(io::stdin(), &to_guest);
        to_guest.shutdown(Shutdown::Write)
    })?;
    pass_on(from_guest, io::stdout())
}
