//! The Docker driver: [`Runtime`] and all its optional parts for a Docker engine, which [`DockerConnector`] reaches.

mod anonymous;
mod archiver;
mod archiver_pipe;
mod connect;
mod connector;
mod create;
mod disk;
mod egress;
mod exec;
mod fault;
mod files;
mod firewall;
mod guest;
mod gvisor;
mod hard_limits;
mod helper;
mod image_volumes;
mod images;
mod infra;
mod inputs;
mod inspect;
mod labels;
mod logs;
mod monitor;
mod neighbours;
mod networks;
mod open_files;
mod options;
mod own_images;
mod pause;
mod places;
mod policies;
mod proxy;
mod registries;
mod saved_rules;
mod seccomp;
mod shell_stop;
mod snapshots;
mod spares;
mod sparse;
mod stats;
mod unpack;
mod volumes;
mod workdir;

pub use connector::DockerConnector;
pub use options::create_body;

use bollard::Docker;
use bollard::models::{ContainerSummary, EventMessage};
use bollard::query_parameters::{
    EventsOptions, KillContainerOptions, ListContainersOptions, RemoveContainerOptions, StopContainerOptions,
};
use davit_runtime::{
    ContainerInfo, ContainerPort, Credentials, Facts, Fault, FaultKind, Listed, Printed, Runtime, Stream, TaskConfig,
};
use davit_shared::model::api::Stats;
use davit_shared::model::id::Id;
use davit_shared::model::record::Ref;
use davit_shared::model::spec::{Arch, Capabilities, Image};
use davit_shared::model::vocabulary::Capability;
use davit_shared::store::LogQuery;
use davit_ssh::Link;
use fault::{OrAbsent, within};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use std::future::ready;
use std::io;
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout};

const READ_DEADLINE: Duration = Duration::from_secs(10);
const CHANGE_DEADLINE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(20);

pub struct DockerNode {
    docker: Docker,
    link: Link,
    /// The address of a local engine, in the form of `DOCKER_HOST`.
    host: Option<String>,
    /// The last check of the firewall over this connection. Whoever changes the firewall holds the lock.
    firewall: tokio::sync::Mutex<Option<firewall::Check>>,
    /// The resolvers of that check, apart from it so that a create need not wait for the next check to end.
    resolvers: std::sync::Mutex<Option<Vec<String>>>,
    /// The proxy and its policies, as this connection last knew them.
    proxy: std::sync::Mutex<Option<(proxy::Proxy, davit_egress::control::Versions)>>,
    /// Whether the proxy's build has been compared with this sidecar's.
    has_checked_proxy: std::sync::atomic::AtomicBool,
    /// Whoever starts the monitor holds the lock.
    monitor_start: tokio::sync::Mutex<()>,
    /// Whether the monitor's build has been compared with this sidecar's.
    has_checked_monitor: std::sync::atomic::AtomicBool,
    docker_root: tokio::sync::OnceCell<String>,
    has_quotas: tokio::sync::OnceCell<bool>,
    /// The addresses that the node last found for some names, and when.
    resolved: std::sync::Mutex<networks::Resolved>,
    /// The most files that a container may have open, once the node has been asked.
    open_files: tokio::sync::OnceCell<Option<i64>>,
    arch: tokio::sync::OnceCell<Arch>,
    /// Set once the engine is known to keep containers' files in overlays.
    has_overlays: tokio::sync::OnceCell<()>,
    /// The archiver that this connection last used, and since when it has been idle.
    idle_archiver: std::sync::Mutex<Option<(archiver_pipe::Pipe, Instant)>>,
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

    /// Starts a container that has a network of its own.
    async fn start_with_network(&self, id: &str) -> Result<(), Fault> {
        within(CHANGE_DEADLINE, self.docker.start_container(id, None)).await?;
        self.announce(id).await
    }

