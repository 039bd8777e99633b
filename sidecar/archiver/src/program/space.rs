//! Keeps a copy from filling a node's disk.

use std::io;
use std::os::fd::AsFd;

/// A copy leaves the node's containers a twentieth of the disk, up to this much.
const MOST_SPARE: u64 = 10 << 30;

pub fn check(disk: impl AsFd, bytes: u64) -> io::Result<()> {
    let disk = rustix::fs::fstatvfs(disk)?;
    let spare = (disk.f_blocks * disk.f_frsize / 20).min(MOST_SPARE);
    let free = (disk.f_bavail * disk.f_frsize).saturating_sub(spare);
    if bytes <= free {
        return Ok(());
    }
    let why = format!("it has no space for {}Mi of files: it can spare {}Mi", bytes.div_ceil(1 << 20), free >> 20);
    Err(io::Error::new(io::ErrorKind::StorageFull, why))
}
