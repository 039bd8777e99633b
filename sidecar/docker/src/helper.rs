//! Helper containers that mount a volume, are made from an empty image, and are never started. The engine's API writes to a
//! volume only through a container.

use crate::fault::{OrAbsent, within};
use crate::{CHANGE_DEADLINE, DockerNode, READ_DEADLINE, labels};
use bollard::models::{ContainerCreateBody, HostConfig, Mount, MountType, MountVolumeOptions};
use bollard::query_parameters::{CreateContainerOptions, CreateImageOptions};
use davit_runtime::{Fault, VolumeOwner};
use davit_shared::model::id::Id;
use futures_util::TryStreamExt;

/// Where a helper container mounts the volume. This path begins every name in a volume's archive, and so is part of
/// snapshot format 1.
pub const MOUNTED_AT: &str = "/volume";
const EMPTY_TAR: [u8; 1024] = [0; 1024];

#[derive(Clone, Copy)]
pub enum HelperContainer {
    /// The first release read volumes through this, and may have left one.
    Reader,
    /// While this container exists, the volume is not known to be whole.
    Filler,
    /// Receives the files of an [`Anonymous`] volume.
    Merger,
}

impl HelperContainer {
    pub fn name(self, volume: &str) -> String {
        match self {
            Self::Reader => format!("{volume}-reader"),
            Self::Filler => format!("{volume}-filler"),
            Self::Merger => format!("{volume}-merger"),
        }
    }
}

/// The name of the helper containers' empty image, which no registry can have.
pub fn image(installation: &Id) -> String {
    format!("davit.invalid/porter:{installation}")
}

impl DockerNode {
    pub(super) async fn ensure_helper_image(&self, image: &str) -> Result<(), Fault> {
        if within(READ_DEADLINE, self.docker.inspect_image(image).or_absent()).await?.is_none() {
            let options =
                CreateImageOptions { from_src: Some("-".into()), repo: Some(image.into()), ..Default::default() };
            let import = self.docker.create_image(Some(options), Some(bollard::body_full(EMPTY_TAR[..].into())), None);
            within(CHANGE_DEADLINE, import.try_collect::<Vec<_>>()).await?;
        }
        Ok(())
    }

    /// Answers with the helper container's id. The engine makes the volume too, if the volume is not there.
    pub(super) async fn create_helper(
        &self,
        helper: HelperContainer,
        volume: &VolumeOwner<'_>,
    ) -> Result<String, Fault> {
        let (image, labels) = (image(volume.installation), Some(labels::of_volume(volume)));
        self.remove_helper(helper, volume).await?;
        self.ensure_helper_image(&image).await?;
        let mount = Mount {
            typ: Some(MountType::VOLUME),
            source: Some(volume.id.to_string()),
            target: Some(MOUNTED_AT.into()),
            volume_options: Some(MountVolumeOptions {
                labels: labels.clone(),
                no_copy: Some(true),
                ..Default::default()
            }),
            ..Default::default()
        };
        let host = HostConfig { mounts: Some(vec![mount]), network_mode: Some("none".into()), ..Default::default() };
        let body = ContainerCreateBody {
            image: Some(image),
            cmd: Some(vec!["never-started".into()]),
            labels,
            host_config: Some(host),
            ..Default::default()
        };
        let name = CreateContainerOptions { name: Some(helper.name(volume.id.as_str())), ..Default::default() };
        Ok(within(CHANGE_DEADLINE, self.docker.create_container(Some(name), body)).await?.id)
    }

    /// The helper container's id, if it exists. A container with that name but other labels is not ours.
    pub(super) async fn find_helper(
        &self,
        helper: HelperContainer,
        volume: &VolumeOwner<'_>,
    ) -> Result<Option<String>, Fault> {
        let name = helper.name(volume.id.as_str());
        let found = within(CHANGE_DEADLINE, self.docker.inspect_container(&name, None).or_absent()).await?;
        Ok(found.and_then(|found| {
            found.id.filter(|_| {
                found.config.and_then(|it| labels::resource(&it.labels?)) == Some(labels::volume_ref(volume))
            })
        }))
    }

    pub(super) async fn remove_helper(&self, helper: HelperContainer, volume: &VolumeOwner<'_>) -> Result<(), Fault> {
        match self.find_helper(helper, volume).await? {
            Some(id) => self.remove_container(&id).await,
            None => Ok(()),
        }
    }
}
