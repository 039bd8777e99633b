//! The optional part for a node's volumes.

use crate::Fault;
use davit_shared::model::api::ResourceName;
use davit_shared::model::id::Id;
use davit_shared::model::record::{Project, Ref};
use davit_shared::model::spec::Memory;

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

    /// Makes `size` a hard limit, if the node can, before a container starts with the volume.
    async fn limit(&self, _volume: &Id, _size: Memory) -> Result<(), Fault> {
        Ok(())
    }

    /// Changes a hard limit, even while a container is running. It does nothing to a volume that has none.
    async fn resize(&self, _volume: &Id, _size: Option<Memory>) -> Result<(), Fault> {
        Ok(())
    }

    /// Succeeds only once the volume is gone.
    async fn remove(&self, volume: &VolumeOwner<'_>) -> Result<(), Fault>;

    async fn list(&self, installation: &Id) -> Result<Vec<Ref>, Fault>;

    /// The volumes of every installation.
    async fn list_all(&self) -> Result<Vec<FoundVolume>, Fault>;

    /// Stops and removes the containers of `volume.installation` that mount the volume.
    async fn evict(&self, volume: &VolumeOwner<'_>) -> Result<(), Fault>;
}
