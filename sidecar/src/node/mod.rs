//! Machines. This is the only module that speaks SSH or Docker; the rest see [`Runtime`], of
//! which [`Interior`] is a part.
//!
//! - `connections`: one connection a node, made on demand.
//! - `reconcile`: the work on a node resource: joining, checking, leaving. `health` judges, and `boot` waits
//!   for a server that a fleet has bought.
//! - `watch`: hears of containers' deaths.

mod boot;
mod connections;
pub mod docker;
pub mod health;
mod interior;
mod link;
mod reconcile;
mod runtime;
pub mod ssh;
mod watch;

pub use boot::BOOTSTRAP_FAILED;
pub use connections::{Access, KnownNode, Nodes};
pub use interior::{Archive, Entry, Interior, Printed, Process, Quarry};
pub use link::quoted;
pub use reconcile::NodeWork;
pub use runtime::{
    ContainerInfo, Credentials, Facts, Fault, FaultKind, Launch, Listed, Owner, Run, Runtime, Stream, VolumeOwner,
};
