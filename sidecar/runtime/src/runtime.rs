//! The methods that every driver has. Each call has its own deadline, unless it says that the caller sets one.

use crate::{
    Credentials, Egress, Exec, Fault, FaultKind, Files, Images, Inputs, Limits, Monitor, Networks, Owner, Snapshots,
    Spares, TaskConfig, Volumes,
};
use davit_shared::model::api::{Disk, Stats};
use davit_shared::model::id::Id;
use davit_shared::model::record::{Published, Ref};
use davit_shared::model::spec::{Arch, Capabilities, Image};
use davit_shared::model::time::Moment;
use davit_shared::model::vocabulary::{Capability, ExitCause};
use davit_shared::store::{Frame, LogQuery};
use futures_util::stream::BoxStream;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};

#[derive(Clone, Debug)]
pub struct Facts {
    pub arch: Arch,
    pub millicores: u32,
    pub mib: u32,
    /// The version of Docker, or of Nomad.
    pub engine_version: String,
    pub disk: Option<Disk>,
    /// The capabilities that depend on the engine and its settings, and not on the driver's parts.
    pub capabilities: Capabilities,
    /// Whether the engine's settings let a container join a spare network.
    pub allows_spares: bool,
}

/// One of an installation's containers.
#[derive(Clone, Debug)]
pub struct Listed {
    pub id: String,
    pub owner: Owner,
    /// Whether the container is running. A paused container counts as running.
    pub running: bool,
    pub paused: bool,
    /// The container's address on its network.
    pub address: Option<IpAddr>,
    /// By the node's clock. `None` if the node cannot say.
    pub created_at: Option<jiff::Timestamp>,
    /// The volumes that the container mounts.
    pub volumes: Vec<Id>,
}

