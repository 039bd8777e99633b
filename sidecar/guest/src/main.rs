//! The guest: a small static program that Davit runs as root inside a container. `docs/guest.md` describes it.
//!
//! - `startup` takes the guest's port, and `server` hands each request to one of the rest.
//! - `process` has execs, sessions, and the processes that outlive their clients.
//! - `fs` has the file operations. `ports` lists the container's ports, and connects to them.
//! - `init` is the container's first process, on Nomad.
//! - `account` reads the container's users. `claim` marks a pool member as taken.

mod account;
mod claim;
mod envd;
mod fs;
mod init;
mod ports;
mod process;
mod server;
mod startup;

use std::io;
use std::process::ExitCode;

fn block_on<T>(work: impl Future<Output = T>) -> io::Result<T> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work))
}

fn main() -> ExitCode {
    let ended = match std::env::args().nth(1).as_deref() {
        Some("serve") => block_on(startup::run()).flatten(),
        // Docker gives its init this argument, followed by the container's command.
        Some("--") => return block_on(init::run(std::env::args().skip(2).collect())).unwrap_or(ExitCode::FAILURE),
        Some("keep") => init::keep_guest(),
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
