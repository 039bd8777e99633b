//! `davit gateway`: the proxy in front of containers. It holds nothing that Redis cannot give it again.
//!
//! - `sync` keeps `table` up to date, and reports activity, `load` and what is still in flight.
//! - `listen` accepts HTTP, with `tls`, and gives each connection to one of the `threads`.
//! - `ports` listens on the ports that are forwarded, and `redis_port` for the Worker.
//! - `proxy` carries one request, with `headers` and `tokens`, and `exchange` sends it to the `backend` that its `entry`
//!   picks.
//! - `tunnels` dials a backend, through SSH if its port is on a node's loopback.
//! - `guests` reaches a container's guest: `inside` for a sandbox's other ports, and `connect` for terminals and files.
//! - `e2b` serves E2B's SDKs.
//! - `access` logs each request, and counts it in `metrics`.

mod access;
mod backend;
mod connect;
mod e2b;
mod entry;
mod exchange;
mod guests;
mod headers;
mod inside;
mod listen;
mod load;
mod metrics;
mod ports;
mod proxy;
mod redis_port;
mod refusal;
mod sync;
mod table;
mod threads;
mod tls;
mod tokens;
mod tunnels;

pub use listen::bind;
pub use tls::{Acme, CertificateFiles, Tls};

use crate::guests::GuestDialler;
use crate::tunnels::Tunnels;
use anyhow::Result;
use davit_edge::Context;
use davit_redis::RedisLink;
use davit_runtime::Connector;
use davit_shared::model::domain::Domain;
use davit_shared::model::spec::Host;
use davit_ssh::Access;
use futures_util::future::OptionFuture;
use ipnet::IpNet;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::TcpListener;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

const SIGN_OFF_GRACE: Duration = Duration::from_secs(2);

pub struct Options {
    /// Tells this gateway from the others.
    pub id: String,
    pub domain: Option<Domain>,
    /// The proxies whose forwarding headers are kept.
    pub trusted_proxies: Vec<IpNet>,
    /// How long a request waits for a container.
    pub hold_timeout: Duration,
    /// How long requests in flight have at shutdown.
    pub shutdown_grace: Duration,
    pub forwarding: Option<Forwarding>,
    pub tls: Tls,
    pub has_access_log: bool,
    pub has_metrics: bool,
    /// Whether another gateway may listen on the same ports, to take over from this one.
    pub shares_ports: bool,
    /// The host name that Davit's own API is served under, and its routes.
    pub api: Option<(Host, axum::Router)>,
}

pub struct Listeners {
    pub http: TcpListener,
    pub https: Option<TcpListener>,
    /// For TLS that is passed on to Redis.
    pub redis: Option<TcpListener>,
}

/// Where the stable ports are.
pub struct Forwarding {
    pub address: IpAddr,
    /// The host that others know `address` as.
    pub host: String,
}

pub struct Gateway {
    options: Options,
    /// The edge's context, since the gateway serves E2B's control API with the edge's handlers.
    api: Context,
    table: table::Table,
    schedule: Arc<sync::SyncSchedule>,
    tunnels: Tunnels,
    guests: Arc<GuestDialler>,
    connections: TaskTracker,
    metrics: metrics::Metrics,
    shutdown: CancellationToken,
}

impl Gateway {
    pub fn new(
        options: Options,
        api: Context,
        access: Access,
        connector: Box<dyn Connector>,
        shutdown: &CancellationToken,
    ) -> Arc<Self> {
        let (table, schedule, connections, metrics) = Default::default();
        Arc::new(Self {
            options,
            table,
            schedule,
            tunnels: Tunnels::new(access),
            guests: Arc::new(GuestDialler::new(api.store.clone(), connector)),
            api,
            connections,
            metrics,
            shutdown: shutdown.clone(),
        })
    }

    /// Whether the gateway has read its routes, and still can.
    pub fn is_ready(&self) -> bool {
        self.schedule.has_routes() && !self.schedule.is_cut_off()
    }

    pub async fn run(self: Arc<Self>, redis: RedisLink, listeners: Listeners) -> Result<()> {
        let (id, store) = (&self.options.id, &self.guests.store);
        tracing::info!(
            gateway = id,
            address = %listeners.http.local_addr()?,
            tls = listeners.https.as_ref().and_then(|listener| listener.local_addr().ok()).map(display),
            tcp = self.options.forwarding.as_ref().map(|forwarding| display(forwarding.address)),
            domain = self.options.domain.as_ref().map(|domain| domain.host.as_str()),
            "the gateway is listening"
        );
        threads::start_all();
        let serve = async {
            let https = OptionFuture::from(listeners.https.map(|listener| listen::http(&self, listener, true)));
            let for_redis =
                OptionFuture::from(listeners.redis.map(|listener| redis_port::serve(&self, listener, &redis)));
            tokio::join!(listen::http(&self, listeners.http, false), https, for_redis);
            self.connections.close();
            let _ = timeout(self.options.shutdown_grace, self.connections.wait()).await;
        };
        let channel = store.route_channel();
        let take_hint = |message: &str| {
            if !self.options.tls.managed.as_ref().is_some_and(|managed| managed.take_hint(message)) {
                self.schedule.sync_within(Duration::ZERO);
            }
        };
        tokio::select! {
            () = serve => {}
            () = redis.listen(&channel, take_hint) => {}
            never = tls::run(&self) => match never {},
            never = sync::run(&self, store, &redis.topology, id) => match never {},
        }
        if !matches!(timeout(SIGN_OFF_GRACE, store.sign_gateway_off(id)).await, Ok(Ok(()))) {
            tracing::warn!("could not sign off; drains will wait for this gateway to be missed");
        }
        Ok(())
    }
}
