//! How a simulated sidecar reaches the simulated machines.

use super::Machines;
use super::faults::Disruptions;
use super::link::Link;
use davit_runtime::{Connected, Connector, Fault, FaultKind, KnownNode, Runtime, Sharing};
use davit_shared::model::spec::Ssh;
use std::sync::Arc;

pub struct Network {
    pub machines: Arc<Machines>,
    pub disruptions: Arc<Disruptions>,
}

fn no_shell() -> Fault {
    Fault::new(FaultKind::NotConfigured, "a simulated machine is reached only as a node")
}

#[async_trait::async_trait]
impl Connector for Network {
    async fn connect(&self, node: &KnownNode, _: Sharing) -> Result<Connected, Fault> {
        let machine = self.machines.get(&node.spec.ssh.as_ref().unwrap().host.to_string());
        let machine = machine.ok_or(Fault::new(FaultKind::Unreachable, "no route to the host"))?;
        Ok(Connected { runtime: Link::open(&machine, &self.disruptions), host_key: None })
    }

    async fn connect_to_machine(&self, _: &Ssh) -> Result<Arc<dyn Runtime>, Fault> {
        Err(no_shell())
    }

    async fn read_file(&self, _: &Ssh, _: &str) -> Result<(String, Option<String>), Fault> {
        Err(no_shell())
    }
}
