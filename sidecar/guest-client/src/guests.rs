//! Reaches a container's guest.

use crate::{Call, program};
use davit_guest_protocol::{Request, Setup, handshake};
use davit_runtime::{Fault, FaultKind, Runtime, Stream};
use davit_shared::model::keyring::guest_key;
use davit_shared::model::spec::Container;
use davit_shared::store::{CallError, Store};
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::time::timeout;

const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(5);

/// A guest that has proved itself, and has yet to be asked anything.
pub struct Connection {
    stream: Box<dyn Stream>,
    /// The version of the [`Setup`] that the guest has.
    pub setup_version: u64,
}

impl Connection {
    /// `spec` is the container's, and is used to explain a command's failure.
    pub async fn call(self, request: Request, setup: Option<Setup>, spec: &Container) -> Result<Call, CallError> {
        Call::open(self.stream, request, setup, (spec.memory_limit, spec.sudo)).await
    }
}

pub struct Guests {
    store: Store,
    /// The installation's secret, from which each guest's key is made.
    secret: Mutex<Option<String>>,
    /// A turn for each container whose guest is being started, so that calls which come together start only one.
    starting: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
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

    async fn greet(runtime: &dyn Runtime, container: &str, secret: &str) -> Result<Option<Connection>, Fault> {
        let Some(mut stream) = runtime.exec()?.dial_guest(container).await? else { return Ok(None) };
        let greeted = timeout(HANDSHAKE_DEADLINE, handshake::greet(&mut stream, &guest_key(secret, container))).await;
        Ok(greeted.ok().and_then(Result::ok).map(|setup_version| Connection { stream, setup_version }))
    }

    /// `None` if no guest with the container's key answers.
    pub async fn connect(&self, runtime: &dyn Runtime, container: &str) -> Result<Option<Connection>, Fault> {
        let known = self.secret.lock().expect("no holder panics").clone();
        if let Some(secret) = &known
            && let Some(connection) = Self::greet(runtime, container, secret).await?
        {
            return Ok(Some(connection));
        }
        // The secret is a new one if Redis has been emptied.
        let secret = self.read_secret().await?;
        if known.as_ref() == Some(&secret) { Ok(None) } else { Self::greet(runtime, container, &secret).await }
    }

    fn turn_to_start(&self, container: &str) -> Arc<tokio::sync::Mutex<()>> {
        let mut starting = self.starting.lock().expect("no holder panics");
        starting.retain(|_, turn| Arc::strong_count(turn) > 1);
        starting.entry(container.into()).or_default().clone()
    }

    pub async fn connect_or_start(&self, runtime: &dyn Runtime, container: &str) -> Result<Connection, Fault> {
        let turn = self.turn_to_start(container);
        loop {
            if let Some(connection) = self.connect(runtime, container).await? {
                return Ok(connection);
            }
            match turn.try_lock() {
                Ok(_turn) => return self.start(runtime, container).await,
                Err(_) => drop(turn.lock().await),
            }
        }
    }

    async fn start(&self, runtime: &dyn Runtime, container: &str) -> Result<Connection, Fault> {
        let (part, secret) = (runtime.exec()?, self.read_secret().await?);
        let started = part.start_guest(container, program(part.arch().await?)?, &guest_key(&secret, container)).await;
        // A start can fail because another sidecar's has just succeeded.
        let connection = Self::greet(runtime, container, &secret).await?;
        let silent = || Fault::new(FaultKind::GuestUnavailable, "its guest was started, but does not answer");
        connection.ok_or_else(|| started.err().unwrap_or_else(silent))
    }
}
