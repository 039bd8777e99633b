//! Asks registries for digests. Nomad's API cannot, so the sidecar itself does.

use davit_registry::{Route, look_up};
use davit_runtime::{Credentials, Fault, FaultKind, Stream};
use davit_shared::model::spec::{Image, Nomad};
use reqwest::Url;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;

const DEADLINE: Duration = Duration::from_secs(20);

/// Whether the address is the sidecar's own machine, or its cloud's metadata service. A tenant names the registry.
fn is_off_limits(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => address.is_loopback() || address.is_unspecified() || address.is_link_local(),
        IpAddr::V6(address) => address.is_loopback() || address.is_unspecified() || address.is_unicast_link_local(),
    }
}

struct FromSidecar<'a>(&'a Nomad);

#[async_trait::async_trait]
impl Route for FromSidecar<'_> {
    async fn dial(&self, host: &str, port: u16) -> io::Result<Box<dyn Stream>> {
        let found: Vec<SocketAddr> = lookup_host(format!("{host}:{port}")).await?.collect();
        if found.iter().any(|address| is_off_limits(address.ip())) {
            return Err(io::Error::other("it is on a loopback or link-local address"));
        }
        Ok(Box::new(TcpStream::connect(&found[..]).await?))
    }

    fn is_insecure(&self, url: &Url) -> bool {
        self.0.insecure_registries.iter().any(|listed| listed.as_str() == url.authority())
    }
}

pub async fn digest(spec: &Nomad, image: &Image, credentials: Option<&Credentials>) -> Result<String, Fault> {
    let ask = async {
        let answer = timeout(DEADLINE, look_up(&FromSidecar(spec), image, credentials)).await;
        answer.map_err(anyhow::Error::from).flatten().map_err(|why| {
            let advice = "one that speaks plain HTTP must be in `nomad.insecure_registries`";
            let message = format!("the sidecar could not ask the registry for {image}: {}; {advice}", why.root_cause());
            Fault::new(FaultKind::PullFailed, message)
        })
    };
    davit_registry::digest_within_limits(image, credentials, ask).await
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_tenant_cannot_aim_the_sidecar_at_itself_or_at_a_metadata_service() {
        let addresses =
            ["127.0.0.1", "::ffff:127.0.0.1", "0.0.0.0", "169.254.169.254", "fe80::1", "10.0.0.7", "203.0.113.7"];
        let refused = addresses.map(|address| super::is_off_limits(address.parse().unwrap()));
        assert_eq!(refused, [true, true, true, true, true, false, false]);
    }
}
