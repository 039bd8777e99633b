//! What Davit does for each kind of resource. The engine claims a resource, and `dispatch` brings it here.
//!
//! Each kind has a module: a pure planner, and a thin loop that carries out its steps. They are `sandbox`,
//! `template`, `rollout`, `build`, `service`, `replica`, `flow`, `domain`, [`volume`], `snapshot`, [`node`], [`fleet`] and [`webhook`].
//!
//! The kinds share these:
//!
//! - [`allocation`] takes one container through its life. Nothing else makes or ends a container.
//! - `handler` counts failures against a job's attempts.
//! - `secrets` opens secrets, and masks them in output.
//! - [`faults`] leaves to other sidecars what this one cannot do.
//!
//! Beside them, [`tasks`] are the maintenance passes, [`backup`] copies and restores Redis, and [`relay`] serves the calls into containers.

pub mod allocation;
pub mod backup;
mod build;
mod dispatch;
mod domain;
pub mod faults;
pub mod fleet;
mod flow;
mod handler;
pub mod node;
pub mod relay;
mod replica;
mod requires;
mod rollout;
mod sandbox;
mod secrets;
mod service;
mod services;
mod snapshot;
pub mod tasks;
mod template;
pub mod volume;
pub mod webhook;

pub use services::{Options, Services};

use handler::Handler;

/// One lease, with the sidecar's [`Services`].
pub type Work = davit_engine::Work<Services>;
pub type Engine = davit_engine::Engine<Services>;
