//! Pure decisions that several crates share. Nothing here does I/O, or uses [`crate::store`].

pub mod backoff;
pub mod bootstrap;
pub mod disk;
pub mod fit;
pub mod headers;
pub mod sidecars;
pub mod status;
