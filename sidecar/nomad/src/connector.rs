//! Reaches a Nomad cluster, with the token and the certificate that its node's spec names.

use crate::Cluster;
use crate::api::Api;
use davit_runtime::{Fault, FaultKind};
use davit_shared::model::id::Id;
use davit_shared::model::keyring::Keyring;
use davit_shared::model::record::{Project, Ref};
use davit_shared::model::spec::{Nomad, SecretName};
use davit_shared::model::vocabulary::Kind;
use davit_shared::store::Store;
use reqwest::header::{HeaderMap, HeaderValue};
use reqwest::{Certificate, Client, Identity, Url, redirect};
use std::sync::Arc;
use std::time::Duration;

const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
/// Nomad allows one address 100 connections by default.
const IDLE_CONNECTIONS: usize = 8;

/// The values of the secrets that a cluster's spec names. It has no `Debug`.
#[derive(Default)]
pub struct Secrets {
    pub token: Option<String>,
    pub client_cert: Option<String>,
}

fn misconfigured(field: &str, why: impl std::fmt::Display) -> Fault {
    Fault::new(FaultKind::NotConfigured, format!("`nomad.{field}`: {why}"))
}

/// A file's text without the byte order mark and the blank lines that an editor may have given it.
fn trimmed(text: &str) -> &str {
    text.trim_start_matches('\u{feff}').trim()
}

impl Cluster {
    /// Makes no call.
    pub async fn new(spec: &Nomad, secrets: Secrets) -> Result<Self, Fault> {
        let mut base: Url = spec.address.as_str().parse().map_err(|why| misconfigured("address", why))?;
        let mut builder = Client::builder().no_proxy().redirect(redirect::Policy::none());
        builder = builder.connect_timeout(CONNECT_DEADLINE).pool_max_idle_per_host(IDLE_CONNECTIONS);
        if let Some(token) = secrets.token {
            let mut token = HeaderValue::from_str(trimmed(&token))
                .map_err(|_| misconfigured("token_secret", "the secret must hold the token's secret ID alone"))?;
            token.set_sensitive(true);
            builder = builder
                .default_headers(HeaderMap::from_iter([("x-nomad-token".parse().expect("it is a name"), token)]));
        }
        if let Some(pem) = secrets.client_cert {
            let why = "the secret must hold a certificate and its key, in PEM";
            builder = builder.identity(
                Identity::from_pem(trimmed(&pem).as_bytes()).map_err(|_| misconfigured("client_cert_secret", why))?,
            );
        }
        if let Some(pem) = &spec.ca {
            let authorities =
                Certificate::from_pem_bundle(trimmed(pem.as_str()).as_bytes()).ok().filter(|all| !all.is_empty());
            builder = builder.tls_certs_only(authorities.ok_or_else(|| misconfigured("ca", "it is not valid PEM"))?);
        } else if base.scheme() == "http" {
            builder = builder.tls_certs_only([]);
        }
        if let Some(name) = &spec.tls_server_name {
            let port = base.port_or_known_default().unwrap_or_default();
            let found = tokio::net::lookup_host(format!("{}:{port}", base.host_str().unwrap_or_default())).await;
            let found = found
                .map_err(|why| Fault::new(FaultKind::Unreachable, format!("Nomad's host was not found: {why}")))?;
            builder = builder.resolve_to_addrs(name.as_str(), &found.collect::<Vec<_>>());
            base.set_host(Some(name.as_str())).map_err(|why| misconfigured("tls_server_name", why))?;
        }
        let http = builder.build().map_err(|why| {
            Fault::new(
                FaultKind::NotConfigured,
                format!("TLS cannot be set up: {}", anyhow::Error::from(why).root_cause()),
            )
        })?;
        let (known, core_mhz) = Default::default();
        Ok(Self { api: Api::new(http, base, spec.namespace()), spec: Arc::new(spec.clone()), known, core_mhz })
    }
}

pub struct NomadConnector {
    pub store: Store,
    pub keyring: Keyring,
}

impl NomadConnector {
    async fn secret(&self, node: &Id, field: &str, name: Option<&SecretName>) -> Result<Option<String>, Fault> {
        let (Some(name), project) = (name.map(SecretName::as_str), Project::default()) else { return Ok(None) };
        let owner = Ref::new(&project, &Kind::Node, node.as_str());
        let found =
            self.store.secrets(&project, &owner, &[(name, None)]).await.map_err(|why| misconfigured(field, why))?;
        let found = found.get(name).ok_or_else(|| misconfigured(field, format!("secret `{name}` has been deleted")))?;
        let opened = self.keyring.open(&project, name, &found.version.sealed);
        opened.map(Some).map_err(|why| misconfigured(field, format!("this sidecar cannot read secret `{name}`: {why}")))
    }

    /// Succeeds once the cluster has answered.
    pub async fn connect(&self, node: &Id, spec: &Nomad) -> Result<Cluster, Fault> {
        let cluster = self.open(node, spec).await?;
        cluster.clients().await.map(|_| cluster)
    }

    pub async fn open(&self, node: &Id, spec: &Nomad) -> Result<Cluster, Fault> {
        let token = self.secret(node, "token_secret", spec.token_secret.as_ref()).await?;
        let client_cert = self.secret(node, "client_cert_secret", spec.client_cert_secret.as_ref()).await?;
        Cluster::new(spec, Secrets { token, client_cert }).await
    }
}
