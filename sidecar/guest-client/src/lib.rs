//! The host's side of the guest, for the sidecar and the gateway.
//!
//! - [`Guests`] connects to a container's guest, and starts one if there is none.
//! - A [`Call`] is one request. The guest is not trusted, so a call bounds and checks what it answers.
//! - `published` reaches a guest whose port is published.
//! - `programs` has the guest and the other programs that run on nodes, for each architecture.

mod call;
mod guests;
mod programs;
pub mod published;

pub use call::{Call, GUEST_LOST, call_error};
pub use guests::{Connection, Guests, Way};
pub use programs::{archiver, capabilities, certificates, fetcher, infra, loader, monitor, program, proxy};