    /// Stops a container with no grace, and waits until it has ended. Succeeds if it is gone.
    async fn stop_at_once(&self, id: &str) -> Result<(), Fault> {
        let options = StopContainerOptions { t: Some(0), signal: None };
        within(CHANGE_DEADLINE, self.docker.stop_container(id, Some(options)).or_absent()).await.map(drop)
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
            disk: timeout(READ_DEADLINE, self.fullest_disk(&info)).await.ok().flatten(),
            capabilities: Capabilities::of([
                (Capability::CpuMax, info.cpu_cfs_quota == Some(true)),
                (Capability::Disk, places::check_driver(info.driver.as_deref().unwrap_or_default()).is_ok()),
                (Capability::DiskQuota, self.has_quotas().await?),
                (Capability::Gvisor, gvisor::runtime(&info).is_some()),
            ]),
            allows_spares: spares::are_possible(&info),
            arch: info.architecture.unwrap_or_default().parse().map_err(|why| Fault::new(FaultKind::Rejected, why))?,
            millicores: amount(info.ncpu.map(|cores| cores * 1000)),
            mib: amount(info.mem_total.map(|bytes| bytes >> 20)),
            engine_version: info.server_version.unwrap_or_default(),
        })
    }

    async fn list(&self, installation: &Id) -> Result<Vec<Listed>, Fault> {
        self.list_tasks(installation).await
    }

    fn exits(&self) -> BoxStream<'_, Ref> {
        let events = self.docker.events(Some(EventsOptions { filters: Some(labels::exits()), ..Default::default() }));
        let resource = |event: EventMessage| Some(labels::owner(&event.actor?.attributes?)?.resource);
        events
            .take_while(|event| ready(event.is_ok()))
            .filter_map(move |event| ready(event.ok().and_then(resource)))
            .boxed()
    }

    async fn digest(&self, image: &Image, credentials: Option<Credentials>) -> Result<String, Fault> {
        let ask = self.ask_for_digest(image, credentials.clone());
        davit_registry::digest_within_limits(image, credentials.as_ref(), ask).await
    }

    async fn create(&self, task: &TaskConfig) -> Result<String, Fault> {
        self.create_task(task).await
    }

    async fn inspect(&self, id_or_name: &str) -> Result<Option<ContainerInfo>, Fault> {
        self.inspect_container(id_or_name).await
    }

    async fn start(&self, id: &str) -> Result<(), Fault> {
        let container = within(CHANGE_DEADLINE, self.docker.inspect_container(id, None)).await?;
        self.prepare_start(id, &container).await?;
        match infra::joined_by(&container) {
            Some(_) => self.start_joined(&container).await,
            None => self.start_with_network(id).await,
        }
    }

    async fn resize(&self, id: &str, limits: davit_runtime::Limits) -> Result<(), Fault> {
        within(CHANGE_DEADLINE, self.docker.update_container(id, options::limits(limits))).await.map(drop)
    }

    async fn signal_stop(&self, id: &str, signal: Option<&str>, patience: Duration) -> Result<bool, Fault> {
        let Some(signal) = self.signal_behind_shell(id, signal).await? else { return Ok(true) };
        self.signal(id, signal).await?;
        // The client reports an exit code other than 0 as an error.
        let ended = timeout(patience, self.docker.wait_container(id, None).next()).await;
        Ok(matches!(ended, Ok(Some(Ok(_) | Err(bollard::errors::Error::DockerContainerWaitError { .. })))))
    }

    /// The engine's own stop sends the signal that the container was made with, so it is used only to wait for a kill.
    async fn stop(&self, id: &str, signal: Option<&str>, grace: Duration) -> Result<(), Fault> {
        if !grace.is_zero() && self.signal_stop(id, signal, grace).await? {
            return Ok(());
        }
        self.signal(id, "SIGKILL".into()).await?;
        self.stop_at_once(id).await
    }

    async fn remove(&self, id: &str) -> Result<(), Fault> {
        self.merge_before_removal(id).await?;
        self.remove_container(id).await
    }

    fn logs(&self, id: &str, query: &LogQuery) -> Printed {
        self.read_logs(id, query)
    }

    async fn stats(&self, id: &str) -> Result<Stats, Fault> {
        self.sample_stats(id).await
    }

    async fn dial(&self, port: ContainerPort) -> io::Result<Box<dyn Stream>> {
        match (port.published, port.inside) {
            (Some(published), _) => self.link.dial(published).await,
            (None, Some(inside)) => self.link.dial_inside(inside).await,
            (None, None) => Err(io::ErrorKind::AddrNotAvailable.into()),
        }
    }

    async fn probe_port(&self, port: ContainerPort) -> io::Result<()> {
        match port.published {
            Some(published) => self.link.probe_port(published, port.inside).await,
            None => self.dial(port).await.map(drop),
        }
    }

    async fn sweep(&self, installation: &Id) -> Result<(), Fault> {
        self.remove_archivers(installation, false).await
    }

    async fn tear_down(&self, installation: &Id) -> Result<(), Fault> {
        if self.list(installation).await?.is_empty() {
            self.remove_all_infra(installation).await?;
            self.remove_networks(installation, |_| true).await?;
            self.images()?.remove(&helper::image(installation)).await?;
            self.remove_archivers(installation, true).await?;
            self.remove_inputs(installation).await?;
            self.remove_monitor(installation).await?;
            self.remove_proxy(installation).await?;
            self.run_firewall("remove", installation, "").await?;
        }
        Ok(())
    }

    fn egress(&self) -> Result<&dyn davit_runtime::Egress, Fault> {
        matches!(self.link, Link::Ssh(_)).then_some(self as _).ok_or_else(|| Fault::unsupported(&Capability::Egress))
    }

    fn exec(&self) -> Result<&dyn davit_runtime::Exec, Fault> {
        Ok(self)
    }

    fn files(&self) -> Result<&dyn davit_runtime::Files, Fault> {
        Ok(self)
    }

    fn images(&self) -> Result<&dyn davit_runtime::Images, Fault> {
        Ok(self)
    }

    fn inputs(&self) -> Result<&dyn davit_runtime::Inputs, Fault> {
        Ok(self)
    }

    fn monitor(&self) -> Result<&dyn davit_runtime::Monitor, Fault> {
        Ok(self)
    }

    fn networks(&self) -> Result<&dyn davit_runtime::Networks, Fault> {
        Ok(self)
    }

    fn pause(&self) -> Result<&dyn davit_runtime::Pause, Fault> {
        Ok(self)
    }

    fn snapshots(&self) -> Result<&dyn davit_runtime::Snapshots, Fault> {
        Ok(self)
    }

    /// `davit dev` makes none, since they would stay on its user's machine.
    fn spares(&self) -> Result<&dyn davit_runtime::Spares, Fault> {
        let unsupported = || Fault::new(FaultKind::Unsupported, "a local node makes no networks ahead");
        matches!(self.link, Link::Ssh(_)).then_some(self as _).ok_or_else(unsupported)
    }

    fn volumes(&self) -> Result<&dyn davit_runtime::Volumes, Fault> {
        Ok(self)
    }
}
