//! A `davit gateway` process, and a client for which every host name is that gateway.

use super::{HOST, Lab, Process, Redis};
use crate::{PATIENCE, until};
use nix::mount::{MsFlags, mount};
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use std::net::SocketAddr;

pub const DOMAIN: &str = "http://apps.test";
/// The flags that put a gateway's stable ports on the lab's own address, which nodes reach.
pub const FORWARDING: [&str; 2] = ["--tcp-address", HOST];

pub struct Gateway {
    pub process: Process,
    pub address: SocketAddr,
    pub http: reqwest::Client,
}

struct Only(SocketAddr);

impl Resolve for Only {
    fn resolve(&self, _: Name) -> Resolving {
        Box::pin(std::future::ready(Ok(Box::new(std::iter::once(self.0)) as Addrs)))
    }
}

/// The client follows no redirect, and repeats no request.
pub fn client_of(address: SocketAddr) -> reqwest::ClientBuilder {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).dns_resolver(Only(address)).timeout(PATIENCE);
    client.redirect(reqwest::redirect::Policy::none()).retry(reqwest::retry::never())
}

impl Gateway {
    /// Starts a gateway, and waits until it has its routes.
    pub async fn start(lab: &Lab, redis: &Redis, flags: &[&str], settings: &[(&str, &str)]) -> Self {
        Self::start_on(lab.free_port(), lab, redis, flags, settings).await
    }

    /// Starts a gateway that any program in the lab finds by the URL that `connect` gives.
    pub async fn start_in_dns(lab: &Lab, redis: &Redis) -> Self {
        let hosts = lab.write("hosts", "127.0.0.1 localhost connect--0.apps.test\n");
        // The lab has its own mounts, so the machine's file is not touched.
        mount(Some(&hosts), "/etc/hosts", None::<&str>, MsFlags::MS_BIND, None::<&str>).unwrap();
        Self::start_on(80, lab, redis, &[], &[]).await
    }

    /// Starts a gateway on ports 80 and 443, where the lab's internet has its names and has made its certificate.
    pub async fn start_with_tls(lab: &Lab, redis: &Redis) -> Self {
        let flags = ["--tls-listen", "127.0.0.1:443", "--tls-cert", "site.pem", "--tls-key", "site.key"];
        Self::start_on(80, lab, redis, &flags, &[]).await
    }

    async fn start_on(port: u16, lab: &Lab, redis: &Redis, flags: &[&str], settings: &[(&str, &str)]) -> Self {
        Self::start_at(SocketAddr::from(([127, 0, 0, 1], port)), lab, redis, flags, settings).await
    }

    pub async fn start_at(
        address: SocketAddr,
        lab: &Lab,
        redis: &Redis,
        flags: &[&str],
        settings: &[(&str, &str)],
    ) -> Self {
        let listen = address.to_string();
        let (arguments, settings) =
            ([&["gateway", "--listen", &listen], flags].concat(), [&[("DAVIT_DOMAIN", DOMAIN)], settings].concat());
        let mut process = lab.start(&arguments, redis, &settings);
        process.until_listening(&address.ip().to_string(), address.port()).await;
        let gateway = Self { process, address, http: client_of(address).build().unwrap() };
        until("the gateway's routes", async || gateway.outcome(&format!("http://{address}/healthz")).await.0 == 200)
            .await;
        gateway
    }

    /// The status, and the body or else the gateway's own error code.
    pub async fn outcome(&self, url: &str) -> (u16, String) {
        outcome(self.http.get(url)).await
    }

    /// The body of a `GET` that must succeed.
    pub async fn page(&self, url: &str) -> String {
        let (status, body) = self.outcome(url).await;
        assert_eq!(status, 200, "{url}: {body}");
        body
    }
}

pub async fn outcome(request: reqwest::RequestBuilder) -> (u16, String) {
    let response = request.send().await.unwrap();
    let code = response.headers().get("davit-error").map(|code| code.to_str().unwrap().to_owned());
    (response.status().as_u16(), code.unwrap_or(response.text().await.unwrap()))
}
