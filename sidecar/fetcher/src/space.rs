//! Keeps a download or a copy from filling the node's disk.

use crate::error::Error;
use davit_fetcher_protocol::{Cause, KeepFree};
use std::path::Path;

/// Fails unless the disk that has `path` can take this many more bytes.
pub fn require(path: &Path, bytes: u64, keep_free: KeepFree) -> Result<(), Error> {
    let disk = rustix::fs::statvfs(path).map_err(std::io::Error::from)?;
    let (total, free) = (disk.f_blocks * disk.f_frsize, disk.f_bavail * disk.f_frsize);
    let kept = keep_free.bytes.min(total / 100 * keep_free.percent);
    let lacking = bytes.saturating_add(kept).saturating_sub(free);
    if bytes == 0 || lacking == 0 {
        return Ok(());
    }
    let cause = if lacking > total - free { Cause::TooLarge } else { Cause::NoSpace { lacking } };
    let (needed, usable) = (bytes.div_ceil(1 << 20), free.saturating_sub(kept) >> 20);
    Err(Error::new(cause, format!("it needs {needed} MiB more, and the node's disk has {usable} MiB to spare")))
}
