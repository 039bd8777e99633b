//! A sandbox or a replica, and the connections to it that are kept.

use crate::Gateway;
use crate::inside::{self, KnownLocation};
use crate::sync::SyncSchedule;
use crate::tunnels::{SessionGuard, Traffic, Tunnels};
use davit_edge::ApiError;
use davit_runtime::{KnownNode, Stream};
use davit_shared::model::id::Id;
use davit_shared::model::record::Ref;
use davit_shared::model::spec::Protocol;
use davit_shared::policy::headers::{PARSED_HEADERS, PARSED_HTTP2_BYTES};
use davit_shared::store::{BackendRecord, PublishedPort};
use http_body_util::{Either, Empty};
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::{TrySendError, http1, http2};
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use std::collections::BTreeSet;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::thread::ThreadId;
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// How long an idle connection is kept. It is below the 5 s after which many servers close one, so that they seldom
/// close it just as it is reused.
const KEPT_IDLE: Duration = Duration::from_secs(4);
const SUSPECTED_FOR: Duration = Duration::from_secs(5);
/// The fewest concurrent HTTP/2 streams that a server is meant to allow.
pub const STREAMS_A_CONNECTION: usize = 100;
pub const STREAM_WINDOW: u32 = 512 * 1024;
/// A connection's window holds every stream's, so that streams which are not being read do not block the rest.
pub const CONNECTION_WINDOW: u32 = STREAM_WINDOW * STREAMS_A_CONNECTION as u32;

pub type Outgoing = Either<Incoming, Empty<Bytes>>;

pub enum Sender {
    Http1(http1::SendRequest<Outgoing>),
    /// An HTTP/2 connection is shared, and the `Arc`'s count says by how many users.
    Http2(http2::SendRequest<Outgoing>, Arc<()>),
}

impl Sender {
    pub async fn send(
        &mut self,
        request: Request<Outgoing>,
    ) -> Result<Response<Incoming>, TrySendError<Request<Outgoing>>> {
        match self {
            Self::Http1(sender) => sender.try_send_request(request).await,
            Self::Http2(sender, _) => sender.try_send_request(request).await,
        }
    }

    fn is_closed(&self) -> bool {
        match self {
            Self::Http1(sender) => sender.is_closed(),
            Self::Http2(sender, _) => sender.is_closed(),
        }
    }
}

pub struct Connection {
    pub sender: Sender,
    pub port: u16,
    /// An upgraded connection outlives the task that drove it as HTTP, but does not outlive this lane.
    session_guard: SessionGuard,
    /// The thread that runs the connection's task.
    thread: ThreadId,
}

fn this_thread() -> ThreadId {
    std::thread::current().id()
}

#[derive(Default)]
struct Pool {
    /// The idle connections, each with the time at which it became idle.
    idle: Vec<(Connection, Instant)>,
    has_reaper: bool,
    failed_at: Option<Instant>,
    /// The declared ports that have not answered from outside the container, and so may be bound to its loopback.
    inside_ports: BTreeSet<u16>,
}

pub struct Backend {
    record: BackendRecord,
    node: Option<Arc<KnownNode>>,
    pool: Arc<Mutex<Pool>>,
    location: KnownLocation,
    is_retired: AtomicBool,
    schedule: Arc<SyncSchedule>,
}

impl Backend {
    pub fn new(record: BackendRecord, node: Option<Arc<KnownNode>>, schedule: Arc<SyncSchedule>) -> Arc<Self> {
        Arc::new(Self {
            record,
            node,
            pool: Arc::default(),
            location: Default::default(),
            is_retired: false.into(),
            schedule,
        })
    }

    pub fn id(&self) -> &Id {
        &self.record.id
    }

    pub fn is(&self, record: &BackendRecord, node: Option<&KnownNode>) -> bool {
        self.record == *record && self.node.as_ref().map(|node| &node.spec.ssh) == node.map(|node| &node.spec.ssh)
    }

    /// Notes that the backend has left its route. Answers with whether a request still holds the backend, in which case
    /// the end of its last request is reported.
    pub fn retire(self: &Arc<Self>) -> bool {
        let is_held = Arc::strong_count(self) > 1;
        self.is_retired.store(is_held, Ordering::Relaxed);
        is_held
    }

    fn is_retired(&self) -> bool {
        self.is_retired.load(Ordering::Relaxed)
    }

    /// Where the backend publishes `port`. With no port, its first port that speaks HTTP.
    pub fn published_port(&self, port: Option<u16>) -> Option<&PublishedPort> {
        let mut published_ports = self.record.ports.iter();
        published_ports
            .find(|published| port.map_or(published.protocol != Protocol::Tcp, |port| port == published.port))
    }

