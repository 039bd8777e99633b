//! [`Inputs`] for a Docker engine. Each version of an input is a named volume, which the engine refuses to remove while
//! a container mounts it.

use crate::fault::{OrAbsent, within};
use crate::volumes::WALK_DEADLINE;
use crate::{DockerNode, labels};
use bollard::query_parameters::RemoveVolumeOptions;
use davit_fetcher_protocol::Cached;
use davit_runtime::{FETCHER_PATH, Fault, FoundInput, Helper, Inputs};
use davit_shared::model::id::Id;
use davit_shared::model::spec::Image;

const REPOSITORY: &str = "davit.invalid/fetcher";

impl DockerNode {
    async fn list_inputs(&self, filters: labels::Filters) -> Result<Vec<FoundInput>, Fault> {
        let found = |volume: bollard::models::Volume| {
            let created_at = volume.created_at.and_then(|time| time.parse().ok());
            Some(FoundInput { cached: Cached::from_name(&volume.name)?, created_at })
        };
        Ok(self.list_volumes(filters).await?.into_iter().filter_map(found).collect())
    }

    /// Removes the whole cache, and the fetcher's images.
    pub(super) async fn remove_inputs(&self, installation: &Id) -> Result<(), Fault> {
        for found in self.list_unused(installation).await? {
            Inputs::remove(self, &found.cached).await?;
        }
        self.remove_own_images(REPOSITORY, installation).await
    }
}

#[async_trait::async_trait]
impl Inputs for DockerNode {
    async fn fetcher_image(&self, installation: &Id, fetcher: &Helper) -> Result<Image, Fault> {
        let image =
            self.ensure_own_image(REPOSITORY, installation, &self.files_of(fetcher, FETCHER_PATH).await?).await?;
        Ok(image.parse().expect("the name is made of an id and a digest"))
    }

    async fn list(&self, installation: &Id) -> Result<Vec<FoundInput>, Fault> {
        self.list_inputs(labels::inputs(installation)).await
    }

    async fn list_unused(&self, installation: &Id) -> Result<Vec<FoundInput>, Fault> {
        let mut filters = labels::inputs(installation);
        filters.insert("dangling".into(), vec!["true".into()]);
        self.list_inputs(filters).await
    }

    async fn remove(&self, cached: &Cached) -> Result<bool, Fault> {
        within(WALK_DEADLINE, self.docker.remove_volume(&cached.name(), None::<RemoveVolumeOptions>).unless_in_use())
            .await
    }
}
