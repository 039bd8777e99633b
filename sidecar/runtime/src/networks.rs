//! The optional part for a node's networks, and the firewall around them.

use crate::Fault;
use davit_shared::model::api::Firewall;
use davit_shared::model::id::Id;
use davit_shared::model::record::Ref;
use std::net::IpAddr;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Network {
    Sandboxes,
    /// The network for the replicas that are one container each.
    Services,
    /// The network on which a group's containers reach each other, by their tasks' names.
    Group {
        id: Id,
        subnet: u16,
        owner: Ref,
    },
}

#[async_trait::async_trait]
pub trait Networks: Send + Sync {
    async fn exists(&self, installation: &Id, network: &Network) -> Result<bool, Fault>;

    /// Creates the network unless it is already there. Callers take turns, since two calls at once may make two.
    async fn create(&self, installation: &Id, network: &Network) -> Result<(), Fault>;

    /// The resources whose groups have a network of their own.
    async fn owners(&self, installation: &Id) -> Result<Vec<Ref>, Fault>;

    /// Removes the network of this resource's group, if the group has one.
    async fn remove(&self, installation: &Id, owner: &Ref) -> Result<(), Fault>;

    /// Puts the firewall in place, as far as it is the same for all containers.
    async fn ensure_firewall(&self, installation: &Id) -> Result<Firewall, Fault>;

    /// The addresses that the node finds for a name. There are none if it cannot resolve the name.
    async fn resolve(&self, host: &str) -> Result<Vec<IpAddr>, Fault>;

    /// Whether the node is known to have no interface with this address.
    async fn lacks_address(&self, address: IpAddr) -> Result<bool, Fault>;
}
