//! SSH to nodes, for the Docker driver and the gateway.
//!
//! - [`Access`] logs in.
//! - [`Session`] is one connection, which carries many channels.
//! - [`Link`] reaches a node's ports and shell, over a session or on this machine.

mod access;
mod link;
mod session;

pub use access::{Access, in_time};
pub use link::{Link, Ran, set_socket_options};
pub use session::{KnownHost, OWN_BACKLOG, SHARED_BACKLOG, Session};
