//! A container that joins the network of an infra container, which `spares.rs` has made ahead.
//!
//! Its address, its ports and its files `/etc/hosts`, `/etc/hostname` and `/etc/resolv.conf` are the infra container's. That
//! serves one run, so it is started anew ahead of each later start.

use crate::fault::{OrAbsent, within};
use crate::{CHANGE_DEADLINE, DockerNode, READ_DEADLINE, inspect, labels};
use bollard::models::{
    ContainerCreateBody, ContainerInspectResponse, ImageConfig, Mount, MountType, MountVolumeOptions, NetworkSettings,
};
use davit_runtime::{Fault, FaultKind, Spares, TaskConfig};
use davit_shared::model::id::Id;
use davit_shared::model::spec::Isolation;
use std::collections::HashMap;

pub const VOLUME_PREFIX: &str = "davit-infra-";
const NAME_SUFFIX: &str = "-network";
const NETWORK_MODE: &str = "container:";
/// Where a joining container has the program. Nothing under `/dev` is part of its root filesystem.
const FOLDER: &str = "/dev/.davit";

/// The name of the infra container for the container with this name.
pub fn name(container: &str) -> String {
    format!("{container}{NAME_SUFFIX}")
}

pub fn served_by(infra: &str) -> Option<&str> {
    infra.strip_suffix(NAME_SUFFIX)
}

/// The id of the infra container whose network this container is in.
pub fn joined_by(container: &ContainerInspectResponse) -> Option<&str> {
    container.host_config.as_ref()?.network_mode.as_ref()?.strip_prefix(NETWORK_MODE)
}

pub fn mount(volume: String) -> Mount {
    let (typ, target) = (Some(MountType::VOLUME), Some(FOLDER.into()));
    Mount { typ, source: Some(volume), target, read_only: Some(true), ..Default::default() }
}

/// The words that Docker would run for a container with this body and this image.
fn command(body: &ContainerCreateBody, image: &ImageConfig) -> Vec<String> {
    let own_cmd = body.cmd.as_ref().filter(|words| !words.is_empty());
    let (entrypoint, cmd) = match body.entrypoint.as_deref() {
        None => (image.entrypoint.as_deref(), own_cmd.or(image.cmd.as_ref())),
        Some([]) => (None, own_cmd.or(image.cmd.as_ref())),
        Some([only]) if only.is_empty() => (None, own_cmd),
        Some(words) => (Some(words), own_cmd),
    };
    entrypoint.into_iter().flatten().chain(cmd.into_iter().flatten()).cloned().collect()
}

/// Whether the infra container is waiting, and has the network that the body asks for. The node's resolvers, or whether
/// its firewall works, may have changed since it was made.
fn serves(infra: &ContainerInspectResponse, body: &ContainerCreateBody) -> bool {
    let (Some(has), Some(wanted)) = (&infra.host_config, &body.host_config) else { return false };
    let has_ports = has.port_bindings.clone().unwrap_or_default() == wanted.port_bindings.clone().unwrap_or_default();
    let has_resolvers = has.dns.iter().flatten().eq(wanted.dns.iter().flatten());
    let is_guarded =
        |labels: Option<&HashMap<String, String>>| labels.is_some_and(|it| it.contains_key(labels::GUARDED));
    let has_mac =
        is_guarded(infra.config.as_ref().and_then(|it| it.labels.as_ref())) == is_guarded(body.labels.as_ref());
    inspect::is_running(infra) && has.network_mode == wanted.network_mode && has_ports && has_resolvers && has_mac
}

