//! The details of volumes and of their snapshots.

use super::Ref;
use crate::model::api::ResourceName;
use crate::model::sparse::sparse;
use crate::model::spec::{Policy, Purpose};
use crate::model::time::Moment;
use crate::model::vocabulary::State;

sparse! {
    pub struct VolumeRecord {
        pub policy: Policy,
        /// The index of the replica that the volume is for.
        pub index: Option<u32>,
        /// The name of the node that the volume is on.
        pub node: Option<String>,
        /// Whether the volume has been created on a node, and so may hold a user's files.
        pub made: bool,
        /// Why the volume is kept although no workload has it.
        pub kept: Option<State>,
        /// Whether a `recover` left the volume on a node that has yet to come back.
        pub is_away: bool,
        /// How much the volume holds, in MiB.
        pub used: Option<u64>,
        pub is_over: bool,
        /// Whether the next measurement may still hold what was written before a stop took effect.
        pub is_settling: bool,
        /// When the next backup is due.
        pub backup_at: Option<Moment>,
        /// When the newest good backup began.
        pub saved_at: Option<Moment>,
        /// The snapshot that is being taken to archive the volume.
        pub archiving: Option<Ref>,
        /// The snapshot that the volume is to be restored from.
        pub restore_source: Option<Ref>,
    }

    pub struct SnapshotRecord {
        pub purpose: Purpose,
        /// Whether the snapshot is taken without freezing the containers that mount its volume.
        pub live: bool,
        /// The owner of the snapshot's volume.
        pub taken_of: Option<ResourceName>,
        pub begun_at: Option<Moment>,
        /// How many volumes have the snapshot as their restore source.
        pub users: u32,
        /// Whether the snapshot is to be deleted once it has no users.
        pub doomed: bool,
        /// For an archive: Redis's replication id when the snapshot was asked for.
        pub replication_id: Option<String>,
        /// The workload that the snapshot's lease holds still.
        pub holds: Option<Ref>,
    }
}
