//! Docker's named volumes. Each is named by its record's id.

use super::fault::{OrAbsent, within};
use super::{CHANGE_DEADLINE, DockerNode, READ_DEADLINE, labels};
use crate::node::{Fault, VolumeOwner};
use bollard::models::VolumeCreateRequest;
use bollard::query_parameters::{ListVolumesOptions, RemoveVolumeOptions};
use davit_shared::id::Id;
use davit_shared::store::Ref;

impl DockerNode {
    pub(super) async fn volume_exists(&self, volume: &VolumeOwner<'_>) -> Result<bool, Fault> {
        let found = within(READ_DEADLINE, self.docker.inspect_volume(volume.id.as_str()).or_absent()).await?;
        Ok(found.is_some_and(|found| {
            labels::of_volume(volume).iter().all(|(name, value)| found.labels.get(name) == Some(value))
        }))
    }

    /// The engine answers alike whether or not it was there.
    pub(super) async fn create_named_volume(&self, volume: &VolumeOwner<'_>) -> Result<(), Fault> {
        let request = VolumeCreateRequest {
            name: Some(volume.id.to_string()),
            labels: Some(labels::of_volume(volume)),
            ..Default::default()
        };
        within(CHANGE_DEADLINE, self.docker.create_volume(request)).await.map(drop)
    }

    pub(super) async fn remove_named_volume(&self, volume: &VolumeOwner<'_>) -> Result<(), Fault> {
        if self.volume_exists(volume).await? {
            let remove = self.docker.remove_volume(volume.id.as_str(), None::<RemoveVolumeOptions>);
            // Its files are deleted one by one.
            within(10 * CHANGE_DEADLINE, remove.or_absent()).await?;
        }
        Ok(())
    }

    pub(super) async fn list_named_volumes(&self, installation: &Id) -> Result<Vec<Ref>, Fault> {
        let ours = ListVolumesOptions { filters: Some(labels::filter(installation)) };
        let volumes = within(READ_DEADLINE, self.docker.list_volumes(Some(ours))).await?.volumes;
        Ok(volumes.into_iter().flatten().filter_map(|volume| labels::resource(&volume.labels)).collect())
    }
}
