//! All that Davit asks of a node. Each call has its own deadline.

use crate::{ExecAndFiles, Fault, Storage};
use davit_shared::model::api::{Disk, Firewall};
use davit_shared::model::id::Id;
use davit_shared::model::record::{Allocation, Project, Ref};
use davit_shared::model::spec::{Arch, Image};
use futures_util::stream::BoxStream;
use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};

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
    /// Whether the container is running. A paused container counts as running.
    pub running: bool,
    pub paused: bool,
    /// The container's address on its bridge.
    pub address: Option<IpAddr>,
}

/// What a container's labels say of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    pub installation: Id,
    pub resource: Ref,
    pub allocation: Id,
}

impl Owner {
    /// The name of the container that runs the allocation's `before_start` hook.
    pub fn hook_name(&self) -> String {
        format!("{}-before-start", self.allocation)
    }

    /// The name of the container that is made, and never started, to prepare the allocation's own container.
    pub fn scratch_name(&self) -> String {
        format!("{}-scratch", self.allocation)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Network {
    Sandboxes,
    /// The network for the replicas that are one container each.
    Services,
    /// The network on which a group's containers reach each other, by their tasks' names.
    Group {
        id: Id,
        subnet: u16,
        owner: Ref,
    },
}

impl Network {
    pub fn of(allocation: &Allocation, owner: &Ref) -> Self {
        match (allocation.subnet, &allocation.task) {
            (Some(subnet), _) => Self::Group { id: allocation.group.clone(), subnet, owner: owner.clone() },
            (None, Some(_)) => Self::Services,
            (None, None) => Self::Sandboxes,
        }
    }
}

/// A container to create. It is named by its allocation's id.
pub struct Launch<'a> {
    /// Whether the container runs the allocation's `before_start` hook, in which case it has no ports.
    pub is_hook: bool,
    pub project: &'a Project,
    pub owner: &'a Owner,
    pub allocation: &'a Allocation,
    pub hostname: &'a str,
    /// Each secret's value, by the secret's name.
    pub secrets: &'a BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ContainerInfo {
    pub id: String,
    /// `None` if Davit did not make the container.
    pub owner: Option<Owner>,
    /// A mark that differs from one start of the container to the next. `None` until the first start.
    pub run_mark: Option<String>,
    pub run: Run,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Run {
    NotStarted,
    Running { address: Option<IpAddr>, paused: bool },
    Exited { code: i64, oom_killed: bool },
}

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

#[async_trait::async_trait]
pub trait Runtime: ExecAndFiles + Storage {
    /// False once this connection is of no more use.
    fn is_connected(&self) -> bool;

    async fn facts(&self) -> Result<Facts, Fault>;

    /// Whether the node is known to have no interface with this address.
    async fn lacks_address(&self, address: IpAddr) -> Result<bool, Fault>;

    /// Makes what an installation's containers share. Called only under the node's lease.
    async fn prepare(&self, installation: &Id) -> Result<(), Fault>;

    /// Puts the firewall in place: always with `afresh`, and otherwise unless that was done a moment ago on this
    /// connection. A node that has restarted is on a new connection.
    async fn guard(&self, installation: &Id, afresh: bool) -> Result<Firewall, Fault>;

    /// Undoes `prepare` and `guard`, unless a container still needs them.
    async fn vacate(&self, installation: &Id) -> Result<(), Fault>;

    async fn has_network(&self, installation: &Id, network: &Network) -> Result<bool, Fault>;

    /// Creates the network unless it is already there.
    async fn create_network(&self, installation: &Id, network: &Network) -> Result<(), Fault>;

    /// The resources whose groups have a network of their own.
    async fn networks(&self, installation: &Id) -> Result<Vec<Ref>, Fault>;

    /// Removes the network of this resource's group, if the group has one.
    async fn remove_network(&self, installation: &Id, owner: &Ref) -> Result<(), Fault>;

    /// `None` if the node lacks the image.
    async fn image_id(&self, image: &Image) -> Result<Option<String>, Fault>;

    /// The digest that the registry has under this reference now.
    async fn digest(&self, image: &Image, credentials: Option<Credentials>) -> Result<String, Fault>;

    /// Dropping the future cancels the pull.
    async fn pull(&self, image: &Image, credentials: Option<Credentials>) -> Result<(), Fault>;

    /// False if a container uses the image.
    async fn remove_image(&self, image: &str) -> Result<bool, Fault>;

    /// Lists the installation's containers, whether or not they are running.
    async fn list(&self, installation: &Id) -> Result<Vec<Listed>, Fault>;

    /// The resource of each container of Davit's that dies from now on. The stream ends when the engine is lost.
    fn deaths(&self) -> BoxStream<'_, Ref>;

    /// Answers with the container's id.
    async fn create(&self, launch: &Launch<'_>) -> Result<String, Fault>;

    /// `None` if there is no such container.
    async fn inspect(&self, id_or_name: &str) -> Result<Option<ContainerInfo>, Fault>;

    async fn start(&self, id: &str) -> Result<(), Fault>;

    async fn set_paused(&self, id: &str, paused: bool) -> Result<(), Fault>;

    /// Sends the container its stop signal, and says whether it has ended within `patience`.
    async fn signal_stop(&self, id: &str, patience: Duration) -> Result<bool, Fault>;

    /// Signals the container, and kills it after `grace`. Succeeds if it is already stopped, or gone.
    async fn stop(&self, id: &str, grace: Duration) -> Result<(), Fault>;

    /// Succeeds only once the container is gone.
    async fn remove(&self, id: &str) -> Result<(), Fault>;

    /// Whether the engine itself has started since the run with this mark began, and so is what ended that run.
    async fn restarted_since(&self, run_mark: &str) -> Result<bool, Fault>;

    /// Connects to a published port. The caller sets the deadline.
    async fn dial(&self, published: SocketAddr) -> std::io::Result<Box<dyn Stream>>;

    /// Connects to a container's own address, from its node. The caller sets the deadline.
    async fn dial_inside(&self, inside: SocketAddr) -> std::io::Result<Box<dyn Stream>>;

    /// Whether the container itself accepts connections on a port. The caller sets the deadline.
    async fn knock(&self, published: SocketAddr, inside: Option<SocketAddr>) -> std::io::Result<()>;
}
