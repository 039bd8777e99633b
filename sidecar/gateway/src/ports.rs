//! The stable ports. A port that speaks HTTP is proxied by the request, so that a deploy can move its clients; any
//! other is forwarded by the connection.

use crate::entry::ActiveRequest;
use crate::headers::Client;
use crate::tunnels::Traffic;
use crate::{Gateway, listen, proxy, tokens};
use davit_shared::model::spec::Protocol;
use std::collections::{HashMap, HashSet};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use tokio::net::TcpStream;
use tokio_util::task::AbortOnDropHandle;

#[derive(Default)]
pub struct Listeners {
    open: HashMap<u16, AbortOnDropHandle<()>>,
    /// The ports that could not be listened on. They are tried again at each round.
    failing: HashSet<u16>,
}

impl Listeners {
    /// Listens on exactly the ports that the table has.
    pub fn follow(&mut self, gateway: &Arc<Gateway>) {
        let Some(forwarding) = &gateway.options.forwarding else { return };
        if !gateway.table.ports_changed.swap(false, Ordering::Relaxed) && self.failing.is_empty() {
            return;
        }
        let (wanted, reported) = (gateway.table.ports(), std::mem::take(&mut self.failing));
        self.open.retain(|port, _| wanted.contains(port));
        for port in wanted {
            if self.open.contains_key(&port) {
                continue;
            }
            match listen::bind(SocketAddr::new(forwarding.address, port), gateway.options.shares_ports) {
                Ok(listener) => {
                    let gateway = gateway.clone();
                    let accept = async move {
                        listen::accept(&gateway, listener, |stream, peer| serve(gateway.clone(), stream, peer, port))
                            .await;
                    };
                    self.open.insert(port, AbortOnDropHandle::new(tokio::spawn(accept)));
                }
                Err(error) => {
                    if !reported.contains(&port) {
                        tracing::error!(%error, port, "cannot listen on a port that is to be forwarded");
                    }
                    self.failing.insert(port);
                }
            }
        }
    }
}

async fn serve(gateway: Arc<Gateway>, mut stream: TcpStream, address: IpAddr, port: u16) {
    let Some((entry, inner)) = gateway.table.by_port(port) else { return };
    let declared = entry.route().and_then(|route| route.ports.iter().find(|it| Some(it.port.0) == inner).copied());
    if declared.map_or(entry.serves_http(inner), |declared| declared.protocol != Protocol::Tcp) {
        return listen::serve_http(gateway, stream, Client { address, is_tls: false }, Some(port)).await;
    }
    let (active, mut tried) = (ActiveRequest::begin(&gateway, entry, inner), Vec::new());
    while let Ok(backend) = active.backend(&gateway, &tried).await {
        let Some(published) = backend.published_port(inner) else { return };
        let dialled = match published.address {
            Some(_) => backend.dial(&gateway.tunnels, published, Traffic::Tunnel).await,
            None => backend.dial_inside(&gateway, &active.entry.resource, published.port).await,
        };
        match dialled {
            Ok((mut container, _lane)) => {
                let access_revoked = tokens::access_revoked(&gateway, &active.entry, None, None);
                if proxy::splice(&mut stream, &mut container, access_revoked)
                    .await
                    .is_err_and(|error| is_cut_short(&error))
                {
                    // A reset keeps the client from taking what it got for the whole.
                    let _ = stream.set_zero_linger();
                }
                return;
            }
            Err(error) => backend.suspect(&error),
        }
        tried.push(Arc::downgrade(&backend));
    }
}

/// One end closing is the ordinary way for a connection to end.
fn is_cut_short(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, NotConnected};
    !matches!(error.kind(), BrokenPipe | ConnectionReset | NotConnected)
}
