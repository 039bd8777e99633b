//! Files that lie under a volume's path, but in one container's anonymous volume.
//!
//! A container that was made without [`crate::image_volumes`] has such volumes, and they are deleted with it. While it
//! runs, they are read as part of the volume. Once it has stopped, they are copied into the volume before it is removed
//! or its successor starts. An empty file in the stopped container records that this has been done for its last run.

use crate::fault::{OrAbsent, of_docker, within};
use crate::helper::{HelperContainer, MOUNTED_AT};
use crate::image_volumes::below;
use crate::inspect::{is_running, run_mark};
use crate::{CHANGE_DEADLINE, DockerNode, labels};
use bollard::Docker;
use bollard::models::{ContainerInspectResponse, MountPoint};
use bollard::query_parameters::{DownloadFromContainerOptions, UploadToContainerOptions};
use davit_fetcher_protocol::Cached;
use davit_runtime::{Fault, FaultKind, Runtime, VolumeOwner};
use davit_shared::model::id::Id;
use davit_shared::model::spec::digest;
use davit_ssh::Link;
use futures_util::TryStreamExt;
use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;
use tar::EntryType;
use tokio::time::timeout;

const COPY_DEADLINE: Duration = Duration::from_secs(6 * 3600);
const VOLUME_PREFIX: &str = "vol_";

/// An anonymous volume, as it is mounted inside one of Davit's volumes.
pub struct Anonymous {
    pub name: String,
    /// The folder that the anonymous volume is mounted at, relative to the top of Davit's volume.
    pub folder: String,
}

/// A folder of a volume whose files are in one container's anonymous volumes.
pub struct Displaced {
    container: String,
    is_running: bool,
    /// Where the container mounts Davit's volume.
    mounted_at: String,
    folder: String,
    /// The file in the container that says that nothing is left to copy.
    marker: String,
    /// The anonymous volume at `folder`, and any that are mounted inside that folder.
    pub volumes: Vec<Anonymous>,
    has_files: bool,
    /// Whether the folder is passed over because it is empty, or a newer container has its own files there.
    is_passed_over: bool,
}

/// Each mount's volume name and path: for Davit's volumes if `named`, and otherwise for the anonymous volumes.
fn volumes(mounts: &[MountPoint], named: bool) -> impl Iterator<Item = (&str, &str)> {
    let all = mounts.iter().filter_map(|mount| Some((mount.name.as_deref()?, mount.destination.as_deref()?)));
    all.filter(move |(name, _)| if named { name.starts_with(VOLUME_PREFIX) } else { is_anonymous(name) })
}

fn is_anonymous(volume: &str) -> bool {
    ![VOLUME_PREFIX, Cached::PREFIX, crate::infra::VOLUME_PREFIX].iter().any(|prefix| volume.starts_with(prefix))
}

/// The mounts of the anonymous volumes that are in none of Davit's volumes. They are part of the root filesystem.
pub fn anonymous_mounts(mounts: &[MountPoint]) -> impl Iterator<Item = &MountPoint> {
    let is_outside = |name: &str| nested(mounts).all(|(_, inside)| inside.name != name);
    mounts.iter().filter(move |mount| mount.name.as_deref().is_some_and(|name| is_anonymous(name) && is_outside(name)))
}

/// Each anonymous volume that is inside one of Davit's volumes, paired with that outer volume's name and path.
fn nested(mounts: &[MountPoint]) -> impl Iterator<Item = ((&str, &str), Anonymous)> {
    volumes(mounts, false).filter_map(|(name, path)| {
        let around = volumes(mounts, true).filter_map(|outer| Some((outer, below(outer.1, path)?)));
        let (outer, folder) = around.min_by_key(|(_, folder)| folder.len())?;
        Some((outer, Anonymous { name: name.into(), folder: folder.into() }))
    })
}

