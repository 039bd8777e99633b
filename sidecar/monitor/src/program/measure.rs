//! Adds up what a container's files take.

use crate::budget::Usage;
use crate::cgroup::Cgroup;
use crate::preallocated;
use crate::walk::{bytes_on_disk, walk};
use davit_monitor::Watched;
use std::collections::HashSet;
use std::fs;
use std::time::{SystemTime, UNIX_EPOCH};

const BLOCK_BYTES: u64 = 4096;
/// A file that changed this lately is looked into for preallocated blocks.
const FRESH_SECONDS: u64 = 10;
const OVERLAY_MAGIC: u64 = 0x794c_7630;

/// The upper folder of the overlay that is mounted under a container's id. The monitor's parent has the node's mounts.
pub fn find_layer(container: &str) -> Option<String> {
    let mounts = fs::read_to_string(format!("/proc/{}/mountinfo", std::os::unix::process::parent_id())).ok()?;
    let own = mounts.lines().filter(|line| line.split(' ').nth(4).is_some_and(|path| path.contains(container)));
    own.flat_map(|line| line.split([' ', ','])).find_map(|option| Some(option.strip_prefix("upperdir=")?.into()))
}

pub fn root_folders(container: &Watched) -> impl Iterator<Item = &String> {
    container.layer.iter().chain(&container.anonymous_volumes)
}

/// The bytes in files of the root filesystem that have been deleted, and are still open.
fn deleted_but_open(cgroup: &Cgroup) -> u64 {
    let open = cgroup.processes().into_iter().filter_map(|process| fs::read_dir(format!("/proc/{process}/fd")).ok());
    let paths = open.flatten().flatten().map(|entry| entry.path());
    let deleted = paths.filter(|path| fs::read_link(path).is_ok_and(|to| to.to_string_lossy().ends_with(" (deleted)")));
    let in_root = deleted.filter(|path| rustix::fs::statfs(path).is_ok_and(|it| it.f_type as u64 == OVERLAY_MAGIC));
    let (files, mut seen) = (in_root.filter_map(|path| rustix::fs::stat(path).ok()), HashSet::new());
    files.filter(|stat| stat.st_nlink == 0 && seen.insert(stat.st_ino)).map(|stat| bytes_on_disk(&stat)).sum()
}

/// Volumes count only towards `total`, which matters only when the disk `is_short`.
pub fn measure(container: &Watched, cgroup: &Cgroup, is_short: bool) -> Usage {
    let deleted = deleted_but_open(cgroup);
    let (mut usage, mut linked) = (Usage { root: deleted, total: deleted, ..Usage::default() }, HashSet::new());
    let fresh_since = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |now| now.as_secs()) - FRESH_SECONDS;
    let volumes = container.volumes.iter().filter(|_| is_short).map(|folder| (folder, false));
    for (folder, is_root) in root_folders(container).map(|folder| (folder, true)).chain(volumes) {
        let is_whole = walk(folder, |entry| {
            if entry.stat.st_nlink > 1 && !linked.insert((entry.stat.st_dev, entry.stat.st_ino)) {
                return;
            }
            usage.root += if is_root { bytes_on_disk(entry.stat) } else { 0 };
            usage.total += bytes_on_disk(entry.stat).max(BLOCK_BYTES);
            if entry.stat.st_ctime as u64 >= fresh_since {
                usage.preallocated += preallocated::bytes(&entry);
            }
        });
        usage.is_partial |= is_root && !is_whole;
    }
    usage
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;
    use crate::cgroup::Layout;
    use rustix::fs::{FallocateFlags, fallocate};
    use std::os::unix::fs::{FileExt, symlink};

    #[test]
    fn blocks_count_once_and_those_that_were_never_written_are_freed_with_no_change_to_the_file() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name);
        let file = fs::File::create(path("file")).unwrap();
        fallocate(&file, FallocateFlags::empty(), 0, 8 << 20).unwrap();
        fallocate(&file, FallocateFlags::KEEP_SIZE, 8 << 20, 8 << 20).unwrap();
        file.write_all_at(&[7; 2 << 20], 3 << 20).unwrap();
        fs::hard_link(path("file"), path("again")).unwrap();
        fs::File::create(path("sparse")).unwrap().set_len(1 << 30).unwrap();
        symlink("/usr", path("link")).unwrap();
        let container = Watched { layer: Some(folder.path().to_str().unwrap().into()), ..Watched::default() };
        let cgroup = Layout::of(&format!("0::/{}", "a".repeat(64))).unwrap().cgroup("none");
        let mib = || {
            (|Usage { root, preallocated, .. }| [root >> 20, preallocated >> 20])(measure(&container, &cgroup, false))
        };
        let modified = file.metadata().unwrap().modified().unwrap();
        assert_eq!(mib(), [16, 14]);

        preallocated::free(container.layer.as_ref().unwrap());
        assert_eq!((mib(), file.metadata().unwrap().modified().unwrap()), ([2, 0], modified));
        assert!(fs::read(path("file")).unwrap() == [vec![0; 3 << 20], vec![7; 2 << 20], vec![0; 3 << 20]].concat());
    }
}
