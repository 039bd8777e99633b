//! The real router, engine, planners and scripts, with in-memory nodes and a clock that skips what would be waited.
//!
//! - `wire`: Redis. `machine`, `link`: nodes. `faults`: what befalls them.
//! - `trial`: one seed's run, and the guarantees that it checks.

pub mod faults;
pub mod link;
pub mod machine;
pub mod trial;
pub mod wire;

use crate::api::{ADMIN_KEY, SECRET_KEY};
use crate::user::Way;
use axum::body::Body;
use davit::engine::Engine;
use davit::node::{KnownNode, Nodes};
use davit::serve;
use davit::settings::Settings;
use davit_shared::store::{Prefix, Store};
use davit_shared::time::Moment;
use faults::Luck;
use http_body_util::BodyExt;
use link::Link;
use machine::{Machine, Memories};
use reqwest::Method;
use serde_json::Value;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tower::ServiceExt;
use wire::{Ear, Line, Server, Wire};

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
}

/// Those that were seen where a panic would only end a sidecar's task.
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

/// On a thread and a clock of its own.
pub fn simulate<T: Send>(run: impl AsyncFnOnce() -> T + Send) -> std::thread::Result<T> {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
    std::thread::scope(|scope| scope.spawn(|| runtime().block_on(run())).join())
}

/// By their SSH hosts.
pub type Machines = Arc<BTreeMap<String, Arc<Machine>>>;

/// It works until it is dropped, which is a crash.
pub struct Sidecar {
    pub luck: Arc<Luck>,
    _ear: Arc<Ear>,
    _engine: AbortOnDropHandle<()>,
}

pub fn services(
    settings: &Settings,
    store: Store,
    machines: &Machines,
    luck: &Arc<Luck>,
) -> Arc<davit::engine::Services> {
    let (machines, luck) = (machines.clone(), luck.clone());
    let open =
        move |node: &KnownNode| Ok(Link::open(&machines[&node.spec.ssh.as_ref().unwrap().host.to_string()], &luck));
    let nodes = Nodes::opened_by(Box::new(open), store.clone());
    serve::services(settings, store, nodes, settings.engine(false).unwrap()).unwrap()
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
}

impl Way for Router {
    async fn send(&self, method: Method, path: &str, body: &Value, key: &str) -> (u16, Value) {
        let mut request =
            hyper::Request::builder().method(&method).uri(path).header("authorization", format!("Bearer {}", self.key));
        if !key.is_empty() {
            request = request.header("idempotency-key", key);
        }
        let body = if body.is_null() { Body::empty() } else { body.to_string().into() };
        let (head, body) = self.routes.clone().oneshot(request.body(body).unwrap()).await.unwrap().into_parts();
        (head.status.as_u16(), serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap())
    }
}

pub struct World {
    pub wire: Arc<Wire>,
    pub machines: Machines,
    pub memories: Memories,
    /// Where snapshots go.
    pub folder: tempfile::TempDir,
}

impl World {
    /// With an empty Redis, and a machine for each name.
    pub fn new(server: &Arc<Mutex<Server>>, now: Moment, names: &[&str], slots: usize, sabotage: Sabotage) -> Self {
        server.lock().unwrap().call::<()>(&["FLUSHALL"]);
        let (ears, commands, breaches, memories): (_, _, Breaches, Memories) = Default::default();
        let machine = |name: &&str| {
            let (latency, memories, breaches) = (Duration::from_millis(20), memories.clone(), breaches.clone());
            let mut machine = Machine::new(slots);
            (machine.latency, machine.memories, machine.breaches, machine.sabotage) =
                (latency, memories, breaches, sabotage);
            machine.add_foreigner();
            ((*name).to_owned(), Arc::new(machine))
        };
        let machines = Arc::new(names.iter().map(machine).collect());
        let wire = Wire { server: server.clone(), epoch: Mutex::new((now, Instant::now())), ears, commands, breaches };
        Self { wire: Arc::new(wire), machines, memories, folder: tempfile::tempdir_in("/dev/shm").unwrap() }
    }

    pub fn store(&self, luck: &Arc<Luck>) -> Store {
        Store::new(Arc::new(Line(self.wire.clone(), luck.clone())), Prefix::default())
    }

    pub fn sidecar(&self, seed: u64) -> Sidecar {
        let (luck, folder) = (Luck::new(seed), format!("file://{}", self.folder.path().display()));
        let settings = Settings::of(&[
            ("DAVIT_SECRET_KEY", SECRET_KEY),
            ("DAVIT_STORE_URL", &folder),
            ("DAVIT_CONCURRENCY", "12"),
            ("DAVIT_LOST_AFTER", "30s"),
        ]);
        let engine = Engine::unsubscribed(services(&settings, self.store(&luck), &self.machines, &luck));
        let ear: Arc<Ear> = Arc::new(engine.ear());
        self.wire.ears.lock().unwrap().push(Arc::downgrade(&ear));
        Sidecar { luck, _ear: ear, _engine: run(engine) }
    }

    /// Moves Redis's clock alone.
    pub fn skip(&self, span: Duration) {
        let (then, _) = &mut *self.wire.epoch.lock().unwrap();
        *then = *then + span;
    }
}
