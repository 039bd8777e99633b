//! Davit's rules, as pure functions. Nothing here does I/O, or uses [`crate::store`].
//!
//! A rule that changes what is stored reads and writes a [`transaction::Transaction`], which the store then commits.
//!
//! - `request`: checks a request, and applies it. `kinds` has what is particular to each kind of resource.
//! - `queue`: jobs, wake-ups, and the writes of a lease's holder.
//! - `placement`: reserving on nodes. `volumes`: what becomes of volumes and their snapshots.
//! - `quota`, `budget`, `usage`: what a project may have, may store, and is billed for.
//! - `event`, `timer`, `route`, `hosts`, `call`, `retention`, `inputs`: what they say.
//! - `restore`: what waits after Redis has been restored from a backup.
//! - `view`: a record with all that the API shows of it.

pub use kinds::{build, certificate, domain, e2b};

pub mod backoff;
pub mod bootstrap;
pub(crate) mod budget;
pub(crate) mod call;
pub mod direct;
pub mod disk;
pub mod disk_quota;
pub(crate) mod event;
pub mod fit;
pub(crate) mod gateway_ports;
pub mod headers;
pub(crate) mod hosts;
pub mod inputs;
pub(crate) mod kinds;
pub mod network;
pub(crate) mod placement;
pub(crate) mod queue;
pub(crate) mod quota;
pub(crate) mod readings;
pub(crate) mod request;
pub mod restore;
pub(crate) mod retention;
pub(crate) mod route;
pub mod sidecars;
pub mod status;
pub(crate) mod timer;
pub(crate) mod transaction;
pub(crate) mod usage;
pub(crate) mod view;
pub(crate) mod volumes;

#[cfg(test)]
pub(crate) mod testing;

use transaction::Transaction;

/// Writes the meters and the events for what has been changed so far.
pub(crate) fn conclude(tx: &mut Transaction) {
    usage::flush(tx);
    event::flush(tx);
}
