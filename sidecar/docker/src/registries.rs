//! Reaches registries from the node, so that a look-up reaches what the node's engine reaches and nothing else.

use bollard::models::SystemInfo;
use davit_registry::{DOCKER_HUB, Route, locate};
use davit_runtime::Stream;
use davit_shared::model::spec::Image;
use davit_ssh::Link;
use ipnet::IpNet;
use reqwest::Url;
use std::io;
use std::net::IpAddr;

pub struct FromNode<'a> {
    pub link: &'a Link,
    /// The engine's settings.
    pub info: &'a SystemInfo,
}

impl FromNode<'_> {
    /// Whether the engine would pull the image through a mirror or a proxy.
    pub fn is_indirect(&self, image: &Image) -> bool {
        let mirrors = self.info.registry_config.as_ref().and_then(|config| config.mirrors.as_ref());
        self.info.https_proxy.as_ref().is_some_and(|proxy| !proxy.is_empty())
            || locate(image).0 == DOCKER_HUB && mirrors.is_some_and(|mirrors| !mirrors.is_empty())
    }
}

#[async_trait::async_trait]
impl Route for FromNode<'_> {
    async fn dial(&self, host: &str, port: u16) -> io::Result<Box<dyn Stream>> {
        self.link.dial_host(host, port).await
    }

    /// This follows the engine's `insecure-registries`.
    fn is_insecure(&self, url: &Url) -> bool {
        let Some(config) = &self.info.registry_config else { return false };
        let named = config.index_configs.as_ref().and_then(|indexes| indexes.get(url.authority()));
        let address = url.host_str().map(|host| if host == "localhost" { "127.0.0.1" } else { host });
        let address = address.and_then(|host| host.parse::<IpAddr>().ok());
        let mut ranges =
            config.insecure_registry_cidrs.iter().flatten().filter_map(|range| range.parse::<IpNet>().ok());
        named.is_some_and(|index| index.secure == Some(false))
            || address.is_some_and(|address| ranges.any(|range| range.contains(&address)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn plain_http_is_spoken_only_where_the_engine_allows_it() {
        let info = json!({"RegistryConfig": {"InsecureRegistryCIDRs": ["127.0.0.0/8"]}});
        let route = FromNode { link: &Link::Local, info: &serde_json::from_value(info).unwrap() };
        let urls = ["http://localhost:5000", "http://127.0.0.1:5001", "http://auth.example"];
        assert_eq!(urls.map(|url| route.is_insecure(&url.parse().unwrap())), [true, true, false]);
    }
}
