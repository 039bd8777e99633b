//! Keeps an image's own `VOLUME` from taking a folder out of one of Davit's volumes.
//!
//! Docker mounts an anonymous volume at each path that an image declares, and has no option against that. With a volume
//! at `/srv/db` and `VOLUME /srv/db/data`, the data would be in no snapshot, and would go with the container.
//!
//! So that path gets an unused tmpfs instead, and the volume is mounted a second time, on top of it. Docker mounts in
//! the order of depth, so the second mount names `/srv/db` by a longer path, which passes through a link to `/`. The
//! link is in a read-only volume, where the container cannot change it. Binding the volume's own subfolder would be
//! simpler, but a container could swap that folder for a link to the node's files.

use crate::files::ancestry;
use crate::{DockerNode, helper};
use bollard::models::{ContainerCreateBody, HostConfig, Mount, MountVolumeOptions};
use davit_runtime::{Fault, TaskConfig};
use tar::EntryType;

pub const LINK_FOLDER: &str = "/.davit-link";
const LINK_NAME: &str = "root";

/// The rest of `path`, if it lies below `folder`.
pub fn below<'a>(folder: &str, path: &'a str) -> Option<&'a str> {
    path.strip_prefix(folder)?.strip_prefix('/')
}

fn target(mount: &Mount) -> &str {
    mount.target.as_deref().unwrap_or_default()
}

/// Covers each `declared` path that is inside a volume. Answers true if there is such a path, in which case the
/// container needs the link.
pub fn cover(host: &mut HostConfig, declared: &[String]) -> bool {
    let mounts = host.mounts.get_or_insert_default();
    let covered: Vec<_> = (declared.iter())
        .filter_map(|path| Some(format!("/{}", ancestry(path).first()?)))
        .filter(|path| mounts.iter().all(|mount| target(mount) != path))
        .filter(|path| mounts.iter().any(|mount| below(target(mount), path).is_some()))
        .collect();
    if covered.is_empty() {
        return false;
    }
    let on_top: Vec<_> =
        mounts.iter().map(target).filter(|it| covered.iter().any(|path| below(it, path).is_some())).collect();
    // A mount on top also hides the volumes that are mounted inside it, so those are repeated as well.
    let is_repeated =
        |mount: &&Mount| on_top.iter().any(|top| *top == target(mount) || below(top, target(mount)).is_some());
    let paths = mounts.iter().map(target).chain(covered.iter().map(String::as_str));
    let depth = paths.map(|path| path.matches('/').count()).max().unwrap_or_default();
    let detour = format!("{LINK_FOLDER}/{LINK_NAME}").repeat(depth.div_ceil(2));
    let again = |mount: &Mount| Mount {
        target: Some(format!("{detour}{}", target(mount))),
        volume_options: mount.volume_options.clone().map(|it| MountVolumeOptions { no_copy: Some(true), ..it }),
        ..mount.clone()
    };
    let repeated: Vec<_> = mounts.iter().filter(is_repeated).map(again).collect();
    mounts.extend(repeated);
    host.tmpfs = Some(covered.into_iter().map(|path| (path, "size=4k".into())).collect());
    true
}

impl DockerNode {
    /// Creates a container whose anonymous volume holds the link. That volume lasts as long as any container mounts it.
    pub(super) async fn create_link_holder(&self, task: &TaskConfig) -> Result<String, Fault> {
        let image = helper::image(&task.owner.installation);
        self.ensure_helper_image(&image).await?;
        let body =
            ContainerCreateBody { image: Some(image), volumes: Some(vec![LINK_FOLDER.into()]), ..Default::default() };
        let holder = self.create_scratch(task, body).await?;
        self.put_empty(&holder, LINK_FOLDER, LINK_NAME, &[EntryType::Symlink]).await?;
        Ok(holder)
    }

    /// When one declared folder is inside another, the engine makes it in the outer folder's tmpfs, and not in the
    /// volume.
    pub(super) async fn make_covered_folders(&self, id: &str, host: HostConfig) -> Result<(), Fault> {
        let covered: Vec<_> = host.tmpfs.unwrap_or_default().into_keys().collect();
        let inner = covered.iter().filter(|path| covered.iter().any(|outer| below(outer, path).is_some()));
        for folder in self.missing_folders(id, inner.map(|path| ancestry(path)).collect()).await? {
            self.put_empty(id, "/", &folder, &[EntryType::Directory]).await?;
        }
        Ok(())
    }
}
