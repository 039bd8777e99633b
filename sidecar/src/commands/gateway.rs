//! `davit gateway`.

use crate::serve;
use crate::settings::Settings;
use anyhow::{Context, Result, ensure};
use clap::Args;
use davit_gateway::{Certificates, Forwarding, Gateway};
use davit_shared::model::spec::Host;
use std::net::IpAddr;
use std::path::PathBuf;

const DEFAULT_LISTEN: &str = "127.0.0.1:7481";

#[derive(Args)]
pub struct GatewayOptions {
    /// The address for HTTP
    #[arg(long, default_value = DEFAULT_LISTEN)]
    listen: String,
    /// The address for HTTPS
    #[arg(long, requires = "tls_cert")]
    tls_listen: Option<String>,
    /// A certificate chain in PEM; may be repeated, each with its --tls-key
    #[arg(long, value_name = "FILE", requires = "tls_listen", requires = "tls_key")]
    tls_cert: Vec<PathBuf>,
    /// The private key of a --tls-cert
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Vec<PathBuf>,
    /// Listen on this address for the stable ports, 10000 to 19999. Whoever reaches it needs no token
    #[arg(long, value_name = "IP")]
    tcp_address: Option<IpAddr>,
    /// What users and services know --tcp-address as, such as a name that several gateways share
    #[arg(long, value_name = "HOST", requires = "tcp_address", value_parser = host)]
    tcp_host: Option<String>,
}

/// Parses a host into the form that stands before `:PORT`, with an IPv6 address in brackets.
fn host(text: &str) -> Result<String, String> {
    match text.parse() {
        Ok(IpAddr::V4(address)) => Ok(address.to_string()),
        Ok(IpAddr::V6(address)) => Ok(format!("[{address}]")),
        Err(_) => text.parse::<Host>().map(|host| host.to_string()),
    }
}

fn forwarding(address: IpAddr, named: Option<String>) -> Result<Forwarding> {
    ensure!(named.is_some() || !address.is_unspecified(), "--tcp-host: is needed with --tcp-address {address}");
    std::net::TcpListener::bind((address, 0)).with_context(|| format!("--tcp-address: cannot listen on {address}"))?;
    Ok(Forwarding { address, host: named.or_else(|| host(&address.to_string()).ok()).unwrap_or_default() })
}

pub async fn run(flags: GatewayOptions, settings: &Settings) -> Result<()> {
    let forwarding = flags.tcp_address.map(|address| forwarding(address, flags.tcp_host)).transpose()?;
    let (redis, options) = (settings.required_redis()?, settings.gateway(forwarding)?);
    if options.domain.is_none() {
        tracing::warn!("DAVIT_DOMAIN is not set, so only services' own `hosts` are routed");
    }
    let access = settings.access(false)?;
    if access.ssh_key.is_none() {
        tracing::warn!(
            "DAVIT_SSH_KEY_PATH is not set, so only nodes with a `private_address` are reached, and only on declared ports"
        );
    }
    ensure!(flags.tls_cert.len() == flags.tls_key.len(), "--tls-key: give one for each --tls-cert");
    let secure = match flags.tls_listen {
        Some(address) => {
            let certificates = Certificates::read(flags.tls_cert.into_iter().zip(flags.tls_key).collect())?;
            Some((serve::bind(&address, "--tls-listen").await?, certificates))
        }
        None => None,
    };
    let (store, plain) = (redis.store(settings.prefix()?), serve::bind(&flags.listen, "--listen").await?);
    let api = serve::api_context(settings, store)?;
    let gateway = Gateway::new(options, api, access, Box::new(settings.docker(false)?), &serve::shutdown_signal()?);
    gateway.run(redis, plain, secure).await
}
