//! The kinds of workload. Each is a pure planner over groups and allocations, and a thin loop that
//! carries its steps out. None of them calls a node.

pub mod sandbox;

pub use sandbox::SandboxWork;
