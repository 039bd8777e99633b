use super::{Detail, Resource, ResourceName};
use crate::model::id::Id;
use crate::model::record::ResourceView;
use crate::model::time::Timestamp;
use crate::model::vocabulary::Kind;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct VolumeSnapshot {
    #[serde(flatten)]
    pub resource: Resource,
    pub volume: Option<ResourceName>,
    /// The sandbox or service whose volume that was.
    pub owner: Option<ResourceName>,
    /// `manual`, `backup` or `archive`. Only the first outlives its volume.
    pub purpose: String,
    /// Once it is ready.
    pub contents: Option<SnapshotContents>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SnapshotContents {
    pub taken_at: Timestamp,
    pub consistency: Consistency,
    #[serde(flatten)]
    #[schema(inline)]
    pub tree: Tree,
    /// Compressed and encrypted.
    pub stored_bytes: u64,
}

/// What a volume holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Tree {
    /// Files, folders and links.
    pub entries: u64,
    pub bytes: u64,
    /// BLAKE3 of their names, kinds, modes, owners and contents.
    pub checksum: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Consistency {
    /// No container that mounts it was running.
    Stopped,
    /// They were frozen: it is of one instant, as after a crash.
    Frozen,
    /// They may have been writing.
    Live,
}

/// What a sidecar stores of a snapshot that is ready.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SnapshotStatus {
    /// That which took it, under whose id the store has it.
    pub installation: Id,
    /// Which try at it succeeded.
    pub attempt: Id,
    pub contents: SnapshotContents,
}

impl Detail for VolumeSnapshot {
    const KIND: Kind = Kind::Snapshot;

    fn of(mut view: ResourceView) -> serde_json::Result<Self> {
        let (status, record) = (view.status::<Option<SnapshotStatus>>()?, &mut view.record);
        Ok(Self {
            volume: record.resource.take(),
            owner: record.taken_of.take(),
            purpose: record.purpose.take().unwrap_or_default(),
            contents: status.map(|status| status.contents),
            resource: Resource::of(view)?,
        })
    }
}
