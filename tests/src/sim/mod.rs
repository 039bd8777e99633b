//! The real router, engine, planners and scripts, with in-memory nodes and a clock that skips what would be waited.
//!
//! - `wire`: Redis. `machine`, `link`: nodes. `cloud`: Hetzner. `inbox`: a webhook receiver.
//! - `faults`: what goes wrong with each of these.
//! - `scenario`: one seed's run, and the guarantees that it checks. `fleet` has the guarantees for the run's fleet.

mod archiver;
mod cloud;
pub mod faults;
mod fleet;
mod inbox;
pub mod link;
pub mod machine;
mod network;
mod parts;
pub mod scenario;
pub mod wire;

use crate::api::{ADMIN_KEY, SECRET_KEY};
use crate::user::ApiTransport;
use axum::body::Body;
use cloud::{Cloud, CloudClient};
use davit::serve::{self, Clients};
use davit::settings::Settings;
use davit_controllers::node::Nodes;
use davit_controllers::volume::snapshot_store::SnapshotStore;
use davit_controllers::{Engine, Services};
use davit_shared::model::time::Moment;
use davit_shared::store::{Prefix, Store};
use faults::Disruptions;
use http_body_util::BodyExt;
use inbox::{Inbox, InboxClient};
use machine::Machines;
use network::Network;
use object_store::memory::InMemory;
use reqwest::Method;
use russh::keys::ssh_key::private::Ed25519Keypair;
use russh::keys::ssh_key::{LineEnding, PrivateKey};
use serde_json::Value;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tower::ServiceExt;
use wire::{HintListener, Server, Wire, WireTransport};

/// How many groups a node can hold.
const SLOTS: usize = 4;

/// A safeguard that is switched off, to show that the checks can fail.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Sabotage {
    #[default]
    None,
    /// Scripts take a write from any holder.
    Fencing,
    /// Nodes report no conflict of names, so no container is ever adopted.
    Adoption,
    /// Placing takes no slot.
    Reservation,
    /// A fleet takes each of its nodes for empty.
    Vacancy,
    /// A delivery that fails is not tried again.
    Retry,
}

/// The breaches of a guarantee that were seen where a panic would only end a sidecar's task.
#[derive(Clone, Default)]
pub struct Breaches(Arc<Mutex<Vec<String>>>);

impl Breaches {
    pub fn note(&self, breach: String) {
        self.0.lock().unwrap().push(breach);
    }

    pub fn first(&self) -> Option<String> {
        self.0.lock().unwrap().first().cloned()
    }

    #[track_caller]
    pub fn check(&self) {
        if let Some(breach) = self.first() {
            panic!("{breach}");
        }
    }
}

/// Runs a simulation on a thread and a clock of its own.
pub fn simulate<T: Send>(run: impl AsyncFnOnce() -> T + Send) -> std::thread::Result<T> {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
    std::thread::scope(|scope| scope.spawn(|| runtime().block_on(run())).join())
}

/// A simulated sidecar. It works until it is dropped, which is a crash.
pub struct Sidecar {
    pub disruptions: Arc<Disruptions>,
    _ear: Arc<HintListener>,
    _engine: AbortOnDropHandle<()>,
}

/// A sidecar's clients for Redis and the machines. It has no Hetzner and no snapshot store.
fn clients(store: Store, machines: &Arc<Machines>, disruptions: &Arc<Disruptions>) -> Clients {
    let webhooks = Box::new(InboxClient(Inbox::new(machines.breaches.clone())));
    let network = Network { machines: machines.clone(), disruptions: disruptions.clone() };
    Clients { nodes: Nodes::new(Box::new(network), store.clone()), store, hetzner: None, webhooks, snapshots: None }
}

/// The services of a benchmark's sidecar, which has default settings and runs in real time.
pub fn services(store: Store, machines: &Arc<Machines>) -> Arc<Services> {
    let settings = Settings::of(&[]);
    serve::services(&settings, clients(store, machines, &Disruptions::new(0)), settings.sidecar(false).unwrap())
        .unwrap()
}

pub fn run(engine: Engine) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(async { engine.run(CancellationToken::new()).await.unwrap() }))
}

/// The API, with no socket.
pub struct Router {
    routes: axum::Router,
    pub key: String,
}

impl Router {
    pub fn over(store: Store) -> Self {
        let settings = Settings::of(&[("DAVIT_ADMIN_KEY", ADMIN_KEY), ("DAVIT_SECRET_KEY", SECRET_KEY)]);
        let routes = davit_edge::router().layer(axum::Extension(serve::api_context(&settings, store).unwrap()));
        Self { routes, key: ADMIN_KEY.into() }
    }

