//! How a gateway reaches a container's guest. It never starts one: a sidecar does, since only a sidecar can read the
//! secrets that the guest may need.

use crate::tunnels::{FAILURE_MEMORY, KEPT_UNUSED, STREAMS_A_SHARED_SESSION};
use davit_edge::ApiError;
use davit_guest_client::{Call, Connection, Guests, Way, call_error};
use davit_guest_protocol::{Frame, Request, Tag};
use davit_runtime::{Connector, Fault, FaultKind, KnownNode, Runtime, Sharing};
use davit_shared::model::id::Id;
use davit_shared::model::keyring::Keyring;
use davit_shared::model::record::Project;
use davit_shared::policy::backoff::Backoff;
use davit_shared::store::{self, CallError, Callee, Location, Opened, Store, StreamBudget};
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// How many calls a gateway holds open, and how many for one tenant. Each may hold a window of its guest's output.
const MAX_CALLS: usize = 8192;
const MAX_TENANT_CALLS: usize = 1024;
/// Only this many of a project's calls get the largest window.
const FAST_CALLS: usize = 32;
/// How often a sidecar's answer is looked for.
const ANSWER_POLL: Duration = Duration::from_millis(25);
/// A call waits this long for an idle resource to wake.
const LONGEST_WAKE: Duration = Duration::from_secs(60);
const WAKE_POLL: Backoff = Backoff::new(Duration::from_millis(5), Duration::from_millis(250));

/// Opens a call, trying again for as long as `open` gives `None`, which says that the callee is being woken.
pub async fn once_awake<T, Opening: Future<Output = Result<Option<T>, store::Error>>>(
    open: impl Fn() -> Opening,
) -> Result<T, ApiError> {
    let (began, mut tries) = (Instant::now(), 0);
    loop {
        match open().await? {
            Some(opened) => return Ok(opened),
            None if began.elapsed() > LONGEST_WAKE => {
                return Err(CallError::not_running("it had gone idle, and is still waking; try again").into());
            }
            None => tries += 1,
        }
        sleep(WAKE_POLL.after(tries)).await;
    }
}

/// The connections to one node. Calls have flow control of their own, so they can share these.
struct NodeConnections {
    node: KnownNode,
    open: Vec<Arc<dyn Runtime>>,
    failure: Option<Fault>,
    used_at: Instant,
}

pub struct GuestDialler {
    pub store: Store,
    guests: Guests,
    connector: Box<dyn Connector>,
    nodes: Mutex<HashMap<Id, Arc<tokio::sync::Mutex<NodeConnections>>>>,
    /// Each open call holds a clone of its project's entry, which is how the calls are counted.
    open_calls: Mutex<BTreeMap<Project, Arc<()>>>,
}

/// A call, with the connection to the node that it runs over. A call to a published port has none.
pub struct GuestCall {
    pub call: Call,
    pub runtime: Option<Arc<dyn Runtime>>,
    pub container: String,
    _counted: Arc<()>,
}

impl GuestCall {
    pub async fn receive(&mut self) -> Result<Frame, CallError> {
        self.call.receive(self.runtime.as_deref(), &self.container).await
    }
}

impl GuestDialler {
    pub fn new(store: Store, connector: Box<dyn Connector>) -> Self {
        Self {
            guests: Guests::new(store.clone()),
            store,
            connector,
            nodes: Mutex::default(),
            open_calls: Mutex::default(),
        }
    }

    /// Counts a call against its project, until what this returns is dropped.
    pub fn count_call(&self, project: &Project) -> Result<Arc<()>, CallError> {
        let (mut open, calls) =
            (self.open_calls.lock().expect("no holder panics"), |it: &Arc<()>| Arc::strong_count(it) - 1);
        open.retain(|_, counted| calls(counted) > 0);
        let all: usize = open.values().map(calls).sum();
        let own = open.entry(project.clone()).or_default();
        if all >= MAX_CALLS || !project.is_default() && calls(own) >= MAX_TENANT_CALLS {
            return Err(CallError::new(429, "stream_budget", "too many calls are open through this gateway"));
        }
        Ok(own.clone())
    }

