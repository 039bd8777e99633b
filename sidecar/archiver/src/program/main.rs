//! The archiver. It takes requests on stdin, and answers on stdout.
//!
//! - `session` carries the requests out, and `pipe` reads and writes the messages.
//! - `scan` reads a tree into an `index`, and `restore` writes it again. `packed` keeps trees as indexes and chunks.
//! - `tree` opens a location, by way of `containerd` if need be. `folder` looks through an overlay's layers.
//! - `content` reads a file's chunks, unless its stamp says that it has not changed. `attributes` has the rest of a file.
//! - `fingerprint` tells whether an image has changed a path, and `mark` whether a volume has changed since it was filled.

mod attributes;
mod containerd;
mod content;
mod fingerprint;
mod folder;
mod index;
mod mark;
mod packed;
mod pipe;
mod restore;
mod scan;
mod session;
mod space;
mod tree;

use davit_archiver::{Failure, FailureKind, HOST, LINGERS, Reply};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::io::{self, ErrorKind};
use std::process::ExitCode;
use std::time::Duration;

/// musl's allocator hands each chunk's pages back to the kernel, and faulting them in again slows a copy.
#[global_allocator]
static ALLOCATOR: dlmalloc::GlobalDlmalloc = dlmalloc::GlobalDlmalloc;

/// How long a sidecar may be silent while it has something open. It may be waiting for a slow store.
const PATIENCE: Duration = Duration::from_secs(900);
/// A scan recurses once for each level of folders.
const STACK_BYTES: usize = 256 << 20;

fn serve() -> io::Result<()> {
    let mut session = session::Session::default();
    let requests = pipe::requests();
    while let Ok(request) = requests.recv_timeout(if session.is_open() { PATIENCE } else { LINGERS }) {
        pipe::while_working(|| session.answer(request?))?;
    }
    Ok(())
}

fn enter_host() -> io::Result<()> {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    folder::choose_namespace()?;
    // The tests run the program outside any container.
    if std::env::args().nth(1).as_deref() == Some(HOST) {
        std::os::unix::fs::chroot(HOST)?;
    }
    Ok(())
}

fn main() -> ExitCode {
    let worker = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(|| enter_host().and_then(|()| serve()));
    let ended = worker.and_then(|worker| worker.join().unwrap_or_else(|_| Err(io::Error::other("it panicked"))));
    let Err(error) = ended else { return ExitCode::SUCCESS };
    let kind = match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => FailureKind::TooLarge,
        ErrorKind::InvalidData => FailureKind::Damaged,
        _ => FailureKind::Other,
    };
    _ = pipe::reply(&Reply::Failed(Failure { kind, message: error.to_string() }));
    ExitCode::FAILURE
}
