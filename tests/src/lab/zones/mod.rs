//! DNS for the lab: zones under `.test`, and the ways to read and change them.
//!
//! - `servers`: the zones' name server, and a resolver that remembers which records were missing.
//! - `cloudflare`, `hetzner`: stand-ins for those providers' APIs. Each has the zone that is named after it.

mod cloudflare;
mod hetzner;
mod servers;

use super::{Lab, run};
use crate::api::Api;
use crate::text;
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};
use tokio::net::{TcpListener, UdpSocket};
use tokio_util::task::AbortOnDropHandle;

pub const RESOLVER: &str = "203.0.113.53";
/// Davit asks no name server in a range for documentation. This range has been withdrawn, and is in no use.
pub const NAME_SERVER: &str = "192.88.99.54";
pub const CLOUDFLARE: &str = "http://192.88.99.54/client/v4";
pub const HETZNER: &str = "http://192.88.99.54/v1";
pub const CLOUDFLARE_TOKEN: &str = "lab-cloudflare-token";
pub const HETZNER_TOKEN: &str = "lab-hetzner-dns-token";
/// A record that an API has made takes this long to reach the name server.
const PROPAGATION: Duration = Duration::from_millis(1500);

struct Txt {
    id: u64,
    name: String,
    /// The value as a zone file has it, in quotes.
    content: String,
    ttl: u64,
    served_from: Instant,
}

#[derive(Default)]
struct State {
    records: Vec<Txt>,
    made: u64,
    /// Any other name's address is 127.0.0.1.
    addresses: BTreeMap<String, Ipv4Addr>,
    known_missing: BTreeSet<String>,
    /// The calls that the providers would not take, or the answers that they would not give.
    breaches: Vec<String>,
}

impl State {
    fn add(&mut self, name: &str, content: &str, ttl: u64, delay: Duration) -> &Txt {
        self.made += 1;
        let (name, content) = (name.into(), content.into());
        self.records.push(Txt { id: self.made, name, content, ttl, served_from: Instant::now() + delay });
        self.records.last().unwrap()
    }

    fn named(&self, name: &str) -> Vec<&Txt> {
        self.records.iter().filter(|record| record.name == name).collect()
    }
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<State>>);

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }
}

/// Dropping it fails the test if any call was against a provider's specification.
pub struct Zones {
    shared: Shared,
    _servers: [AbortOnDropHandle<()>; 3],
}

impl Zones {
    /// The programs that the lab starts from now on use its resolver.
    pub async fn start(lab: &Lab) -> Self {
        for address in [RESOLVER, NAME_SERVER] {
            run(lab.command("ip").args(["address", "add", &format!("{address}/32"), "dev", "lab"])).ok();
        }
        // The lab has its own mounts, so the machine's file is not touched.
        let resolver = lab.write("resolv.conf", format!("nameserver {RESOLVER}\n"));
        run(lab.command("mount").arg("--bind").arg(resolver).arg("/etc/resolv.conf")).ok();
        let (shared, udp) = (Shared::default(), async |address| UdpSocket::bind((address, 53)).await.unwrap());
        let apis = axum::Router::new().nest("/client/v4", cloudflare::router()).nest("/v1", hetzner::router());
        let apis = axum::serve(TcpListener::bind((NAME_SERVER, 80)).await.unwrap(), apis.with_state(shared.clone()));
        let servers = [
            tokio::spawn(servers::serve(udp(RESOLVER).await, shared.clone(), true)),
            tokio::spawn(servers::serve(udp(NAME_SERVER).await, shared.clone(), false)),
            tokio::spawn(async { apis.await.unwrap() }),
        ];
        Self { shared, _servers: servers.map(AbortOnDropHandle::new) }
    }

    pub fn add_txt(&self, name: &str, value: &str) {
        self.shared.state().add(name, &format!("\"{value}\""), 3600, Duration::ZERO);
    }

    /// Has the key's project add a domain, and prove it.
    pub async fn verify(&self, api: &Api, domain: &str) {
        let path = format!("/v1/domains/{domain}?wait=60s");
        let record = api.put(&path, &json!({})).await.succeeded()["record"].take();
        self.add_txt(text(&record["name"]), text(&record["value"]));
        assert_eq!(api.put(&path, &json!({})).await.succeeded()["state"], "verified");
    }

    pub fn remove_txt(&self, name: &str) {
        self.shared.state().records.retain(|record| record.name != name);
    }

    pub fn txt(&self, name: &str) -> Vec<String> {
        self.shared.state().named(name).iter().map(|record| record.content.trim_matches('"').into()).collect()
    }

    pub fn point(&self, name: &str, address: &str) {
        self.shared.state().addresses.insert(name.into(), address.parse().unwrap());
    }
}

impl Drop for Zones {
    fn drop(&mut self) {
        let breaches = std::mem::take(&mut self.shared.state().breaches);
        assert!(breaches.is_empty() || std::thread::panicking(), "these are against the specs: {breaches:#?}");
    }
}
