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
    /// The sandbox or service that the volume belonged to.
    pub owner: Option<ResourceName>,
    /// Why the snapshot was taken: `manual`, `backup` or `archive`. Only a `manual` snapshot outlives its volume.
    pub purpose: String,
    /// What the snapshot holds, once it is ready.
    pub contents: Option<SnapshotContents>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SnapshotContents {
    pub taken_at: Timestamp,
    pub consistency: Consistency,
    #[serde(flatten)]
    #[schema(inline)]
    pub tree: Tree,
    /// The snapshot's size in the snapshot store, compressed and encrypted.
    pub stored_bytes: u64,
}

/// What a volume holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Tree {
    /// How many files, folders and links the volume holds.
    pub entries: u64,
    pub bytes: u64,
    /// The BLAKE3 hash of the entries' names, kinds, modes, owners and contents.
    pub checksum: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Consistency {
    /// No container that mounts the volume was running.
    Stopped,
    /// The containers that mount the volume were frozen, so the snapshot is of one instant, as after a crash.
    Frozen,
    /// The containers that mount the volume may have been writing.
    Live,
}

/// What a sidecar stores of a snapshot that is ready.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SnapshotStatus {
    /// The installation that took the snapshot. The snapshot store keeps the snapshot under this id.
    pub installation: Id,
    /// The attempt at the snapshot that succeeded.
    pub attempt: Id,
    pub contents: SnapshotContents,
}

impl Detail for VolumeSnapshot {
    const KIND: Kind = Kind::Snapshot;

    fn of(mut view: ResourceView) -> serde_json::Result<Self> {
        let (status, record) = (view.status::<Option<SnapshotStatus>>()?, &mut view.record);
        Ok(Self {
            volume: record.owner.take(),
            owner: record.snapshot_mut().taken_of.take(),
            purpose: record.snapshot().purpose.to_string(),
            contents: status.map(|status| status.contents),
            resource: Resource::of(view)?,
        })
    }
}
