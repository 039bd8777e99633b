//! [`Spares`] for a Docker engine. Each is held by an infra container, which has the address and the published ports of the
//! container that is to join it. `infra.rs` has that container's side.

use crate::fault::{OrAbsent, within};
use crate::{CHANGE_DEADLINE, DockerNode, READ_DEADLINE, infra, inspect, labels, networks, options};
use bollard::models::{ContainerCreateBody, ContainerSummary, HostConfig, Mount, MountVolumeOptions, SystemInfo};
use bollard::query_parameters::{ListVolumesOptions, RemoveVolumeOptions};
use davit_runtime::{Exec, Fault, FaultKind, Images, Program, SpareConfig, Spares, UnusedSpare};
use davit_shared::model::id::Id;
use std::collections::HashMap;

const REPOSITORY: &str = "davit.invalid/infra";
/// Where the image has the program. Docker copies this folder into a volume, which joining containers mount too.
const FOLDER: &str = "/davit";
const PROGRAM_PATH: &str = "davit/infra";

/// Whether an infra container may change another container's host name on this engine.
pub fn are_possible(info: &SystemInfo) -> bool {
    let keeps_apart = |option: &String| ["name=userns", "name=rootless", "name=selinux"].contains(&option.as_str());
    !info.security_options.iter().flatten().any(keeps_apart)
}

/// The volume's name changes with the image's, so that both sides always run the same build.
fn volume_of(image: &str) -> String {
    format!("{}{}", infra::VOLUME_PREFIX, image.rsplit(':').next().unwrap_or_default())
}

fn body(image: String, spare: &SpareConfig) -> ContainerCreateBody {
    let bindings = options::port_bindings(&spare.ports);
    let labels = Some(labels::of_infra(&spare.installation));
    let program = Mount {
        target: Some(FOLDER.into()),
        read_only: None,
        volume_options: Some(MountVolumeOptions { labels: labels.clone(), ..Default::default() }),
        ..infra::mount(volume_of(&image))
    };
    ContainerCreateBody {
        image: Some(image),
        entrypoint: Some(vec![format!("/{PROGRAM_PATH}"), davit_infra::HOLD.into()]),
        labels,
        exposed_ports: Some(bindings.keys().cloned().collect()),
        stop_signal: Some("SIGKILL".into()),
        host_config: Some(HostConfig {
            network_mode: Some(networks::name(&spare.installation, &spare.network)),
            port_bindings: Some(bindings),
            mounts: Some(vec![program]),
            init: Some(false),
            cap_drop: Some(vec!["ALL".into()]),
            cap_add: Some(vec!["SYS_ADMIN".into()]),
            security_opt: Some(vec!["no-new-privileges".into()]),
            log_config: Some(crate::logs::config(false)),
            ..Default::default()
        }),
        ..Default::default()
    }
}

impl DockerNode {
    /// The installation's infra containers, by the name of the container that each is for.
    pub(super) async fn list_infra(&self, installation: &Id) -> Result<HashMap<String, ContainerSummary>, Fault> {
        let named = |infra: ContainerSummary| Some((infra::served_by(inspect::name(&infra)?)?.to_owned(), infra));
        Ok(self.list_containers(labels::infra(installation)).await?.into_iter().filter_map(named).collect())
    }

    /// Removes the programs that no container uses. A volume that was cut short as it was filled goes too.
    async fn remove_unused_programs(&self, installation: &Id) -> Result<(), Fault> {
        let ours = ListVolumesOptions { filters: Some(labels::infra(installation)) };
        for volume in within(READ_DEADLINE, self.docker.list_volumes(Some(ours))).await?.volumes.unwrap_or_default() {
            let removal = self.docker.remove_volume(&volume.name, None::<RemoveVolumeOptions>).unless_in_use();
            if within(CHANGE_DEADLINE, removal).await? {
                let tag = volume.name.strip_prefix(infra::VOLUME_PREFIX).unwrap_or_default();
                Images::remove(self, &format!("{REPOSITORY}:{tag}")).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn remove_all_infra(&self, installation: &Id) -> Result<(), Fault> {
        for id in self.list_infra(installation).await?.into_values().filter_map(|infra| infra.id) {
            self.remove_container(&id).await?;
        }
        self.remove_unused_programs(installation).await?;
        self.remove_own_images(REPOSITORY, installation).await
    }
}

#[async_trait::async_trait]
impl Spares for DockerNode {
    async fn create(&self, program: Program, spare: &SpareConfig) -> Result<(), Fault> {
        let SpareConfig { installation, id, .. } = spare;
        let files = [(PROGRAM_PATH, program(self.arch().await?)?)];
        let image = self.ensure_own_image(REPOSITORY, installation, &files).await?;
        let mut body = body(image, spare);
        self.prepare_for_policy(installation, id.as_str(), &mut body).await?;
        let infra = self.create_named(infra::name(id.as_str()), body).await?;
        let mut started = self.start_with_network(&infra).await;
        if started.is_ok() && self.running_helper(&infra).await?.is_none() {
            started = Err(Fault::new(FaultKind::Engine, "its infra container exited; that needs Linux 5.3 or later"));
        }
        if started.is_err() {
            self.remove_container(&infra).await?;
        }
        started
    }

    async fn sweep(&self, installation: &Id) -> Result<Vec<UnusedSpare>, Fault> {
        let mut all = self.list_infra(installation).await?;
        let containers = self.list_containers(labels::filter(installation)).await?;
        for name in containers.iter().filter_map(inspect::name) {
            all.remove(name);
        }
        self.remove_unused_programs(installation).await?;
        let unused = |(name, infra): (String, _)| UnusedSpare {
            id: name.as_str().into(),
            running: inspect::is_listed_as_running(&infra),
        };
        Ok(all.into_iter().map(unused).collect())
    }

    async fn stop(&self, installation: &Id, id: &Id) -> Result<(), Fault> {
        match self.find_infra(installation, id.as_str()).await?.filter(inspect::is_running).and_then(|infra| infra.id) {
            Some(infra) => self.stop_at_once(&infra).await,
            None => Ok(()),
        }
    }

    async fn remove(&self, installation: &Id, id: &Id) -> Result<(), Fault> {
        let Some(found) = self.find_infra(installation, id.as_str()).await?.and_then(|infra| infra.id) else {
            return Ok(());
        };
        let served = within(READ_DEADLINE, self.docker.inspect_container(id.as_str(), None).or_absent()).await?;
        if served.is_some_and(|served| infra::joined_by(&served) == Some(&found)) {
            return Ok(());
        }
        self.remove_container(&found).await
    }
}
