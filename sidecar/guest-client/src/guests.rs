//! Reaches a container's guest.

use crate::{Call, program};
use davit_guest_protocol::{Request, Setup, handshake};
use davit_runtime::{Fault, FaultKind, Runtime, Stream};
use davit_shared::model::keyring::guest_key;
use davit_shared::model::spec::Container;
use davit_shared::store::{CallError, Store};
use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout};

const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(5);
/// How long an engine may go on calling a container running while its processes are being killed.
const EXIT_DELAY: Duration = Duration::from_secs(4);
const EXIT_POLL: Duration = Duration::from_millis(200);

/// How a guest is reached.
#[derive(Clone, Copy)]
pub enum Way<'a> {
    Driver(&'a dyn Runtime),
    /// Straight to the address at which its port is published.
    Published(SocketAddr),
}

/// A guest that has proved itself, and has yet to be asked anything.
pub struct Connection {
    stream: Box<dyn Stream>,
    /// The version of the [`Setup`] that the guest has.
    pub setup_version: u64,
    /// Whether a download or a connection to a port may have the largest window, which is faster and takes more memory.
    pub may_read_ahead: bool,
}

impl Connection {
    /// `spec` is the container's, and is used to explain a command's failure.
    pub async fn call(self, request: Request, setup: Option<Setup>, spec: &Container) -> Result<Call, CallError> {
        Call::open(self.stream, request, setup, self.may_read_ahead, (spec.memory_limit, spec.sudo)).await
    }
}

/// It holds why the last start failed, for the calls that were waiting for that start.
type Turn = Arc<tokio::sync::Mutex<Option<Fault>>>;

pub struct Guests {
    store: Store,
    /// The installation's secret, from which each guest's key is made.
    secret: Mutex<Option<String>>,
    /// A turn for each container whose guest is being started, so that calls which come together start only one.
    starting: Mutex<HashMap<String, Turn>>,
}

impl Guests {
    pub fn new(store: Store) -> Self {
        Self { store, secret: Mutex::default(), starting: Mutex::default() }
    }

    async fn read_secret(&self) -> Result<String, Fault> {
        let read = self.store.guest_secret().await;
        let secret = read.map_err(|error| Fault::new(FaultKind::GuestUnavailable, error.to_string()))?;
        Ok(self.secret.lock().expect("no holder panics").insert(secret).clone())
    }

    /// The key for a container's guest.
    pub async fn key(&self, container: &str) -> Result<String, Fault> {
        Ok(guest_key(&self.read_secret().await?, container))
    }

    async fn greet(way: Way<'_>, container: &str, secret: &str) -> Result<Option<Connection>, Fault> {
        let key = guest_key(secret, container);
        let stream = match way {
            Way::Driver(runtime) => runtime.exec()?.dial_guest(container).await?,
            Way::Published(address) => crate::published::dial(address, &key).await?.into_guest(),
        };
        let Some(mut stream) = stream else { return Ok(None) };
        let greeted = timeout(HANDSHAKE_DEADLINE, handshake::greet(&mut stream, &key)).await;
        let greeted = greeted.map_err(|_| Fault::new(FaultKind::GuestUnavailable, "its guest does not answer"))?;
        Ok(greeted.ok().map(|setup_version| Connection { stream, setup_version, may_read_ahead: true }))
    }

    /// `None` if the container has no guest with its key. One that is too slow to say is `GuestUnavailable`.
    pub async fn connect(&self, runtime: &dyn Runtime, container: &str) -> Result<Option<Connection>, Fault> {
        self.connect_by(Way::Driver(runtime), container).await
    }

    pub async fn connect_by(&self, way: Way<'_>, container: &str) -> Result<Option<Connection>, Fault> {
        let known = self.secret.lock().expect("no holder panics").clone();
        if let Some(secret) = &known
            && let Some(connection) = Self::greet(way, container, secret).await?
        {
            return Ok(Some(connection));
        }
        // The secret is a new one if Redis has been emptied.
        let secret = self.read_secret().await?;
        if known.as_ref() == Some(&secret) { Ok(None) } else { Self::greet(way, container, &secret).await }
    }

    fn turn_to_start(&self, container: &str) -> Turn {
        let mut starting = self.starting.lock().expect("no holder panics");
        starting.retain(|_, turn| Arc::strong_count(turn) > 1);
        starting.entry(container.into()).or_default().clone()
    }

    pub async fn connect_or_start(&self, runtime: &dyn Runtime, container: &str) -> Result<Connection, Fault> {
        let turn = self.turn_to_start(container);
        loop {
            match self.connect(runtime, container).await {
                Ok(Some(connection)) => return Ok(connection),
                Err(fault) if fault.kind != FaultKind::GuestUnavailable => return Err(fault),
                Ok(None) | Err(_) => {}
            }
            match turn.try_lock() {
                Ok(mut failure) => {
                    *failure = None;
                    return self.start(runtime, container).await.inspect_err(|fault| *failure = Some(fault.clone()));
                }
                Err(_) => turn.lock().await.clone().map_or(Ok(()), Err)?,
            }
        }
    }

    async fn start(&self, runtime: &dyn Runtime, container: &str) -> Result<Connection, Fault> {
        let (part, secret) = (runtime.exec()?, self.read_secret().await?);
        let started = part.start_guest(container, program(part.arch().await?)?, &guest_key(&secret, container)).await;
        // A start can fail because another sidecar's has just succeeded, or because the container is ending.
        let began = Instant::now();
        loop {
            match Self::greet(Way::Driver(runtime), container, &secret).await {
                Ok(Some(connection)) => return Ok(connection),
                Err(fault) if fault.kind != FaultKind::GuestUnavailable => return Err(fault),
                Ok(None) | Err(_) if began.elapsed() >= EXIT_DELAY => break,
                Ok(None) | Err(_) => sleep(EXIT_POLL).await,
            }
        }
        started?;
        Err(Fault::new(FaultKind::GuestUnavailable, "its guest was started, but does not answer"))
    }
}
