//! What Davit asks of a node, whatever runs its containers.
//!
//! A driver implements [`Runtime`], and hands it out through a [`Connector`]. It may add any of the optional parts:
//! [`Egress`], [`Exec`], [`Files`], [`Images`], [`Inputs`], [`Monitor`], [`Networks`], [`Pause`], [`Snapshots`] and
//! [`Volumes`]. Each part is one of a node's capabilities. [`Spares`] is a part too, which changes only how soon a
//! container starts. Controllers see nothing else of a driver.
//!
//! A stream that a driver returns must be read without pause, unless its connection is the caller's own: SSH stalls
//! every channel of a connection while one is full.

mod archiver;
mod connector;
mod egress;
mod exec;
mod fault;
mod files;
mod hardening;
mod helper;
mod images;
mod inputs;
mod monitor;
mod networks;
mod runtime;
mod snapshots;
mod spares;
mod task;
mod volumes;

pub use archiver::{Archiver, Place, Program};
pub use connector::{Connected, Connector, KnownNode, LOGINS_AT_ONCE, Sharing};
pub use egress::{Egress, Guarded, PolicyUpdate, Scope};
pub use exec::Exec;
pub use fault::{Fault, FaultKind};
pub use files::{Archive, Entry, Files, Member};
pub use hardening::{MAX_PROCESSES, linux_capabilities};
pub use helper::Helper;
pub use images::{Credentials, Images};
pub use inputs::{CacheMount, FETCHER_PATH, FoundInput, Inputs};
pub use monitor::Monitor;
pub use networks::{Network, Networks};
pub use runtime::{ContainerInfo, ContainerPort, Facts, Listed, Pause, Printed, Run, Runtime, Stream, capabilities};
pub use snapshots::Snapshots;
pub use spares::{SpareConfig, Spares, UnusedSpare};
pub use task::{Limits, Owner, TaskConfig, VolumeMount};
pub use volumes::{FoundVolume, VolumeOwner, VolumeTag, Volumes};
