//! How large an archive in format 1 may be. It has its sparse files filled in, so a small volume's can be terabytes.

use davit_shared::model::api::Disk;
use davit_shared::model::record::NodeName;

/// A copy leaves the node's other containers a twentieth of the disk, up to this much.
const MOST_SPARE_MIB: u64 = 10 * 1024;

/// A bound on the sum of the files' lengths.
pub struct Limit {
    mib: u64,
    reason: String,
}

impl Limit {
    pub fn for_filling(node: &NodeName, disk: Disk) -> Self {
        let mib = disk.free.saturating_sub((disk.total / 20).min(MOST_SPARE_MIB));
        Self { mib, reason: format!("node {} has no space for the volume", node.name) }
    }

    /// Checks the limit. `bytes` is the sum of the lengths so far, including the file at `path`.
    pub fn check(&self, bytes: u64, path: &[u8]) -> Result<(), String> {
        if bytes <= self.mib << 20 {
            return Ok(());
        }
        let path = String::from_utf8_lossy(path);
        let inside = path.split_once('/').map_or(&*path, |(_, inside)| inside);
        Err(format!("{}: with holes filled in, its files pass {}Mi at `{inside:.200}`", self.reason, self.mib))
    }
}
