//! Gives each node the driver that its spec calls for.

use davit_docker::DockerConnector;
use davit_nomad::NomadConnector;
use davit_runtime::{Connected, Connector, Fault, KnownNode, Runtime, Sharing};
use davit_shared::model::spec::Ssh;
use std::sync::Arc;

pub struct Drivers {
    pub docker: DockerConnector,
    pub nomad: NomadConnector,
}

#[async_trait::async_trait]
impl Connector for Drivers {
    async fn connect(&self, node: &KnownNode, sharing: Sharing) -> Result<Connected, Fault> {
        match &node.spec.nomad {
            Some(spec) => {
                Ok(Connected { runtime: Arc::new(self.nomad.connect(&node.id, spec).await?), host_key: None })
            }
            None => self.docker.connect(node, sharing).await,
        }
    }

    async fn connect_to_machine(&self, target: &Ssh) -> Result<Arc<dyn Runtime>, Fault> {
        self.docker.connect_to_machine(target).await
    }

    async fn read_file(&self, target: &Ssh, path: &str) -> Result<(String, Option<String>), Fault> {
        self.docker.read_file(target, path).await
    }
}
