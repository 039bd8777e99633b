//! [`Volumes`] for a Docker engine: its named volumes. Each is named by its record's id.

use crate::fault::{OrAbsent, of_ssh, within};
use crate::helper::HelperContainer;
use crate::{CHANGE_DEADLINE, DockerNode, READ_DEADLINE, labels};
use bollard::models::{Volume, VolumeCreateRequest};
use bollard::query_parameters::{ListVolumesOptions, RemoveVolumeOptions};
use davit_runtime::{Fault, FaultKind, FoundVolume, Runtime, VolumeOwner, Volumes};
use davit_shared::model::id::Id;
use davit_shared::model::record::Ref;
use davit_shared::model::spec::Memory;
use std::time::Duration;
use tokio::time::timeout;

/// The deadline for any call that goes through a volume's files one by one.
pub const WALK_DEADLINE: Duration = Duration::from_secs(600);
const EVICTION_GRACE: Duration = Duration::from_secs(30);

impl DockerNode {
    pub(super) async fn list_volumes(&self, filters: labels::Filters) -> Result<Vec<Volume>, Fault> {
        let options = ListVolumesOptions { filters: Some(filters) };
        Ok(within(READ_DEADLINE, self.docker.list_volumes(Some(options))).await?.volumes.unwrap_or_default())
    }

    pub(super) async fn folder_of(&self, volume: &str) -> Result<String, Fault> {
        Ok(within(READ_DEADLINE, self.docker.inspect_volume(volume)).await?.mountpoint)
    }

    /// A login that cannot open the volume's folder flushes every file system.
    pub(super) async fn sync_volume(&self, volume: &VolumeOwner<'_>) -> Result<(), Fault> {
        let folder = self.folder_of(volume.id.as_str()).await?;
        let ran = timeout(WALK_DEADLINE, self.link.shell(r#"sync -f "$1" 2>/dev/null || sync"#, &[&folder])).await;
        match ran.map_err(|_| Fault::new(FaultKind::TimedOut, "`sync` did not finish in time"))? {
            Ok(ran) if ran.succeeded => Ok(()),
            Ok(ran) => Err(Fault::new(FaultKind::Engine, format!("`sync` failed: {}", ran.output))),
            Err(error) => Err(of_ssh(error)),
        }
    }
}

#[async_trait::async_trait]
impl Volumes for DockerNode {
    /// The engine answers alike whether or not the volume was already there.
    async fn create(&self, volume: &VolumeOwner<'_>) -> Result<(), Fault> {
        let request = VolumeCreateRequest {
            name: Some(volume.id.to_string()),
            labels: Some(labels::of_volume(volume)),
            ..Default::default()
        };
        within(CHANGE_DEADLINE, self.docker.create_volume(request)).await.map(drop)
    }

    /// Checks only the label that names the volume's record, since an adopted volume has another installation's label.
    async fn exists(&self, volume: &VolumeOwner<'_>) -> Result<bool, Fault> {
        let found = within(READ_DEADLINE, self.docker.inspect_volume(volume.id.as_str()).or_absent()).await?;
        Ok(found.and_then(|found| labels::resource(&found.labels)) == Some(labels::volume_ref(volume)))
    }

    /// The volume is looked for first, since a fill makes the volume and its helper container together.
    async fn is_whole(&self, volume: &VolumeOwner<'_>) -> Result<bool, Fault> {
        Ok(self.exists(volume).await? && self.find_helper(HelperContainer::Filler, volume).await?.is_none())
    }

    async fn limit(&self, volume: &Id, size: Memory) -> Result<(), Fault> {
        self.make_file_system(volume, size).await?;
        self.set_volume_limit(volume, Some(size)).await
    }

    async fn resize(&self, volume: &Id, size: Option<Memory>) -> Result<(), Fault> {
        self.set_volume_limit(volume, size).await
    }

    async fn remove(&self, volume: &VolumeOwner<'_>) -> Result<(), Fault> {
        if self.exists(volume).await? {
            for helper in [HelperContainer::Reader, HelperContainer::Merger, HelperContainer::Filler] {
                self.remove_helper(helper, volume).await?;
            }
            let remove = self.docker.remove_volume(volume.id.as_str(), None::<RemoveVolumeOptions>);
            let remove = async { within(WALK_DEADLINE, remove.or_absent()).await.map(drop) };
            return self.remove_with_file_system(volume.id, remove).await;
        }
        self.remove_file_system(volume.id).await
    }

    async fn list(&self, installation: &Id) -> Result<Vec<Ref>, Fault> {
        let volumes = self.list_volumes(labels::filter(installation)).await?;
        Ok(volumes.iter().filter_map(|volume| labels::resource(&volume.labels)).collect())
    }

    async fn list_all(&self) -> Result<Vec<FoundVolume>, Fault> {
        let containers = self.list_containers(labels::any()).await?;
        let names: Vec<_> = containers.into_iter().flat_map(|container| container.names.unwrap_or_default()).collect();
        let found = |volume: Volume| {
            let (name, owner) = labels::volume_tag(&volume.labels).unzip();
            Some(FoundVolume {
                installation: labels::installation(&volume.labels)?,
                volume: labels::resource(&volume.labels)?,
                name,
                owner,
                created_at: volume.created_at.and_then(|time| time.parse().ok()),
                is_partial: names.contains(&format!("/{}", HelperContainer::Filler.name(&volume.name))),
            })
        };
        Ok(self.list_volumes(labels::any()).await?.into_iter().filter_map(found).collect())
    }

    async fn evict(&self, volume: &VolumeOwner<'_>) -> Result<(), Fault> {
        let filters = labels::mounting(labels::filter(volume.installation), volume.id);
        for id in self.list_containers(filters).await?.into_iter().filter_map(|container| container.id) {
            self.stop(&id, None, EVICTION_GRACE).await?;
            Runtime::remove(self, &id).await?;
        }
        Ok(())
    }
}