    /// `key` is an idempotency key, or empty.
    async fn send_as(&self, bearer: &str, method: Method, path: &str, body: &Value, key: &str) -> (u16, Value) {
        let mut request =
            hyper::Request::builder().method(&method).uri(path).header("authorization", format!("Bearer {bearer}"));
        if !key.is_empty() {
            request = request.header("idempotency-key", key);
        }
        let body = if body.is_null() { Body::empty() } else { body.to_string().into() };
        let (head, body) = self.routes.clone().oneshot(request.body(body).unwrap()).await.unwrap().into_parts();
        (head.status.as_u16(), serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap())
    }
}

impl ApiTransport for Router {
    async fn send(&self, method: Method, path: &str, body: &Value, key: &str) -> (u16, Value) {
        self.send_as(&self.key, method, path, body, key).await
    }
}

pub struct World {
    pub wire: Arc<Wire>,
    pub machines: Arc<Machines>,
    cloud: Arc<Cloud>,
    inbox: Arc<Inbox>,
    /// The snapshot store.
    pub objects: Arc<InMemory>,
}

impl World {
    /// Makes a world with an empty Redis, and a machine for each host. From here on, all that is random on this thread
    /// follows `seed`.
    pub fn new(server: &Arc<Mutex<Server>>, seed: u64, now: Moment, hosts: &[&str]) -> Self {
        server.lock().unwrap().reset();
        let (sabotage, breaches) = (server.lock().unwrap().sabotage, Breaches::default());
        let wire = Arc::new(Wire {
            server: server.clone(),
            epoch: Mutex::new((now, Instant::now())),
            ears: Mutex::default(),
            commands: Mutex::default(),
            breaches: breaches.clone(),
        });
        let clock = wire.clone();
        davit_shared::simulation::begin(seed, move || clock.now());

        let (inbox, latency) = (Inbox::new(breaches.clone()), Duration::from_millis(20));
        let machines = Arc::new(Machines { latency, breaches, sabotage, ..Machines::with_slots(SLOTS) });
        hosts.iter().for_each(|host| machines.boot(host).add_foreigner());
        let api =
            Router::over(Store::new(Arc::new(WireTransport(wire.clone(), Disruptions::new(0))), Prefix::default()));
        Self { cloud: Cloud::new(wire.clone(), machines.clone(), api), wire, machines, inbox, objects: Arc::default() }
    }

    pub fn store(&self, disruptions: &Arc<Disruptions>) -> Store {
        Store::new(Arc::new(WireTransport(self.wire.clone(), disruptions.clone())), Prefix::default())
    }

    pub fn sidecar(&self, seed: u64) -> Sidecar {
        let ssh_key = PrivateKey::from(Ed25519Keypair::from_seed(&[0; 32])).to_openssh(LineEnding::LF).unwrap();
        let settings = Settings::of(&[
            ("DAVIT_SECRET_KEY", SECRET_KEY),
            ("DAVIT_SSH_KEY", &ssh_key),
            // The order in which Redis lists its keys differs from one server to the next, so no seed would replay.
            ("DAVIT_BACKUP", "false"),
            ("DAVIT_CONCURRENCY", "12"),
            ("DAVIT_LOST_AFTER", "30s"),
            ("DAVIT_JOIN_SECRET", "simulated"),
            // These two URLs are never dialled, since `clients` below stands in for both.
            ("DAVIT_JOIN_URL", "http://edge.invalid"),
            ("DAVIT_STORE_URL", "s3://simulated"),
        ]);
        let disruptions = Disruptions::new(seed);
        let clients = Clients {
            hetzner: Some(Box::new(CloudClient(self.cloud.clone(), disruptions.clone()))),
            webhooks: Box::new(InboxClient(self.inbox.clone())),
            snapshots: Some(SnapshotStore::new(self.objects.clone(), settings.keyring().unwrap())),
            ..clients(self.store(&disruptions), &self.machines, &disruptions)
        };
        let engine =
            Engine::unsubscribed(serve::services(&settings, clients, settings.sidecar(false).unwrap()).unwrap());
        let hint_listener: Arc<HintListener> = Arc::new(engine.hint_listener());
        self.wire.ears.lock().unwrap().push(Arc::downgrade(&hint_listener));
        Sidecar { disruptions, _ear: hint_listener, _engine: run(engine) }
    }

    /// Moves the time of day, but no process's timers.
    pub fn skip(&self, span: Duration) {
        let (then, _) = &mut *self.wire.epoch.lock().unwrap();
        *then = *then + span;
    }
}
