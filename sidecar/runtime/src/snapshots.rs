//! The optional part for reading and writing a node's volumes and containers' root filesystems, which snapshots, forks
//! and moves all need.

use crate::{Archiver, Fault, Program, VolumeOwner};
use davit_shared::model::api::Disk;
use davit_shared::model::id::Id;
use davit_shared::model::spec::Memory;
use davit_shared::store::Measured;
use futures_util::stream::BoxStream;
use hyper::body::Bytes;

#[async_trait::async_trait]
pub trait Snapshots: Send + Sync {
    /// What each volume holds. The call walks the volumes' files, so it is slow.
    async fn sizes(&self) -> Result<Vec<Measured>, Fault>;

    /// The disk that holds the volumes, if it can be read.
    async fn disk(&self) -> Result<Option<Disk>, Fault>;

    /// Fails with `Unsupported` if the archiver cannot read a container's changes to its image on this node.
    async fn check_root_filesystems(&self, program: Program) -> Result<(), Fault>;

    /// Starts an archiver. Call this only on a connection that is the caller's own.
    async fn archiver(&self, installation: &Id, program: Program) -> Result<Box<dyn Archiver + '_>, Fault>;

    /// Makes a volume that is not there. It counts as partial until [`Self::end_fill`]. With a `size`, it is
    /// made ready for that [limit](crate::Volumes::limit), and may not hold much more.
    async fn begin_fill(&self, volume: &VolumeOwner<'_>, size: Option<Memory>) -> Result<(), Fault>;

    /// Writes the tar archive of a snapshot in format 1 into a volume that is being filled. The caller sets the deadline.
    async fn unpack(&self, volume: &VolumeOwner<'_>, tar: BoxStream<'static, Bytes>) -> Result<(), Fault>;

    /// Makes an unpacked volume's sparse files sparse again, and writes all its files to the disk.
    async fn flush(&self, volume: &VolumeOwner<'_>) -> Result<(), Fault>;

    async fn end_fill(&self, volume: &VolumeOwner<'_>) -> Result<(), Fault>;
}
