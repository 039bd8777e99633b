//! What the edge and the sidecar agree on. There is no runtime here, and it builds for wasm32.
//!
//! - [`spec`]: what users ask for, and its validation.
//! - [`api`]: what the HTTP API answers.
//! - [`access`]: API keys and their scopes.
//! - [`domain`]: the host names that are generated for the gateway.
//! - [`store`]: the queue protocol, as typed calls to the Lua scripts in `lua/`.

pub mod access;
pub mod address;
pub mod api;
pub mod domain;
pub mod id;
pub mod keyring;
#[cfg(feature = "simulation")]
pub mod simulation;
pub mod spec;
pub mod store;
pub mod time;
pub mod vocabulary;
