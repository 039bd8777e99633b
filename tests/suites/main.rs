//! The end-to-end suites. `make test SUITE=name` runs the one in `name.rs`.

mod api;
mod cli;
mod crash_recovery;
mod events;
mod exec;
mod fleet;
mod lab;
mod lifetime;
mod nodes;
mod placement;
mod pool;
mod protocol;
mod recovery;
mod sandbox;
mod schedules;
mod secrets;
mod sidecar;
mod tenants;
mod upkeep;
mod webhooks;
