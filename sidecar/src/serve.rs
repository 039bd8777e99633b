//! The long-running processes: the native API, and the sidecar.

use crate::engine::{self, Engine, Services};
use crate::node::{Access, Nodes};
use crate::redis_link::RedisLink;
use anyhow::{Context as _, Result};
use axum::serve::ListenerExt;
use axum::{Extension, Router};
use davit_edge::Context;
use davit_shared::id::random_secret;
use davit_shared::store::Store;
use davit_shared::time::Moment;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

/// For requests in flight at shutdown. A held `?wait=` is cut off, and its write is stored anyway.
const DRAIN: Duration = Duration::from_secs(2);
const MINUTE_MS: i64 = 60_000;

/// Cancelled by SIGINT or SIGTERM. A second one ends the process at once.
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

pub async fn bind(address: &str) -> Result<TcpListener> {
    TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}; choose another with --listen"))
}

async fn http(listener: TcpListener, router: Router, shutdown: &CancellationToken) -> Result<()> {
    tracing::info!(address = %listener.local_addr()?, "listening");
    // Failing to set it costs only latency.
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

/// The edge's router and its minute tick.
pub async fn api(listener: TcpListener, context: Context, shutdown: &CancellationToken) -> Result<()> {
    if context.admin_key.is_none() {
        tracing::warn!("DAVIT_ADMIN_KEY is not set, so every request will be refused");
    }
    let store = context.store.clone();
    tokio::select! {
        served = http(listener, davit_edge::router().layer(Extension(context)), shutdown) => served,
        never = tick_each_minute(&store) => match never {},
    }
}

async fn tick_each_minute(store: &Store) -> std::convert::Infallible {
    let now = || jiff::Timestamp::now().as_millisecond();
    loop {
        if let Err(error) = store.tick(Moment(now())).await {
            tracing::error!(%error, "the minute tick failed");
        }
        sleep(Duration::from_millis((MINUTE_MS - now() % MINUTE_MS).unsigned_abs())).await;
    }
}

pub struct Sidecar {
    pub redis: RedisLink,
    pub store: Store,
    pub access: Access,
    pub options: engine::Options,
}

impl Sidecar {
    pub async fn run(self, shutdown: &CancellationToken) -> Result<()> {
        let id = format!("{}-{}", gethostname::gethostname().to_string_lossy(), &random_secret()[..6]);
        tracing::info!(sidecar = id, version = env!("CARGO_PKG_VERSION"), "the sidecar is starting");
        let services = Services { id, store: self.store, nodes: Nodes::new(self.access), options: self.options };
        Ok(Engine::new(Arc::new(services), self.redis).run(shutdown.clone()).await?)
    }
}