/// Changes the body so that the container joins the infra container. `None`, with no change, if it cannot.
fn join(infra: &ContainerInspectResponse, image: &ImageConfig, body: &mut ContainerCreateBody) -> Option<()> {
    let (id, volume) = (infra.id.as_ref()?, infra.mounts.as_ref()?.first()?.name.clone()?);
    let words = Some(command(body, image)).filter(|words| !words.is_empty() && serves(infra, body))?;
    let hostname = body.hostname.take()?;
    let env = body.env.get_or_insert_default();
    if !env.iter().chain(image.env.iter().flatten()).any(|it| it.starts_with("HOSTNAME=")) {
        env.push(format!("HOSTNAME={hostname}"));
    }
    body.entrypoint = Some(vec![format!("{FOLDER}/infra"), davit_infra::ENTER.into(), hostname]);
    body.cmd = Some(words);
    body.exposed_ports = None;
    body.networking_config = None;
    let host = body.host_config.get_or_insert_default();
    host.network_mode = Some(format!("{NETWORK_MODE}{id}"));
    host.port_bindings = None;
    host.dns = None;
    let volume_options = Some(MountVolumeOptions { no_copy: Some(true), ..Default::default() });
    host.mounts.get_or_insert_default().push(Mount { volume_options, ..mount(volume) });
    Some(())
}

impl DockerNode {
    /// The infra container for the container with this name. One with other labels is not ours, and is ignored.
    pub(super) async fn find_infra(
        &self,
        installation: &Id,
        container: &str,
    ) -> Result<Option<ContainerInspectResponse>, Fault> {
        let found = within(READ_DEADLINE, self.docker.inspect_container(&name(container), None).or_absent()).await?;
        let labels = |it: &ContainerInspectResponse| it.config.as_ref()?.labels.clone();
        Ok(found.filter(|it| labels(it).is_some_and(|labels| labels::is_infra_of(&labels, installation))))
    }

    /// Has the container join its spare network. A spare that cannot serve is removed, since it may hold the ports.
    pub(super) async fn take_spare(
        &self,
        task: &TaskConfig,
        image: &ImageConfig,
        body: &mut ContainerCreateBody,
    ) -> Result<(), Fault> {
        let Some(infra) = self.find_infra(&task.owner.installation, &task.name).await? else { return Ok(()) };
        if task.init && task.isolation == Isolation::Container && join(&infra, image, body).is_some() {
            return Ok(());
        }
        Spares::remove(self, &task.owner.installation, &task.owner.allocation).await
    }

    /// The container that has this one's network: its infra container, or else itself. `None` if that is gone.
    pub(super) async fn network_owner(
        &self,
        container: &ContainerInspectResponse,
    ) -> Result<Option<ContainerInspectResponse>, Fault> {
        match joined_by(container) {
            Some(infra) => within(READ_DEADLINE, self.docker.inspect_container(infra, None).or_absent()).await,
            None => Ok(Some(container.clone())),
        }
    }

    pub(super) async fn network_of(&self, container: &ContainerInspectResponse) -> Result<NetworkSettings, Fault> {
        Ok(self.network_owner(container).await?.and_then(|owner| owner.network_settings).unwrap_or_default())
    }

    /// Starts a container that joins an infra container.
    pub(super) async fn start_joined(&self, container: &ContainerInspectResponse) -> Result<(), Fault> {
        if inspect::is_running(container) {
            return Ok(());
        }
        let lost = || Fault::new(FaultKind::InfraMissing, "the container that held its network has been removed");
        let infra = self.network_owner(container).await?.ok_or_else(lost)?;
        let (id, infra_id) = (container.id.as_deref().unwrap_or_default(), infra.id.as_deref().unwrap_or_default());
        if inspect::run_mark(container).is_some() || !inspect::is_running(&infra) {
            self.stop_at_once(infra_id).await?;
            self.start_with_network(infra_id).await?;
        }
        within(CHANGE_DEADLINE, self.docker.start_container(id, None)).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entrypoint_of_the_containers_own_drops_the_images_command() {
        let words = |text: &str| Some(Vec::from_iter(text.split_terminator(',').map(String::from)));
        let image = ImageConfig { entrypoint: words("e"), cmd: words("c"), ..Default::default() };
        let cases = [
            (None, None, "e,c"),
            (None, words(""), "e,c"),
            (None, words("x"), "e,x"),
            (words("y"), None, "y"),
            (words("y"), words("x"), "y,x"),
            (words(""), None, "c"),
            (words(","), None, ""),
            (words(","), words("x"), "x"),
        ];
        for (entrypoint, cmd, expected) in cases {
            let body = ContainerCreateBody { entrypoint, cmd, ..Default::default() };
            assert_eq!(command(&body, &image).join(","), expected, "{body:?}");
        }
    }
}
