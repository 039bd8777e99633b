//! What Davit asks of a node, whatever runs its containers.
//!
//! A driver implements [`Runtime`], of which [`Interior`] and [`Storage`] are parts, and hands it out through a
//! [`Connector`]. Controllers see nothing else of a driver.

mod connector;
mod fault;
mod interior;
mod runtime;
mod storage;

pub use connector::{Connected, Connector, KnownNode, LOGINS_AT_ONCE, Sharing};
pub use fault::{Fault, FaultKind};
pub use interior::{Archive, Entry, Interior, Member, Printed, Process, Quarry};
pub use runtime::{ContainerInfo, Credentials, Facts, Launch, Listed, Network, Owner, Run, Runtime, Stream};
pub use storage::{FoundVolume, Storage, Tar, VolumeOwner, VolumeTag};
