//! [`Images`] for a Docker engine.

use crate::fault::{self, OrAbsent, within};
use crate::registries::FromNode;
use crate::{CHANGE_DEADLINE, DockerNode, READ_DEADLINE};
use bollard::auth::DockerCredentials;
use bollard::models::{ContainerConfig, ContainerCreateBody};
use bollard::query_parameters::{CommitContainerOptions, CreateImageOptions, RemoveImageOptions};
use bollard::{BollardRequest, Docker};
use data_encoding::{BASE64, BASE64URL};
use davit_registry::{Answer, look_up};
use davit_runtime::{Credentials, Fault, FaultKind, Images, TaskConfig};
use davit_shared::model::spec::Image;
use futures_util::StreamExt;
use std::pin::pin;
use std::time::Duration;
use tokio::time::timeout;

const PULL_SILENCE: Duration = Duration::from_secs(120);
const PULL_DEADLINE: Duration = Duration::from_secs(30 * 60);
const HEAD_DEADLINE: Duration = Duration::from_secs(8);
const LOOKUP_DEADLINE: Duration = Duration::from_secs(20);

fn login(Credentials { user, password }: Credentials) -> DockerCredentials {
    DockerCredentials { username: Some(user), password: Some(password), ..Default::default() }
}

/// bollard writes a login in standard base64. The engine reads base64url, and ignores a login that it cannot decode.
fn with_url_safe_login(mut request: BollardRequest) -> BollardRequest {
    if let Some(login) = request.headers_mut().get_mut("x-registry-auth")
        && let Ok(json) = BASE64.decode(login.as_bytes())
    {
        *login = BASE64URL.encode(&json).try_into().expect("base64 is printable");
    }
    request
}

impl DockerNode {
    /// The Docker client for the calls that carry a registry login.
    fn registry_client(&self) -> Docker {
        self.docker.clone().with_request_modifier(with_url_safe_login)
    }

    /// Unless the registry answers with a digest or a rate limit, the engine asks, since it may have certificates that a
    /// sidecar lacks.
    pub(super) async fn ask_for_digest(
        &self,
        image: &Image,
        credentials: Option<Credentials>,
    ) -> Result<Answer, Fault> {
        let route = FromNode { link: &self.link, info: &within(READ_DEADLINE, self.docker.info()).await? };
        if !route.is_indirect(image) {
            match timeout(HEAD_DEADLINE, look_up(&route, image, credentials.as_ref())).await {
                Ok(Ok(Answer::Refused(status))) => tracing::debug!(%image, %status, "Docker has to look the image up"),
                Ok(Ok(answer)) => return Ok(answer),
                Ok(Err(why)) => tracing::debug!(%image, %why, "Docker has to look the image up"),
                Err(_) => tracing::debug!(%image, "the registry did not answer a HEAD in time"),
            }
        }
        let no_answer = || Fault::new(FaultKind::PullFailed, format!("the registry gave no digest for {image}"));
        let (docker, reference) = (self.registry_client(), image.with_tag());
        let found = timeout(LOOKUP_DEADLINE, docker.inspect_registry_image(&reference, credentials.map(login))).await;
        match found.map_err(|_| no_answer())?.map_err(|error| fault::of_pull(image, error)) {
            Ok(found) => found.descriptor.digest.map(Answer::Digest).ok_or_else(no_answer),
            Err(fault) if fault.kind == FaultKind::RateLimited => Ok(Answer::RateLimited { retry_after: None }),
            Err(fault) => Err(fault),
        }
    }
}

#[async_trait::async_trait]
impl Images for DockerNode {
    async fn id(&self, image: &Image) -> Result<Option<String>, Fault> {
        let found = within(READ_DEADLINE, self.docker.inspect_image(&image.with_tag()).or_absent()).await?;
        Ok(found.and_then(|found| found.id))
    }

    async fn pull(&self, image: &Image, credentials: Option<Credentials>) -> Result<(), Fault> {
        let options = CreateImageOptions { from_image: Some(image.with_tag()), ..Default::default() };
        let mut progress = pin!(self.registry_client().create_image(Some(options), None, credentials.map(login)));
        let gave_up = |why: &str| Fault::new(FaultKind::PullFailed, format!("the pull of {image} {why}"));
        let pull = async {
            while let Some(step) = timeout(PULL_SILENCE, progress.next()).await.map_err(|_| gave_up("stalled"))? {
                step.map_err(|error| fault::of_pull(image, error))?;
            }
            Ok(())
        };
        timeout(PULL_DEADLINE, pull).await.map_err(|_| gave_up("took more than 30 minutes"))?
    }

    /// The image takes the container's settings, so the container has none but its labels.
    async fn begin_layer(&self, task: &TaskConfig) -> Result<String, Fault> {
        let base =
            within(READ_DEADLINE, self.docker.inspect_image(&task.image.with_tag())).await?.config.unwrap_or_default();
        let has_command = [base.cmd, base.entrypoint].iter().flatten().any(|words| !words.is_empty());
        let cmd = (!has_command).then(|| vec!["sh".into()]);
        self.replace_scratch(
            task,
            ContainerCreateBody { image: Some(task.image.with_tag()), cmd, ..Default::default() },
        )
        .await
    }

    async fn commit_layer(&self, container: &str, image: &Image) -> Result<(), Fault> {
        let (repo, tag) =
            (image.registry().map(|it| format!("{it}/{}", image.repository())), Some(image.reference().into()));
        let options = CommitContainerOptions { container: Some(container.into()), repo, tag, ..Default::default() };
        within(PULL_DEADLINE, self.docker.commit_container(options, ContainerConfig::default())).await?;
        self.remove_container(container).await
    }

    /// Without `force`, the engine itself refuses while any container uses the image.
    async fn remove(&self, image: &str) -> Result<bool, Fault> {
        within(CHANGE_DEADLINE, self.docker.remove_image(image, None::<RemoveImageOptions>, None).unless_in_use()).await
    }
}
