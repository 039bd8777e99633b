//! When a node's disk counts as short of space.

use crate::model::api::Disk;
use davit_fetcher_protocol::KeepFree;

const FULL_PERCENT: u32 = 90;
const FULL_FREE_GIB: u64 = 20;
/// An input never makes a disk full. A disk's percentage is rounded up, so one more is kept free.
pub const KEEP_FREE: KeepFree = KeepFree { percent: 101 - FULL_PERCENT as u64, bytes: FULL_FREE_GIB << 30 };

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

/// Whether the disk would still have space for images if it took everything that is on `other`.
pub fn could_take_all_of(disk: Disk, other: Disk) -> bool {
    let free = disk.free.saturating_sub(other.total.saturating_sub(other.free));
    let used_percent = 100 - (free * 100).checked_div(disk.total).unwrap_or(0).min(100) as u32;
    has_space_for_images(Disk { used_percent, free, ..disk })
}

pub fn is_full(disk: Disk) -> bool {
    is_over(disk, FULL_PERCENT, FULL_FREE_GIB)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_takes_anothers_files_only_if_it_would_stay_well_short_of_full() {
        let disk = |used: u64, total: u64| Disk { used_percent: 0, free: (total - used) << 10, total: total << 10 };
        assert!(could_take_all_of(disk(10, 40), disk(10, 160)));
        assert!(!could_take_all_of(disk(10, 40), disk(20, 160)));
        assert!(!could_take_all_of(disk(10, 40), disk(100, 160)));
    }
}
