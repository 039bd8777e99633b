//! Both ends of a connection that gets credentials.

use davit_egress::Injection;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use std::io;
use std::sync::{Arc, LazyLock};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

/// The sidecar puts the certificates that it trusts here.
const ROOTS_PATH: &str = "/etc/ssl/certs/ca-certificates.crt";
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(15);
const HTTP_1: &[u8] = b"http/1.1";

static CONNECTOR: LazyLock<TlsConnector> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_file_iter(ROOTS_PATH).into_iter().flatten().flatten());
    let builder = ClientConfig::builder_with_provider(rustls_graviola::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().expect("the provider has them");
    let mut config = builder.with_root_certificates(roots).with_no_client_auth();
    config.alpn_protocols = vec![HTTP_1.into()];
    Arc::new(config).into()
});

/// Answers a container as the injection's host.
pub async fn accept<S>(stream: S, injection: &Injection) -> io::Result<server::TlsStream<S>>
where
    S: AsyncRead + AsyncWrite + Unpin,
{
    let (chain, key) = (vec![injection.certificate.clone().into()], PrivatePkcs8KeyDer::from(injection.key.clone()));
    let builder = ServerConfig::builder_with_provider(rustls_graviola::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().expect("the provider has them");
    let mut config = builder.with_no_client_auth().with_single_cert(chain, key.into()).map_err(io::Error::other)?;
    config.alpn_protocols = vec![HTTP_1.into()];
    timeout(HANDSHAKE_DEADLINE, TlsAcceptor::from(Arc::new(config)).accept(stream)).await?
}

/// Succeeds only if the server proves that it is `host`.
pub async fn connect(stream: TcpStream, host: &str) -> io::Result<client::TlsStream<TcpStream>> {
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    timeout(HANDSHAKE_DEADLINE, CONNECTOR.connect(name, stream)).await?
}
