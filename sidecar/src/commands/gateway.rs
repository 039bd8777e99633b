//! `davit gateway`.

use crate::settings::Settings;
use crate::{metrics, serve};
use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Args};
use davit_gateway::{CertificateFiles, Forwarding, Gateway, Listeners, Options, Tls};
use davit_shared::model::spec::Host;
use std::net::{IpAddr, ToSocketAddrs};
use std::path::PathBuf;
use tokio_util::task::AbortOnDropHandle;

const DEFAULT_LISTEN: &str = "127.0.0.1:7481";

#[derive(Args)]
#[command(group(ArgGroup::new("certificates").args(["acme", "tls_cert"]).multiple(true)))]
pub struct GatewayOptions {
    /// The address for HTTP
    #[arg(long, default_value = DEFAULT_LISTEN)]
    listen: String,
    /// The address for HTTPS
    #[arg(long, requires = "certificates")]
    tls_listen: Option<String>,
    /// Obtain and renew certificates from Let's Encrypt, whose terms this accepts, and redirect HTTP to HTTPS
    #[arg(long, requires = "tls_listen")]
    acme: bool,
    /// A certificate chain in PEM; may be repeated, each with its --tls-key
    #[arg(long, value_name = "FILE", requires = "tls_listen", requires = "tls_key")]
    tls_cert: Vec<PathBuf>,
    /// The private key of a --tls-cert
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Vec<PathBuf>,
    /// Redirect HTTP to HTTPS for the names that a --tls-cert covers
    #[arg(long, requires = "tls_listen")]
    redirect_http: bool,
    /// Serve Redis over TLS under this name, for the Worker
    #[arg(long, value_name = "HOST", requires = "tls_listen")]
    redis_host: Option<Host>,
    /// The address for --redis-host
    #[arg(long, default_value = "0.0.0.0:6380", requires = "redis_host")]
    redis_listen: String,
    /// Also serve Davit's API and dashboard under this name, and run the minute tick, in place of a Worker
    #[arg(long, value_name = "HOST")]
    api_host: Option<Host>,
    /// Let another gateway listen on the same ports, so that one can replace the other with no pause
    #[arg(long)]
    reuse_port: bool,
    /// Serve /healthz and Prometheus /metrics on this address
    #[arg(long)]
    metrics_listen: Option<String>,
    /// Log a line for each request
    #[arg(long)]
    access_log: bool,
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

fn tls(flags: &GatewayOptions, settings: &Settings, options: &Options) -> Result<Tls> {
    ensure!(flags.tls_cert.len() == flags.tls_key.len(), "--tls-key: give one for each --tls-cert");
    let files = CertificateFiles::read(flags.tls_cert.iter().cloned().zip(flags.tls_key.clone()).collect())?;
    let acme = flags
        .acme
        .then(|| settings.acme(flags.redis_host.iter().chain(&flags.api_host).cloned().collect()))
        .transpose()?;
    let domain = options.domain.as_ref().filter(|domain| domain.is_https);
    let lacks_wildcard = domain.is_some_and(|domain| files.covering(&format!("any.{}", domain.host)).is_none());
    if lacks_wildcard && acme.as_ref().is_some_and(|acme| acme.dns.0.is_empty()) {
        tracing::warn!(
            "neither CLOUDFLARE_DNS_API_TOKEN nor HCLOUD_DNS_TOKEN is set, so there is no wildcard, and each generated \
             name needs a certificate of its own, of which 40 a week can be had"
        );
    }
    Ok(Tls::new(files, acme, flags.acme || flags.redirect_http))
}

pub async fn run(flags: GatewayOptions, settings: &Settings) -> Result<()> {
    let forwarding = flags.tcp_address.map(|address| forwarding(address, flags.tcp_host.clone())).transpose()?;
    let (redis, options) = (settings.required_redis()?, settings.gateway(forwarding)?);
    if options.domain.is_none() {
        tracing::warn!("DAVIT_DOMAIN is not set, so only resources' own `hosts` are routed");
    }
    let access = settings.access(false)?;
    if access.ssh_key.is_none() {
        tracing::warn!(
            "DAVIT_SSH_KEY_PATH is not set, so only nodes with a `private_address` are reached, and only on declared ports"
        );
    }
    let is_plain = redis.topology.servers.urls.iter().all(|url| url.starts_with("redis://"));
    ensure!(is_plain || flags.redis_host.is_none(), "--redis-host: is for a Redis with no TLS of its own, at redis://");
    let api = serve::api_context(settings, redis.store(settings.prefix()?))?;
    ensure!(flags.api_host.is_none() || api.admin_key.is_some(), "--api-host: needs DAVIT_ADMIN_KEY");
    let options = Options {
        shares_ports: flags.reuse_port,
        api: flags.api_host.clone().map(|host| (host, serve::api_router(api.clone()))),
        tls: tls(&flags, settings, &options)?,
        has_access_log: flags.access_log,
        has_metrics: flags.metrics_listen.is_some(),
        ..options
    };
    let bind = |address: &String, flag: &str| {
        let bound = address.to_socket_addrs().and_then(|mut found| {
            davit_gateway::bind(found.next().ok_or(std::io::ErrorKind::NotFound)?, flags.reuse_port)
        });
        bound.with_context(|| serve::cannot_listen(address, flag))
    };
    let listeners = Listeners {
        https: flags.tls_listen.as_ref().map(|address| bind(address, "--tls-listen")).transpose()?,
        redis: flags.redis_host.as_ref().map(|_| bind(&flags.redis_listen, "--redis-listen")).transpose()?,
        http: bind(&flags.listen, "--listen")?,
    };
    let for_metrics = serve::bind_if_given(flags.metrics_listen.as_ref(), "--metrics-listen").await?;
    let _ticks = flags
        .api_host
        .as_ref()
        .map(|_| AbortOnDropHandle::new(tokio::spawn(serve::tick_each_minute(api.store.clone()))));
    let gateway = Gateway::new(options, api, access, Box::new(settings.docker(false)?), &serve::shutdown_signal()?);
    let _metrics = for_metrics.map(|listener| serve::in_background(listener, metrics::gateway_router(gateway.clone())));
    gateway.run(redis, listeners).await
}
