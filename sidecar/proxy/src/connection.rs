//! One TCP connection of a container's, from its first bytes to its end.

use crate::clients::Client;
use crate::decision::{Attempt, Pass};
use crate::greeting::{self, Greeting, Protocol};
use crate::http::{self, Upstream};
use crate::{Proxy, splice, tls};
use davit_egress::HTTPS_PORT;
use socket2::{SockRef, TcpKeepalive};
use std::io::{self, Cursor};
use std::net::SocketAddrV4;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

const DIAL_DEADLINE: Duration = Duration::from_secs(10);
/// How long a client may take over its greeting. Browsers open connections well before they use them.
const WEB_GREETING_DEADLINE: Duration = Duration::from_secs(60);
const GREETING_DEADLINE: Duration = Duration::from_secs(1);
/// The greeting is parsed from its start after each read.
const MAX_GREETING_READS: usize = 64;
/// Keep-alives end the connections of a container that has been killed.
const QUIET_BEFORE_ASKING: Duration = Duration::from_secs(60);
/// TLS's fatal alert `access_denied`, as a record.
const ACCESS_DENIED: [u8; 7] = [0x15, 3, 3, 0, 2, 2, 49];

fn set_options(stream: &TcpStream) -> io::Result<()> {
    SockRef::from(stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(QUIET_BEFORE_ASKING))?;
    stream.set_nodelay(true)
}

