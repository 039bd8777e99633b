use super::{Detail, Resource, ResourceName};
use crate::store::Snapshot;
use crate::vocabulary::Kind;
use serde::{Deserialize, Serialize};

/// Its `name` is the one in its sandbox's spec. Routes take its id.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Volume {
    #[serde(flatten)]
    pub resource: Resource,
    /// The sandbox that it belongs to, and is deleted with.
    pub owner: Option<ResourceName>,
    /// The name of the node that it is on.
    pub node: Option<String>,
}

impl Detail for Volume {
    const KIND: Kind = Kind::Volume;

    fn of(mut snapshot: Snapshot) -> serde_json::Result<Self> {
        let (owner, node) = (snapshot.record.resource.take(), snapshot.record.node.take());
        Ok(Self { owner, node, resource: Resource::of(snapshot)? })
    }
}
