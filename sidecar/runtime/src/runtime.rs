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
    /// Paused or not.
    pub running: bool,
    pub paused: bool,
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

impl Owner {
    /// Of the container that runs the allocation's `before_start` hook.
    pub fn hook_name(&self) -> String {
        format!("{}-before-start", self.allocation)
    }

    /// Of the container that is made, and never started, to prepare the allocation's own.
    pub fn scratch_name(&self) -> String {
        format!("{}-scratch", self.allocation)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Network {
    Sandboxes,
    /// For the replicas that are one container each.
    Services,
    /// On which a group's containers reach each other, by their tasks' names.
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
    /// It runs the allocation's `before_start` hook, and has no ports.
    pub is_hook: bool,
    pub project: &'a Project,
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
    /// connection. A node that has restarted is on a new one.
    async fn guard(&self, installation: &Id, afresh: bool) -> Result<Firewall, Fault>;

    /// Undoes `prepare` and `guard`, unless a container still needs them.
    async fn vacate(&self, installation: &Id) -> Result<(), Fault>;

    async fn has_network(&self, installation: &Id, network: &Network) -> Result<bool, Fault>;

    /// Unless it is there.
    async fn create_network(&self, installation: &Id, network: &Network) -> Result<(), Fault>;

    /// The resources whose groups have one.
    async fn networks(&self, installation: &Id) -> Result<Vec<Ref>, Fault>;

    /// That of this resource's group, if it has one.
    async fn remove_network(&self, installation: &Id, owner: &Ref) -> Result<(), Fault>;

    /// `None` if the node lacks it.
    async fn image_id(&self, image: &Image) -> Result<Option<String>, Fault>;

    /// What the registry has under this reference now.
    async fn digest(&self, image: &Image, credentials: Option<Credentials>) -> Result<String, Fault>;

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

    async fn set_paused(&self, id: &str, paused: bool) -> Result<(), Fault>;

    /// Sends the container its stop signal, and says whether it has ended within `patience`.
    async fn signal_stop(&self, id: &str, patience: Duration) -> Result<bool, Fault>;

    /// Signals it, and kills it after `grace`. Succeeds if it is already stopped, or gone.
    async fn stop(&self, id: &str, grace: Duration) -> Result<(), Fault>;

    /// Succeeds only once the container is gone.
    async fn remove(&self, id: &str) -> Result<(), Fault>;

    /// Whether the engine itself has started since that run did, and so is what ended it.
    async fn restarted_since(&self, run_mark: &str) -> Result<bool, Fault>;

    /// Connects to a published port. The caller sets the deadline.
    async fn dial(&self, published: SocketAddr) -> std::io::Result<Box<dyn Stream>>;

    /// Connects to a container's own address, from its node. The caller sets the deadline.
    async fn dial_inside(&self, inside: SocketAddr) -> std::io::Result<Box<dyn Stream>>;

    /// Whether the container itself accepts connections on a port. The caller sets the deadline.
    async fn knock(&self, published: SocketAddr, inside: Option<SocketAddr>) -> std::io::Result<()>;
}
