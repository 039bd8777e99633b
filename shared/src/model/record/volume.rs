//! The details of volumes and of their snapshots.

use super::Ref;
use crate::model::api::ResourceName;
use crate::model::id::Id;
use crate::model::sparse::sparse;
use crate::model::spec::{Image, Memory, Policy, Purpose};
use crate::model::time::Moment;
use crate::model::vocabulary::State;
use std::collections::BTreeSet;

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
        /// When its owner went on without it, after a loss. Its files are out of date from then on.
        pub replaced_at: Option<Moment>,
        /// Whether a `recover` left the volume on a node that has yet to come back.
        pub is_away: bool,
        /// How much the volume holds, in MiB.
        pub used: Option<u64>,
        pub is_over: bool,
        /// Whether the volume's node refuses writes past its `size`, as of the last measurement.
        pub has_hard_limit: bool,
        /// Whether its owner's spec has no place for the volume: neither its name, nor its index.
        pub is_spare: bool,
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
        /// Which of that snapshot's parts. A snapshot in format 1 has only one.
        pub restore_part: Option<String>,
        /// For a root filesystem: the image that it is the changes to.
        pub image: Option<Image>,
        /// For a root filesystem: the `resources.disk` that it was written under.
        pub root_limit: Option<Memory>,
    }

    pub struct SnapshotRecord {
        pub purpose: Purpose,
        /// Whether the snapshot is taken without freezing the containers that mount its volume.
        pub live: bool,
        /// Whether the snapshot is of all of a sandbox or a replica, and not of one volume.
        pub is_whole: bool,
        /// The names of the snapshot's parts, once it has begun.
        pub parts: BTreeSet<String>,
        /// The image that its root filesystem is the changes to.
        pub image: Option<Image>,
        /// The `resources.disk` that its root filesystem was written under.
        pub root_limit: Option<Memory>,
        /// For a fork's snapshot: the node that it was asked of, and the volume that holds it.
        pub node: Option<Id>,
        pub packed_in: Option<Id>,
        /// The forks to wake when the snapshot ends.
        pub waiters: Vec<Ref>,
        /// The sandbox or the service that the snapshot is of.
        pub taken_of: Option<ResourceName>,
        pub begun_at: Option<Moment>,
        /// How many records are to be restored from the snapshot, or have it as their image.
        pub users: u32,
        /// Whether the snapshot is to be deleted once it has no users.
        pub doomed: bool,
        /// For an archive: Redis's replication id when the snapshot was asked for.
        pub replication_id: Option<String>,
        /// The workload that the snapshot's lease holds still.
        pub holds: Option<Ref>,
    }
}
