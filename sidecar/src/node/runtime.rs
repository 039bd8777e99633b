//! All that Davit asks of a node. Each call has its own deadline.

use davit_shared::api::{Disk, Failure};
use davit_shared::id::Id;
use davit_shared::spec::{Arch, Image};
use davit_shared::store::{Allocation, Ref};
use davit_shared::vocabulary::Phase;
use futures_util::stream::BoxStream;
use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub kind: FaultKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// No answer. What was asked may or may not have happened.
    Unreachable,
    /// The node was reached, but its engine took too long. The same doubt holds.
    TimedOut,
    HostKeyChanged,
    LoginRefused,
    /// This sidecar lacks what it needs to reach the node.
    NotConfigured,
    /// The registry has no such image, or will not give it to us.
    ImageRefused,
    PullFailed,
    /// The image is not on the node.
    ImageMissing,
    NameTaken,
    PortTaken,
    NetworkMissing,
    /// The engine will never accept this container.
    Rejected,
    /// The engine failed, and may not the next time.
    Engine,
}

impl Fault {
    pub fn new(kind: FaultKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub fn is_permanent(&self) -> bool {
        matches!(self.kind, FaultKind::HostKeyChanged | FaultKind::ImageRefused | FaultKind::Rejected)
    }

    /// Whether it is the node that needs looking at, and not the container.
    pub fn blames_node(&self) -> bool {
        use FaultKind::{HostKeyChanged, LoginRefused, NetworkMissing, TimedOut, Unreachable};
        matches!(self.kind, Unreachable | TimedOut | HostKeyChanged | LoginRefused | NetworkMissing)
    }

    pub fn failure(&self, phase: Phase, node: &str) -> Failure {
        let code = match self.kind {
            FaultKind::Unreachable | FaultKind::TimedOut => "node_unreachable",
            FaultKind::HostKeyChanged => "host_key_changed",
            FaultKind::LoginRefused => "ssh_login_refused",
            FaultKind::NotConfigured => "sidecar_not_configured",
            FaultKind::ImageRefused => "image_not_found",
            FaultKind::PullFailed | FaultKind::ImageMissing => "pull_failed",
            FaultKind::PortTaken => "port_taken",
            FaultKind::Rejected => "container_rejected",
            FaultKind::NameTaken | FaultKind::NetworkMissing | FaultKind::Engine => "docker_error",
        };
        Failure::new(phase, code, format!("node {node}: {}", self.message))
    }
}

#[derive(Clone, Debug)]
pub struct Facts {
    pub arch: Arch,
    pub millicores: u32,
    pub mib: u32,
    pub engine_version: String,
    pub disk: Option<Disk>,
}

pub struct Credentials {
    pub user: String,
    pub password: String,
}

/// One of an installation's containers.
#[derive(Clone, Debug)]
pub struct Listed {
    pub id: String,
    pub owner: Owner,
    pub running: bool,
    /// On its bridge.
    pub address: Option<IpAddr>,
}

/// What a container's labels say of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    pub installation: Id,
    pub resource: Ref,
    pub allocation: Id,
}

/// A container to create. It is named by its allocation's id.
pub struct Launch<'a> {
    pub owner: &'a Owner,
    pub allocation: &'a Allocation,
    pub hostname: &'a str,
    /// Values, by the secret's name.
    pub secrets: &'a BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ContainerInfo {
    pub id: String,
    /// `None` if Davit did not make it.
    pub owner: Option<Owner>,
    /// Differs from one start to the next. `None` until the first.
    pub run_mark: Option<String>,
    pub run: Run,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Run {
    NotStarted,
    Running { address: Option<IpAddr> },
    Exited { code: i64, oom_killed: bool },
}

pub struct ExecOutput {
    pub exit_code: i64,
    /// The start of it.
    pub output: String,
}

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

#[async_trait::async_trait]
pub trait Runtime: Send + Sync {
    /// False once this connection is of no more use.
    fn is_connected(&self) -> bool;

    async fn facts(&self) -> Result<Facts, Fault>;

    /// Makes what an installation's containers share. Called only under the node's lease.
    async fn prepare(&self, installation: &Id) -> Result<(), Fault>;

    /// Undoes `prepare`, unless a container still needs it.
    async fn vacate(&self, installation: &Id) -> Result<(), Fault>;

    async fn has_image(&self, image: &Image) -> Result<bool, Fault>;

    /// Dropping the future cancels the pull.
    async fn pull(&self, image: &Image, credentials: Option<Credentials>) -> Result<(), Fault>;

    /// False if a container uses it.
    async fn remove_image(&self, image: &str) -> Result<bool, Fault>;

    /// Running or not.
    async fn list(&self, installation: &Id) -> Result<Vec<Listed>, Fault>;

    /// The resource of each container of Davit's that dies from now on. It ends when the engine is lost.
    fn deaths(&self) -> BoxStream<'_, Ref>;

    /// Answers with the container's id.
    async fn create(&self, launch: &Launch<'_>) -> Result<String, Fault>;

    /// `None` if there is no such container.
    async fn inspect(&self, id_or_name: &str) -> Result<Option<ContainerInfo>, Fault>;

    async fn start(&self, id: &str) -> Result<(), Fault>;

    /// Succeeds if it is already stopped, or gone.
    async fn stop(&self, id: &str, grace: Duration) -> Result<(), Fault>;

    /// Succeeds only once the container is gone.
    async fn remove(&self, id: &str) -> Result<(), Fault>;

    /// Whether the engine itself has started since that run did, and so is what ended it.
    async fn restarted_since(&self, run_mark: &str) -> Result<bool, Fault>;

    /// The end of the container's output, both streams together.
    async fn last_lines(&self, id: &str) -> Result<String, Fault>;

    /// The caller sets the deadline.
    async fn exec(&self, id: &str, command: &[String]) -> Result<ExecOutput, Fault>;

    /// Connects to a published port. The caller sets the deadline.
    async fn dial(&self, published: SocketAddr) -> std::io::Result<Box<dyn Stream>>;

    /// Whether the container itself accepts connections on a port. The caller sets the deadline.
    async fn knock(&self, published: SocketAddr, inside: Option<SocketAddr>) -> std::io::Result<()>;
}
