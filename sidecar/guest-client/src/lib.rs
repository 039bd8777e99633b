//! The host's side of the guest, for the sidecar and the gateway.
//!
//! - [`Guests`] connects to a container's guest, and starts one if there is none.
//! - A [`Call`] is one request. The guest is not trusted, so a call bounds and checks what it answers.
//! - `programs` has the guest's program and the archiver's, for each architecture.

mod call;
mod guests;
mod programs;

pub use call::{Call, GUEST_LOST, call_error};
pub use guests::{Connection, Guests};
pub use programs::{archiver, capabilities, program};
