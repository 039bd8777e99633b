//! Nodes, and the connections to them.
//!
//! - `reconcile`: the work on a node resource: joining, checking, leaving. `health` judges, and `boot` waits
//!   for a server that a fleet has bought.
//! - `connections`: one connection a node, made on demand. `reach` hands it to work under a lease.
//! - `firewall`: gives containers the network `policies` that they are to have. `authority` makes their certificates.
//! - `watch`: hears of containers' exits.

mod authority;
mod boot;
mod connections;
mod defect;
mod firewall;
mod health;
mod policies;
mod reach;
mod reconcile;
mod watch;

pub use authority::Authority;
pub use boot::BOOTSTRAP_FAILED;
pub use connections::{Borrowed, Connection, Nodes};
pub use defect::Defect;
pub use firewall::ensure_firewall;
pub use policies::Subject;
pub use reach::{borrow, known_node, reach};
pub use reconcile::{NodeWork, spare_limit};
