//! The joining container's side: it gets its host name, and then runs its command.

use crate::SOCKET;
use rustix::io::Errno;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind, IoSlice, Read};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

/// An infra container that has only just been started may not be listening yet.
const PATIENCE: Duration = Duration::from_secs(30);

fn connect() -> io::Result<UnixStream> {
    let (address, began) = (SocketAddr::from_abstract_name(SOCKET)?, Instant::now());
    loop {
        match UnixStream::connect_addr(&address) {
            Err(error) if error.kind() == ErrorKind::ConnectionRefused && began.elapsed() < PATIENCE => {
                std::thread::sleep(Duration::from_millis(2));
            }
            connected => return connected,
        }
    }
}

/// Sends the name, with the namespace to set it in and a handle on the container's init.
pub fn ask_for_name(name: &OsStr) -> io::Result<()> {
    let (namespace, init) = (File::open("/proc/self/ns/uts")?, pidfd_open(Pid::INIT, PidfdFlags::empty())?);
    let (handles, mut space) =
        ([namespace.as_fd(), init.as_fd()], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&handles));
    let mut infra = connect()?;
    sendmsg(&infra, &[IoSlice::new(name.as_bytes())], &mut control, SendFlags::empty())?;
    infra.read_exact(&mut [0]).map_err(|_| io::Error::other("its infra container failed; see that container's log"))
}

/// Returns only if the command cannot be run, with the code that Docker's init has for that.
pub fn exec(program: &OsStr, arguments: &[OsString]) -> ExitCode {
    let mut error = Command::new(program).args(arguments).exec();
    // Docker's init has a shell run a script that lacks `#!`, and musl does not.
    if Errno::from_io_error(&error) == Some(Errno::NOEXEC) {
        error = Command::new("/bin/sh").args(["-c", r#"exec "$0" "$@""#]).arg(program).args(arguments).exec();
    }
    eprintln!("exec {} failed: {error}", program.display());
    match error.kind() {
        ErrorKind::NotFound => 127.into(),
        ErrorKind::PermissionDenied => 126.into(),
        _ => ExitCode::FAILURE,
    }
}