    fn pool(&self) -> MutexGuard<'_, Pool> {
        self.pool.lock().expect("no holder panics")
    }

    pub fn is_suspect(&self) -> bool {
        self.pool().failed_at.is_some_and(|at| at.elapsed() < SUSPECTED_FOR)
    }

    pub fn suspect(&self, error: &dyn std::fmt::Display) {
        if !self.is_suspect() {
            tracing::warn!(backend = %self.id(), %error, "a container did not answer");
        }
        self.pool().failed_at = Some(Instant::now());
    }

    pub async fn dial(
        &self,
        tunnels: &Tunnels,
        published: &PublishedPort,
        traffic: Traffic,
    ) -> io::Result<(Box<dyn Stream>, SessionGuard)> {
        let address = published.address.ok_or(io::ErrorKind::AddrNotAvailable)?;
        tunnels.dial(self.id(), self.node.as_deref(), address, traffic).await
    }

    /// Connects to a TCP port through the sandbox's guest.
    pub async fn dial_inside(
        &self,
        gateway: &Gateway,
        sandbox: &Ref,
        port: u16,
    ) -> io::Result<(Box<dyn Stream>, SessionGuard)> {
        let dialled = inside::dial(&gateway.guests, sandbox, &self.location, (port, Protocol::Tcp)).await;
        dialled.map(|stream| (stream, None)).map_err(|error| io::Error::other(error.problem().code))
    }

    /// Takes the idle connection that was used last, so that the rest can expire. One of this thread's is preferred. An
    /// HTTP/2 connection is shared, and so stays in the pool.
    pub fn idle_connection(&self, port: u16) -> Option<Connection> {
        let (thread, now, idle) = (this_thread(), Instant::now(), &mut self.pool().idle);
        let is_usable = |(kept, since): &(Connection, Instant)| {
            let is_ready = match &kept.sender {
                Sender::Http1(sender) => sender.is_ready(),
                Sender::Http2(sender, users) => !sender.is_closed() && Arc::strong_count(users) <= STREAMS_A_CONNECTION,
            };
            kept.port == port && is_ready && now - *since < KEPT_IDLE
        };
        let own = idle.iter().rposition(|it| it.0.thread == thread && is_usable(it));
        let position = own.or_else(|| idle.iter().rposition(is_usable))?;
        let (Connection { sender: Sender::Http2(shared, users), session_guard, thread, .. }, since) =
            &mut idle[position]
        else {
            return Some(idle.remove(position).0);
        };
        *since = now;
        Some(Connection {
            sender: Sender::Http2(shared.clone(), users.clone()),
            port,
            session_guard: session_guard.clone(),
            thread: *thread,
        })
    }

    pub async fn connect(
        &self,
        tunnels: &Tunnels,
        published: &PublishedPort,
        is_upgrade: bool,
    ) -> io::Result<Connection> {
        let traffic = match published.protocol {
            Protocol::Http2 => Traffic::Http2,
            _ if is_upgrade => Traffic::Tunnel,
            _ => Traffic::Requests,
        };
        let (stream, session_guard) = self.dial(tunnels, published, traffic).await?;
        self.speak_http(stream, published.port, published.protocol, session_guard).await
    }

    pub fn is_inside_port(&self, port: u16) -> bool {
        self.pool().inside_ports.contains(&port)
    }

    /// Notes whether a declared port is to be tried from inside the container.
    pub fn set_inside_port(&self, port: u16, is_inside: bool) {
        let ports = &mut self.pool().inside_ports;
        if is_inside {
            ports.insert(port)
        } else {
            ports.remove(&port)
        };
    }

    /// Connects through the sandbox's guest.
    pub async fn connect_inside(
        &self,
        gateway: &Gateway,
        sandbox: &Ref,
        port: u16,
        protocol: Protocol,
    ) -> Result<Connection, ApiError> {
        let stream = inside::dial(&gateway.guests, sandbox, &self.location, (port, protocol)).await?;
        self.speak_http(stream, port, protocol, None).await.map_err(ApiError::internal)
    }

    async fn speak_http(
        &self,
        stream: Box<dyn Stream>,
        port: u16,
        protocol: Protocol,
        session_guard: SessionGuard,
    ) -> io::Result<Connection> {
        let (stream, thread) = (TokioIo::new(stream), this_thread());
        if protocol != Protocol::Http2 {
            let handshake = http1::Builder::new().max_headers(PARSED_HEADERS).handshake(stream);
            let (sender, connection) = handshake.await.map_err(io::Error::other)?;
            tokio::spawn(connection.with_upgrades());
            return Ok(Connection { sender: Sender::Http1(sender), port, session_guard, thread });
        }
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.initial_stream_window_size(STREAM_WINDOW).initial_connection_window_size(CONNECTION_WINDOW);
        builder.max_header_list_size(PARSED_HTTP2_BYTES);
        let ((sender, connection), users) = (builder.handshake(stream).await.map_err(io::Error::other)?, Arc::new(()));
        tokio::spawn(connection);
        self.keep(Connection {
            sender: Sender::Http2(sender.clone(), users.clone()),
            port,
            session_guard: session_guard.clone(),
            thread,
        });
        Ok(Connection { sender: Sender::Http2(sender, users), port, session_guard, thread })
    }

    pub fn keep(&self, connection: Connection) {
        if connection.sender.is_closed() {
            return;
        }
        let mut pool = self.pool();
        pool.idle.push((connection, Instant::now()));
        if !std::mem::replace(&mut pool.has_reaper, true) {
            tokio::spawn(reap(Arc::downgrade(&self.pool)));
        }
    }
}

async fn reap(pool: Weak<Mutex<Pool>>) {
    loop {
        sleep(KEPT_IDLE).await;
        let Some(pool) = pool.upgrade() else { return };
        let mut pool = pool.lock().expect("no holder panics");
        pool.idle.retain(|(_, since)| since.elapsed() < KEPT_IDLE);
        pool.has_reaper = !pool.idle.is_empty();
        if !pool.has_reaper {
            return;
        }
    }
}

/// A drain may be waiting for a retired backend's last request to end, so that end is reported at once.
impl Drop for Backend {
    fn drop(&mut self) {
        if self.is_retired() {
            self.schedule.sync_within(Duration::ZERO);
        }
    }
}
