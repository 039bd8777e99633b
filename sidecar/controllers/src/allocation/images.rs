//! Getting an image onto a node, for a container or ahead of one.

use super::calls::AllocationError;
use crate::secrets::Vault;
use davit_engine::WorkError;
use davit_runtime::Runtime;
use davit_shared::model::id::Id;
use davit_shared::model::record::Project;
use davit_shared::model::spec::{Image, SecretName};

pub struct Download<'a> {
    pub runtime: &'a dyn Runtime,
    pub vault: &'a Vault<'a>,
    pub node: &'a Id,
    pub image: &'a Image,
    pub registry_secret: Option<&'a SecretName>,
}

impl Download<'_> {
    /// An image on a node may be another tenant's private one, so a tenant has to have pulled it itself. The
    /// default project is the operator's, and may also use what was built on the node. A node that lacks the
    /// capability `images` fetches each image itself, as it makes the container.
    pub async fn is_needed(&self) -> Result<bool, AllocationError> {
        let Ok(images) = self.runtime.images() else { return Ok(false) };
        let (store, project) = (&self.vault.services.store, self.vault.project);
        let is_allowed = *project == Project::default()
            || store.has_pulled(self.node, &self.image.with_tag(), project).await.map_err(WorkError::from)?;
        Ok(!is_allowed || images.id(self.image).await?.is_none())
    }

    /// Dropping the future cancels the pull.
    pub async fn run(&self) -> Result<(), AllocationError> {
        let (store, image) = (&self.vault.services.store, self.image.with_tag());
        let credentials = self.vault.credentials(self.registry_secret).await?;
        let private_to = credentials.is_some().then_some(self.vault.project);
        store.note_image(self.node, &image).await.map_err(WorkError::from)?;
        tracing::info!(image, "pulling");
        self.runtime.images()?.pull(self.image, credentials).await?;
        Ok(store.note_pulled(self.node, &image, private_to).await.map_err(WorkError::from)?)
    }
}
