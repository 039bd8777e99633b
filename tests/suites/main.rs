//! The end-to-end suites. `make test SUITE=name` runs the one in `name.rs`.

mod api;
mod cli;
mod events;
mod lab;
mod nodes;
mod placement;
mod protocol;
mod recovery;
mod sandbox;
mod schedules;
mod secrets;
mod sidecar;
mod upkeep;
mod webhooks;
