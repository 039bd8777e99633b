//! The Nomad driver: [`Runtime`] for a whole cluster, over Nomad's HTTP API. `docs/nomad.md` describes it for users.
//!
//! A group is a batch job, and each of its containers a task group. A `container` itself is a Nomad Variable, which
//! outlasts its runs. Each run is a new allocation, and has three steps:
//!
//! 1. `prepare` submits the task group. Nomad places it and pulls its image, and its first process is the loader.
//! 2. The loader is sent the guest, which sets the container up and waits. Files are written through it.
//! 3. `start` has the guest launch the container's own command.
//!
//! So an allocation that Nomad makes unasked never runs a user's command, and Davit stays the one that restarts.
//!
//! - `api` makes the calls, `model` has their answers, and `variables` and `jobs` change what Nomad stores.
//! - `task_group` and `run` are pure: what is submitted, and what an allocation says of a run.
//! - `stop`, `guest`, `logs`, `events`, `clients`, `networks`, `registries` and `volumes` are what they say.
//! - `examine` has the checks of `davit doctor`.

mod api;
mod clients;
mod connector;
mod container;
mod events;
mod examine;
mod guest;
mod jobs;
mod logs;
mod model;
mod networks;
mod prepare;
mod registries;
mod run;
mod stop;
mod task_group;
mod variables;
mod volumes;

pub use connector::{NomadConnector, Secrets};
pub use examine::Problem;

use api::Api;
use davit_runtime::{
    ContainerInfo, ContainerPort, Credentials, Facts, Fault, Listed, Printed, Runtime, Stream, TaskConfig,
};
use davit_shared::model::api::Stats;
use davit_shared::model::id::Id;
use davit_shared::model::record::Ref;
use davit_shared::model::spec::{Image, Nomad};
use davit_shared::model::vocabulary::Capability;
use davit_shared::store::LogQuery;
use futures_util::stream::BoxStream;
use std::io;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::timeout;

/// Docker's proxy closes a connection this soon if the container is not listening.
const PROXY_REFUSAL: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Cluster {
    api: Api,
    spec: Arc<Nomad>,
    known: Arc<container::Known>,
    /// The clients' mean MHz for a core, once they have been listed.
    core_mhz: Arc<tokio::sync::OnceCell<u64>>,
}

#[async_trait::async_trait]
impl Runtime for Cluster {
    fn is_connected(&self) -> bool {
        !self.api.was_denied()
    }

    async fn facts(&self) -> Result<Facts, Fault> {
        self.sum_clients().await
    }

    async fn digest(&self, image: &Image, credentials: Option<Credentials>) -> Result<String, Fault> {
        registries::digest(&self.spec, image, credentials.as_ref()).await
    }

    async fn create(&self, task: &TaskConfig) -> Result<String, Fault> {
        let container = self.store_new(task).await?;
        if container.newest_run().is_none() {
            self.prepare(container, None).await?;
        }
        Ok(task.name.clone())
    }

    fn is_ephemeral(&self) -> bool {
        true
    }

    async fn renew(&self, id: &str, last_run: Option<&str>, login: Option<Credentials>) -> Result<(), Fault> {
        let container = self.require(id).await?;
        self.store_login(&container, login.as_ref()).await?;
        self.prepare(container, last_run).await
    }

    async fn start(&self, id: &str) -> Result<(), Fault> {
        self.launch(self.require(id).await?).await
    }

    async fn inspect(&self, name: &str) -> Result<Option<ContainerInfo>, Fault> {
        let Some(container) = self.find(name).await? else { return Ok(None) };
        Ok(Some(run::describe(&container, &self.allocations(&container.job).await?.value)))
    }

    async fn list(&self, installation: &Id) -> Result<Vec<Listed>, Fault> {
        let (containers, allocations) =
            (self.find_all(installation).await?, self.all_allocations(installation, None).await?);
        Ok(containers.iter().map(|container| run::listed(container, &allocations)).collect())
    }

    fn exits(&self) -> BoxStream<'_, Ref> {
        self.changes()
    }

    async fn resize(&self, _: &str, _: davit_runtime::Limits) -> Result<(), Fault> {
        Err(Fault::unsupported(&Capability::Filesystem))
    }

    async fn signal_stop(&self, id: &str, signal: Option<&str>, patience: Duration) -> Result<bool, Fault> {
        let Some(container) = self.find(id).await? else { return Ok(true) };
        self.ask_to_end(&container, signal, patience).await
    }

    async fn stop(&self, id: &str, signal: Option<&str>, grace: Duration) -> Result<(), Fault> {
        let Some(container) = self.find(id).await? else { return Ok(()) };
        if !grace.is_zero() {
            self.ask_to_end(&container, signal, grace).await?;
        }
        self.kill(&container, stop::Tasks::Main).await
    }

    async fn remove(&self, id: &str) -> Result<(), Fault> {
        let Some(container) = self.find(id).await? else { return Ok(()) };
        self.destroy(&container).await
    }

    fn logs(&self, id: &str, query: &LogQuery) -> Printed {
        logs::read(self.clone(), id.to_owned(), *query)
    }

    async fn stats(&self, id: &str) -> Result<Stats, Fault> {
        self.sample_stats(id).await
    }

    async fn dial(&self, port: ContainerPort) -> io::Result<Box<dyn Stream>> {
        let stream = TcpStream::connect(port.published.ok_or(io::ErrorKind::AddrNotAvailable)?).await?;
        stream.set_nodelay(true)?;
        Ok(Box::new(stream))
    }

    async fn probe_port(&self, port: ContainerPort) -> io::Result<()> {
        match timeout(PROXY_REFUSAL, self.dial(port).await?.read(&mut [0])).await {
            Ok(Ok(0) | Err(_)) => Err(io::ErrorKind::ConnectionRefused.into()),
            Ok(Ok(_)) | Err(_) => Ok(()),
        }
    }

    async fn sweep(&self, installation: &Id) -> Result<(), Fault> {
        self.purge_empty_jobs(installation).await
    }

    async fn tear_down(&self, installation: &Id) -> Result<(), Fault> {
        self.purge_empty_jobs(installation).await
    }

    fn exec(&self) -> Result<&dyn davit_runtime::Exec, Fault> {
        Ok(self)
    }

    fn files(&self) -> Result<&dyn davit_runtime::Files, Fault> {
        Ok(self)
    }

    fn networks(&self) -> Result<&dyn davit_runtime::Networks, Fault> {
        Ok(self)
    }

    fn volumes(&self) -> Result<&dyn davit_runtime::Volumes, Fault> {
        Ok(self)
    }
}
