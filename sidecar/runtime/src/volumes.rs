//! The optional part for a node's volumes. Their files are sent as tar archives.

use crate::Fault;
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

pub type Tar = BoxStream<'static, Result<Bytes, Fault>>;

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

    /// `None` if the volume is not there. Nothing is read until the archive is polled. A volume may have only one
    /// reader at a time.
    async fn read(&self, volume: &VolumeOwner<'_>) -> Result<Option<Tar>, Fault>;

    /// Makes a volume that is not there, from what [`Self::read`] gave. The caller sets the deadline. The volume
    /// counts as partial until it is closed.
    async fn fill(&self, volume: &VolumeOwner<'_>, tar: BoxStream<'static, Bytes>) -> Result<(), Fault>;

    /// Makes a filled volume's sparse files sparse again, and writes all its files to the disk, to outlast a power cut.
    async fn flush(&self, volume: &VolumeOwner<'_>) -> Result<(), Fault>;

    /// Closes the volume after it has been read or flushed.
    async fn close(&self, volume: &VolumeOwner<'_>) -> Result<(), Fault>;

    /// Stops and removes the containers of `volume.installation` that mount the volume.
    async fn evict(&self, volume: &VolumeOwner<'_>) -> Result<(), Fault>;
}
