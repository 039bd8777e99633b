//! The Docker driver: [`Runtime`] for a Docker engine, which [`DockerConnector`] reaches.

mod anonymous;
mod connect;
mod connector;
mod create;
mod disk;
mod exec;
mod exec_and_files;
mod fault;
mod files;
mod firewall;
mod helper;
mod image_volumes;
mod images;
mod labels;
mod logs;
mod networks;
mod open_files;
mod options;
mod rate_limits;
mod registry;
mod shell_stop;
mod sparse;
mod unpack;
mod volumes;
mod workdir;

pub use connector::DockerConnector;
pub use options::create_body;

use bollard::Docker;
use bollard::models::{
    ContainerInspectResponse, ContainerSummary, ContainerSummaryStateEnum, EndpointSettings, EventMessage,
};
use bollard::query_parameters::{
    EventsOptions, KillContainerOptions, ListContainersOptions, RemoveContainerOptions, StopContainerOptions,
};
use davit_runtime::{
    ContainerInfo, Credentials, Facts, Fault, FaultKind, Launch, Listed, Network, Run, Runtime, Stream,
};
use davit_shared::model::api::Firewall;
use davit_shared::model::id::Id;
use davit_shared::model::record::Ref;
use davit_shared::model::spec::Image;
use davit_ssh::Link;
use fault::{OrAbsent, within};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use std::collections::HashMap;
use std::future::ready;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout};

const READ_DEADLINE: Duration = Duration::from_secs(10);
const CHANGE_DEADLINE: Duration = Duration::from_secs(60);
const ALIVE_DEADLINE: Duration = Duration::from_secs(1);
/// Starts that come within this long of a check of the firewall share that check.
const FIREWALL_TRUSTED_FOR: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(20);

pub struct DockerNode {
    docker: Docker,
    link: Link,
    /// The address of a local engine, in the form of `DOCKER_HOST`.
    host: Option<String>,
    /// How the firewall stood when it was last put in place over this connection, and when that was.
    firewall: tokio::sync::Mutex<Option<(Firewall, Instant)>>,
    /// The most files that a container may have open, once the node has been asked.
    open_files: tokio::sync::OnceCell<Option<i64>>,
}

impl DockerNode {
    /// The bare API, over the same connection.
    pub fn api(&self) -> &Docker {
        &self.docker
    }

    async fn list_containers(&self, filters: labels::Filters) -> Result<Vec<ContainerSummary>, Fault> {
        let options = ListContainersOptions { all: true, filters: Some(filters), ..Default::default() };
        within(READ_DEADLINE, self.docker.list_containers(Some(options))).await
    }

    /// Succeeds if the container has already ended, or is gone.
    async fn signal(&self, id: &str, signal: String) -> Result<(), Fault> {
        let kill = self.docker.kill_container(id, Some(KillContainerOptions { signal }));
        match within(CHANGE_DEADLINE, kill.or_absent()).await {
            Err(fault) if fault.kind == FaultKind::NotRunning => Ok(()),
            sent => sent.map(drop),
        }
    }

    /// Removes the container together with its anonymous volumes.
    async fn remove_container(&self, id: &str) -> Result<(), Fault> {
        let options = RemoveContainerOptions { force: true, v: true, link: false };
        let remove = async {
            loop {
                match self.docker.remove_container(id, Some(options.clone())).or_absent().await {
                    Err(error) if fault::is_removal_in_progress(&error) => sleep(POLL).await,
                    other => return other.map(drop),
                }
            }
        };
        within(CHANGE_DEADLINE, remove).await
    }
}

#[async_trait::async_trait]
impl Runtime for DockerNode {
    fn is_connected(&self) -> bool {
        !matches!(&self.link, Link::Ssh(session) if session.is_closed())
    }

    async fn facts(&self) -> Result<Facts, Fault> {
        let info = within(READ_DEADLINE, self.docker.info()).await?;
        let amount = |amount: Option<i64>| u32::try_from(amount.unwrap_or(0)).unwrap_or(u32::MAX);
        Ok(Facts {
            disk: timeout(READ_DEADLINE, self.disk(&info)).await.ok().flatten(),
            arch: info.architecture.unwrap_or_default().parse().map_err(|why| Fault::new(FaultKind::Rejected, why))?,
            millicores: amount(info.ncpu.map(|cores| cores * 1000)),
            mib: amount(info.mem_total.map(|bytes| bytes >> 20)),
            engine_version: info.server_version.unwrap_or_default(),
        })
    }

