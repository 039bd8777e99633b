//! The guest: a small static program that Davit runs as root inside a container. `docs/guest.md` describes it.
//!
//! - `startup` takes the guest's port, and `server` hands each request to one of the rest.
//! - `process` has execs, sessions, and the processes that outlive their clients.
//! - `fs` has the file operations. `ports` lists the container's ports, and connects to them.
//! - `account` reads the container's users.

mod account;
mod fs;
mod ports;
mod process;
mod server;
mod startup;

use std::io;
use std::process::ExitCode;
use std::time::Duration;

/// Each file operation has a thread, and each thread counts against the container's limit on processes.
const FILE_THREADS: usize = 64;
const THREAD_KEPT: Duration = Duration::from_secs(1);

fn serve() -> io::Result<()> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().max_blocking_threads(FILE_THREADS).thread_keep_alive(THREAD_KEPT);
    runtime.build()?.block_on(startup::run())
}

fn main() -> ExitCode {
    let ended = match std::env::args().nth(1).as_deref() {
        Some("serve") => serve(),
        Some("pipe") => startup::pipe(),
        _ => Err(io::Error::other("Davit runs this program itself, for exec, terminals and files")),
    };
    ended.map_or_else(
        |error| {
            eprintln!("{error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
