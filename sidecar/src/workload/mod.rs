//! The kinds of workload. Each is a pure planner over groups and allocations, and a thin loop that
//! carries its steps out. None of them touches a container.

pub mod flow;
mod replica;
pub mod rollout;
mod room;
pub mod sandbox;
mod service;
mod snapshot;
pub mod template;
mod volume;

pub use flow::FlowWork;
pub use replica::ReplicaWork;
pub use sandbox::SandboxWork;
pub use service::ServiceWork;
pub use snapshot::SnapshotWork;
pub use volume::VolumeWork;
