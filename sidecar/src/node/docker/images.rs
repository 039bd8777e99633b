//! Pulling and pruning images.

use super::fault::{self, OrAbsent, within};
use super::{CHANGE_DEADLINE, DockerNode};
use crate::node::{Credentials, Fault, FaultKind};
use bollard::auth::DockerCredentials;
use bollard::errors::Error;
use bollard::query_parameters::{CreateImageOptions, RemoveImageOptions};
use davit_shared::spec::Image;
use futures_util::StreamExt;
use std::pin::pin;
use std::time::Duration;
use tokio::time::timeout;

const PULL_SILENCE: Duration = Duration::from_secs(120);
const PULL_DEADLINE: Duration = Duration::from_secs(30 * 60);
const LOOKUP_DEADLINE: Duration = Duration::from_secs(20);

fn login(Credentials { user, password }: Credentials) -> DockerCredentials {
    DockerCredentials { username: Some(user), password: Some(password), ..Default::default() }
}

impl DockerNode {
    pub(super) async fn look_up_digest(
        &self,
        image: &Image,
        credentials: Option<Credentials>,
    ) -> Result<String, Fault> {
        let no_answer = || Fault::new(FaultKind::PullFailed, format!("the registry gave no digest for {image}"));
        let found =
            timeout(LOOKUP_DEADLINE, self.docker.inspect_registry_image(&image.with_tag(), credentials.map(login)))
                .await;
        let found = found.map_err(|_| no_answer())?.map_err(|error| fault::of_pull(image, error))?;
        found.descriptor.digest.ok_or_else(no_answer)
    }

    pub(super) async fn pull_image(&self, image: &Image, credentials: Option<Credentials>) -> Result<(), Fault> {
        let options = CreateImageOptions { from_image: Some(image.with_tag()), ..Default::default() };
        let mut progress = pin!(self.docker.create_image(Some(options), None, credentials.map(login)));
        let gave_up = |why: &str| Fault::new(FaultKind::PullFailed, format!("the pull of {image} {why}"));
        let pull = async {
            while let Some(step) = timeout(PULL_SILENCE, progress.next()).await.map_err(|_| gave_up("stalled"))? {
                step.map_err(|error| fault::of_pull(image, error))?;
            }
            Ok(())
        };
        timeout(PULL_DEADLINE, pull).await.map_err(|_| gave_up("took more than 30 minutes"))?
    }

    /// Without `force`, the engine itself refuses while any container uses the image.
    pub(super) async fn remove_unused_image(&self, image: &str) -> Result<bool, Fault> {
        let remove = async {
            match self.docker.remove_image(image, None::<RemoveImageOptions>, None).or_absent().await {
                Err(Error::DockerResponseServerError { status_code: 409, .. }) => Ok(false),
                other => other.map(|_| true),
            }
        };
        within(CHANGE_DEADLINE, remove).await
    }
}
