//! The long-running processes: the native API, and the sidecar.

use crate::metrics;
use crate::settings::Settings;
use anyhow::{Context as _, Result};
use axum::serve::ListenerExt;
use axum::{Extension, Router};
use davit_controllers::node::Nodes;
use davit_controllers::volume::Transfers;
use davit_controllers::volume::snapshot_store::SnapshotStore;
use davit_controllers::webhook::{HttpSender, Sender};
use davit_controllers::{Engine, Options, Services, faults, relay};
use davit_edge::{Context, Platform};
use davit_redis::RedisLink;
use davit_shared::model::api::SidecarIdentity;
use davit_shared::model::id::random_secret;
use davit_shared::model::time::Moment;
use davit_shared::store::Store;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

/// How long requests in flight have at shutdown. A held `?wait=` is cut off, and its write is stored anyway.
pub const DRAIN: Duration = Duration::from_secs(2);
const MINUTE_MS: i64 = 60_000;

/// A token that SIGINT or SIGTERM cancels. A second signal ends the process at once.
pub fn shutdown_signal() -> Result<CancellationToken> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let shutdown = CancellationToken::new();
    let asked = shutdown.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            if asked.is_cancelled() {
                std::process::exit(130);
            }
            tracing::info!("shutting down");
            asked.cancel();
        }
    });
    Ok(shutdown)
}

/// An id that tells this process from others of its kind, even on the same machine.
pub fn process_id() -> String {
    format!("{}-{}", gethostname::gethostname().to_string_lossy(), &random_secret()[..6])
}

pub fn cannot_listen(address: &str, flag: &str) -> String {
    format!("cannot listen on {address}; choose another with {flag}")
}

pub async fn bind(address: &str, flag: &str) -> Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| cannot_listen(address, flag))
}

pub async fn bind_if_given(address: Option<&String>, flag: &str) -> Result<Option<TcpListener>> {
    let Some(address) = address else { return Ok(None) };
    bind(address, flag).await.map(Some)
}

/// Serves health and metrics until the handle is dropped, so that they outlast the start of a shutdown.
pub fn in_background(listener: TcpListener, router: Router) -> AbortOnDropHandle<Result<()>> {
    AbortOnDropHandle::new(tokio::spawn(async { http(listener, router, &CancellationToken::new()).await }))
}

pub async fn http(listener: TcpListener, router: Router, shutdown: &CancellationToken) -> Result<()> {
    tracing::info!(address = %listener.local_addr()?, "listening");
    // Failing to set `TCP_NODELAY` costs only latency.
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    let drained = async {
        shutdown.cancelled().await;
        sleep(DRAIN).await;
    };
    tokio::select! {
        served = axum::serve(listener, router).with_graceful_shutdown(shutdown.clone().cancelled_owned()) => Ok(served?),
        () = drained => Ok(()),
    }
}

pub fn api_context(settings: &Settings, store: Store) -> Result<Context> {
    Ok(Context {
        store: store.with_replicas(settings.parsed("DAVIT_WAIT_REPLICAS")?.unwrap_or(0)),
        admin_key: settings.text("DAVIT_ADMIN_KEY"),
        keyring: Ok(settings.keyring()?),
        stream_budget: Ok(settings.parsed("DAVIT_STREAM_BUDGET")?.unwrap_or_default()),
        domain: Ok(settings.parsed("DAVIT_DOMAIN")?),
        platform: Platform {
            spawn: |task| drop(tokio::spawn(task)),
            finish: Arc::new(|task| drop(tokio::spawn(task))),
            sleep: |pause| Box::pin(sleep(pause)),
            tracer: crate::traces::of_requests(),
        },
    })
}

/// The edge's routes, and the dashboard.
pub fn api_router(context: Context) -> Router {
    davit_edge::router().layer(Extension(context)).merge(davit_dashboard::router())
}

/// Serves the API, and runs the minute tick.
pub async fn api(listener: TcpListener, context: Context, shutdown: &CancellationToken) -> Result<()> {
    if context.admin_key.is_none() {
        tracing::warn!("DAVIT_ADMIN_KEY is not set, so every request will be refused");
    }
    let store = context.store.clone();
    tokio::select! {
        served = http(listener, api_router(context), shutdown) => served,
        never = tick_each_minute(store) => match never {},
    }
}

