//! Stands in for the internet, at two addresses that are reserved for documentation and that only the lab answers. Each
//! serves HTTP, and HTTPS with a certificate from the lab's own authority.
//!
//! - `names`: the resolver. `sockets`: servers for plain TCP and UDP.
//! - `files`: any host's files, by RFC 9110's rules for ranges and conditions, and the ways that a download can break.
//! - `hub`: Hugging Face, as its client `huggingface_hub` calls it.
//! - `ollama`: Ollama's registry, as `ollama pull` calls it.

mod files;
mod hub;
mod names;
mod ollama;
mod sockets;

pub use files::Trouble;
pub use hub::{HUB_TOKEN, Repository};
pub use sockets::ECHO_PORT;

use super::{HOST, Lab, Node, run};
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, header};
use axum::response::Response;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_util::task::AbortOnDropHandle;

/// The address of every name but those of the next, the gateway's, and `rebound.test`, which has a private one.
pub const PUBLIC: &str = "203.0.113.1";
/// The address of `evil.test`, and of the names under it.
pub const ELSEWHERE: &str = "203.0.113.2";
/// The names that the certificate is for.
const HOSTS: [&str; 7] = [
    "*.apps.test",
    "files.test",
    "other.test",
    "huggingface.co",
    "cdn.hf.test",
    "registry.ollama.ai",
    "models.nosana.io",
];

/// A request that has come.
#[derive(Clone, Debug)]
pub struct Asked {
    /// The host and the path.
    pub place: String,
    pub headers: HeaderMap,
}

#[derive(Default)]
struct Site {
    /// Each file's bytes, by its host and path.
    files: BTreeMap<String, Vec<u8>>,
    troubles: BTreeMap<String, Trouble>,
    redirects: BTreeMap<String, String>,
    /// The hosts that are passed on, each to its URL.
    proxies: BTreeMap<String, String>,
    repositories: BTreeMap<String, Repository>,
    asked: Vec<Asked>,
    /// A line for all that any of the servers has been sent.
    heard: Vec<String>,
    /// How many of each file's bytes have been sent.
    sent: BTreeMap<String, usize>,
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<Site>>);

impl Shared {
    fn site(&self) -> MutexGuard<'_, Site> {
        self.0.lock().unwrap()
    }
}

pub struct Internet {
    shared: Shared,
    /// The certificate that a client has to trust.
    pub authority: PathBuf,
    _servers: Vec<AbortOnDropHandle<()>>,
}

struct Tls(TcpListener, TlsAcceptor);

impl axum::serve::Listener for Tls {
    type Io = TlsStream<TcpStream>;
    type Addr = ();

    async fn accept(&mut self) -> (Self::Io, ()) {
        loop {
            if let Ok(stream) = self.1.accept(self.0.accept().await.unwrap().0).await {
                return (stream, ());
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<()> {
        Ok(())
    }
}

fn acceptor(lab: &Lab) -> TlsAcceptor {
    let script = format!(
        "new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
         $new -subj /CN=lab -keyout authority.key -out authority.pem
         $new -subj /CN=site -keyout site.key -out site.pem -CA authority.pem -CAkey authority.key \
           -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:{}",
        HOSTS.join(",DNS:")
    );
    run(lab.command("sh").args(["-ec", &script])).ok();
    let chain = vec![CertificateDer::from_pem_file(lab.path("site.pem")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(lab.path("site.key")).unwrap();
    let config =
        ServerConfig::builder_with_provider(tokio_rustls::rustls::crypto::aws_lc_rs::default_provider().into());
    Arc::new(
        config
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .unwrap(),
    )
    .into()
}

async fn answer(State((shared, address)): State<(Shared, &'static str)>, request: Request) -> Response {
    let (host, headers) = (request.headers()[header::HOST].to_str().unwrap(), request.headers());
    let place = format!("{host}{}", request.uri().path());
    shared.site().asked.push(Asked { place: place.clone(), headers: headers.clone() });
    shared.site().heard.push(format!("HTTP {address} {place}"));
    let Some(server) = shared.site().proxies.get(host).cloned() else {
        return match host {
            "huggingface.co" => hub::answer(&shared, request.uri(), headers),
            "registry.ollama.ai" => ollama::answer(&shared, &place, headers),
            _ => files::answer(&shared, &place, headers),
        };
    };
    let passed = crate::api::Api::new(0).http.get(format!("{server}{}", request.uri())).headers(headers.clone());
    axum::http::Response::from(passed.send().await.unwrap()).map(Body::new)
}

impl Internet {
    pub async fn start(lab: &Lab) -> Self {
        let (shared, acceptor, mut servers) = (Shared::default(), acceptor(lab), Vec::new());
        for address in [PUBLIC, ELSEWHERE] {
            run(lab.command("ip").args(["address", "add", &format!("{address}/32"), "dev", "lab"])).ok();
            let tcp = async |port| TcpListener::bind((address, port)).await.unwrap();
            let udp = async |port| UdpSocket::bind((address, port)).await.unwrap();
            let router = axum::Router::new().fallback(answer).with_state((shared.clone(), address));
            let secure = axum::serve(Tls(tcp(443).await, acceptor.clone()), router.clone());
            let plain = axum::serve(tcp(80).await, router);
            let tasks = [
                tokio::spawn(async { secure.await.unwrap() }),
                tokio::spawn(async { plain.await.unwrap() }),
                tokio::spawn(names::resolve(udp(53).await, shared.clone())),
                tokio::spawn(sockets::echo(tcp(ECHO_PORT).await, shared.clone())),
                tokio::spawn(sockets::take_datagrams(udp(ECHO_PORT).await, shared.clone())),
            ];
            servers.extend(tasks.map(AbortOnDropHandle::new));
        }
        // The lab has its own mounts, so the machine's file is not touched.
        let resolver = lab.write("resolv.conf", format!("nameserver {PUBLIC}\n"));
        run(lab.command("mount").arg("--bind").arg(resolver).arg("/etc/resolv.conf")).ok();
        Self { shared, authority: lab.path("authority.pem"), _servers: servers }
    }

    /// Gives a node a route here, until it is powered off.
    pub fn connect(&self, node: &Node) {
        let resolver = format!("rm -f /etc/resolv.conf; echo nameserver {PUBLIC} > /etc/resolv.conf");
        node.shell(&format!("ip route add 203.0.113.0/24 via {HOST}; {resolver}")).ok();
    }

    /// Passes a host's requests on to a URL.
    pub fn proxy(&self, host: &str, url: &str) {
        self.shared.site().proxies.insert(host.into(), url.into());
    }

    /// What the servers have been sent that has this text in it, such as `HTTP 203.0.113.1 files.test/a` or `DNS a.test`.
    pub fn heard(&self, part: &str) -> Vec<String> {
        self.shared.site().heard.iter().filter(|line| line.contains(part)).cloned().collect()
    }

    /// The requests whose host and path begin like this.
    pub fn asked(&self, start: &str) -> Vec<Asked> {
        self.shared.site().asked.iter().filter(|asked| asked.place.starts_with(start)).cloned().collect()
    }
}
