//! When a node's disk counts as short of space.

use crate::model::api::Disk;

/// A large disk is not short of space just because most of it is used.
fn is_over(disk: Disk, percent: u32, free_gib: u64) -> bool {
    disk.used_percent >= percent && disk.free < free_gib * 1024
}

/// Images are pruned while a disk is filling, and a node whose disk was full stays `degraded` while it is filling.
pub fn is_filling(disk: Disk) -> bool {
    is_over(disk, 85, 30)
}

/// Whether the disk is well short of the level at which images would be pruned again.
pub fn has_space_for_images(disk: Disk) -> bool {
    !is_over(disk, 70, 50)
}

pub fn is_full(disk: Disk) -> bool {
    is_over(disk, 90, 20)
}
