//! Adds up what a container's files take.

use crate::cgroup::Cgroup;
use crate::walk::{bytes_on_disk, walk};
use davit_monitor::Watched;
use rustix::fs::{Stat, stat, statfs, statvfs};
use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

const BLOCK_BYTES: u64 = 4096;
const OVERLAY_MAGIC: u64 = 0x794c_7630;
/// A container cannot put its measurement off for long by opening files.
const MAX_DESCRIPTORS: usize = 4 << 20;

/// The upper folder of the overlay that is mounted under a container's id. The monitor's parent has the node's mounts.
pub fn find_layer(container: &str) -> Option<String> {
    let mounts = fs::read_to_string(format!("/proc/{}/mountinfo", std::os::unix::process::parent_id())).ok()?;
    let own = mounts.lines().filter(|line| line.split(' ').nth(4).is_some_and(|path| path.contains(container)));
    own.flat_map(|line| line.split([' ', ','])).find_map(|option| Some(option.strip_prefix("upperdir=")?.into()))
}

/// The node's folders and files that make up the container's root filesystem.
pub fn root_paths(container: &Watched) -> impl Iterator<Item = &String> {
    container.layer.iter().chain(&container.mounted_in_root)
}

/// The files that the container has deleted and still holds, each with its path under `/proc`. `None` if it holds too many.
fn deleted_but_open(cgroup: &Cgroup) -> Option<Vec<(PathBuf, Stat)>> {
    let open = cgroup.processes().into_iter().filter_map(|process| fs::read_dir(format!("/proc/{process}/fd")).ok());
    let mut paths = open.flatten().flatten().map(|entry| entry.path());
    let is_deleted = |path: &PathBuf| fs::read_link(path).is_ok_and(|to| to.to_string_lossy().ends_with(" (deleted)"));
    let found =
        paths.by_ref().take(MAX_DESCRIPTORS).filter(is_deleted).filter_map(|it| Some((it.clone(), stat(&it).ok()?)));
    let found = found.filter(|(_, stat)| stat.st_nlink == 0).collect();
    paths.next().is_none().then_some(found)
}

fn is_in_overlay(path: &Path) -> bool {
    statfs(path).is_ok_and(|it| it.f_type as u64 == OVERLAY_MAGIC)
}

/// Adds up files, each once although it has several names or is moved meanwhile.
#[derive(Default)]
struct Sum {
    bytes: u64,
    least_each: u64,
    seen: HashSet<(u64, u64)>,
}

impl Sum {
    fn add(&mut self, stat: &Stat) {
        if self.seen.insert((stat.st_dev as _, stat.st_ino)) {
            self.bytes += bytes_on_disk(stat).max(self.least_each);
        }
    }
}

/// What the root filesystem takes. `None` if it is too deep, or too many files are open, for that to be known.
pub fn root(container: &Watched, cgroup: &Cgroup) -> Option<u64> {
    let mut sum = Sum::default();
    deleted_but_open(cgroup)?.iter().filter(|(path, _)| is_in_overlay(path)).for_each(|(_, stat)| sum.add(stat));
    root_paths(container).all(|path| walk(path, |entry| sum.add(entry.stat))).then_some(sum.bytes)
}

/// What the root filesystem and the volumes take. Each file counts as at least a block, since inodes run out too.
pub fn total(container: &Watched, cgroup: &Cgroup, docker_root: &Path) -> u64 {
    let (mut sum, disk) =
        (Sum { least_each: BLOCK_BYTES, ..Sum::default() }, stat(docker_root).ok().map(|it| it.st_dev));
    let deleted = deleted_but_open(cgroup).unwrap_or_default();
    deleted.iter().filter(|(path, it)| Some(it.st_dev) == disk || is_in_overlay(path)).for_each(|(_, it)| sum.add(it));
    // A volume with a file system of its own says what it holds.
    let (own, plain): (Vec<_>, Vec<_>) =
        container.volumes.iter().partition(|it| stat(*it).ok().map(|it| it.st_dev) != disk);
    root_paths(container).chain(plain).for_each(|path| _ = walk(path, |entry| sum.add(entry.stat)));
    let held = own.into_iter().filter_map(|it| statvfs(it).ok()).map(|it| (it.f_blocks - it.f_bfree) * it.f_frsize);
    sum.bytes + held.sum::<u64>()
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
        let mib = || root(&container, &cgroup).unwrap() >> 20;
        let modified = file.metadata().unwrap().modified().unwrap();
        assert_eq!(mib(), 16);

        crate::preallocated::free(container.layer.as_ref().unwrap());
        assert_eq!((mib(), file.metadata().unwrap().modified().unwrap()), (2, modified));
        assert!(fs::read(path("file")).unwrap() == [vec![0; 3 << 20], vec![7; 2 << 20], vec![0; 3 << 20]].concat());
    }
}
