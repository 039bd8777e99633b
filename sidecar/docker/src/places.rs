//! Finds the folders on a node that hold a volume, or a container's root filesystem.

use crate::anonymous::anonymous_mounts;
use crate::fault::{OrAbsent, within};
use crate::image_volumes::below;
use crate::{CHANGE_DEADLINE, DockerNode, READ_DEADLINE};
use bollard::models::{ContainerInspectResponse, MountPoint};
use davit_archiver::{Layers, Location, Mount, SECRETS_FILE};
use davit_runtime::{Fault, FaultKind, Place};
use davit_shared::model::id::Id;
use davit_shared::model::spec::{Image, digest};

const OVERLAY2: &str = "overlay2";
/// The driver that an engine reports when it uses the containerd image store.
const CONTAINERD_OVERLAY: &str = "overlayfs";
/// Where the system's containerd listens, and one that dockerd has started itself. Before 27, Docker does not say which.
const CONTAINERD_SOCKETS: [&str; 2] = ["/run/containerd/containerd.sock", "/run/docker/containerd/containerd.sock"];
const CONTAINERD_NAMESPACE: &str = "moby";

pub fn check_driver(driver: &str) -> Result<(), Fault> {
    let why = || {
        let advice = "use overlay2 there, or set `filesystem: discard`";
        format!("a sandbox's files cannot be kept with Docker's storage driver `{driver}`; {advice}")
    };
    [OVERLAY2, CONTAINERD_OVERLAY]
        .contains(&driver)
        .then_some(())
        .ok_or_else(|| Fault::new(FaultKind::Unsupported, why()))
}

async fn layers(node: &DockerNode, container: &ContainerInspectResponse) -> Result<Layers, Fault> {
    check_driver(container.driver.as_deref().unwrap_or_default())?;
    let folders = |name| container.graph_driver.as_ref()?.data.get(name);
    if let Some((upper, lower)) = folders("UpperDir").zip(folders("LowerDir")) {
        return Ok(Layers::Overlay { upper: upper.clone(), lower: lower.split(':').map(Into::into).collect() });
    }
    let said = within(READ_DEADLINE, node.docker.info()).await?.containerd.unwrap_or_default();
    Ok(Layers::Containerd {
        sockets: said.address.into_iter().chain(CONTAINERD_SOCKETS.map(Into::into)).collect(),
        namespace: said.namespaces.and_then(|it| it.containers).unwrap_or(CONTAINERD_NAMESPACE.into()),
        key: container.id.clone().unwrap_or_default(),
    })
}

/// An image's id differs between the two image stores, and the hashes of its layers do not.
async fn image_of(node: &DockerNode, container: &ContainerInspectResponse) -> Result<String, Fault> {
    // Each node makes its own image from a snapshot, and so has other layers for it.
    let name = container.config.as_ref().and_then(|config| config.image.as_ref()?.parse::<Image>().ok());
    if let Some(snapshot) = name.and_then(|name| name.snapshot()) {
        return Ok(snapshot.to_string());
    }
    let id = container.image.clone().unwrap_or_default();
    match within(READ_DEADLINE, node.docker.inspect_image(&id).or_absent()).await? {
        Some(image) => Ok(digest(&image.root_fs.and_then(|root| root.layers).unwrap_or_default().join(" "))),
        // The containerd image store lets an image go while a container still has its layers.
        None => Ok(id),
    }
}

/// With no `new_volumes`, not even the anonymous volumes count.
async fn root(node: &DockerNode, container: &str, new_volumes: Option<&[Id]>) -> Result<Location, Fault> {
    let container = within(CHANGE_DEADLINE, node.docker.inspect_container(container, None)).await?;
    let all = container.mounts.as_deref().filter(|_| new_volumes.is_some()).unwrap_or_default();
    let is_new =
        |mount: &&MountPoint| new_volumes.into_iter().flatten().any(|id| mount.name.as_deref() == Some(id.as_str()));
    let mount = |it: &MountPoint| Some(Mount { path: it.destination.clone()?, folder: it.source.clone()? });
    let mut mounts: Vec<_> = anonymous_mounts(all).chain(all.iter().filter(is_new)).filter_map(mount).collect();
    mounts.retain(|mount| !mount.path.starts_with(crate::image_volumes::LINK_FOLDER));
    Ok(Location::Root { layers: layers(node, &container).await?, image: image_of(node, &container).await?, mounts })
}

async fn secrets_file_in(node: &DockerNode, volume: &Id) -> Result<Option<String>, Fault> {
    let filters = crate::labels::mounting(crate::labels::any(), volume);
    let mounts = node.list_containers(filters).await?.into_iter().flat_map(|it| it.mounts.unwrap_or_default());
    let own = mounts.filter(|mount| mount.name.as_deref() == Some(volume.as_str()));
    // In most images `/var/run` is a link to `/run`.
    let paths = [SECRETS_FILE.to_owned(), format!("/var{SECRETS_FILE}")];
    // A volume at `/var` has only that link, and the file is not in it.
    let is_above_link = |mount: &MountPoint| mount.destination.as_deref() == Some("/var");
    let inside = |mount: MountPoint| paths.iter().find_map(|path| below(mount.destination.as_ref()?, path));
    Ok(own.filter(|mount| !is_above_link(mount)).find_map(inside).map(Into::into))
}

pub async fn locate(node: &DockerNode, place: &Place) -> Result<Location, Fault> {
    Ok(match place {
        Place::Root { container, new_volumes } => root(node, container, Some(new_volumes)).await?,
        Place::Layer(container) => root(node, container, None).await?,
        Place::Packed { volume, part } => {
            Location::Packed { folder: node.folder_of(volume.as_str()).await?, part: part.clone() }
        }
        Place::Volume(volume) => {
            let mut mounts = Vec::new();
            for inside in node.anonymous_volumes(volume).await? {
                mounts.push(Mount { folder: node.folder_of(&inside.name).await?, path: inside.folder });
            }
            let secrets_file = secrets_file_in(node, volume).await?;
            Location::Volume { folder: node.folder_of(volume.as_str()).await?, mounts, secrets_file }
        }
    })
}