    async fn lacks_address(&self, address: IpAddr) -> Result<bool, Fault> {
        let silent = |why: String| Fault::new(FaultKind::Unreachable, format!("could not list its addresses: {why}"));
        let lacks = timeout(READ_DEADLINE, self.link.lacks_address(address)).await;
        lacks.map_err(|late| silent(late.to_string()))?.map_err(|error| silent(error.to_string()))
    }

    async fn prepare(&self, installation: &Id) -> Result<(), Fault> {
        self.ensure_network(installation, &Network::Sandboxes).await
    }

    async fn guard(&self, installation: &Id, afresh: bool) -> Result<Firewall, Fault> {
        let mut known = self.firewall.lock().await;
        if let Some((firewall, _)) = known.as_ref().filter(|(_, at)| !afresh && at.elapsed() < FIREWALL_TRUSTED_FOR) {
            return Ok(firewall.clone());
        }
        let firewall = self.run_firewall("install", installation).await?;
        *known = Some((firewall.clone(), Instant::now()));
        Ok(firewall)
    }

    async fn vacate(&self, installation: &Id) -> Result<(), Fault> {
        if self.list(installation).await?.is_empty() {
            self.remove_networks(installation, |_| true).await?;
            self.remove_unused_image(&helper::image(installation)).await?;
            self.run_firewall("remove", installation).await?;
        }
        Ok(())
    }

    async fn has_network(&self, installation: &Id, network: &Network) -> Result<bool, Fault> {
        self.network_exists(installation, network).await
    }

    async fn create_network(&self, installation: &Id, network: &Network) -> Result<(), Fault> {
        self.ensure_network(installation, network).await
    }

    async fn networks(&self, installation: &Id) -> Result<Vec<Ref>, Fault> {
        Ok(self.list_networks(installation).await?.into_iter().filter_map(|(_, owner)| owner).collect())
    }

    async fn remove_network(&self, installation: &Id, owner: &Ref) -> Result<(), Fault> {
        self.remove_networks(installation, |found| found == Some(owner)).await
    }

    async fn image_id(&self, image: &Image) -> Result<Option<String>, Fault> {
        Ok(within(READ_DEADLINE, self.docker.inspect_image(&image.with_tag()).or_absent())
            .await?
            .and_then(|found| found.id))
    }

    async fn digest(&self, image: &Image, credentials: Option<Credentials>) -> Result<String, Fault> {
        self.look_up_digest(image, credentials).await
    }

    async fn pull(&self, image: &Image, credentials: Option<Credentials>) -> Result<(), Fault> {
        self.pull_image(image, credentials).await
    }

    async fn remove_image(&self, image: &str) -> Result<bool, Fault> {
        self.remove_unused_image(image).await
    }

    async fn list(&self, installation: &Id) -> Result<Vec<Listed>, Fault> {
        Ok(self.list_containers(labels::filter(installation)).await?.into_iter().filter_map(listed).collect())
    }

