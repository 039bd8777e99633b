//! `davit gateway`: the proxy in front of containers. It holds nothing that Redis cannot give it again.
//!
//! - `sync` keeps `table` up to date, and reports activity and what is still in flight.
//! - `listen` accepts HTTP, with `tls`; `ports` listens on the ports that are forwarded.
//! - `proxy` carries one request, with `headers` and `tokens`, and `exchange` sends it to the `backend` that its `entry`
//!   picks.
//! - `tunnels` dials a backend, through SSH if its port is on a node's loopback.
//! - `guests` reaches a container's guest: `inside` for a sandbox's other ports, and `connect` for terminals and files.
//! - `e2b` serves E2B's SDKs.

mod backend;
mod connect;
mod e2b;
mod entry;
mod exchange;
mod guests;
mod headers;
mod inside;
mod listen;
mod ports;
mod proxy;
mod refusal;
mod sync;
mod table;
mod tls;
mod tokens;
mod tunnels;

pub use tls::Certificates;

use crate::guests::GuestDialler;
use crate::tunnels::Tunnels;
use anyhow::Result;
use davit_edge::Context;
use davit_redis::RedisLink;
use davit_runtime::Connector;
use davit_shared::model::domain::Domain;
use davit_ssh::Access;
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
        let (table, schedule, connections) = Default::default();
        Arc::new(Self {
            options,
            table,
            schedule,
            tunnels: Tunnels::new(access),
            guests: Arc::new(GuestDialler::new(api.store.clone(), connector)),
            api,
            connections,
            shutdown: shutdown.clone(),
        })
    }

    pub async fn run(
        self: Arc<Self>,
        redis: RedisLink,
        plain: TcpListener,
        secure: Option<(TcpListener, Arc<Certificates>)>,
    ) -> Result<()> {
        let (id, store) = (&self.options.id, &self.guests.store);
        tracing::info!(
            gateway = id,
            address = %plain.local_addr()?,
            tls = secure.as_ref().and_then(|(listener, _)| listener.local_addr().ok()).map(display),
            tcp = self.options.forwarding.as_ref().map(|forwarding| display(forwarding.address)),
            domain = self.options.domain.as_ref().map(|domain| domain.host.as_str()),
            "the gateway is listening"
        );
        let serve = async {
            let with_tls = async {
                if let Some((listener, certificates)) = secure {
                    tokio::select! {
                        () = listen::http(&self, listener, Some(certificates.acceptor())) => {}
                        never = certificates.follow_files() => match never {},
                    }
                }
            };
            tokio::join!(listen::http(&self, plain, None), with_tls);
            self.connections.close();
            let _ = timeout(self.options.shutdown_grace, self.connections.wait()).await;
        };
        let channel = store.route_channel();
        tokio::select! {
            () = serve => {}
            () = redis.listen(&channel, |_| self.schedule.sync_within(Duration::ZERO)) => {}
            never = sync::run(&self, store, &redis.topology, id) => match never {},
        }
        if !matches!(timeout(SIGN_OFF_GRACE, store.sign_gateway_off(id)).await, Ok(Ok(()))) {
            tracing::warn!("could not sign off; drains will wait for this gateway to be missed");
        }
        Ok(())
    }
}
