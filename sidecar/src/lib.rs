//! The `davit` binary: the sidecar, the gateway, the native API, `davit dev` and the CLI.
//!
//! Work flows down this list. Planners are pure, and only `allocation` makes or ends containers.
//!
//! - [`engine`] claims resources, keeps their leases, and runs maintenance tasks.
//! - [`workload`] plans what each kind of resource needs next.
//! - [`allocation`] takes one container through its life.
//! - [`node`] reaches machines, by SSH and Docker.
//!
//! Beside them, [`fleet`] buys and releases servers, `relay` serves exec, logs and files, [`volume`] copies
//! volumes, [`webhook`] delivers events, and `secrets` opens what all of these need. `gateway` is a process of its
//! own, and only dials nodes. [`host`] writes the files for the machine that runs them, and `doctor` checks it.

pub mod allocation;
mod blocking;
pub mod cli;
mod dashboard;
mod dev;
mod doctor;
pub mod engine;
pub mod fleet;
mod gateway;
pub mod host;
mod logging;
pub mod node;
mod open_files;
pub mod redis_link;
mod relay;
mod secrets;
pub mod serve;
pub mod settings;
pub mod volume;
pub mod webhook;
pub mod workload;
