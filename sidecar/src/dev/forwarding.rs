//! Where `davit dev` has its stable ports: on an address that both this machine and its containers reach.

use davit_docker::DockerNode;
use davit_gateway::Forwarding;
use std::net::{Ipv4Addr, TcpListener};
use std::time::Duration;
use tokio::time::timeout;

const PATIENCE: Duration = Duration::from_secs(5);

pub async fn find(docker_host: Option<&str>) -> Forwarding {
    let bridge = async { DockerNode::local(docker_host).await.ok()?.default_bridge_address().await };
    let loopback = |host: &str| Forwarding { address: Ipv4Addr::LOCALHOST.into(), host: host.into() };
    match timeout(PATIENCE, bridge).await.ok().flatten() {
        Some(address) if TcpListener::bind((address, 0)).is_ok() => Forwarding { address, host: address.to_string() },
        // The engine is in a virtual machine, whose containers reach this machine's loopback by the name below.
        Some(_) => loopback("host.docker.internal"),
        None => loopback("127.0.0.1"),
    }
}
