use super::{Detail, Resource, ResourceName};
use crate::model::id::Id;
use crate::model::record::ResourceView;
use crate::model::spec::Span;
use crate::model::time::Timestamp;
use crate::model::vocabulary::Kind;
use serde::{Deserialize, Serialize};

/// A volume. Its `name` is the one in its owner's spec. API routes take its id.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Volume {
    #[serde(flatten)]
    pub resource: Resource,
    /// The sandbox or service that the volume belongs to, or belonged to.
    pub owner: Option<ResourceName>,
    /// In a service, the replica index that the volume follows.
    pub replica: Option<u32>,
    /// The name of the node that the volume is on.
    pub node: Option<String>,
    /// The volume's size, in MiB.
    pub size: Option<u32>,
    /// How much the volume holds, in MiB, as last measured. Only nodes where some volume has a `size` are measured.
    pub used: Option<u64>,
    /// Whether a write past `size` fails, as of that measurement. Otherwise the volume is only watched.
    pub hard_limit: bool,
    /// The snapshot that the volume will be restored from, if the volume is on no node.
    pub snapshot: Option<Id>,
    pub next_backup_at: Option<Timestamp>,
    /// How long the volume outlasts its owner.
    pub retain: Option<Span>,
    /// When a volume that is `retained` is deleted.
    pub expires_at: Option<Timestamp>,
}

impl Detail for Volume {
    const KIND: Kind = Kind::Volume;

    fn of(mut view: ResourceView) -> serde_json::Result<Self> {
        let record = &mut view.record;
        let volume = std::mem::take(record.volume_mut());
        Ok(Self {
            owner: record.owner.take(),
            replica: volume.index,
            node: volume.node,
            size: volume.policy.size,
            used: volume.used,
            hard_limit: volume.has_hard_limit && volume.policy.size.is_some(),
            snapshot: volume.restore_source.as_ref().map(|restore_source| restore_source.id()),
            next_backup_at: volume.backup_at.map(Into::into),
            retain: volume.policy.retain.map(|millis| Span::seconds(millis / 1000)),
            expires_at: record.expires_at.map(Into::into),
            resource: Resource::of(view)?,
        })
    }
}
