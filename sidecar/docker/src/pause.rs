//! [`Pause`] for a Docker engine.

use crate::fault::within;
use crate::{CHANGE_DEADLINE, DockerNode};
use davit_runtime::{Fault, FaultKind, Pause, Run, Runtime};
use std::time::Duration;
use tokio::time::sleep;

/// Just after a pause or a resume, a late event from the previous change can make the engine believe the opposite.
const SETTLES: Duration = Duration::from_millis(100);

#[async_trait::async_trait]
impl Pause for DockerNode {
    /// The container is inspected only if the engine refuses, since a user may be waiting for the resume.
    async fn set_paused(&self, id: &str, wanted: bool) -> Result<(), Fault> {
        let change = async || match wanted {
            true => within(CHANGE_DEADLINE, self.docker.pause_container(id)).await,
            false => within(CHANGE_DEADLINE, self.docker.unpause_container(id)).await,
        };
        match change().await {
            Err(fault) if !fault.blames_node() => sleep(SETTLES).await,
            changed => return changed,
        }
        match self.inspect(id).await?.map(|container| container.run) {
            Some(Run::Running { paused, .. }) if paused == wanted => Ok(()),
            Some(Run::Running { .. }) => change().await,
            _ => Err(Fault::new(FaultKind::NotRunning, "the container is not running")),
        }
    }
}
