//! The end-to-end suites. `make test SUITE=name` runs the one in `name.rs`.

mod api;
mod cli;
mod lab;
mod nodes;
mod placement;
mod protocol;
mod sandbox;
mod sidecar;
