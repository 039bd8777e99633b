//! One connection a node, made when it is first needed and again after it breaks.

use super::docker::DockerNode;
use super::ssh::{Pin, Session};
use super::watch::watch;
use super::{Fault, FaultKind, Runtime};
use davit_shared::api::NodeStatus;
use davit_shared::id::Id;
use davit_shared::spec::{NodeSpec, Spec, Ssh};
use davit_shared::store::{Snapshot, Store};
use russh::keys::{PrivateKey, PublicKey};
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
/// Everyone who queued behind a failed attempt shares its answer.
const FAILURE_MEMORY: Duration = Duration::from_millis(400);
/// sshd bans a source that keeps failing to log in.
const REFUSAL_MEMORY: Duration = Duration::from_secs(15);

/// What this sidecar has to reach nodes with.
#[derive(Default)]
pub struct Access {
    pub ssh_key: Option<Arc<PrivateKey>>,
    /// Only `davit dev` serves the `local` node.
    pub serves_local: bool,
    pub docker_host: Option<String>,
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
        let spec = NodeSpec::from_stored(snapshot.spec.as_deref()?).ok()?;
        Some(Self { id: snapshot.record.id.clone(), spec, status: snapshot.status().ok()? })
    }

    /// A key in the spec replaces the one that was first seen.
    fn pin(&self) -> Option<Pin> {
        let given = self.spec.ssh.as_ref()?.host_key.as_ref().map(ToString::to_string);
        given.or_else(|| self.status.host_key.clone()).map(Pin)
    }
}

#[derive(Clone)]
pub struct Connection {
    pub runtime: Arc<dyn Runtime>,
    pub host_key: Option<PublicKey>,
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

pub struct Nodes {
    access: Access,
    store: Store,
    slots: Mutex<HashMap<Id, Slot>>,
}

impl Nodes {
    pub fn new(access: Access, store: Store) -> Self {
        Self { access, store, slots: Mutex::default() }
    }

    /// `forget_failure` when a user has asked, who may just have mended something.
    pub async fn connect(&self, node: &KnownNode, forget_failure: bool) -> Result<Connection, Fault> {
        let slot = self.slots.lock().expect("no holder panics").entry(node.id.clone()).or_default().clone();
        let mut last = slot.lock().await;
        if let Some(attempt) = last.as_ref().filter(|attempt| attempt.still_answers(node, forget_failure)) {
            return attempt.result.clone();
        }
        let silent = |_| Fault::new(FaultKind::Unreachable, format!("no answer in {} s", CONNECT_DEADLINE.as_secs()));
        let result = timeout(CONNECT_DEADLINE, self.open(node)).await.map_err(silent).flatten();
        let watch = |connection: &Connection| {
            tokio::spawn(watch(connection.runtime.clone(), self.store.clone(), node.id.clone()))
        };
        let watcher = result.as_ref().ok().map(watch).map(AbortOnDropHandle::new);
        *last = Some(Attempt { watcher, target: node.spec.ssh.clone(), ended: Instant::now(), result: result.clone() });
        result
    }

    /// The connection closes once the calls on it have ended.
    pub fn disconnect(&self, node: &Id) {
        self.slots.lock().expect("no holder panics").remove(node);
    }

    /// Lets go of nodes that another sidecar has removed.
    pub fn keep_only(&self, listed: &HashSet<Id>) {
        self.slots.lock().expect("no holder panics").retain(|id, _| listed.contains(id));
    }

    async fn open(&self, node: &KnownNode) -> Result<Connection, Fault> {
        let lacking = |what| Fault::new(FaultKind::NotConfigured, what);
        let Some(target) = &node.spec.ssh else {
            if !self.access.serves_local {
                return Err(lacking("a `local` node is served only by `davit dev`"));
            }
            let runtime = Arc::new(DockerNode::local(self.access.docker_host.as_deref()).await?);
            return Ok(Connection { runtime, host_key: None });
        };
        let no_key = || lacking("the sidecar has no SSH key; set DAVIT_SSH_KEY_PATH or DAVIT_SSH_KEY");
        let identity = self.access.ssh_key.clone().ok_or_else(no_key)?;
        let session = Arc::new(Session::connect(target, node.pin().as_ref(), identity).await?);
        let host_key = Some(session.host_key.clone());
        Ok(Connection { runtime: Arc::new(DockerNode::over_ssh(session).await?), host_key })
    }
}
