//! Machines. This is the only module that speaks SSH or Docker; the rest see [`Runtime`].
//!
//! - `connections`: one connection a node, made on demand.
//! - `reconcile`: the work on a node resource: joining, checking, leaving.

mod connections;
pub mod docker;
mod link;
mod reconcile;
mod runtime;
pub mod ssh;

pub use connections::{Access, KnownNode, Nodes};
pub use reconcile::NodeWork;
pub use runtime::{ContainerInfo, ExecOutput, Facts, Fault, FaultKind, Launch, Owner, Run, Runtime, Stream};
