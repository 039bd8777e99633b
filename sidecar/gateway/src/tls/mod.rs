//! TLS: which certificate a client gets.
//!
//! - `files` are the operator's own certificates, which come first.
//! - `names` says which certificate a host name needs. `managed` keeps those in step with Redis, and `order` obtains one.
//! - `intercept` answers challenges over HTTP, and redirects the rest of HTTP.

mod files;
mod intercept;
mod managed;
mod names;
mod order;

pub use files::CertificateFiles;
pub use intercept::intercept;
pub use managed::{Acme, Managed};

use crate::Gateway;
use davit_acme::challenge::{self, ALPN_PROTOCOL};
use davit_shared::model::record::ChallengeKind;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::server::{Acceptor, ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;

pub const HTTP_PROTOCOLS: &[&[u8]] = &[b"h2", b"http/1.1"];

pub struct Tls {
    files: CertificateFiles,
    pub managed: Option<Managed>,
    redirects: bool,
    /// Each connection has a copy with its own certificate. The copies share the sessions that clients resume.
    config: ServerConfig,
}

/// With no certificate, the handshake fails with an alert.
#[derive(Debug)]
struct Chosen(Option<Arc<CertifiedKey>>);

impl ResolvesServerCert for Chosen {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.clone()
    }
}

impl Default for Tls {
    fn default() -> Self {
        Self::new(CertificateFiles::default(), None, false)
    }
}

impl Tls {
    /// With `redirects`, HTTP is sent on to HTTPS.
    pub fn new(files: CertificateFiles, acme: Option<Acme>, redirects: bool) -> Self {
        let versions =
            ServerConfig::builder_with_provider(default_provider().into()).with_safe_default_protocol_versions();
        let config = versions.expect("the defaults go together").with_no_client_auth();
        Self {
            files,
            managed: acme.map(Managed::new),
            redirects,
            config: config.with_cert_resolver(Arc::new(Chosen(None))),
        }
    }
}

/// Keeps the gateway's certificates current.
pub async fn run(gateway: &Arc<Gateway>) -> Infallible {
    let Tls { files, managed, .. } = &gateway.options.tls;
    let follow_redis = async {
        match managed {
            Some(managed) => managed.run(gateway).await,
            None => pending().await,
        }
    };
    tokio::select! {
        never = files.follow_files() => never,
        never = follow_redis => never,
    }
}

async fn choose(gateway: &Gateway, name: Option<&str>) -> Option<Arc<CertifiedKey>> {
    let Tls { files, managed, .. } = &gateway.options.tls;
    let mut chosen = name.and_then(|name| files.covering(name));
    if let (None, Some(name), Some(managed)) = (&chosen, name, managed) {
        chosen = managed.certificate(gateway, name).await;
    }
    chosen.or_else(|| files.first())
}

async fn choose_for_challenge(gateway: &Gateway, name: Option<&str>) -> Option<Arc<CertifiedKey>> {
    let open = gateway.options.tls.managed.as_ref()?.challenge(gateway, name?).await?;
    match open.kind {
        ChallengeKind::Alpn => challenge::certificate(name?, &open).ok().map(Arc::new),
        ChallengeKind::Http | ChallengeKind::Dns => None,
    }
}

/// Makes the handshake. `None` if it fails, or was only an authority's challenge.
pub async fn accept(gateway: &Gateway, stream: TcpStream, protocols: &[&[u8]]) -> Option<TlsStream<TcpStream>> {
    let begun = LazyConfigAcceptor::new(Acceptor::default(), stream).await.ok()?;
    let name = begun.client_hello().server_name().map(str::to_ascii_lowercase);
    let is_challenge = begun.client_hello().alpn().is_some_and(|offered| offered.eq([ALPN_PROTOCOL]));
    let (chosen, protocols) = match is_challenge {
        true => (choose_for_challenge(gateway, name.as_deref()).await, &[ALPN_PROTOCOL][..]),
        false => (choose(gateway, name.as_deref()).await, protocols),
    };
    let mut config = gateway.options.tls.config.clone();
    config.cert_resolver = Arc::new(Chosen(chosen));
    config.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
    let stream = begun.into_stream(config.into()).await;
    let mut stream = stream.inspect_err(|_| gateway.metrics.handshake_failed()).ok()?;
    if is_challenge {
        let _ = stream.shutdown().await;
        return None;
    }
    Some(stream)
}