fn displaced_in(container: &ContainerInspectResponse, volume: &str) -> Vec<Displaced> {
    let Some(run) = run_mark(container) else { return Vec::new() };
    let mounts = container.mounts.as_deref().unwrap_or_default();
    let mut inside: Vec<_> = nested(mounts).filter(|((name, _), _)| *name == volume).collect();
    inside.sort_by_key(|(_, anonymous)| anonymous.folder.len());
    let mut all = Vec::<Displaced>::new();
    for ((_, mounted_at), anonymous) in inside {
        match all.iter_mut().find(|outer| below(&outer.folder, &anonymous.folder).is_some()) {
            Some(outer) => outer.volumes.push(anonymous),
            None => all.push(Displaced {
                container: container.id.clone().unwrap_or_default(),
                is_running: is_running(container),
                mounted_at: mounted_at.into(),
                folder: anonymous.folder.clone(),
                marker: format!(".davit-copied-{}", digest(&format!("{} {run}", anonymous.name))),
                volumes: vec![anonymous],
                has_files: false,
                is_passed_over: false,
            }),
        }
    }
    all
}

impl DockerNode {
    /// The volume's displaced folders that have yet to be copied, with the newest container's folders first.
    async fn displaced(&self, volume: &Id) -> Result<Vec<Displaced>, Fault> {
        let filters = labels::mounting(labels::any(), volume);
        let mut containers = self.list_containers(filters).await?;
        containers.retain(|it| it.labels.as_ref().and_then(labels::owner).is_some());
        containers.retain(|it| nested(it.mounts.as_deref().unwrap_or_default()).next().is_some());
        let mut inspected = Vec::new();
        for id in containers.into_iter().filter_map(|container| container.id) {
            inspected.extend(within(CHANGE_DEADLINE, self.docker.inspect_container(&id, None).or_absent()).await?);
        }
        inspected.sort_by_key(|it| Reverse(it.created.as_ref().and_then(|time| time.parse::<jiff::Timestamp>().ok())));
        let mut all = Vec::<Displaced>::new();
        for mut found in inspected.iter().flat_map(|container| displaced_in(container, volume.as_str())) {
            if self.stat(&found.container, &format!("/{}", found.marker)).await?.is_none() {
                found.has_files =
                    self.has_files(&found.container, &format!("{}/{}", found.mounted_at, found.folder)).await?;
                found.is_passed_over =
                    !found.has_files || all.iter().any(|newer| newer.folder == found.folder && !newer.is_passed_over);
                all.push(found);
            }
        }
        Ok(all)
    }

    /// The anonymous volumes that a reader of the volume has to mount inside it.
    pub(super) async fn anonymous_volumes(&self, volume: &Id) -> Result<Vec<Anonymous>, Fault> {
        let displaced = self.displaced(volume).await?.into_iter().filter(|found| !found.is_passed_over);
        Ok(displaced.flat_map(|found| found.volumes).collect())
    }

    pub(super) async fn merge_before_removal(&self, id: &str) -> Result<(), Fault> {
        let found = within(CHANGE_DEADLINE, self.docker.inspect_container(id, None).or_absent()).await?;
        let Some(container) = found.filter(|it| nested(it.mounts.as_deref().unwrap_or_default()).next().is_some())
        else {
            return Ok(());
        };
        self.stop(id, None, Duration::ZERO).await?;
        self.merge_anonymous_volumes(&container).await
    }

    /// Copies files into each of this container's volumes, from whichever stopped containers have files that belong
    /// there.
    pub(super) async fn merge_anonymous_volumes(&self, container: &ContainerInspectResponse) -> Result<(), Fault> {
        let Some(owner) = container.config.as_ref().and_then(|config| labels::owner(config.labels.as_ref()?)) else {
            return Ok(());
        };
        let project = &owner.resource.project();
        for (name, _) in volumes(container.mounts.as_deref().unwrap_or_default(), true) {
            let volume = VolumeOwner { installation: &owner.installation, project, id: &name.into(), tag: None };
            // The oldest containers are marked first, so that after a crash an older folder is not chosen in place of
            // one that has been copied.
            for found in self.displaced(volume.id).await?.iter().rev().filter(|found| !found.is_running) {
                if !found.is_passed_over {
                    self.merge(&volume, found).await?;
                } else if found.has_files {
                    self.set_aside(&volume, found).await?;
                }
                self.put_empty(&found.container, "/", &found.marker, &[EntryType::Regular]).await?;
            }
        }
        Ok(())
    }

