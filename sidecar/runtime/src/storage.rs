//! What Davit asks of a node's volumes. Their files travel as tar archives, which as in [`crate::Interior`] need a
//! connection of the caller's own.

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
    /// For whoever finds it when its record is gone. It counts only when the volume is made.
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
    /// It was being filled, and that was never seen through.
    pub is_partial: bool,
}

pub type Tar = BoxStream<'static, Result<Bytes, Fault>>;

#[async_trait::async_trait]
pub trait Storage: Send + Sync {
    async fn create_volume(&self, volume: &VolumeOwner<'_>) -> Result<(), Fault>;

    async fn has_volume(&self, volume: &VolumeOwner<'_>) -> Result<bool, Fault>;

    /// It is there, and not [partial](FoundVolume::is_partial).
    async fn has_whole_volume(&self, volume: &VolumeOwner<'_>) -> Result<bool, Fault>;

    /// Succeeds only once it is gone.
    async fn remove_volume(&self, volume: &VolumeOwner<'_>) -> Result<(), Fault>;

    async fn volumes(&self, installation: &Id) -> Result<Vec<Ref>, Fault>;

    /// Those of every installation.
    async fn all_volumes(&self) -> Result<Vec<FoundVolume>, Fault>;

    /// In bytes on the disk. It walks their files, so it is slow.
    async fn volume_sizes(&self) -> Result<Vec<(Ref, u64)>, Fault>;

    /// The disk that holds the volumes, if it can be read.
    async fn volume_disk(&self) -> Result<Option<Disk>, Fault>;

    /// `None` if it is not there. Nothing is read until the archive is polled. One reader of a volume at a time.
    async fn read_volume(&self, volume: &VolumeOwner<'_>) -> Result<Option<Tar>, Fault>;

    /// Makes one that is not there, from what [`Self::read_volume`] gave. The caller sets the deadline. It counts as
    /// partial until it is closed.
    async fn fill_volume(&self, volume: &VolumeOwner<'_>, tar: BoxStream<'static, Bytes>) -> Result<(), Fault>;

    /// After it has been filled: makes sparse files sparse again, and writes all to the disk, to outlast a power cut.
    async fn flush_volume(&self, volume: &VolumeOwner<'_>) -> Result<(), Fault>;

    /// After it has been read or flushed.
    async fn close_volume(&self, volume: &VolumeOwner<'_>) -> Result<(), Fault>;

    /// Stops and removes the containers of `volume.installation` that mount it.
    async fn evict(&self, volume: &VolumeOwner<'_>) -> Result<(), Fault>;
}
