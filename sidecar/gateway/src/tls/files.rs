//! Certificates from files, chosen by the name that a client asks for, and read again as they are renewed.

use anyhow::{Context, Result, ensure};
use rustls::client::verify_server_name;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::{Arc, RwLock};
use std::time::Duration;

const REREAD_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct CertificateFiles {
    /// The file of each certificate chain, and the file of its key.
    files: Vec<(PathBuf, PathBuf)>,
    loaded: RwLock<Vec<Arc<CertifiedKey>>>,
}

/// The parser's own message may quote the file, so it is left out.
fn load(chain: &Path, key: &Path) -> Result<Arc<CertifiedKey>> {
    let read =
        |flag, path: &Path| std::fs::read(path).with_context(|| format!("{flag}: cannot read {}", path.display()));
    let certificates: Vec<_> =
        CertificateDer::pem_slice_iter(&read("--tls-cert", chain)?).map_while(Result::ok).collect();
    ensure!(!certificates.is_empty(), "--tls-cert: {} has no certificate in PEM", chain.display());
    let secret = PrivateKeyDer::from_pem_slice(&read("--tls-key", key)?).ok();
    let secret = secret
        .with_context(|| format!("--tls-key: {} has no private key in PEM, without a passphrase", key.display()))?;
    let certified = CertifiedKey::from_der(certificates, secret, &default_provider());
    Ok(Arc::new(
        certified.with_context(|| format!("--tls-key: {} is not the key of {}", key.display(), chain.display()))?,
    ))
}

impl CertificateFiles {
    pub fn read(files: Vec<(PathBuf, PathBuf)>) -> Result<Self> {
        let certificates = Self { files, loaded: RwLock::default() };
        certificates.reread().map(|()| certificates)
    }

    fn reread(&self) -> Result<()> {
        let loaded = self.files.iter().map(|(chain, key)| load(chain, key)).collect::<Result<_>>()?;
        *self.loaded.write().expect("no holder panics") = loaded;
        Ok(())
    }

    /// A renewal writes two files, so a pair that does not match may only be half done.
    pub async fn follow_files(&self) -> Infallible {
        if self.files.is_empty() {
            return std::future::pending().await;
        }
        let changed = |path: &PathBuf| path.metadata().and_then(|file| file.modified()).ok();
        let mut read_at = Vec::new();
        loop {
            tokio::time::sleep(REREAD_INTERVAL).await;
            let times: Vec<_> = self.files.iter().map(|(chain, key)| [chain, key].map(changed)).collect();
            if std::mem::replace(&mut read_at, times) != read_at
                && let Err(error) = self.reread()
            {
                tracing::error!(error = format!("{error:#}"), "keeping the certificates that were last read");
            }
        }
    }

    /// The first certificate that covers the name.
    pub fn covering(&self, name: &str) -> Option<Arc<CertifiedKey>> {
        let name = ServerName::try_from(name).ok()?;
        let covers = |certified: &&Arc<CertifiedKey>| {
            let leaf = certified.end_entity_cert().and_then(ParsedCertificate::try_from);
            leaf.is_ok_and(|leaf| verify_server_name(&leaf, &name).is_ok())
        };
        self.loaded.read().expect("no holder panics").iter().find(covers).cloned()
    }

    pub fn first(&self) -> Option<Arc<CertifiedKey>> {
        self.loaded.read().expect("no holder panics").first().cloned()
    }
}
