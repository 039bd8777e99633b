//! One connection a node, made when it is first needed and again after it breaks. A stream that goes at
//! a client's pace borrows another, since it would stall the shared one.

use super::docker::DockerNode;
use super::link::Link;
use super::ssh::{OWN_BACKLOG, Pin, SHARED_BACKLOG, Session};
use super::watch::watch;
use super::{Fault, FaultKind, Runtime};
use davit_shared::model::api::NodeStatus;
use davit_shared::model::id::Id;
use davit_shared::model::record::{Snapshot, WayIn};
use davit_shared::model::spec::{NodeSpec, Spec, Ssh};
use davit_shared::store::Store;
use russh::keys::{PrivateKey, PublicKey};
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
/// Everyone who queued behind a failed attempt shares its answer.
const FAILURE_MEMORY: Duration = Duration::from_millis(400);
/// sshd bans a source that keeps failing to log in.
const REFUSAL_MEMORY: Duration = Duration::from_secs(15);

/// By default sshd starts to drop connections when ten have yet to log in.
pub(super) const LOGINS_AT_ONCE: usize = 4;
const SPARES_KEPT: usize = 4;

/// What this process has to reach nodes with.
#[derive(Default)]
pub struct Access {
    pub ssh_key: Option<Arc<PrivateKey>>,
    /// Only `davit dev` serves the `local` node.
    pub serves_local: bool,
    pub docker_host: Option<String>,
}

impl Access {
    pub(super) async fn log_in(&self, target: &Ssh, pin: Option<&Pin>, backlog: usize) -> Result<Arc<Session>, Fault> {
        let no_key = "there is no SSH key to reach it with; set DAVIT_SSH_KEY_PATH or DAVIT_SSH_KEY";
        let identity = self.ssh_key.clone().ok_or_else(|| Fault::new(FaultKind::NotConfigured, no_key))?;
        Ok(Arc::new(Session::connect(target, pin, identity, backlog).await?))
    }
}

/// A node's record, read for reaching it.
#[derive(Clone, Debug)]
pub struct KnownNode {
    pub id: Id,
    pub spec: NodeSpec,
    pub status: NodeStatus,
}

impl KnownNode {
    /// `None` if a later release wrote it.
    pub fn of(snapshot: &Snapshot) -> Option<Self> {
        Self::by(&snapshot.record.id, &WayIn { spec: snapshot.spec.clone()?, status: snapshot.status.clone() })
    }

    pub fn by(id: &Id, WayIn { spec, status }: &WayIn) -> Option<Self> {
        let status = serde_json::from_str(status.as_deref().unwrap_or("{}")).ok()?;
        Some(Self { id: id.clone(), spec: NodeSpec::from_stored(spec).ok()?, status })
    }

    /// A key in the spec replaces the one that was first seen.
    pub(super) fn pin(&self) -> Option<Pin> {
        let given = self.spec.ssh.as_ref()?.host_key.as_ref().map(ToString::to_string);
        given.or_else(|| self.status.host_key.clone()).map(Pin)
    }
}

#[derive(Clone)]
pub struct Connection {
    pub runtime: Arc<dyn Runtime>,
    pub host_key: Option<PublicKey>,
    spares: Arc<Spares>,
}

/// Connections that streams have finished with. They go when the shared one does.
struct Spares {
    idle: Mutex<Vec<Arc<dyn Runtime>>>,
    logins: Semaphore,
}

impl Connection {
    fn new(runtime: Arc<dyn Runtime>, host_key: Option<PublicKey>) -> Self {
        let spares = Spares { idle: Mutex::default(), logins: Semaphore::new(LOGINS_AT_ONCE) };
        Self { runtime, host_key, spares: Arc::new(spares) }
    }
}

/// A connection that nothing else is using. Dropping it closes it.
pub struct Borrowed {
    pub runtime: Arc<dyn Runtime>,
    spares: Arc<Spares>,
}

impl Borrowed {
    /// Only once its streams have been dropped.
    pub fn give_back(self) {
        let mut idle = self.spares.idle.lock().expect("no holder panics");
        if idle.len() < SPARES_KEPT {
            idle.push(self.runtime.clone());
        }
    }
}

struct Attempt {
    target: Option<Ssh>,
    ended: Instant,
    result: Result<Connection, Fault>,
    /// It ends when the engine does, even where the SSH connection lives on.
    watcher: Option<AbortOnDropHandle<()>>,
}

impl Attempt {
    fn still_answers(&self, node: &KnownNode, forget_failure: bool) -> bool {
        let fresh = match &self.result {
            Ok(connection) => {
                let pinned = node.pin().zip(connection.host_key.as_ref()).is_none_or(|(pin, key)| pin.accepts(key));
                pinned
                    && connection.runtime.is_connected()
                    && !self.watcher.as_ref().is_some_and(AbortOnDropHandle::is_finished)
            }
            Err(_) if forget_failure => false,
            Err(fault) if fault.kind == FaultKind::LoginRefused => self.ended.elapsed() < REFUSAL_MEMORY,
            Err(_) => self.ended.elapsed() < FAILURE_MEMORY,
        };
        fresh && self.target == node.spec.ssh
    }
}

