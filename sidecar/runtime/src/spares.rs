//! The optional part that makes a container's network ahead of the container.

use crate::{Fault, Network, Program};
use davit_shared::model::id::Id;
use std::collections::BTreeMap;
use std::net::SocketAddr;

/// A network for the container whose allocation will have this id.
pub struct SpareConfig {
    pub installation: Id,
    pub id: Id,
    pub network: Network,
    /// The node's address to publish each container port on.
    pub ports: BTreeMap<u16, SocketAddr>,
}

/// A network that was made ahead, and that no container has joined.
pub struct UnusedSpare {
    pub id: Id,
    pub running: bool,
}

#[async_trait::async_trait]
pub trait Spares: Send + Sync {
    async fn create(&self, program: Program, spare: &SpareConfig) -> Result<(), Fault>;

    /// Lists the networks that no container has joined, and removes what was kept on the node for those that are gone.
    async fn sweep(&self, installation: &Id) -> Result<Vec<UnusedSpare>, Fault>;

    /// Takes the network down until its container's next start. It usually goes down by itself when a run ends.
    async fn stop(&self, installation: &Id, id: &Id) -> Result<(), Fault>;

    /// Removes the network unless it has a container. Succeeds if it is gone.
    async fn remove(&self, installation: &Id, id: &Id) -> Result<(), Fault>;
}