    async fn runtime(&self, node: KnownNode) -> Result<Arc<dyn Runtime>, Fault> {
        let new = || NodeConnections { node: node.clone(), open: Vec::new(), failure: None, used_at: Instant::now() };
        let entry = {
            let mut nodes = self.nodes.lock().expect("no holder panics");
            nodes.entry(node.id.clone()).or_insert_with(|| Arc::new(new().into())).clone()
        };
        let mut known = entry.lock().await;
        if !known.node.is_reached_like(&node) {
            *known = new();
        }
        known.open.retain(|runtime| runtime.is_connected());
        let free = known.open.iter().find(|runtime| Arc::strong_count(runtime) <= STREAMS_A_SHARED_SESSION).cloned();
        let runtime = match (free, known.failure.clone().filter(|_| known.used_at.elapsed() < FAILURE_MEMORY)) {
            (Some(runtime), _) => Ok(runtime),
            (None, Some(fault)) => return Err(fault),
            (None, None) => {
                let connected = self.connector.connect(&node, Sharing::Shared).await.map(|it| it.runtime);
                connected.inspect(|runtime| known.open.push(runtime.clone()))
            }
        };
        (known.failure, known.used_at) = (runtime.as_ref().err().cloned(), Instant::now());
        runtime
    }

    pub fn close_unused(&self) {
        let is_used = |known: &NodeConnections| {
            known.used_at.elapsed() < KEPT_UNUSED || known.open.iter().any(|runtime| Arc::strong_count(runtime) > 1)
        };
        let mut nodes = self.nodes.lock().expect("no holder panics");
        nodes.retain(|_, known| known.try_lock().ok().is_none_or(|known| is_used(&known)));
    }

    /// `None` if the guest is missing, frozen, or lacks what a claim brought. A sidecar mends or waits out each of these.
    async fn connect(&self, way: Way<'_>, location: &Location) -> Result<Option<Connection>, CallError> {
        match self.guests.connect_by(way, &location.container).await {
            Err(fault) if matches!(fault.kind, FaultKind::Frozen | FaultKind::GuestUnavailable) => Ok(None),
            found => {
                Ok(found.map_err(call_error)?.filter(|it| it.setup_version == location.allocation.setup_version()))
            }
        }
    }

    /// Has a sidecar start the guest. The call holds nothing of a user's, so it needs no key.
    async fn ask_sidecar(&self, project: &Project, callee: &Callee) -> Result<(), ApiError> {
        let (ping, keyring) = (store::Call::Guest(Request::Ping), &Keyring::default());
        let options = store::CallOptions { keyring, budget: StreamBudget::default(), once: None, reads_at_once: false };
        // A sandbox that is woken in the middle of its pause keeps its route, and is frozen until the waking ends.
        let open = || async {
            let (opened, _) = self.store.open_call(project, callee, &ping, options).await?;
            Ok(Some(opened).filter(|opened| !matches!(opened, Opened::Waking)))
        };
        let Opened::Pipe(mut pipe) = once_awake(open).await? else { return Ok(()) };
        let last = loop {
            sleep(ANSWER_POLL).await;
            if let Some(last) = pipe.last_frame().await? {
                break last;
            }
        };
        let _ = pipe.handle.close().await;
        if last.tag == Tag::End { Ok(()) } else { Err(last.parse::<CallError>().map_err(ApiError::internal)?.into()) }
    }

    /// `callee` names the container at `location`.
    pub async fn call(
        &self,
        (project, callee): (&Project, &Callee),
        location: &Location,
        request: Request,
    ) -> Result<GuestCall, ApiError> {
        let node = KnownNode::by(&location.allocation.node.id, &location.node);
        let node =
            node.ok_or_else(|| CallError::new(503, "newer_format", "this needs a later release of the gateway"))?;
        let counted = self.count_call(project)?;
        // Only a sidecar can read a Nomad cluster's token.
        let runtime = match node.spec.nomad {
            Some(_) => None,
            None => Some(self.runtime(node).await.map_err(call_error)?),
        };
        let published = location.allocation.progress.published.as_ref().map(|it| Way::Published(it.guest));
        let way = runtime.as_deref().map(Way::Driver).or(published);
        let way = way.ok_or_else(|| CallError::not_running("its container has yet to start"))?;
        let mut connection = self.connect(way, location).await?;
        if connection.is_none() {
            self.ask_sidecar(project, callee).await?;
            connection = self.connect(way, location).await?;
        }
        let silent = || call_error(Fault::new(FaultKind::GuestUnavailable, "its guest does not answer the gateway"));
        let mut connection = connection.ok_or_else(silent)?;
        connection.may_read_ahead = Arc::strong_count(&counted) <= FAST_CALLS;
        let call = connection.call(request, None, &location.allocation.spec).await?;
        Ok(GuestCall { call, runtime, container: location.container.clone(), _counted: counted })
    }
}
