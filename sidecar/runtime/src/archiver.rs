//! A connection to the archiver on a node, which reads and writes volumes and root filesystems there.

use crate::Fault;
use davit_archiver::{Reply, Request};
use davit_shared::model::id::Id;
use davit_shared::model::spec::Arch;

/// Gives the archiver's program for a node's architecture.
pub type Program = fn(Arch) -> Result<&'static [u8], Fault>;

/// A tree of files on a node.
#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    Volume(Id),
    /// One of the trees that a volume holds as indexes and chunks.
    Packed {
        volume: Id,
        part: String,
    },
    /// A container's changes to its image. When they are written, those that lie under one of `new_volumes` go into it.
    Root {
        container: String,
        new_volumes: Vec<Id>,
    },
    /// The changes of a container that is to become an image. None of them goes into a volume.
    Layer(String),
}

/// Dropping it ends whatever the archiver is doing. The caller sets the deadlines.
#[async_trait::async_trait]
pub trait Archiver: Send {
    async fn send(&mut self, request: Request<Place>) -> Result<(), Fault>;

    async fn receive(&mut self) -> Result<Reply, Fault>;

    /// Ends the work, and keeps the archiver for a while in case there is more. No reply may be outstanding.
    async fn close(self: Box<Self>);
}
