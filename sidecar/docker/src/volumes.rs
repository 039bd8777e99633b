//! [`Volumes`] for a Docker engine: its named volumes. Each is named by its record's id.

use crate::fault::{OrAbsent, of_docker, within};
use crate::helper::HelperContainer;
use crate::{CHANGE_DEADLINE, DockerNode, READ_DEADLINE, labels, places};
use bollard::models::{Volume, VolumeCreateRequest};
use bollard::query_parameters::{ListVolumesOptions, RemoveVolumeOptions, UploadToContainerOptions};
use davit_runtime::{Archiver, Fault, FaultKind, FoundVolume, Program, Runtime, VolumeOwner, Volumes};
use davit_shared::model::api::Disk;
use davit_shared::model::id::Id;
use davit_shared::model::record::Ref;
use futures_util::stream::BoxStream;
use hyper::body::Bytes;
use serde::Deserialize;
use std::collections::HashMap;
use std::time::Duration;
use tokio::time::timeout;

/// The deadline for any call that goes through a volume's files one by one.
pub const WALK_DEADLINE: Duration = Duration::from_secs(600);
const EVICTION_GRACE: Duration = Duration::from_secs(30);
/// The last minor version of Docker's API that gives disk usage as `DiskUsage` has it. Later versions give another
/// form, which is the only one that bollard reads.
const LAST_PLAIN_USAGE: usize = 51;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DiskUsage {
    volumes: Option<Vec<Measured>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Measured {
    name: String,
    usage_data: Option<bollard::models::VolumeUsageData>,
}

impl DockerNode {
    async fn list_volumes(&self, filters: labels::Filters) -> Result<Vec<Volume>, Fault> {
        let options = ListVolumesOptions { filters: Some(filters) };
        Ok(within(READ_DEADLINE, self.docker.list_volumes(Some(options))).await?.volumes.unwrap_or_default())
    }

    /// The total length of each volume's files, by the volume's name. The engine itself can give no other size.
    async fn apparent_sizes(&self) -> Result<HashMap<String, u64>, Fault> {
        let version = self.docker.client_version().minor_version.min(LAST_PLAIN_USAGE);
        let read = async {
            let answer =
                timeout(WALK_DEADLINE, self.get_raw(&format!("/v1.{version}/system/df?type=volume"))).await??;
            anyhow::Ok(serde_json::from_slice::<DiskUsage>(&answer)?)
        };
        let usage =
            read.await.map_err(|why| Fault::new(FaultKind::Engine, format!("could not measure volumes: {why}")))?;
        let size = |it: Measured| Some((it.name, it.usage_data?.size.try_into().ok()?));
        Ok(usage.volumes.into_iter().flatten().filter_map(size).collect())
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
            Err(error) => Err(Fault::new(FaultKind::Unreachable, format!("SSH failed: {error}"))),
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

    async fn remove(&self, volume: &VolumeOwner<'_>) -> Result<(), Fault> {
        if self.exists(volume).await? {
            for helper in [HelperContainer::Reader, HelperContainer::Merger, HelperContainer::Filler] {
                self.remove_helper(helper, volume).await?;
            }
            let remove = self.docker.remove_volume(volume.id.as_str(), None::<RemoveVolumeOptions>);
            within(WALK_DEADLINE, remove.or_absent()).await?;
        }
        Ok(())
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

    async fn sizes(&self) -> Result<Vec<(Ref, u64)>, Fault> {
        let volumes = self.list_volumes(labels::any()).await?;
        let folders: Vec<_> = volumes.iter().map(|volume| volume.mountpoint.as_str()).collect();
        let on_disk = self.disk_usage(&folders).await?;
        let is_complete = folders.iter().all(|folder| on_disk.contains_key(*folder));
        let apparent = if is_complete { HashMap::new() } else { self.apparent_sizes().await? };
        let size = |it: &Volume| {
            Some((labels::resource(&it.labels)?, *on_disk.get(&it.mountpoint).or(apparent.get(&it.name))?))
        };
        Ok(volumes.iter().filter_map(size).collect())
    }

    async fn disk(&self) -> Result<Option<Disk>, Fault> {
        let Some(root) = within(READ_DEADLINE, self.docker.info()).await?.docker_root_dir else { return Ok(None) };
        Ok(timeout(READ_DEADLINE, self.link.disk(&root)).await.ok().flatten())
    }

    async fn check_root_filesystems(&self, program: Program) -> Result<(), Fault> {
        program(davit_runtime::Exec::arch(self).await?)?;
        let check =
            async || places::check_driver(&within(READ_DEADLINE, self.docker.info()).await?.driver.unwrap_or_default());
        self.has_overlays.get_or_try_init(check).await.copied()
    }

    async fn archiver(&self, installation: &Id, program: Program) -> Result<Box<dyn Archiver + '_>, Fault> {
        self.connect_archiver(installation, program).await
    }

    async fn remove_abandoned_archivers(&self, installation: &Id) -> Result<(), Fault> {
        self.remove_archivers(installation, false).await
    }

    async fn begin_fill(&self, volume: &VolumeOwner<'_>) -> Result<(), Fault> {
        self.create_helper(HelperContainer::Filler, volume).await.map(drop)
    }

    async fn unpack(&self, volume: &VolumeOwner<'_>, tar: BoxStream<'static, Bytes>) -> Result<(), Fault> {
        let helper = HelperContainer::Filler.name(volume.id.as_str());
        let options = UploadToContainerOptions { path: "/".into(), ..Default::default() };
        self.docker.upload_to_container(&helper, Some(options), bollard::body_stream(tar)).await.map_err(of_docker)
    }

    async fn flush(&self, volume: &VolumeOwner<'_>) -> Result<(), Fault> {
        self.dig_holes(&self.folder_of(volume.id.as_str()).await?).await?;
        self.sync_volume(volume).await
    }

    async fn end_fill(&self, volume: &VolumeOwner<'_>) -> Result<(), Fault> {
        self.remove_helper(HelperContainer::Filler, volume).await
    }

    async fn evict(&self, volume: &VolumeOwner<'_>) -> Result<(), Fault> {
        let mut filters = labels::filter(volume.installation);
        filters.insert("volume".into(), vec![volume.id.to_string()]);
        for id in self.list_containers(filters).await?.into_iter().filter_map(|container| container.id) {
            self.stop(&id, None, EVICTION_GRACE).await?;
            Runtime::remove(self, &id).await?;
        }
        Ok(())
    }
}
