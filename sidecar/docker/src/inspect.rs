//! Reading a container's state, and why it exited.

use crate::fault::{OrAbsent, within};
use crate::{DockerNode, READ_DEADLINE, infra, labels};
use bollard::models::{
    ContainerConfig, ContainerInspectResponse, ContainerSummary, ContainerSummaryStateEnum, EndpointSettings,
};
use davit_monitor::KillReason;
use davit_runtime::{ContainerInfo, Fault, FaultKind, Listed, Run};
use davit_shared::model::id::Id;
use davit_shared::model::vocabulary::ExitCause;
use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

const ALIVE_DEADLINE: Duration = Duration::from_secs(1);

impl DockerNode {
    pub(super) async fn inspect_container(&self, id_or_name: &str) -> Result<Option<ContainerInfo>, Fault> {
        match within(READ_DEADLINE, self.docker.inspect_container(id_or_name, None).or_absent()).await {
            Ok(Some(container)) => self.describe(container).await.map(Some),
            Ok(None) => Ok(None),
            // The engine locks a container while it copies files, which is no fault of the node's.
            Err(fault)
                if fault.kind == FaultKind::TimedOut && within(ALIVE_DEADLINE, self.docker.info()).await.is_ok() =>
            {
                Err(Fault::new(FaultKind::Engine, "Docker is busy with the container"))
            }
            Err(fault) => Err(fault),
        }
    }

    /// The installation's containers. One that has joined an infra container has that one's address.
    pub(super) async fn list_tasks(&self, installation: &Id) -> Result<Vec<Listed>, Fault> {
        let containers = self.list_containers(labels::filter(installation)).await?;
        let mut infra = self.list_infra(installation).await?;
        let with_network = |mut container: ContainerSummary| {
            if let Some(joined) = name(&container).and_then(|name| infra.remove(name)) {
                container.network_settings = joined.network_settings;
            }
            listed(container)
        };
        Ok(containers.into_iter().filter_map(with_network).collect())
    }

    /// The settings of one of Davit's own long-lived containers, if that is running and is not being restarted.
    pub(super) async fn running_helper(&self, name: &str) -> Result<Option<ContainerConfig>, Fault> {
        let found = within(READ_DEADLINE, self.docker.inspect_container(name, None).or_absent()).await?;
        let is_up = |it: &ContainerInspectResponse| {
            it.state.as_ref().is_some_and(|it| it.running == Some(true) && it.restarting != Some(true))
        };
        Ok(found.filter(is_up).and_then(|found| found.config))
    }

    async fn describe(&self, container: ContainerInspectResponse) -> Result<ContainerInfo, Fault> {
        let run_mark = run_mark(&container);
        let state = container.state.clone().unwrap_or_default();
        let run = match (state.running, &run_mark) {
            (Some(true), _) => Run::Running {
                address: address(self.network_of(&container).await?.networks),
                paused: state.paused == Some(true),
            },
            (_, None) => Run::NotStarted,
            (_, Some(started_at)) => {
                let code = state.exit_code.unwrap_or(-1);
                let killed = if code == 0 { None } else { self.monitor_report(&container).await.killed };
                let cause = match killed {
                    Some(KillReason::OverLimit) => ExitCause::DiskFull,
                    Some(KillReason::FillingNode) => ExitCause::NodeDiskFull,
                    None if self.has_restarted_since(started_at).await? => ExitCause::NodeRestarted,
                    // The `oom_killed` flag is also set when only a child process was killed.
                    None if state.oom_killed == Some(true) && code != 0 => ExitCause::OomKilled,
                    None => ExitCause::Exited,
                };
                Run::Exited { code, cause }
            }
        };
        let owner = container.config.and_then(|config| labels::owner(&config.labels?));
        Ok(ContainerInfo {
            id: container.id.unwrap_or_default(),
            owner,
            image_id: container.image,
            run_mark,
            run,
            published: None,
        })
    }

    /// The engine does not say when it started, but it makes its default network anew each time.
    async fn has_restarted_since(&self, started_at: &str) -> Result<bool, Fault> {
        let bridge = within(READ_DEADLINE, self.docker.inspect_network("bridge", None).or_absent()).await?;
        let time = |text: &str| text.parse::<jiff::Timestamp>().ok();
        let engine_started = bridge.and_then(|bridge| time(&bridge.created?));
        Ok(engine_started.zip(time(started_at)).is_some_and(|(engine, container)| engine > container))
    }
}

/// When the container was last started, if it ever was.
pub fn run_mark(container: &ContainerInspectResponse) -> Option<String> {
    container.state.as_ref()?.started_at.clone().filter(|started| !started.starts_with("0001-"))
}

/// A paused container counts as running.
pub fn is_running(container: &ContainerInspectResponse) -> bool {
    container.state.as_ref().is_some_and(|state| state.running == Some(true))
}

pub fn is_listed_as_running(container: &ContainerSummary) -> bool {
    matches!(container.state, Some(ContainerSummaryStateEnum::RUNNING | ContainerSummaryStateEnum::PAUSED))
}

pub fn name(container: &ContainerSummary) -> Option<&str> {
    Some(container.names.as_ref()?.first()?.trim_start_matches('/'))
}

pub fn listed(container: ContainerSummary) -> Option<Listed> {
    let running = is_listed_as_running(&container);
    let volumes = container.mounts.into_iter().flatten().filter_map(|mount| mount.name);
    Some(Listed {
        running,
        id: container.id?,
        owner: labels::owner(&container.labels?)?,
        paused: container.state == Some(ContainerSummaryStateEnum::PAUSED),
        address: address(container.network_settings.and_then(|settings| settings.networks)),
        created_at: container.created.and_then(|seconds| jiff::Timestamp::from_second(seconds).ok()),
        volumes: volumes
            .filter(|name| !name.starts_with(infra::VOLUME_PREFIX))
            .map(|name| name.as_str().into())
            .collect(),
    })
}

fn address(networks: Option<HashMap<String, EndpointSettings>>) -> Option<IpAddr> {
    networks?.into_values().find_map(|network| network.ip_address?.parse().ok())
}
