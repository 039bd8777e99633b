//! What an installation needs on the open internet: `davit up`, certificates, proof of domains, backups, and logs, metrics and traces.

mod backups;
mod certificates;
mod domains;
mod restore;
mod traces;
mod up;
mod watching;

use davit_tests::lab::gateway::client_of;
use davit_tests::lab::{Gateway, Pebble, Zones};
use davit_tests::stack::Stack;
use serde_json::{Value, json};
use std::net::SocketAddr;
use std::time::Duration;

const LIFE: Duration = Duration::from_secs(3600);

/// A stack with DNS and a certificate authority.
struct Public {
    pebble: Pebble,
    zones: Zones,
    stack: Stack,
}

impl Public {
    async fn around(stack: Stack, life: Duration) -> Self {
        let (zones, pebble) = tokio::join!(Zones::start(&stack.lab), Pebble::start(&stack.lab, life));
        Self { pebble, zones, stack }
    }

    /// With no node, nothing runs. A private sandbox's route is there all the same, and answers 401.
    async fn without_nodes() -> Self {
        Self::around(Stack::without_adding(0, &[]).await, LIFE).await
    }

    /// Starts a gateway with `--acme`, whose HTTPS is on port 443 of the address. Its client makes a handshake for each request.
    async fn gateway(&self, http: &str, flags: &[&str], settings: &[(&str, &str)]) -> Gateway {
        let http: SocketAddr = http.parse().unwrap();
        let (https, Stack { lab, redis, .. }) = (SocketAddr::new(http.ip(), 443), &self.stack);
        let listen = https.to_string();
        let flags = [&["--acme", "--tls-listen", &listen], flags].concat();
        let settings = [&Pebble::SETTINGS[..], &[("DAVIT_DOMAIN", "apps.cloudflare.test")], settings].concat();
        let mut gateway = Gateway::start_at(http, lab, redis, &flags, &settings).await;
        let client = client_of(SocketAddr::new(http.ip(), 0)).tls_certs_only([Pebble::root()]);
        gateway.http = client.pool_max_idle_per_host(0).build().unwrap();
        gateway
    }
}

fn private(hosts: &[&str]) -> Value {
    json!({"image": "web", "ports": [80], "hosts": hosts})
}
