//! The egress proxy. It runs in a container in its node's own network, and the node's firewall sends it the traffic that
//! an address alone does not decide. A container that it has no policy for gets nothing.
//!
//! - `control`: sidecars' requests. `clients`: the containers that it knows.
//! - `dns`: their look-ups. `connection`: their TCP connections, which `greeting` reads and `decision` judges.
//! - `http`: requests that are passed on one by one. `tls`: both ends of a connection that gets credentials.
//! - `splice`: connections that are passed on unread.
//! - `node`: what the node's own network says of an address.

mod clients;
mod connection;
mod control;
mod decision;
mod dns;
mod greeting;
mod http;
mod node;
mod splice;
mod tls;

use clients::Clients;
use davit_egress::control::{PORT_VARIABLE, Ports, TOKEN_VARIABLE};
use hickory_resolver::TokioResolver;
use std::error::Error;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::{TcpListener, TcpStream, UdpSocket};

/// The policies are kept here, so that a proxy which is restarted needs no sidecar.
const POLICY_FOLDER: &str = "/policies";
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(50);

struct Proxy {
    clients: Clients,
    resolver: TokioResolver,
    token: String,
}

async fn accept<F>(proxy: Arc<Proxy>, listener: TcpListener, serve: fn(Arc<Proxy>, TcpStream) -> F)
where
    F: Future<Output: Send> + Send + 'static,
{
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(serve(proxy.clone(), stream))),
            Err(_) => tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await,
        }
    }
}

/// The link to a container is local, and cannot be congested. BBR, which some nodes use, would pace it to half its speed.
async fn listen_without_pacing(address: (Ipv4Addr, u16)) -> std::io::Result<TcpListener> {
    let listener = TcpListener::bind(address).await?;
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(&listener).set_tcp_congestion(b"reno")?;
    Ok(listener)
}

/// The firewall sends here the UDP that it refuses, only so that it is counted.
async fn count_datagrams(proxy: Arc<Proxy>, socket: UdpSocket) {
    loop {
        if let Ok((_, sender)) = socket.recv_from(&mut [0]).await
            && let Some(client) = proxy.clients.at(sender.ip())
        {
            proxy.clients.note_refusal(&client, "UDP");
        }
        // A flood is dropped by the kernel, and so takes no time from other containers.
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let ports = Ports::from_first(std::env::var(PORT_VARIABLE)?.parse()?);
    splice::make_pipes();
    let proxy = Arc::new(Proxy {
        clients: Clients::load(POLICY_FOLDER.into())?,
        resolver: dns::resolver()?,
        token: std::env::var(TOKEN_VARIABLE)?,
    });
    let (traffic, dns) = ((Ipv4Addr::UNSPECIFIED, ports.traffic), (Ipv4Addr::UNSPECIFIED, ports.dns));
    tokio::spawn(accept(proxy.clone(), listen_without_pacing(traffic).await?, connection::serve));
    tokio::spawn(count_datagrams(proxy.clone(), UdpSocket::bind(traffic).await?));
    tokio::spawn(accept(proxy.clone(), TcpListener::bind(dns).await?, dns::serve_tcp));
    tokio::spawn(dns::serve_udp(proxy.clone(), UdpSocket::bind(dns).await?));
    accept(proxy, TcpListener::bind((Ipv4Addr::LOCALHOST, ports.control)).await?, control::serve).await;
    Ok(())
}
