use super::{Detail, Resource, ResourceName};
use crate::model::id::Id;
use crate::model::record::{NodeName, ResourceView};
use crate::model::spec::is_packed;
use crate::model::time::Timestamp;
use crate::model::vocabulary::Kind;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct VolumeSnapshot {
    #[serde(flatten)]
    pub resource: Resource,
    /// The volume that the snapshot was asked of, or whose `backup` took it.
    pub volume: Option<ResourceName>,
    /// The sandbox or service that the snapshot is of.
    pub owner: Option<ResourceName>,
    /// Why the snapshot was taken: `manual`, `backup`, `archive` or `fork`.
    pub purpose: String,
    /// The names of the volumes that the snapshot holds.
    #[serde(default)]
    pub volumes: Vec<String>,
    /// If the snapshot holds a root filesystem: the image that it is the changes to.
    pub image: Option<String>,
    /// When a backup of something that has been deleted is deleted too.
    pub expires_at: Option<Timestamp>,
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
    /// How much the snapshot added to the store, compressed and encrypted. It shares the rest with earlier snapshots.
    pub stored_bytes: u64,
    /// How long the containers were kept frozen for it.
    #[serde(default)]
    pub frozen_seconds: f64,
}

/// The count, the size and the checksum of a snapshot's files.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Tree {
    /// How many files, folders and links there are.
    pub entries: u64,
    pub bytes: u64,
    /// A BLAKE3 hash of the entries' names, attributes and contents.
    pub checksum: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Consistency {
    /// No container was running.
    Stopped,
    /// The containers were frozen, so the snapshot is of one instant, as after a crash.
    Frozen,
    /// The containers may have been writing.
    Live,
}

/// What a sidecar stores of a snapshot that is ready.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SnapshotStatus {
    /// The installation that took the snapshot. The snapshot store keeps the snapshot under this id.
    pub installation: Id,
    /// The attempt at the snapshot that succeeded.
    pub attempt: Id,
    /// For a fork's snapshot: the node that it is on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<NodeName>,
    pub contents: SnapshotContents,
}

impl Detail for VolumeSnapshot {
    const KIND: Kind = Kind::Snapshot;

    fn of(mut view: ResourceView) -> serde_json::Result<Self> {
        let (status, record) = (view.status::<Option<SnapshotStatus>>()?, &mut view.record);
        Ok(Self {
            volumes: record.snapshot_parts().into_iter().filter(|name| !is_packed(name)).cloned().collect(),
            volume: record.owner.take().filter(|owner| owner.kind == Kind::Volume),
            image: record.snapshot().image.as_ref().map(ToString::to_string),
            expires_at: record.expires_at.map(Into::into),
            owner: record.snapshot_mut().taken_of.take(),
            purpose: record.snapshot().purpose.to_string(),
            contents: status.map(|status| status.contents),
            resource: Resource::of(view)?,
        })
    }
}