impl Listed {
    /// Whether the container was made by this time, or may have been.
    pub fn predates(&self, time: Moment) -> bool {
        self.created_at.is_none_or(|at| at.as_millisecond() <= time.0)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ContainerInfo {
    pub id: String,
    /// `None` if Davit did not make the container.
    pub owner: Option<Owner>,
    /// The node's id for the container's image, on a node with the capability `images`.
    pub image_id: Option<String>,
    /// A mark that differs from one start of the container to the next. `None` until the first start.
    pub run_mark: Option<String>,
    pub run: Run,
    /// Where the container is published, on a node of several machines, which chooses the ports itself.
    pub published: Option<Published>,
}

impl ContainerInfo {
    pub fn has_run(&self) -> bool {
        self.run_mark.is_some()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Run {
    NotStarted,
    /// A container that has lost its network has no address.
    Running {
        address: Option<IpAddr>,
        paused: bool,
    },
    Exited {
        code: i64,
        cause: ExitCause,
    },
}

/// The ways to one of a container's ports.
#[derive(Clone, Copy, Debug)]
pub struct ContainerPort {
    /// The port's address on the node, if the port is published.
    pub published: Option<SocketAddr>,
    /// The port's address on the container's network, if that is known.
    pub inside: Option<SocketAddr>,
}

/// Pieces of stdout and stderr.
pub type Printed = BoxStream<'static, Result<Frame, Fault>>;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

#[async_trait::async_trait]
pub trait Runtime: Send + Sync {
    /// False once this connection is of no more use.
    fn is_connected(&self) -> bool;

    async fn facts(&self) -> Result<Facts, Fault>;

    /// The digest that the registry has under this reference now.
    async fn digest(&self, image: &Image, credentials: Option<Credentials>) -> Result<String, Fault>;

    /// Makes a container without starting it, and answers with its id. A driver with no [`Images`] fetches the image
    /// itself. A repeated call makes no duplicate: it gives the same id, or fails with `NameTaken`.
    async fn create(&self, task: &TaskConfig) -> Result<String, Fault>;

    /// Whether each start of a container begins from the bare image, and its CPU and memory are fixed. Such a node lacks
    /// the capability `filesystem`.
    fn is_ephemeral(&self) -> bool {
        false
    }

    /// Makes an ephemeral container ready for its files and its next start, which may pull its image again. `last_run`
    /// is the mark of the run that the caller has seen end.
    async fn renew(&self, _id: &str, _last_run: Option<&str>, _login: Option<Credentials>) -> Result<(), Fault> {
        Ok(())
    }

    async fn start(&self, id: &str) -> Result<(), Fault>;

    /// `None` if there is no such container.
    async fn inspect(&self, id_or_name: &str) -> Result<Option<ContainerInfo>, Fault>;

    /// Lists the installation's containers, whether or not they are running.
    async fn list(&self, installation: &Id) -> Result<Vec<Listed>, Fault>;

    /// The resource of each container of Davit's that exits from now on. The stream ends when the engine is lost.
    fn exits(&self) -> BoxStream<'_, Ref>;

    /// Changes a container's CPU and memory, whether or not it is running.
    async fn resize(&self, id: &str, limits: Limits) -> Result<(), Fault>;

    /// Sends the container a signal, or else its image's stop signal, and says whether it has ended within `patience`.
    async fn signal_stop(&self, id: &str, signal: Option<&str>, patience: Duration) -> Result<bool, Fault>;

    /// Signals the container, and kills it after `grace`. Succeeds if it is already stopped, or gone.
    async fn stop(&self, id: &str, signal: Option<&str>, grace: Duration) -> Result<(), Fault>;

    /// Succeeds only once the container is gone.
    async fn remove(&self, id: &str) -> Result<(), Fault>;

    /// The last frame has the tag `Gap` if the node may have lost some of what was asked for.
    fn logs(&self, id: &str, query: &LogQuery) -> Printed;

    async fn stats(&self, id: &str) -> Result<Stats, Fault>;

    /// Connects to a container's port. The caller sets the deadline.
    async fn dial(&self, port: ContainerPort) -> io::Result<Box<dyn Stream>>;

    /// Succeeds if the container itself accepts connections on the port. A driver overrides this if a proxy may accept
    /// in the container's place. The caller sets the deadline.
    async fn probe_port(&self, port: ContainerPort) -> io::Result<()> {
        self.dial(port).await.map(drop)
    }

    /// Removes what a sidecar that died has left half made, beside containers.
    async fn sweep(&self, _installation: &Id) -> Result<(), Fault> {
        Ok(())
    }

    /// Removes what the installation's containers shared on the node, unless a container is left.
    async fn tear_down(&self, _installation: &Id) -> Result<(), Fault> {
        Ok(())
    }

    fn egress(&self) -> Result<&dyn Egress, Fault> {
        Err(Fault::unsupported(&Capability::Egress))
    }

    fn exec(&self) -> Result<&dyn Exec, Fault> {
        Err(Fault::unsupported(&Capability::Exec))
    }

    fn files(&self) -> Result<&dyn Files, Fault> {
        Err(Fault::unsupported(&Capability::Files))
    }

    fn images(&self) -> Result<&dyn Images, Fault> {
        Err(Fault::unsupported(&Capability::Images))
    }

    fn inputs(&self) -> Result<&dyn Inputs, Fault> {
        Err(Fault::unsupported(&Capability::Inputs))
    }

    fn monitor(&self) -> Result<&dyn Monitor, Fault> {
        Err(Fault::unsupported(&Capability::Disk))
    }

    fn networks(&self) -> Result<&dyn Networks, Fault> {
        Err(Fault::unsupported(&Capability::Networks))
    }

    fn pause(&self) -> Result<&dyn Pause, Fault> {
        Err(Fault::unsupported(&Capability::Pause))
    }

    fn snapshots(&self) -> Result<&dyn Snapshots, Fault> {
        Err(Fault::unsupported(&Capability::Snapshots))
    }

    fn spares(&self) -> Result<&dyn Spares, Fault> {
        Err(Fault::new(FaultKind::Unsupported, "it cannot make networks ahead"))
    }

    fn volumes(&self) -> Result<&dyn Volumes, Fault> {
        Err(Fault::unsupported(&Capability::Volumes))
    }
}

/// Freezing a container's processes, which keep their memory.
#[async_trait::async_trait]
pub trait Pause: Send + Sync {
    /// Succeeds if the container is already as asked, and fails with `NotRunning` if it is stopped or gone.
    async fn set_paused(&self, id: &str, paused: bool) -> Result<(), Fault>;
}

/// The capabilities that a node reports. They are read from the driver's parts, so that the two cannot disagree.
pub fn capabilities(runtime: &dyn Runtime, has_guest: bool, needs_firewall: bool) -> Capabilities {
    Capabilities::of([
        (Capability::Egress, runtime.egress().is_ok() && has_guest && needs_firewall),
        (Capability::Exec, runtime.exec().is_ok() && has_guest),
        (Capability::Files, runtime.files().is_ok()),
        (Capability::Filesystem, !runtime.is_ephemeral()),
        (Capability::Images, runtime.images().is_ok()),
        (Capability::Inputs, runtime.inputs().is_ok() && has_guest),
        (Capability::Networks, runtime.networks().is_ok()),
        (Capability::Pause, runtime.pause().is_ok()),
        (Capability::Snapshots, runtime.snapshots().is_ok()),
        (Capability::Volumes, runtime.volumes().is_ok()),
    ])
}