    async fn merge(&self, volume: &VolumeOwner<'_>, found: &Displaced) -> Result<(), Fault> {
        let Displaced { container, mounted_at, folder, .. } = found;
        tracing::info!(volume = %volume.id, folder, "copying a container's anonymous volume into the volume");
        let (helper, inside) =
            (self.create_helper(HelperContainer::Merger, volume).await?, format!("{MOUNTED_AT}/{folder}"));
        // The files that the anonymous volume has been hiding are kept in a folder beside it. This is done only once,
        // since after the first time the hidden files are an earlier copy.
        let hidden = format!(".davit-hidden-{}", digest(&found.volumes[0].name));
        if self.stat(container, &format!("/{hidden}")).await?.is_none() {
            if self.has_files(&helper, &inside).await? {
                self.put_empty(&helper, MOUNTED_AT, &hidden, &[EntryType::Directory]).await?;
                self.copy_folder((&helper, &inside), (container, &format!("{mounted_at}/{hidden}"))).await?;
                self.sync_volume(volume).await?;
            }
            self.put_empty(container, "/", &hidden, &[EntryType::Regular]).await?;
        }
        // The engine deletes a folder only to put a file in its place. The old container needs a folder there to be read.
        let (parent, name) = inside.rsplit_once('/').expect("it was made with a slash");
        self.put_empty(&helper, parent, name, &[EntryType::Regular, EntryType::Directory]).await?;
        self.copy_folder((container, &format!("{mounted_at}/{folder}")), (&helper, parent)).await?;
        self.sync_volume(volume).await?;
        self.remove_container(&helper).await
    }

    /// Keeps this folder's files beside it, since another container's files take the folder's place in the volume.
    async fn set_aside(&self, volume: &VolumeOwner<'_>, found: &Displaced) -> Result<(), Fault> {
        let Displaced { container, mounted_at, folder, .. } = found;
        let hidden = format!(".davit-hidden-{}", digest(container));
        tracing::warn!(volume = %volume.id, folder, hidden, "two containers have files for one folder of a volume");
        let helper = self.create_helper(HelperContainer::Merger, volume).await?;
        self.put_empty(&helper, MOUNTED_AT, &hidden, &[EntryType::Directory]).await?;
        let (from, into) = (format!("{mounted_at}/{folder}"), format!("{MOUNTED_AT}/{hidden}"));
        self.copy_folder((container, &from), (&helper, &into)).await?;
        self.sync_volume(volume).await?;
        self.remove_container(&helper).await
    }

    /// Opens a connection for a download, which would stall a shared connection while it waits for its upload.
    async fn second_connection(&self) -> Result<Docker, Fault> {
        Ok(match &self.link {
            Link::Ssh(session) => Self::over_ssh(Arc::new(session.connect_again().await?)).await?.docker,
            Link::Local => self.docker.clone(),
        })
    }

    /// Copies the folder `from` into `into`, under its own name. Each argument is a container and a path.
    async fn copy_folder(&self, from: (&str, &str), into: (&str, &str)) -> Result<(), Fault> {
        let reader = timeout(CHANGE_DEADLINE, self.second_connection()).await;
        let reader = reader.map_err(|_| Fault::new(FaultKind::Engine, "could not connect again in time"))??;
        let tar = reader.download_from_container(from.0, Some(DownloadFromContainerOptions { path: from.1.into() }));
        let options = UploadToContainerOptions { path: into.1.into(), ..Default::default() };
        let body = bollard::body_try_stream(tar.map_err(std::io::Error::other));
        let copied = timeout(COPY_DEADLINE, self.docker.upload_to_container(into.0, Some(options), body)).await;
        copied.map_err(|_| Fault::new(FaultKind::Engine, "Docker did not finish in time"))?.map_err(|error| {
            let cause = of_docker(error);
            Fault::new(FaultKind::Engine, format!("could not copy {} into its volume: {cause}", from.1))
        })
    }
}
