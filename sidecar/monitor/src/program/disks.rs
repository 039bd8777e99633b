//! The free space on the disks that containers write to. With the containerd image store there can be two.

use crate::budget::Space;
use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

#[derive(Default)]
pub struct Disks {
    /// A folder on each disk, and the disk's space when it was last read, by device.
    by_device: BTreeMap<u64, (PathBuf, Space)>,
    /// All the bytes that the disks have lost. What they have gained does not count, since one container's deletions
    /// must not hide another's writes.
    pub taken: u64,
}

/// A disk that is running out of inodes counts as that full.
fn space(folder: &Path) -> io::Result<Space> {
    let stat = rustix::fs::statvfs(folder)?;
    let total = stat.f_blocks * stat.f_frsize;
    let by_inodes = (u128::from(total) * u128::from(stat.f_ffree)).checked_div(stat.f_files.into());
    Ok(Space { total, free: (stat.f_bavail * stat.f_frsize).min(by_inodes.map_or(u64::MAX, |free| free as u64)) })
}

impl Disks {
    /// The folder must outlast any container.
    pub fn add(&mut self, folder: &Path) -> io::Result<()> {
        let device = rustix::fs::stat(folder)?.st_dev as _;
        self.by_device.entry(device).or_insert((folder.into(), space(folder)?));
        Ok(())
    }

    /// Reads the disks again, and answers with how many bytes they have gained.
    pub fn read(&mut self) -> i64 {
        let mut gained = 0;
        for (folder, last) in self.by_device.values_mut() {
            let now = space(folder).unwrap_or(*last);
            gained += now.free as i64 - last.free as i64;
            self.taken += last.free.saturating_sub(now.free);
            *last = now;
        }
        gained
    }

    pub fn fullest(&self) -> Space {
        self.by_device.values().map(|(_, space)| *space).min_by_key(|space| space.headroom()).unwrap_or_default()
    }
}
