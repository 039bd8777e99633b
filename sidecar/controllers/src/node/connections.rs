//! One connection a node, made when it is first needed and again after it breaks. A stream that goes at a client's pace
//! borrows another connection, since it would stall the shared one.

use super::watch::watch;
use davit_runtime::{Connected, Connector, Fault, FaultKind, KnownNode, LOGINS_AT_ONCE, Runtime, Sharing};
use davit_shared::model::id::Id;
use davit_shared::store::Store;
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

/// How long a failed attempt is remembered, so that everyone who queued behind it shares its answer.
const FAILURE_MEMORY: Duration = Duration::from_millis(400);
/// How long a refused login is remembered, since sshd bans a source that keeps failing to log in.
const REFUSAL_MEMORY: Duration = Duration::from_secs(15);

const SPARES_KEPT: usize = 4;

#[derive(Clone)]
pub struct Connection {
    pub runtime: Arc<dyn Runtime>,
    pub host_key: Option<String>,
    spares: Arc<Spares>,
}

/// Connections that streams have finished with. They close when the shared connection does.
struct Spares {
    idle: Mutex<Vec<Arc<dyn Runtime>>>,
    logins: Semaphore,
}

impl Connection {
    fn new(Connected { runtime, host_key }: Connected) -> Self {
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
    /// Keeps the connection as a spare. Call this only once the connection's streams have been dropped.
    pub fn give_back(self) {
        let mut idle = self.spares.idle.lock().expect("no holder panics");
        if idle.len() < SPARES_KEPT {
            idle.push(self.runtime.clone());
        }
    }
}

struct Attempt {
    target: KnownNode,
    /// What the node's host key was checked against.
    known_host: Option<String>,
    ended: Instant,
    result: Result<Connection, Fault>,
    /// The task that listens to the node's engine. It ends when the engine does, even if the SSH connection lives on.
    watcher: Option<AbortOnDropHandle<()>>,
}

impl Attempt {
    fn still_answers(&self, node: &KnownNode, forget_failure: bool) -> bool {
        let fresh = match &self.result {
            Ok(connection) => {
                let known_host = node.known_host();
                [&None, &self.known_host, &connection.host_key].contains(&&known_host)
                    && connection.runtime.is_connected()
                    && !self.watcher.as_ref().is_some_and(AbortOnDropHandle::is_finished)
            }
            Err(_) if forget_failure => false,
            Err(fault) if fault.kind == FaultKind::LoginRefused => self.ended.elapsed() < REFUSAL_MEMORY,
            Err(_) => self.ended.elapsed() < FAILURE_MEMORY,
        };
        fresh && self.target.is_reached_like(node)
    }
}

type Slot = Arc<tokio::sync::Mutex<Option<Attempt>>>;

pub struct Nodes {
    pub connector: Box<dyn Connector>,
    store: Store,
    slots: Mutex<HashMap<Id, Slot>>,
}

impl Nodes {
    pub fn new(connector: Box<dyn Connector>, store: Store) -> Self {
        Self { connector, store, slots: Mutex::default() }
    }

    /// Returns the node's shared connection. Set `forget_failure` when a user has asked, since the user may just have
    /// mended something.
    pub async fn connect(&self, node: &KnownNode, forget_failure: bool) -> Result<Connection, Fault> {
        let slot = self.slots.lock().expect("no holder panics").entry(node.id.clone()).or_default().clone();
        let mut last = slot.lock().await;
        if let Some(attempt) = last.as_ref().filter(|attempt| attempt.still_answers(node, forget_failure)) {
            return attempt.result.clone();
        }
        let result = self.connector.connect(node, Sharing::Shared).await.map(Connection::new);
        let watch = |connection: &Connection| {
            tokio::spawn(watch(connection.runtime.clone(), self.store.clone(), node.id.clone()))
        };
        let watcher = result.as_ref().ok().map(watch).map(AbortOnDropHandle::new);
        *last = Some(Attempt {
            watcher,
            target: node.clone(),
            known_host: node.known_host(),
            ended: Instant::now(),
            result: result.clone(),
        });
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
                self.connector.connect(node, Sharing::Exclusive).await?.runtime
            }
        };
        Ok(Borrowed { runtime, spares })
    }

    /// Forgets the node's connection, which closes once the calls on it have ended.
    pub fn disconnect(&self, node: &Id) {
        self.slots.lock().expect("no holder panics").remove(node);
    }

    /// Lets go of nodes that another sidecar has removed.
    pub fn keep_only(&self, listed: &HashSet<Id>) {
        self.slots.lock().expect("no holder panics").retain(|id, _| listed.contains(id));
    }
}