pub async fn tick_each_minute(store: Store) -> std::convert::Infallible {
    loop {
        if let Err(error) = davit_edge::tick(&store, Moment::now()).await {
            tracing::error!(%error, "the minute tick failed");
        }
        sleep(Duration::from_millis((MINUTE_MS - Moment::now().0 % MINUTE_MS).unsigned_abs())).await;
    }
}

pub struct Sidecar {
    redis: RedisLink,
    services: Arc<Services>,
}

/// The snapshot store's location, with no credentials in it, since `/v1/status` shows it.
fn store_location(settings: &Settings) -> Option<String> {
    let plain = |name| {
        let mut url = reqwest::Url::parse(&settings.text(name)?).ok()?;
        let _ = url.set_password(None);
        url.set_query(None);
        Some(url.as_str().trim_end_matches('/').to_owned())
    };
    let url = plain("DAVIT_STORE_URL")?;
    let endpoint = plain("DAVIT_STORE_ENDPOINT").filter(|_| url.starts_with("s3:"));
    Some(endpoint.map_or_else(|| url.clone(), |endpoint| format!("{url} at {endpoint}")))
}

/// How a sidecar reaches everything outside itself. The simulation supplies its own.
pub struct Clients {
    pub store: Store,
    pub nodes: Nodes,
    pub hetzner: Option<Box<dyn davit_hetzner::Api>>,
    pub webhooks: Box<dyn Sender>,
    pub snapshots: Option<SnapshotStore>,
}

/// All that an [`Engine`] works with.
pub fn services(settings: &Settings, clients: Clients, options: Options) -> Result<Arc<Services>> {
    let Clients { store, nodes, hetzner, webhooks, snapshots } = clients;
    let buyer = settings.buyer(hetzner, &options.tasks)?;
    Ok(Arc::new(Services {
        identity: SidecarIdentity {
            id: process_id(),
            version: env!("CARGO_PKG_VERSION").into(),
            secret_key: options.keyring.current_id().map(Into::into),
            ssh_public_key: buyer.fleet_settings.public_keys.last().cloned(),
            store: store_location(settings),
            started_at: Some(Moment::now().into()),
        },
        faults: Default::default(),
        sender: webhooks,
        metrics: Default::default(),
        transfers: Transfers::new(snapshots),
        guests: davit_guest_client::Guests::new(store.clone()),
        nodes,
        buyer,
        store,
        options,
    }))
}

impl Sidecar {
    pub fn new(settings: &Settings, redis: RedisLink, options: Options, serves_local: bool) -> Result<Self> {
        let store = redis.store(settings.prefix()?);
        let clients = Clients {
            nodes: Nodes::new(Box::new(settings.drivers(&store, serves_local)?), store.clone()),
            hetzner: settings.hetzner()?,
            webhooks: Box::new(HttpSender::new(settings.webhook_guard()?).context("cannot set up TLS for webhooks")?),
            snapshots: settings.snapshot_store()?,
            store,
        };
        Ok(Self { redis, services: services(settings, clients, options)? })
    }

    /// `listener` serves the sidecar's health and metrics.
    pub async fn run(self, listener: Option<TcpListener>, shutdown: &CancellationToken) -> Result<()> {
        let SidecarIdentity { id, version, .. } = &self.services.identity;
        tracing::info!(sidecar = id, version, "the sidecar is starting");
        let _metrics = listener.map(|listener| in_background(listener, metrics::router(self.services.clone())));
        // `--once` would exit in the middle of a call.
        let relay = (self.services.options.engine.once.is_none())
            .then(|| tokio::spawn(relay::run(self.services.clone(), shutdown.clone())));
        let _checks = AbortOnDropHandle::new(tokio::spawn(faults::keep_checking(self.services.clone())));
        Engine::new(self.services, self.redis).run(shutdown.clone()).await?;
        if let Some(relay) = relay {
            relay.await?;
        }
        Ok(())
    }
}
