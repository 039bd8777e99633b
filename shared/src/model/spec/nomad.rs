//! How a node that is a Nomad cluster is reached, and which of its clients are used.

use super::scalar::{checked_string, word};
use super::{Arch, Invalid, SecretName, SecretReference};
use crate::model::address::is_public;
use serde::{Deserialize, Serialize};
use url::{Host, Url};
use utoipa::ToSchema;

const MAX_LISTED: usize = 32;
const MAX_CERTIFICATE_BYTES: usize = 32 * 1024;

checked_string!(
    NomadAddress,
    check_address,
    [String],
    "The URL of Nomad's API, such as `https://nomad.internal:4646`."
);

fn check_address(text: &str) -> Result<(), String> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "https" | "http") && text.len() <= 512);
    let url = url.ok_or("must be a URL such as https://nomad.internal:4646")?;
    let is_public = match url.host() {
        Some(Host::Ipv4(address)) => is_public(address.into()),
        Some(Host::Ipv6(address)) => is_public(address.into()),
        _ => false,
    };
    match () {
        () if !url.username().is_empty() || url.password().is_some() || url.query().is_some() => {
            Err("cannot hold a user, a password or a query, since specs are not secret; use `token_secret`".into())
        }
        () if is_public && url.scheme() == "http" => {
            Err("must begin with https:// for a public address, since secrets are sent there".into())
        }
        () => Ok(()),
    }
}

checked_string!(NomadName, |name| word(name, 128, "-_.*"), [String], "A name in Nomad.");
checked_string!(HostAndPort, |name| word(name, 260, "-_.:"), [String], "A host, with a port if it has one.");
checked_string!(Certificates, check_certificates, [String], "One or more certificates, in PEM.");

fn check_certificates(text: &str) -> Result<(), String> {
    match () {
        () if text.contains("PRIVATE KEY") => Err("holds a private key, and specs are not secret".into()),
        () if !text.contains("-----BEGIN CERTIFICATE-----") => {
            Err("must be the text of a PEM file, with `-----BEGIN CERTIFICATE-----`".into())
        }
        () if text.len() > MAX_CERTIFICATE_BYTES => Err("the limit is 32 KiB".into()),
        () => Ok(()),
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a map such as {address: \"https://nomad.internal:4646\"}")]
pub struct Nomad {
    pub address: NomadAddress,
    /// The secret that has the ACL token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_secret: Option<SecretName>,
    /// The authority that signed Nomad's certificate. By default the sidecar's own are trusted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca: Option<Certificates>,
    /// The name in Nomad's certificate, such as `server.global.nomad`, if that is not the host in `address`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls_server_name: Option<HostAndPort>,
    /// The secret that has a client certificate followed by its key, in PEM.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_cert_secret: Option<SecretName>,
    /// `default` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<NomadName>,
    /// The datacenters whose clients are used; all by default.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub datacenters: Vec<NomadName>,
    /// The node pool whose clients are used; `default` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_pool: Option<NomadName>,
    /// The clients' host network that ports are published on; by default Nomad's default one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host_network: Option<NomadName>,
    /// The architecture of the clients that are used; `amd64` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arch: Option<Arch>,
    /// The registries that a sidecar may ask for digests over plain HTTP.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub insecure_registries: Vec<HostAndPort>,
}

impl Nomad {
    pub fn namespace(&self) -> &str {
        self.namespace.as_ref().map_or("default", NomadName::as_str)
    }

    pub fn node_pool(&self) -> &str {
        self.node_pool.as_ref().map_or("default", NomadName::as_str)
    }

    pub fn host_network(&self) -> &str {
        self.host_network.as_ref().map_or("default", NomadName::as_str)
    }

    pub fn arch(&self) -> Arch {
        self.arch.unwrap_or(Arch::Amd64)
    }

    pub(super) fn check(&self, invalid: &mut Invalid) {
        let lists = [("datacenters", self.datacenters.len()), ("insecure_registries", self.insecure_registries.len())];
        for (field, length) in lists {
            invalid.require(length <= MAX_LISTED, &format!("nomad.{field}"), format_args!("the limit is {MAX_LISTED}"));
        }
        let names =
            [("namespace", &self.namespace), ("node_pool", &self.node_pool), ("host_network", &self.host_network)];
        for (field, name) in names {
            let is_pattern = name.as_ref().is_some_and(|name| name.as_str().contains('*'));
            invalid.require(!is_pattern, &format!("nomad.{field}"), "must name one, with no `*`");
        }
        let has_tls = self.address.as_str().starts_with("https");
        let for_tls = [
            ("ca", self.ca.is_some()),
            ("tls_server_name", self.tls_server_name.is_some()),
            ("client_cert_secret", self.client_cert_secret.is_some()),
        ];
        for (field, is_given) in for_tls {
            invalid.require(
                has_tls || !is_given,
                &format!("nomad.{field}"),
                "needs an `address` that begins with https://",
            );
        }
    }

    pub(super) fn secret_references(&self) -> Vec<SecretReference> {
        let named =
            [("nomad.token_secret", &self.token_secret), ("nomad.client_cert_secret", &self.client_cert_secret)];
        named.into_iter().filter_map(|(path, name)| Some(SecretReference::new(path, name.as_ref()?))).collect()
    }
}
