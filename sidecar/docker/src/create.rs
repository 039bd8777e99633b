//! Creating a container, with what depends on its image and its node as well as on its description.

use crate::fault::{OrAbsent, within};
use crate::policies::mac_of;
use crate::{CHANGE_DEADLINE, DockerNode, READ_DEADLINE, create_body, image_volumes, inspect, labels};
use bollard::Docker;
use bollard::models::{ContainerCreateBody, ContainerInspectResponse, HostConfig};
use bollard::query_parameters::CreateContainerOptions;
use davit_runtime::{Fault, FaultKind, TaskConfig};
use davit_shared::model::id::Id;
use davit_shared::model::spec::Isolation;

/// Each folder above a working folder or an image's `VOLUME` is listed and looked at, so these two limits bound that
/// work.
const MAX_PATH_BYTES: usize = 1024;
const MAX_DECLARED: usize = 64;

impl DockerNode {
    pub(super) async fn create_task(&self, task: &TaskConfig) -> Result<String, Fault> {
        let mut body = create_body(task);
        body.host_config.get_or_insert_default().ulimits = self.open_files_limit().await?.map(|limit| vec![limit]);
        let name = task.name.clone();
        self.prepare_for_policy(&task.owner.installation, &name, &mut body).await?;
        self.add_quota(&mut body, task).await?;
        if task.isolation == Isolation::Gvisor {
            self.use_gvisor(&mut body).await?;
        }
        let is_plain = task.mounts.is_empty() && task.inputs.is_empty() && task.workdir.is_none();
        if is_plain && !task.has_spare {
            return self.create_named(name, body).await;
        }
        let image = within(READ_DEADLINE, self.docker.inspect_image(&task.image.with_tag())).await?;
        let image = image.config.unwrap_or_default();
        if task.has_spare {
            self.take_spare(task, &image, &mut body).await?;
        }
        if is_plain {
            return self.create_named(name, body).await;
        }
        let declared = image.volumes.clone().unwrap_or_default();
        if declared.len() > MAX_DECLARED || declared.iter().chain(&body.working_dir).any(|it| it.len() > MAX_PATH_BYTES)
        {
            let limits = "the limit for `workdir` and for each `VOLUME` of the image is 1024 bytes, and it may have 64";
            return Err(Fault::new(FaultKind::Rejected, limits));
        }
        self.label_new_workdir(task, &image, &mut body).await?;
        let host = body.host_config.get_or_insert_default();
        if !image_volumes::cover(host, &declared) {
            return self.create_named(name, body).await;
        }
        let link = self.create_link_holder(task).await?;
        host.volumes_from = Some(vec![format!("{link}:ro")]);
        let created = self.create_named(name, body).await;
        self.remove_container(&link).await?;
        created
    }

    /// Sets the container's MAC address, by which its policy knows it. Its resolvers are set too, since Docker would
    /// otherwise pass its look-ups on from the node's own network, where no policy sees them.
    pub(super) async fn prepare_for_policy(
        &self,
        installation: &Id,
        name: &str,
        body: &mut ContainerCreateBody,
    ) -> Result<(), Fault> {
        let Some(resolvers) = self.resolvers(installation).await? else { return Ok(()) };
        let host = body.host_config.get_or_insert_default();
        host.dns = Some(resolvers);
        let endpoints = body.networking_config.get_or_insert_default().endpoints_config.get_or_insert_default();
        endpoints.entry(host.network_mode.clone().unwrap_or_default()).or_default().mac_address = Some(mac_of(name));
        body.labels.get_or_insert_default().insert(labels::GUARDED.into(), String::new());
        Ok(())
    }

    /// Before API 1.44 the engine took a MAC address from a field that bollard no longer has.
    fn client_for(&self, body: &ContainerCreateBody) -> Docker {
        let mut endpoints = body.networking_config.iter().flat_map(|it| it.endpoints_config.iter().flatten());
        let mac = endpoints.find_map(|(_, endpoint)| endpoint.mac_address.as_ref());
        let Some(mac) = mac.filter(|_| self.docker.client_version().minor_version < 44) else {
            return self.docker.clone();
        };
        let mut json = serde_json::json!(body);
        json["MacAddress"] = mac.as_str().into();
        self.docker
            .clone()
            .with_request_modifier(move |request| request.map(|_| bollard::body_full(json.to_string().into())))
    }

    pub(super) async fn create_named(&self, name: String, body: ContainerCreateBody) -> Result<String, Fault> {
        let name = CreateContainerOptions { name: Some(name), ..Default::default() };
        Ok(within(CHANGE_DEADLINE, self.client_for(&body).create_container(Some(name), body)).await?.id)
    }

    /// Creates a scratch container, which the caller removes. If a crash leaves the container behind, it is removed by
    /// the next try, or as an orphan.
    pub(super) async fn create_scratch(&self, task: &TaskConfig, body: ContainerCreateBody) -> Result<String, Fault> {
        let (cmd, working_dir) = (Some(vec!["never-started".into()]), Some("/".into()));
        self.replace_scratch(task, ContainerCreateBody { cmd, working_dir, ..body }).await
    }

    pub(super) async fn replace_scratch(&self, task: &TaskConfig, body: ContainerCreateBody) -> Result<String, Fault> {
        let name = task.owner.scratch_name();
        if let Some(left) = within(READ_DEADLINE, self.docker.inspect_container(&name, None).or_absent()).await?
            && left.config.and_then(|config| labels::owner(&config.labels?)).as_ref() == Some(&task.owner)
        {
            self.remove_container(&name).await?;
        }
        let body = ContainerCreateBody {
            labels: Some(labels::of_container(task)),
            host_config: Some(HostConfig { network_mode: Some("none".into()), ..Default::default() }),
            ..body
        };
        self.create_named(name, body).await
    }

    /// Does what has to precede a container's first start.
    pub(super) async fn prepare_start(&self, id: &str, container: &ContainerInspectResponse) -> Result<(), Fault> {
        if inspect::run_mark(container).is_none() {
            self.merge_anonymous_volumes(container).await?;
            self.make_covered_folders(id, container.host_config.clone().unwrap_or_default()).await?;
            self.hand_over_workdir(id, container.config.clone().unwrap_or_default()).await?;
        }
        if crate::gvisor::runs(container) { self.keep_tmp(id).await } else { Ok(()) }
    }
}
