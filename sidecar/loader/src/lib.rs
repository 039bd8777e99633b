//! The loader: the first program of a container on Nomad. `main.rs` is the program, and this is how it is used.
//!
//! Nomad cannot copy a file into a container, and the guest is too large for a job. So a job holds the loader, which
//! listens on the guest's port and sends [`GREETING`]. A sidecar then sends the guest's length, as four bytes with the
//! highest first, and the guest. The loader becomes that program if its SHA-256 is the one in [`DIGEST_VARIABLE`].
#![no_std]

use core::ffi::CStr;

pub const GREETING: u8 = b'L';
/// The variable that has the guest's SHA-256, in lower-case hex.
pub const DIGEST_VARIABLE: &CStr = c"DAVIT_GUEST_SHA256";
/// Given this argument and a path, the loader only makes a file there, whose owner then says which user the image runs
/// as. The file has `+` if the user has supplementary groups and `-` if not, followed by `HOME`.
pub const NOTE_USER: &CStr = c"note-user";
/// Given this argument, the loader only waits to be killed, for up to an hour.
pub const WAIT: &CStr = c"wait";

/// These two are `davit-guest-protocol`'s, which needs the standard library.
pub const PORT: u16 = 61984;
pub const PROGRAM_PATH: &CStr = c"/.davit-guest";
