//! The `davit` binary: its command line, its settings, and the wiring of the crates beside this one.
//!
//! - [`commands`] parses the command line and starts what it names.
//! - [`settings`] reads the environment, and [`serve`] builds the sidecar and the native API from it.
//! - `dev` runs everything on one machine, [`init`] writes the files for a server, `up` sets one up, and `doctor` checks one.

pub mod commands;
mod dev;
mod doctor;
mod drivers;
pub mod init;
mod logging;
mod metrics;
mod open_files;
pub mod serve;
pub mod settings;
mod traces;
mod up;

/// With glibc's allocator, a third of the engine's time went to allocating. This is set in the library so that the
/// benchmarks have it too.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