    fn deaths(&self) -> BoxStream<'_, Ref> {
        let events = self.docker.events(Some(EventsOptions { filters: Some(labels::deaths()), ..Default::default() }));
        let resource = |event: EventMessage| Some(labels::owner(&event.actor?.attributes?)?.resource);
        events
            .take_while(|event| ready(event.is_ok()))
            .filter_map(move |event| ready(event.ok().and_then(resource)))
            .boxed()
    }

    async fn create(&self, launch: &Launch<'_>) -> Result<String, Fault> {
        self.create_launch(launch).await
    }

    async fn inspect(&self, id_or_name: &str) -> Result<Option<ContainerInfo>, Fault> {
        match within(READ_DEADLINE, self.docker.inspect_container(id_or_name, None).or_absent()).await {
            // The engine locks a container while it copies files, which is no fault of the node's.
            Err(fault)
                if fault.kind == FaultKind::TimedOut && within(ALIVE_DEADLINE, self.docker.info()).await.is_ok() =>
            {
                Err(Fault::new(FaultKind::Engine, "Docker is busy with the container"))
            }
            found => Ok(found?.map(container_info)),
        }
    }

    async fn start(&self, id: &str) -> Result<(), Fault> {
        self.prepare_start(id).await?;
        within(CHANGE_DEADLINE, self.docker.start_container(id, None)).await
    }

    async fn set_paused(&self, id: &str, paused: bool) -> Result<(), Fault> {
        match paused {
            true => within(CHANGE_DEADLINE, self.docker.pause_container(id)).await,
            false => within(CHANGE_DEADLINE, self.docker.unpause_container(id)).await,
        }
    }

    async fn signal_stop(&self, id: &str, patience: Duration) -> Result<bool, Fault> {
        let Some(signal) = self.signal_behind_shell(id).await? else { return Ok(true) };
        self.signal(id, signal).await?;
        // The client reports an exit code other than 0 as an error.
        let ended = timeout(patience, self.docker.wait_container(id, None).next()).await;
        Ok(matches!(ended, Ok(Some(Ok(_) | Err(bollard::errors::Error::DockerContainerWaitError { .. })))))
    }

    async fn stop(&self, id: &str, grace: Duration) -> Result<(), Fault> {
        // With no time left, the engine's own stop would send the app its signal once more.
        if grace.is_zero() {
            self.signal(id, "SIGKILL".into()).await?;
        } else {
            self.signal_behind_shell(id).await?;
        }
        let options = StopContainerOptions { t: Some(grace.as_secs_f64().ceil() as i32), signal: None };
        within(grace + CHANGE_DEADLINE, self.docker.stop_container(id, Some(options)).or_absent()).await.map(drop)
    }

    async fn remove(&self, id: &str) -> Result<(), Fault> {
        self.merge_before_removal(id).await?;
        self.remove_container(id).await
    }

    async fn restarted_since(&self, run_mark: &str) -> Result<bool, Fault> {
        // The engine does not say when it started, but it makes its default network anew each time.
        let bridge = within(READ_DEADLINE, self.docker.inspect_network("bridge", None).or_absent()).await?;
        let time = |text: &str| text.parse::<jiff::Timestamp>().ok();
        let engine_started = bridge.and_then(|bridge| time(&bridge.created?));
        Ok(engine_started.zip(time(run_mark)).is_some_and(|(engine, container)| engine > container))
    }

    async fn dial(&self, published: SocketAddr) -> std::io::Result<Box<dyn Stream>> {
        self.link.dial(published).await
    }

    async fn dial_inside(&self, inside: SocketAddr) -> std::io::Result<Box<dyn Stream>> {
        self.link.dial_inside(inside).await
    }

    async fn knock(&self, published: SocketAddr, inside: Option<SocketAddr>) -> std::io::Result<()> {
        self.link.knock(published, inside).await
    }
}

/// When the container was last started, if it ever was.
fn run_mark(container: &ContainerInspectResponse) -> Option<String> {
    container.state.as_ref()?.started_at.clone().filter(|started| !started.starts_with("0001-"))
}

fn container_info(container: ContainerInspectResponse) -> ContainerInfo {
    let run_mark = run_mark(&container);
    let state = container.state.unwrap_or_default();
    let run = match (state.running, &run_mark) {
        (Some(true), _) => Run::Running {
            address: address(container.network_settings.and_then(|settings| settings.networks)),
            paused: state.paused == Some(true),
        },
        (_, None) => Run::NotStarted,
        (_, Some(_)) => Run::Exited { code: state.exit_code.unwrap_or(-1), oom_killed: state.oom_killed == Some(true) },
    };
    let owner = container.config.and_then(|config| labels::owner(&config.labels?));
    ContainerInfo { id: container.id.unwrap_or_default(), owner, run_mark, run }
}

fn listed(container: ContainerSummary) -> Option<Listed> {
    Some(Listed {
        id: container.id?,
        owner: labels::owner(&container.labels?)?,
        paused: container.state == Some(ContainerSummaryStateEnum::PAUSED),
        running: matches!(
            container.state,
            Some(ContainerSummaryStateEnum::RUNNING | ContainerSummaryStateEnum::PAUSED)
        ),
        address: address(container.network_settings.and_then(|settings| settings.networks)),
    })
}

fn address(networks: Option<HashMap<String, EndpointSettings>>) -> Option<IpAddr> {
    networks?.into_values().find_map(|network| network.ip_address?.parse().ok())
}