type Slot = Arc<tokio::sync::Mutex<Option<Attempt>>>;

/// Opens a node that is not a Docker engine behind SSH.
pub type Opener = Box<dyn Fn(&KnownNode) -> Result<Arc<dyn Runtime>, Fault> + Send + Sync>;

pub struct Nodes {
    access: Access,
    opener: Option<Opener>,
    store: Store,
    slots: Mutex<HashMap<Id, Slot>>,
}

impl Nodes {
    pub fn new(access: Access, store: Store) -> Self {
        Self { access, opener: None, store, slots: Mutex::default() }
    }

    pub fn opened_by(opener: Opener, store: Store) -> Self {
        Self { opener: Some(opener), ..Self::new(Access::default(), store) }
    }

    /// `forget_failure` when a user has asked, who may just have mended something.
    pub async fn connect(&self, node: &KnownNode, forget_failure: bool) -> Result<Connection, Fault> {
        let slot = self.slots.lock().expect("no holder panics").entry(node.id.clone()).or_default().clone();
        let mut last = slot.lock().await;
        if let Some(attempt) = last.as_ref().filter(|attempt| attempt.still_answers(node, forget_failure)) {
            return attempt.result.clone();
        }
        let result = self.open(node, SHARED_BACKLOG).await;
        let watch = |connection: &Connection| {
            tokio::spawn(watch(connection.runtime.clone(), self.store.clone(), node.id.clone()))
        };
        let watcher = result.as_ref().ok().map(watch).map(AbortOnDropHandle::new);
        *last = Some(Attempt { watcher, target: node.spec.ssh.clone(), ended: Instant::now(), result: result.clone() });
        result
    }

    pub async fn borrow(&self, node: &KnownNode) -> Result<Borrowed, Fault> {
        let spares = self.connect(node, false).await?.spares;
        let spare = || {
            std::iter::from_fn(|| spares.idle.lock().expect("no holder panics").pop())
                .find(|spare| spare.is_connected())
        };
        let runtime = match spare() {
            Some(runtime) => runtime,
            None => {
                let _turn = spares.logins.acquire().await;
                self.open(node, OWN_BACKLOG).await?.runtime
            }
        };
        Ok(Borrowed { runtime, spares })
    }

    /// The connection closes once the calls on it have ended.
    pub fn disconnect(&self, node: &Id) {
        self.slots.lock().expect("no holder panics").remove(node);
    }

    /// Lets go of nodes that another sidecar has removed.
    pub fn keep_only(&self, listed: &HashSet<Id>) {
        self.slots.lock().expect("no holder panics").retain(|id, _| listed.contains(id));
    }

    pub async fn try_login(&self, node: &KnownNode) -> Result<(), Fault> {
        let Some(target) = &node.spec.ssh else { return Ok(()) };
        in_time(self.access.log_in(target, node.pin().as_ref(), OWN_BACKLOG)).await.map(drop)
    }

    /// On a connection that is not kept, and whose engine is not listened to.
    pub async fn try_engine(&self, node: &KnownNode) -> Result<Arc<dyn Runtime>, Fault> {
        Ok(self.open(node, OWN_BACKLOG).await?.runtime)
    }

    /// Reads a small file on a machine that is not a node yet, and says which host key it presented.
    pub async fn read_file(&self, target: &Ssh, path: &str) -> Result<(String, PublicKey), Fault> {
        in_time(async {
            let session = self.access.log_in(target, None, OWN_BACKLOG).await?;
            let read = Link::Ssh(session.clone()).shell(r#"cat -- "$1" 2>/dev/null"#, &[path]).await;
            let read = read.map_err(|error| Fault::new(FaultKind::Unreachable, format!("SSH failed: {error}")))?;
            Ok((read.output, session.host_key.clone()))
        })
        .await
    }

    /// Reaches the engine of a machine that has no record, and so no pinned key.
    pub async fn visit(&self, target: &Ssh) -> Result<Box<dyn Runtime>, Fault> {
        Ok(Box::new(
            in_time(async { DockerNode::over_ssh(self.access.log_in(target, None, OWN_BACKLOG).await?).await }).await?,
        ))
    }

    async fn open(&self, node: &KnownNode, backlog: usize) -> Result<Connection, Fault> {
        if let Some(open) = &self.opener {
            return Ok(Connection::new(open(node)?, None));
        }
        in_time(async {
            let Some(target) = &node.spec.ssh else {
                if !self.access.serves_local {
                    return Err(Fault::new(FaultKind::NotConfigured, "a `local` node is served only by `davit dev`"));
                }
                return Ok(Connection::new(
                    Arc::new(DockerNode::local(self.access.docker_host.as_deref()).await?),
                    None,
                ));
            };
            let session = self.access.log_in(target, node.pin().as_ref(), backlog).await?;
            let host_key = Some(session.host_key.clone());
            Ok(Connection::new(Arc::new(DockerNode::over_ssh(session).await?), host_key))
        })
        .await
    }
}

pub(super) async fn in_time<T>(connecting: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    let silent = |_| Fault::new(FaultKind::Unreachable, format!("no answer in {} s", CONNECT_DEADLINE.as_secs()));
    timeout(CONNECT_DEADLINE, connecting).await.map_err(silent).flatten()
}
