//! The loader's program. `lib.rs` says what it does.
#![cfg_attr(feature = "bare", no_std)]
#![cfg_attr(not(test), no_main)]
#![cfg(all(target_os = "linux", not(test)))]

use core::ffi::{CStr, c_char, c_int};
use davit_loader::{DIGEST_VARIABLE, GREETING, NOTE_USER, PORT, PROGRAM_PATH, WAIT};
use sha2::{Digest, Sha256};

const MAX_GUEST_BYTES: usize = 16 << 20;
/// A caller that is silent for this long is cut off, so that the next can be served.
const SILENCE: libc::timeval = libc::timeval { tv_sec: 5, tv_usec: 0 };

#[cfg(feature = "bare")]
#[link(name = "c")]
unsafe extern "C" {}

#[cfg(feature = "bare")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    // SAFETY: the call has no precondition.
    unsafe { libc::abort() }
}

/// An open file or socket.
struct Descriptor(c_int);

impl Descriptor {
    fn of(number: c_int) -> Option<Self> {
        (number >= 0).then(|| Self(number))
    }

    /// Creates a file. One that is there is removed first, since it may be a link or a running program.
    fn create(path: &CStr, mode: libc::c_uint) -> Option<Self> {
        // SAFETY: the path ends in a NUL.
        Self::of(unsafe {
            libc::unlink(path.as_ptr());
            libc::open(path.as_ptr(), libc::O_WRONLY | libc::O_CREAT | libc::O_EXCL | libc::O_CLOEXEC, mode)
        })
    }

    fn set<T>(&self, option: c_int, value: T) {
        // SAFETY: the pointer and the length are those of `value`.
        unsafe { libc::setsockopt(self.0, libc::SOL_SOCKET, option, (&raw const value).cast(), size_of::<T>() as _) };
    }

    fn listen() -> Option<Self> {
        let address = libc::sockaddr_in {
            sin_family: libc::AF_INET as _,
            sin_port: PORT.to_be(),
            sin_addr: libc::in_addr { s_addr: libc::INADDR_ANY },
            sin_zero: [0; 8],
        };
        // SAFETY: the call has no precondition.
        let socket = Self::of(unsafe { libc::socket(libc::AF_INET, libc::SOCK_STREAM | libc::SOCK_CLOEXEC, 0) })?;
        socket.set(libc::SO_REUSEADDR, 1 as c_int);
        // SAFETY: the pointer and the length are those of `address`.
        let is_listening = unsafe {
            libc::bind(socket.0, (&raw const address).cast(), size_of_val(&address) as _) == 0
                && libc::listen(socket.0, 16) == 0
        };
        is_listening.then_some(socket)
    }

    fn accept(&self) -> Option<Self> {
        // SAFETY: the caller's address is not asked for.
        Self::of(unsafe { libc::accept(self.0, core::ptr::null_mut(), core::ptr::null_mut()) })
    }

    fn read_exact(&self, mut buffer: &mut [u8]) -> Option<()> {
        while !buffer.is_empty() {
            // SAFETY: the pointer and the length are those of `buffer`.
            let count = unsafe { libc::read(self.0, buffer.as_mut_ptr().cast(), buffer.len()) };
            buffer = buffer.get_mut(usize::try_from(count).ok().filter(|count| *count > 0)?..)?;
        }
        Some(())
    }

    fn write_all(&self, mut bytes: &[u8]) -> Option<()> {
        while !bytes.is_empty() {
            // SAFETY: the pointer and the length are those of `bytes`.
            let count = unsafe { libc::write(self.0, bytes.as_ptr().cast(), bytes.len()) };
            bytes = bytes.get(usize::try_from(count).ok()?..)?;
        }
        Some(())
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: nothing else has this descriptor.
        unsafe { libc::close(self.0) };
    }
}

fn variable(name: &CStr) -> &'static [u8] {
    // SAFETY: the name ends in a NUL, as does any value, and nothing changes the environment.
    unsafe { libc::getenv(name.as_ptr()).as_ref().map_or(b"", |value| CStr::from_ptr(value).to_bytes()) }
}

/// Takes a program from the next caller. `None` unless it is the guest.
fn receive_guest(listener: &Descriptor) -> Option<()> {
    let (caller, mut length, mut buffer) = (listener.accept()?, [0; 4], [0; 32 * 1024]);
    caller.set(libc::SO_RCVTIMEO, SILENCE);
    caller.write_all(&[GREETING])?;
    caller.read_exact(&mut length)?;
    let mut left = usize::try_from(u32::from_be_bytes(length)).ok().filter(|length| *length <= MAX_GUEST_BYTES)?;
    let (file, mut digest) = (Descriptor::create(PROGRAM_PATH, 0o700)?, Sha256::new());
    while left > 0 {
        let piece = buffer.get_mut(..left.min(32 * 1024))?;
        caller.read_exact(piece)?;
        digest.update(&*piece);
        file.write_all(piece)?;
        left -= piece.len();
    }
    let digits = digest.finalize().into_iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits.map(|digit| &b"0123456789abcdef"[usize::from(digit & 15)]).eq(variable(DIGEST_VARIABLE)).then_some(())
}

fn note_user(path: &CStr) -> Option<()> {
    // SAFETY: with a length of 0, the groups are only counted.
    let has_other_groups = unsafe { libc::getgroups(0, core::ptr::null_mut()) } > 1;
    let note = Descriptor::create(path, 0o644)?;
    note.write_all(if has_other_groups { b"+" } else { b"-" })?;
    note.write_all(variable(c"HOME"))
}

extern "C" fn exit_by(signal: c_int) {
    // SAFETY: `_exit` may be called from a signal's handler.
    unsafe { libc::_exit(128 + signal) }
}

/// Returns only if it fails.
unsafe fn become_guest(arguments: *const *const c_char) -> Option<()> {
    // The kernel gives PID 1 only the signals that it handles, and an image may have any as its stop signal.
    for signal in 1..=64 {
        let handler = if signal == libc::SIGPIPE { libc::SIG_IGN } else { exit_by as *const () as usize };
        // SAFETY: the handler only exits.
        unsafe { libc::signal(signal, handler) };
    }
    let listener = Descriptor::listen()?;
    while receive_guest(&listener).is_none() {}
    // SAFETY: the arguments are this program's own.
    unsafe { libc::execv(PROGRAM_PATH.as_ptr(), arguments) };
    None
}

#[unsafe(no_mangle)]
unsafe extern "C" fn main(count: c_int, arguments: *const *const c_char) -> c_int {
    // SAFETY: the C library gives `count` strings, followed by a null pointer.
    unsafe {
        let argument = |index: usize| CStr::from_ptr(*arguments.add(index));
        let done = match count {
            3 if argument(1) == NOTE_USER => note_user(argument(2)),
            2 if argument(1) == WAIT => return libc::sleep(3600).min(1) as c_int,
            _ => become_guest(arguments),
        };
        if done.is_none() {
            libc::perror(c"Davit's loader".as_ptr());
        }
        done.is_none().into()
    }
}
