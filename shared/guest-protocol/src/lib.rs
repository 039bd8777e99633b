//! What Davit and its guest say to each other. The guest runs inside a container, and the *host* is the sidecar or the
//! gateway that has connected to it. This crate is apart from `shared` so that the guest stays small.
//!
//! One connection carries one request:
//!
//! 1. In the [`handshake`], each side proves that it has the container's key.
//! 2. The host sends an [`Envelope`], and then any input, over a [`channel`].
//! 3. The guest answers with [`Frame`]s. The last is `End`, or an `Error` that holds a [`Refusal`].
//!
//! Where the guest's port is published, all of that is [`sealed`].

mod answer;
#[cfg(feature = "io")]
pub mod archive;
#[cfg(feature = "io")]
pub mod channel;
pub mod envd;
mod frame;
#[cfg(feature = "io")]
pub mod handshake;
pub mod init;
mod refusal;
mod request;
#[cfg(feature = "io")]
pub mod sealed;

pub use answer::{
    CpuUse, Ending, FileEvent, FileEventKind, FileHead, FileInfo, FileKind, Folder, Listener, Match, Matches, Position,
    Process, ProcessState,
};
pub use frame::{Frame, MAX_FRAME_BYTES, Tag};
pub use refusal::{Code, Refusal};
pub use request::{Envelope, Exec, ProcessConfig, Request, Search, Setup, Startup, TerminalSize};

/// The guest's port in its container. It is above the ports that Linux gives to outgoing connections.
pub const PORT: u16 = 61984;
/// Where the guest's program is in its container.
pub const PROGRAM_PATH: &str = "/.davit-guest";
/// What the guest prints once it is listening. Any line but this and [`NEEDS_USER`] is why it is not.
pub const READY: &str = "ready\n";
/// What a guest prints if it cannot become the container's user. It is then to be started again, as that user.
pub const NEEDS_USER: &str = "needs user\n";

/// An answer that is not streamed has up to this much of stdout, and of stderr.
pub const MAX_BUFFERED_BYTES: usize = 1024 * 1024;
/// The limit for a request or an answer in JSON.
pub const MAX_MESSAGE_BYTES: usize = 4 * 1024 * 1024;
/// The id of the process that the `on_start` hook is.
pub const ON_START: &str = "on_start";