pub async fn dial(addresses: &[SocketAddrV4]) -> io::Result<TcpStream> {
    let mut failure = io::ErrorKind::AddrNotAvailable.into();
    for address in addresses {
        match timeout(DIAL_DEADLINE, TcpStream::connect(address)).await.map_err(Into::into).flatten() {
            Ok(stream) => return set_options(&stream).map(|()| stream),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

/// The address that the client dialled, before the firewall sent it here.
#[cfg(target_os = "linux")]
fn dialled(stream: &TcpStream) -> io::Result<SocketAddrV4> {
    SockRef::from(stream).original_dst_v4()?.as_socket_ipv4().ok_or_else(|| io::ErrorKind::InvalidData.into())
}

/// Nodes run Linux. This only lets the workspace build elsewhere.
#[cfg(not(target_os = "linux"))]
fn dialled(_: &TcpStream) -> io::Result<SocketAddrV4> {
    Err(io::ErrorKind::Unsupported.into())
}

/// The stream from its start, given the bytes that have been read from it.
fn rewound(stream: TcpStream, read: Vec<u8>) -> impl AsyncRead + AsyncWrite + Send + Unpin + 'static {
    let (reader, writer) = stream.into_split();
    tokio::io::join(Cursor::new(read).chain(reader), writer)
}

async fn read_greeting(stream: &mut TcpStream, read: &mut Vec<u8>, deadline: Duration) -> io::Result<Greeting> {
    let whole = async {
        for _ in 0..MAX_GREETING_READS {
            read.reserve(4096);
            if read.len() >= greeting::MAX_BYTES || stream.read_buf(read).await? == 0 {
                break;
            }
            if let Some(greeting) = Greeting::of(read) {
                return Ok(Some(greeting));
            }
        }
        io::Result::Ok(None)
    };
    Ok(timeout(deadline, whole).await.unwrap_or(Ok(None))?.unwrap_or_else(|| Greeting::of_part(read)))
}

/// In some protocols the server speaks first. So where the address is allowed for those, it is dialled at once, and the
/// client is taken to speak such a protocol if the server is heard before it.
async fn await_greeting(
    attempt: &Attempt<'_>,
    stream: &mut TcpStream,
    read: &mut Vec<u8>,
) -> io::Result<(Greeting, Option<TcpStream>)> {
    if attempt.is_to_web_port() {
        return Ok((read_greeting(stream, read, WEB_GREETING_DEADLINE).await?, None));
    }
    let Some(pass) = attempt.decide(&Greeting::UNKNOWN).await else {
        return Ok((read_greeting(stream, read, GREETING_DEADLINE).await?, None));
    };
    let (server, mut of_client, mut of_server) = (dial(&pass.addresses).await?, [0], [0]);
    let is_client_first = tokio::select! {
        biased;
        _ = stream.peek(&mut of_client) => true,
        _ = server.peek(&mut of_server) => false,
    };
    let greeting =
        if is_client_first { read_greeting(stream, read, GREETING_DEADLINE).await? } else { Greeting::UNKNOWN };
    Ok((greeting, Some(server)))
}

/// Tells the client that it is refused, in its own protocol where that has a way.
async fn refuse(mut stream: TcpStream, read: Vec<u8>, protocol: Protocol, destination: &str) -> io::Result<()> {
    match protocol {
        Protocol::Tls => stream.write_all(&ACCESS_DENIED).await,
        Protocol::Http => Ok(timeout(DIAL_DEADLINE, http::refuse(rewound(stream, read), destination)).await?),
        Protocol::Unclear | Protocol::Other => stream.set_zero_linger(),
    }
}

struct Allowed {
    client: Arc<Client>,
    greeting: Greeting,
    pass: Pass,
    injects: bool,
    /// The connection to the pass's first address, if that is open.
    server: Option<TcpStream>,
}

async fn carry(mut stream: TcpStream, read: Vec<u8>, allowed: Allowed) -> io::Result<()> {
    let Allowed { client, greeting, pass, injects, server } = allowed;
    // Until a server has been reached, and whenever either end fails, closing resets the client's connection.
    stream.set_zero_linger()?;
    let mut server = match server {
        Some(server) => server,
        None => dial(&pass.addresses).await?,
    };
    if greeting.protocol != Protocol::Http && !injects {
        server.write_all(&read).await?;
        splice::both_ways(&mut stream, &mut server).await?;
        return SockRef::from(&stream).set_linger(None);
    }
    SockRef::from(&stream).set_linger(None)?;
    let (stream, name) = (rewound(stream, read), greeting.name);
    let upstream = Upstream::new(client.clone(), name.clone(), pass.addresses, injects, server);
    match client.entry().as_ref().and_then(|entry| entry.policy.injection(name.as_ref()?)).filter(|_| injects) {
        Some(injection) => http::serve(tls::accept(stream, injection).await?, upstream).await,
        None if injects => {}
        None => http::serve(stream, upstream).await,
    }
    Ok(())
}

pub async fn serve(proxy: Arc<Proxy>, mut stream: TcpStream) -> io::Result<()> {
    let Some(client) = proxy.clients.at(stream.peer_addr()?.ip()) else { return stream.set_zero_linger() };
    let (to, mut read) = (dialled(&stream)?, Vec::new());
    let (Some(entry), Some(_admitted)) = (client.entry(), client.admit()) else {
        proxy.clients.note_refusal(&client, "too many connections");
        return stream.set_zero_linger();
    };
    set_options(&stream)?;
    let attempt = Attempt { proxy: &proxy, client: &client, policy: &entry.policy, to };
    let (greeting, server) = match await_greeting(&attempt, &mut stream, &mut read).await {
        Ok(heard) => heard,
        Err(_) => return stream.set_zero_linger(),
    };
    let is_https = greeting.protocol == Protocol::Tls && to.port() == HTTPS_PORT;
    let injected = greeting.name.as_ref().filter(|name| is_https && entry.policy.injection(name).is_some());
    let pass = match injected {
        Some(name) => attempt.by_name(name).await,
        None => attempt.decide(&greeting).await,
    };
    let Some(pass) = pass.filter(|pass| pass.holds_under(&entry.policy, &greeting)) else {
        let destination = greeting.name.map_or_else(|| to.to_string(), |name| format!("{name}:{}", to.port()));
        proxy.clients.note_refusal(&client, &destination);
        return refuse(stream, read, greeting.protocol, &destination).await;
    };
    let (injects, server) = (injected.is_some(), server.filter(|_| pass.addresses[0] == to));
    let allowed = Allowed { client: client.clone(), greeting: greeting.clone(), pass: pass.clone(), injects, server };
    tokio::select! {
        biased;
        () = client.until_not(|entry| pass.holds_under(&entry.policy, &greeting)) => Ok(()),
        ended = carry(stream, read, allowed) => ended,
    }
}
