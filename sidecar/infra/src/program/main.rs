//! The infra container's program. `lib.rs` says what it does.

#[cfg(target_os = "linux")]
mod enter;
#[cfg(target_os = "linux")]
mod hold;

use std::process::ExitCode;

/// The name of an abstract socket, which only processes in the same network can reach.
#[cfg(target_os = "linux")]
const SOCKET: &str = "davit-infra";
/// `docker run` has this code for a failure that is not the command's.
const FAILED: u8 = 125;

#[cfg(target_os = "linux")]
fn main() -> ExitCode {
    let arguments = Vec::from_iter(std::env::args_os().skip(1));
    let outcome = match &arguments[..] {
        [verb] if verb == davit_infra::HOLD => hold::run().map(|()| ExitCode::SUCCESS),
        [verb, name, program, rest @ ..] if verb == davit_infra::ENTER => {
            enter::ask_for_name(name).map(|()| enter::exec(program, rest))
        }
        _ => Err(std::io::ErrorKind::InvalidInput.into()),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("Davit could not set up this container's network: {error}");
        FAILED.into()
    })
}

#[cfg(not(target_os = "linux"))]
fn main() -> ExitCode {
    FAILED.into()
}
