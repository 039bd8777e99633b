//! Reaches a Docker engine over SSH, or on this machine.

use crate::DockerNode;
use crate::fault::of_ssh;
use davit_runtime::{Connected, Connector, Fault, FaultKind, KnownNode, Runtime, Sharing};
use davit_shared::model::spec::Ssh;
use davit_ssh::{Access, Link, OWN_BACKLOG, SHARED_BACKLOG, in_time};
use std::sync::Arc;

/// After this long the node goes on mounting by itself. A call that comes too soon for its volume fails, and is retried.
const MOUNT_PATIENCE: std::time::Duration = std::time::Duration::from_secs(3);

pub struct DockerConnector {
    pub access: Access,
    /// `DOCKER_HOST`, for the `local` node.
    pub docker_host: Option<String>,
}

impl DockerConnector {
    /// Tries the SSH login alone, to tell SSH's faults from Docker's.
    pub async fn try_login(&self, node: &KnownNode) -> Result<(), Fault> {
        let Some(target) = &node.spec.ssh else { return Ok(()) };
        in_time(self.access.log_in(target, node.known_host(), OWN_BACKLOG)).await.map(drop)
    }

    async fn local(&self) -> Result<Connected, Fault> {
        if !self.access.serves_local {
            return Err(Fault::new(FaultKind::NotConfigured, "a `local` node is served only by `davit dev`"));
        }
        Ok(Connected { runtime: Arc::new(DockerNode::local(self.docker_host.as_deref()).await?), host_key: None })
    }

    async fn over_ssh(&self, target: &Ssh, known_host: Option<String>, sharing: Sharing) -> Result<Connected, Fault> {
        let backlog = match sharing {
            Sharing::Shared => SHARED_BACKLOG,
            Sharing::Exclusive => OWN_BACKLOG,
        };
        let session = self.access.log_in(target, known_host, backlog).await?;
        let host_key = session.host_key.to_openssh().ok();
        let node = DockerNode::over_ssh(session).await?;
        // A restart of the node ends its connections, so its volumes are mounted again before any is used.
        if let Ok(Err(fault)) = tokio::time::timeout(MOUNT_PATIENCE, node.mount_volumes()).await {
            tracing::warn!(%fault, "could not mount the node's volumes");
        }
        Ok(Connected { runtime: Arc::new(node), host_key })
    }
}

#[async_trait::async_trait]
impl Connector for DockerConnector {
    async fn connect(&self, node: &KnownNode, sharing: Sharing) -> Result<Connected, Fault> {
        match &node.spec.ssh {
            Some(target) => in_time(self.over_ssh(target, node.known_host(), sharing)).await,
            None => in_time(self.local()).await,
        }
    }

    async fn connect_to_machine(&self, target: &Ssh) -> Result<Arc<dyn Runtime>, Fault> {
        Ok(in_time(self.over_ssh(target, None, Sharing::Exclusive)).await?.runtime)
    }

    async fn read_file(&self, target: &Ssh, path: &str) -> Result<(String, Option<String>), Fault> {
        in_time(async {
            let session = self.access.log_in(target, None, OWN_BACKLOG).await?;
            let read = Link::Ssh(session.clone()).shell(r#"cat -- "$1" 2>/dev/null"#, &[path]).await;
            let read = read.map_err(of_ssh)?;
            Ok((read.output, session.host_key.to_openssh().ok()))
        })
        .await
    }
}
