//! The optional part for a node's volumes, and for copying them and containers' root filesystems.

use crate::{Archiver, Fault, Program};
use davit_shared::model::api::{Disk, ResourceName};
use davit_shared::model::id::Id;
use davit_shared::model::record::{Project, Ref};
use futures_util::stream::BoxStream;
use hyper::body::Bytes;

/// What a volume's name and labels say of it.
#[derive(Clone, Copy)]
pub struct VolumeOwner<'a> {
    pub installation: &'a Id,
    pub project: &'a Project,
    pub id: &'a Id,
    /// The names that identify the volume to whoever finds it when its record is gone. The tag counts only when the
    /// volume is made.
    pub tag: Option<VolumeTag<'a>>,
}

#[derive(Clone, Copy)]
pub struct VolumeTag<'a> {
    pub name: &'a str,
    pub owner: &'a Ref,
    pub owner_name: &'a str,
}

/// A volume that some installation has made.
#[derive(Clone, Debug)]
pub struct FoundVolume {
    pub installation: Id,
    pub volume: Ref,
    pub name: Option<String>,
    pub owner: Option<ResourceName>,
    pub created_at: Option<jiff::Timestamp>,
    /// Whether a fill of the volume was begun and never finished.
    pub is_partial: bool,
}

#[async_trait::async_trait]
pub trait Volumes: Send + Sync {
    async fn create(&self, volume: &VolumeOwner<'_>) -> Result<(), Fault>;

    async fn exists(&self, volume: &VolumeOwner<'_>) -> Result<bool, Fault>;

    /// Whether the volume is there, and not [partial](FoundVolume::is_partial).
    async fn is_whole(&self, volume: &VolumeOwner<'_>) -> Result<bool, Fault>;

    /// Succeeds only once the volume is gone.
    async fn remove(&self, volume: &VolumeOwner<'_>) -> Result<(), Fault>;

    async fn list(&self, installation: &Id) -> Result<Vec<Ref>, Fault>;

    /// The volumes of every installation.
    async fn list_all(&self) -> Result<Vec<FoundVolume>, Fault>;

    /// The size of each volume, in bytes on the disk. The call walks the volumes' files, so it is slow.
    async fn sizes(&self) -> Result<Vec<(Ref, u64)>, Fault>;

    /// The disk that holds the volumes, if it can be read.
    async fn disk(&self) -> Result<Option<Disk>, Fault>;

    /// Fails with `Unsupported` if the archiver cannot read a container's changes to its image on this node.
    async fn check_root_filesystems(&self, program: Program) -> Result<(), Fault>;

    /// Starts an archiver. Call this only on a connection that is the caller's own.
    async fn archiver(&self, installation: &Id, program: Program) -> Result<Box<dyn Archiver + '_>, Fault>;

    /// Removes what was being started as an archiver when its sidecar died.
    async fn remove_abandoned_archivers(&self, installation: &Id) -> Result<(), Fault>;

    /// Makes a volume that is not there. It counts as partial until [`Self::end_fill`].
    async fn begin_fill(&self, volume: &VolumeOwner<'_>) -> Result<(), Fault>;

    /// Writes the tar archive of a snapshot in format 1 into a volume that is being filled. The caller sets the deadline.
    async fn unpack(&self, volume: &VolumeOwner<'_>, tar: BoxStream<'static, Bytes>) -> Result<(), Fault>;

    /// Makes an unpacked volume's sparse files sparse again, and writes all its files to the disk.
    async fn flush(&self, volume: &VolumeOwner<'_>) -> Result<(), Fault>;

    async fn end_fill(&self, volume: &VolumeOwner<'_>) -> Result<(), Fault>;

    /// Stops and removes the containers of `volume.installation` that mount the volume.
    async fn evict(&self, volume: &VolumeOwner<'_>) -> Result<(), Fault>;
}
