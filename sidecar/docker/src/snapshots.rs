//! [`Snapshots`] for a Docker engine.

use crate::fault::{of_docker, within};
use crate::helper::HelperContainer;
use crate::volumes::WALK_DEADLINE;
use crate::{DockerNode, READ_DEADLINE, labels, places};
use bollard::models::Volume;
use bollard::query_parameters::UploadToContainerOptions;
use davit_runtime::{Archiver, Fault, FaultKind, Program, Snapshots, VolumeOwner};
use davit_shared::model::api::Disk;
use davit_shared::model::id::Id;
use davit_shared::model::spec::Memory;
use davit_shared::store::Measured;
use futures_util::stream::BoxStream;
use hyper::body::Bytes;
use serde::Deserialize;
use std::collections::HashMap;
use tokio::time::timeout;

/// The last minor version of Docker's API that gives disk usage as `DiskUsage` has it. Later versions give another
/// form, which is the only one that bollard reads.
const LAST_PLAIN_USAGE: usize = 51;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DiskUsage {
    volumes: Option<Vec<VolumeUsage>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct VolumeUsage {
    name: String,
    usage_data: Option<bollard::models::VolumeUsageData>,
}

impl DockerNode {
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
        let size = |it: VolumeUsage| Some((it.name, it.usage_data?.size.try_into().ok()?));
        Ok(usage.volumes.into_iter().flatten().filter_map(size).collect())
    }
}

#[async_trait::async_trait]
impl Snapshots for DockerNode {
    async fn sizes(&self) -> Result<Vec<Measured>, Fault> {
        let hard_limits = self.mount_volumes().await?;
        let volumes = self.list_volumes(labels::any()).await?;
        let folders: Vec<_> = volumes.iter().map(|volume| volume.mountpoint.as_str()).collect();
        let on_disk = self.disk_usage(&folders).await?;
        let is_complete = folders.iter().all(|folder| on_disk.contains_key(*folder));
        let apparent = if is_complete { HashMap::new() } else { self.apparent_sizes().await? };
        let size = |it: &Volume| {
            let bytes = *on_disk.get(&it.mountpoint).or(apparent.get(&it.name))?;
            Some(Measured {
                volume: labels::resource(&it.labels)?,
                bytes,
                hard_limit: hard_limits.get(&it.name).copied().flatten(),
            })
        };
        Ok(volumes.iter().filter_map(size).collect())
    }

    async fn disk(&self) -> Result<Option<Disk>, Fault> {
        Ok(timeout(READ_DEADLINE, self.link.disk(self.docker_root().await?)).await.ok().flatten())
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

    async fn begin_fill(&self, volume: &VolumeOwner<'_>, size: Option<Memory>) -> Result<(), Fault> {
        self.create_helper(HelperContainer::Filler, volume).await?;
        let Some(size) = size else { return Ok(()) };
        self.make_file_system(volume.id, size).await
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
}
