//! What listens where on the host, and the compose file that follows from that.

use super::acl::digest;
use davit_shared::model::spec::Host;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::net::IpAddr;

pub const REDIS_PORT: u16 = 6379;
pub const REDIS_TLS_PORT: u16 = 6380;
/// The gateway's port, behind a proxy.
pub const PROXIED_PORT: u16 = 7481;
/// The ports of the health checks and the metrics. `compose.yaml` and the image name them too.
pub const SIDECAR_PORT: u16 = 7482;
pub const GATEWAY_PORT: u16 = 7483;

const CHECKSUM: &str = "# Written by Davit; the checksum of what follows is ";
/// The digest of the compose file that the first release wrote, which has no checksum in it.
const FIRST_COMPOSE: &str = "ba60bd12617d5129be61891070850d95d791f77aedc16567ba6a6ac09a0e2af7";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Layout {
    /// Whether another program has ports 80 and 443, and does the TLS.
    pub is_behind_proxy: bool,
    /// The name by which a Worker reaches Redis. With none, Redis is closed to the outside.
    pub redis_host: Option<Host>,
    /// The name under which the gateway serves the API.
    pub api_host: Option<Host>,
    /// The address of the stable ports.
    pub tcp_address: Option<IpAddr>,
    pub has_ipv6: bool,
}

/// Whether a compose file is as Davit wrote it.
pub fn is_unedited(compose: &str) -> bool {
    let checked = compose.strip_prefix(CHECKSUM).and_then(|rest| rest.split_once('\n'));
    checked.map_or(digest(compose) == FIRST_COMPOSE, |(checksum, rest)| checksum == digest(rest))
}

impl Layout {
    /// Whether Redis does its own TLS, with a certificate from the folder `tls`. Otherwise it is on loopback alone.
    pub fn has_redis_tls(&self) -> bool {
        self.is_behind_proxy && self.redis_host.is_some()
    }

    /// The ports that must be open to the internet.
    pub fn public_ports(&self) -> Vec<u16> {
        let for_web = [80, 443].into_iter().filter(|_| !self.is_behind_proxy);
        for_web.chain(self.redis_host.as_ref().map(|_| REDIS_TLS_PORT)).collect()
    }

    /// `proxied_port` matters only behind a proxy.
    pub fn gateway_command(&self, proxied_port: u16, health_port: u16) -> Vec<String> {
        let any = if self.has_ipv6 { "[::]" } else { "0.0.0.0" };
        let mut line = format!("gateway --reuse-port --metrics-listen 127.0.0.1:{health_port}");
        if self.is_behind_proxy {
            line += &format!(" --listen 127.0.0.1:{proxied_port}");
        } else {
            line += &format!(" --listen {any}:80 --tls-listen {any}:443 --acme");
            line.extend(
                self.redis_host.iter().map(|it| format!(" --redis-host {it} --redis-listen {any}:{REDIS_TLS_PORT}")),
            );
        }
        line.extend(self.api_host.iter().map(|host| format!(" --api-host {host}")));
        line.extend(self.tcp_address.iter().map(|address| format!(" --tcp-address {address}")));
        line.split(' ').map(String::from).collect()
    }

    pub fn compose(&self) -> String {
        let redis = match self.has_redis_tls() {
            true => {
                ["command: [redis-server, /etc/redis/redis.conf]", r#"ports: ["127.0.0.1:6379:6379", "6380:6380"]"#]
            }
            false => [
                r#"command: [redis-server, /etc/redis/redis.conf, --bind, 127.0.0.1, --tls-port, "0"]"#,
                "network_mode: host",
            ],
        };
        let mut gateway = vec![format!("command: {}", json!(self.gateway_command(PROXIED_PORT, GATEWAY_PORT)))];
        if !self.is_behind_proxy {
            let why = "# Docker gives a capability only to root, and ports 80 and 443 need this one.";
            gateway.extend([why, r#"user: "0""#, "cap_add: [NET_BIND_SERVICE]"].map(String::from));
        }
        let text = include_str!("compose.yaml").replace("# REDIS", &redis.join("\n    "));
        let text = text.replace("# GATEWAY", &gateway.join("\n    "));
        format!("{CHECKSUM}{}\n{text}", digest(&text))
    }
}
