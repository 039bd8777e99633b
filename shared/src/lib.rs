//! What the edge and the sidecar agree on. There is no runtime here, and it builds for wasm32.
//!
//! Each layer uses only those before it:
//!
//! 1. [`model`]: specs, records and API types.
//! 2. [`policy`]: pure decisions about them.
//! 3. [`store`]: runs those decisions against Redis, through the Lua scripts in `lua/`.

pub mod model;
pub mod policy;
#[cfg(feature = "simulation")]
pub mod simulation;
pub mod store;
