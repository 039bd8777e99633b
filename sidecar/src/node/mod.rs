//! Machines. This is the only module that speaks SSH or Docker; the rest see [`Runtime`], of
//! which [`Interior`] and [`Storage`] are parts.
//!
//! - `connections`: one connection a node, made on demand.
//! - `reconcile`: the work on a node resource: joining, checking, leaving. `health` judges, and `boot` waits
//!   for a server that a fleet has bought.
//! - `watch`: hears of containers' deaths.
//! - `tunnels`: a gateway's way to published ports.

mod boot;
mod connections;
mod defect;
pub mod docker;
pub mod health;
mod interior;
mod link;
mod reconcile;
mod runtime;
pub mod ssh;
mod storage;
mod tunnels;
mod watch;

pub use boot::BOOTSTRAP_FAILED;
pub use connections::{Access, Borrowed, Connection, KnownNode, Nodes, Opener};
pub use defect::Defect;
pub use interior::{Archive, Entry, Interior, Member, Printed, Process, Quarry};
pub use link::tune;
pub use reconcile::NodeWork;
pub use runtime::{
    ContainerInfo, Credentials, Facts, Fault, FaultKind, Launch, Listed, Network, Owner, Run, Runtime, Stream,
};
pub use storage::{FoundVolume, Storage, Tar, VolumeOwner, VolumeTag};
pub use tunnels::{Lane, Traffic, Tunnels};
