//! When a node's disk counts as short of space.

use crate::model::api::Disk;

/// A large disk is not short of room just because most of it is used.
fn is_over(disk: Disk, percent: u32, free_gib: u64) -> bool {
    disk.used_percent >= percent && disk.free < free_gib * 1024
}

/// Images are pruned from here, and a node whose disk was full stays `degraded` down to here.
pub fn is_filling(disk: Disk) -> bool {
    is_over(disk, 85, 30)
}

/// Well short of where they would be pruned again.
pub fn has_space_for_images(disk: Disk) -> bool {
    !is_over(disk, 70, 50)
}

pub fn is_full(disk: Disk) -> bool {
    is_over(disk, 90, 20)
}
