//! The `davit` binary: the sidecar, the native API, `davit dev` and the CLI.
//!
//! Work flows down this list. Planners are pure, and only `allocation` makes or ends containers.
//!
//! - [`engine`] claims resources, keeps their leases, and runs maintenance tasks.
//! - [`workload`] plans what each kind of resource needs next.
//! - [`allocation`] takes one container through its life.
//! - [`node`] reaches machines, by SSH and Docker.
//!
//! Beside them, [`fleet`] buys and releases servers, `relay` serves exec, logs and files, `webhook` delivers
//! events, and `secrets` opens what all of these need.

pub mod allocation;
pub mod cli;
mod dev;
pub mod engine;
pub mod fleet;
mod logging;
pub mod node;
pub mod redis_link;
mod relay;
mod secrets;
mod serve;
mod settings;
mod webhook;
pub mod workload;
