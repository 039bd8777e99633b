//! A stand-in for Hetzner Cloud.
//!
//! - `project`: the API, as a state machine on any clock. `shapes` has its JSON.
//! - `input`: the requests that Hetzner takes. `refusal` has its errors.
//! - `faults`: what can be made to go wrong.
//! - `contract`: holds each request and answer to Hetzner's OpenAPI document.
//! - `direct`: calls with no HTTP, for the simulations.
//! - `machines`: boots a real lab machine for each server, and runs its `user_data` there.
//!
//! [`StandIn`] serves the API over HTTP, from threads of its own, so that a test can block on a CLI that calls it.

pub(crate) mod contract;
mod direct;
mod faults;
mod input;
mod machines;
mod project;
mod refusal;
mod shapes;

pub use faults::{ERROR_CODES, Fault};
pub use project::{Project, Reply, Request, Server};
pub use refusal::Refusal;
pub use shapes::{SNAPSHOT, price_per_hour};

use crate::lab::{Clock, Lab, Machine};
use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::{HeaderMap, Method, Uri, header};
use axum::response::Response;
use machines::Machines;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::JoinHandle;
use tokio::sync::watch;

pub const ENDPOINT: &str = "http://127.0.0.1:6999/v1";
pub const TOKEN: &str = "lab-hetzner-token";

struct Shared {
    clock: Clock,
    project: Mutex<Project>,
    machines: Machines,
    breaches: Mutex<Vec<String>>,
}

impl Shared {
    fn project(&self) -> MutexGuard<'_, Project> {
        let mut project = self.project.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        project.advance(self.clock.now());
        project
    }
}

/// The stand-in's server. Dropping it fails the test if any request or answer was against the contract.
pub struct StandIn {
    shared: Arc<Shared>,
    stop: watch::Sender<()>,
    threads: Vec<JoinHandle<()>>,
}

/// A new thread starts in the namespaces of the one that made it.
fn in_thread<F: Future>(stop: &watch::Sender<()>, work: impl FnOnce() -> F + Send + 'static) -> JoinHandle<()> {
    let mut stopped = stop.subscribe();
    std::thread::spawn(move || {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            tokio::select! {
                _ = work() => {}
                _ = stopped.changed() => {}
            }
        });
    })
}

impl StandIn {
    /// The stand-in keeps the time of `clock`, so that a skip ages its servers too.
    pub fn start(lab: &Lab, clock: &Clock) -> Self {
        contract::load();
        let (project, machines, breaches) = Default::default();
        let shared = Arc::new(Shared { clock: clock.clone(), project, machines, breaches });
        let stop = watch::Sender::new(());
        let listener = std::net::TcpListener::bind("127.0.0.1:6999").unwrap();
        listener.set_nonblocking(true).unwrap();
        let router = axum::Router::new().fallback(serve).with_state(shared.clone());
        let http =
            in_thread(&stop, async || axum::serve(tokio::net::TcpListener::from_std(listener).unwrap(), router).await);
        let (lab, followed) = (lab.share(), shared.clone());
        let machines = in_thread(&stop, async move || machines::follow(&lab, &followed).await);
        Self { shared, stop, threads: vec![http, machines] }
    }

    /// Lets a test read and change the project behind Davit's back. No call is answered meanwhile.
    pub fn with<T>(&self, look: impl FnOnce(&mut Project) -> T) -> T {
        look(&mut self.shared.project())
    }

    pub fn servers(&self) -> Vec<Server> {
        self.with(|project| project.servers.values().cloned().collect())
    }

    pub async fn on<T>(&self, server: u64, act: impl FnOnce(&Machine) -> T) -> T {
        act(self.shared.machines.lock().await.get(&server).expect("the server has booted"))
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        self.stop.send_replace(());
        let crashed = self.threads.drain(..).filter_map(|thread| thread.join().err()).count();
        let breaches = self.shared.breaches.lock().unwrap();
        if std::thread::panicking() {
            let log = &self.shared.project().log;
            eprintln!("--- the last calls to Hetzner\n{}", log[log.len().saturating_sub(30)..].join("\n"));
        } else {
            assert!(
                crashed == 0 && breaches.is_empty(),
                "the stand-in failed, or these are against the spec: {breaches:#?}"
            );
        }
    }
}

async fn serve(
    State(shared): State<Arc<Shared>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let url = reqwest::Url::parse(&format!("http://lab{uri}")).unwrap();
    let request = Request {
        method: method.to_string(),
        path: uri.path().trim_start_matches("/v1").into(),
        query: url.query_pairs().into_owned().collect(),
        body: serde_json::from_slice(&body).unwrap_or_default(),
        is_authorized: headers.get(header::AUTHORIZATION).is_some_and(|given| *given == format!("Bearer {TOKEN}")),
    };
    let (reply, (limit, remaining)) = {
        let mut project = shared.project();
        (project.handle(&request), project.allowance())
    };
    // Other clients are older than the document, so only the answers to them are checked against it.
    let is_davit = headers.get(header::USER_AGENT).is_some_and(|agent| agent.as_bytes().starts_with(b"davit/"));
    shared.breaches.lock().unwrap().extend(contract::breaches(&request, &reply, is_davit));
    let body = match reply.body {
        _ if reply.is_lost => Body::from_stream(futures_util::stream::iter([Err::<Bytes, _>("lost")])),
        serde_json::Value::Null => Body::empty(),
        json => json.to_string().into(),
    };
    let response = Response::builder().status(reply.status).header(header::CONTENT_TYPE, "application/json");
    let whole_at = shared.clock.now().0 / 1000 + i64::from(3600 * (limit - remaining) / limit);
    let response = response.header("RateLimit-Limit", limit).header("RateLimit-Remaining", remaining);
    response.header("RateLimit-Reset", whole_at).body(body).unwrap()
}
