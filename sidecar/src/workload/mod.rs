//! The kinds of workload. Each is a pure planner over groups and allocations, and a thin loop that
//! carries its steps out. None of them touches a container.

pub mod sandbox;
pub mod template;
mod volume;

pub use sandbox::SandboxWork;
pub use volume::VolumeWork;
