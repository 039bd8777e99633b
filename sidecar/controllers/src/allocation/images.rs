//! Getting an image onto a node, for a container or ahead of one.

use super::calls::AllocationError;
use crate::Services;
use crate::secrets::Vault;
use davit_engine::WorkError;
use davit_runtime::{Fault, FaultKind, Runtime};
use davit_shared::model::id::Id;
use davit_shared::model::record::Project;
use davit_shared::model::spec::{Image, SecretName};
use std::net::IpAddr;

fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => davit_egress::is_public(address.into()),
        // All of IPv6's public addresses are in 2000::/3.
        IpAddr::V6(address) => address.segments()[0] >> 13 == 1,
    }
}

/// A node reaches a registry from outside its firewall, so a project is refused here what its containers would be there.
pub async fn check_registry(
    services: &Services,
    runtime: &dyn Runtime,
    project: &Project,
    image: &Image,
) -> Result<(), AllocationError> {
    let (Some(registry), Ok(networks)) = (image.registry(), runtime.networks()) else { return Ok(()) };
    if services.options.shared_registries.iter().any(|shared| shared.eq_ignore_ascii_case(registry))
        || services.store.project_access(project).await.map_err(WorkError::from)?.has_private_network
    {
        return Ok(());
    }
    let host = registry.split_once(':').map_or(registry, |(host, _)| host);
    if networks.resolve(host).await?.into_iter().all(is_public) {
        return Ok(());
    }
    let why = format!(
        "the registry {registry} is on a private network, which is closed to project {project}; an operator can add \
         it to DAVIT_SHARED_REGISTRIES, or give the project `private_network: true`"
    );
    Err(Fault::new(FaultKind::RegistryClosed, why).into())
}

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
        check_registry(self.vault.services, self.runtime, self.vault.project, self.image).await?;
        let credentials = self.vault.credentials(self.registry_secret).await?;
        let private_to = credentials.is_some().then_some(self.vault.project);
        store.note_image(self.node, &image).await.map_err(WorkError::from)?;
        tracing::info!(image, "pulling");
        self.runtime.images()?.pull(self.image, credentials).await?;
        Ok(store.note_pulled(self.node, &image, private_to).await.map_err(WorkError::from)?)
    }
}
