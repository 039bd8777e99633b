//! Where a container may connect. No I/O.
//!
//! A node enforces one [`Policy`] in two places, which both ask this crate. Its firewall passes what an address alone
//! decides, by [`Policy::routes`]. The rest goes to its proxy, which knows host names and is told by [`control`].

pub mod control;
mod policy;
mod routes;
mod rules;

pub use policy::{
    CLOSED, GATEWAY_PORTS, Gateway, HOST_PORTS, HTTPS_PORT, Injection, PRIVATE, Policy, is_private, is_public,
};
pub use routes::{Action, Destination, Route, Traffic};
pub use rules::{Rules, Target};
