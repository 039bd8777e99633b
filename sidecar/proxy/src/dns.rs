//! Containers' look-ups. Nothing of a query is passed on but its name and its type, and only if the name is allowed.

use crate::Proxy;
use crate::clients::Client;
use hickory_resolver::config::LookupIpStrategy;
use hickory_resolver::net::NetError;
use hickory_resolver::proto::op::{Message, Query, ResponseCode};
use hickory_resolver::proto::rr::{RData, Record, RecordType};
use hickory_resolver::{Resolver, TokioResolver};
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::timeout;

const MAX_QUERY_BYTES: usize = 4096;
const QUERY_DEADLINE: Duration = Duration::from_secs(10);

/// Asks the node's own resolvers.
pub fn resolver() -> Result<TokioResolver, NetError> {
    let mut builder = Resolver::builder_tokio()?;
    builder.options_mut().ip_strategy = LookupIpStrategy::Ipv4Only;
    builder.build()
}

/// A name's addresses. There are none if it cannot be resolved.
pub async fn addresses(proxy: &Proxy, name: &str) -> Vec<Ipv4Addr> {
    let Ok(found) = proxy.resolver.lookup_ip(format!("{name}.")).await else { return Vec::new() };
    found.iter().filter_map(|address| if let IpAddr::V4(address) = address { Some(address) } else { None }).collect()
}

async fn look_up(proxy: &Proxy, client: &Client, query: &Query) -> Result<Vec<Record>, ResponseCode> {
    let (entry, kind) = (client.entry().ok_or(ResponseCode::Refused)?, query.query_type());
    let asked = query.name().to_ascii();
    let asked = asked.strip_suffix('.').unwrap_or(&asked);
    let name = asked.to_ascii_lowercase();
    // Containers have no IPv6, and the other two types would have a client hide the name that it connects to.
    let is_withheld = matches!(kind, RecordType::AAAA | RecordType::HTTPS | RecordType::SVCB);
    // A label may hold a dot, which would pass for the start of an allowed domain.
    if !entry.policy.resolves(&name) || name.contains('\\') {
        if !is_withheld {
            proxy.clients.note_refusal(client, asked);
        }
        return Err(ResponseCode::NXDomain);
    }
    if is_withheld {
        return Ok(Vec::new());
    }
    let records = match proxy.resolver.lookup(query.name().to_lowercase(), kind).await {
        Ok(found) => found.answers().to_vec(),
        Err(error) if error.is_nx_domain() => return Err(ResponseCode::NXDomain),
        Err(error) if error.is_no_records_found() => Vec::new(),
        Err(_) => return Err(ResponseCode::ServFail),
    };
    for record in &records {
        if let RData::A(address) = &record.data {
            client.note_lookup(address.0, &name);
        }
    }
    Ok(records)
}

async fn answer(proxy: &Proxy, client: &Client, request: &Message) -> Message {
    let mut response = Message::response(request.metadata.id, request.metadata.op_code);
    response.metadata.recursion_desired = request.metadata.recursion_desired;
    response.metadata.recursion_available = true;
    response.queries = request.queries.clone();
    let found = match &request.queries[..] {
        [query] => look_up(proxy, client, query).await,
        _ => Err(ResponseCode::FormErr),
    };
    match found {
        Ok(records) => response.answers = records,
        Err(code) => response.metadata.response_code = code,
    }
    response
}

pub async fn serve_udp(proxy: Arc<Proxy>, socket: UdpSocket) {
    let (socket, mut buffer) = (Arc::new(socket), [0; MAX_QUERY_BYTES]);
    loop {
        let Ok((length, sender)) = socket.recv_from(&mut buffer).await else { continue };
        let (proxy, socket, request) = (proxy.clone(), socket.clone(), Message::from_vec(&buffer[..length]));
        let Some(client) = proxy.clients.at(sender.ip()) else { continue };
        let (Ok(request), Some(admitted)) = (request, client.admit()) else { continue };
        tokio::spawn(async move {
            let (response, _admitted) = (answer(&proxy, &client, &request).await, admitted);
            let whole = response.to_vec().ok().filter(|bytes| bytes.len() <= request.max_payload().into());
            socket.send_to(&whole.or_else(|| response.truncate().to_vec().ok())?, sender).await.ok()
        });
    }
}

pub async fn serve_tcp(proxy: Arc<Proxy>, mut stream: TcpStream) -> io::Result<()> {
    let Some(client) = proxy.clients.at(stream.peer_addr()?.ip()) else { return Ok(()) };
    let Some(_admitted) = client.admit() else { return Ok(()) };
    loop {
        let mut query = vec![0; timeout(QUERY_DEADLINE, stream.read_u16()).await??.into()];
        timeout(QUERY_DEADLINE, stream.read_exact(&mut query)).await??;
        let request = Message::from_vec(&query).map_err(io::Error::other)?;
        let response = answer(&proxy, &client, &request).await.to_vec().map_err(io::Error::other)?;
        stream.write_all(&[&(response.len() as u16).to_be_bytes(), &response[..]].concat()).await?;
    }
}
