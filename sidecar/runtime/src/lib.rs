//! What Davit asks of a node, whatever runs its containers.
//!
//! A driver implements [`Runtime`], of which [`ExecAndFiles`] and [`Storage`] are parts, and hands it out through a
//! [`Connector`]. Controllers see nothing else of a driver.

mod connector;
mod exec_and_files;
mod fault;
mod runtime;
mod storage;

pub use connector::{Connected, Connector, KnownNode, LOGINS_AT_ONCE, Sharing};
pub use exec_and_files::{Archive, Entry, ExecAndFiles, KillTarget, Member, Printed, Process};
pub use fault::{Fault, FaultKind};
pub use runtime::{ContainerInfo, Credentials, Facts, Launch, Listed, Network, Owner, Run, Runtime, Stream};
pub use storage::{FoundVolume, Storage, Tar, VolumeOwner, VolumeTag};
