//! The container's TCP ports, as seen from inside it.

use crate::server::Outcome;
use davit_guest_protocol::channel::{Receiver, Sender};
use davit_guest_protocol::{Code, Listener, MAX_FRAME_BYTES, PORT, Tag};
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

const LISTENING: &str = "0A";
const MAX_LISTENERS: usize = 1000;
/// Docker's own resolver listens on this address in each container.
const DOCKER_DNS: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 11);
const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
/// How long a server is given to read the last of what a host sent before it left.
const LINGER: Duration = Duration::from_secs(60);

/// Reads one row of `/proc/net/tcp` or `tcp6`, where an address is in hex, in words of the machine's byte order.
fn listening_address(row: &str) -> Option<SocketAddr> {
    let columns: Vec<_> = row.split_whitespace().take(4).collect();
    let [_, local, _, LISTENING] = columns[..] else { return None };
    let (address, port) = local.split_once(':')?;
    let words = hex::decode(address).ok()?;
    let bytes: Vec<_> = words.as_chunks().0.iter().flat_map(|word| u32::from_be_bytes(*word).to_ne_bytes()).collect();
    let address = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(bytes) => IpAddr::from(bytes),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?).to_canonical(),
    };
    Some(SocketAddr::new(address, u16::from_str_radix(port, 16).ok()?))
}

fn listening() -> impl Iterator<Item = SocketAddr> {
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().filter_map(|path| File::open(path).ok());
    let rows = tables.flat_map(|table| BufReader::new(table).lines().map_while(Result::ok));
    rows.filter_map(|row| listening_address(&row)).filter(|it| it.port() != PORT && it.ip() != DOCKER_DNS)
}

pub fn listeners() -> BTreeSet<Listener> {
    let describe = |it: SocketAddr| Listener { port: it.port(), address: it.ip().to_string(), url: None };
    listening().take(MAX_LISTENERS).map(describe).collect()
}

async fn connect(port: u16) -> io::Result<TcpStream> {
    let loopback = [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()].map(|ip| SocketAddr::new(ip, port));
    if let Ok(stream) = TcpStream::connect(&loopback[..]).await {
        return Ok(stream);
    }
    // A server may be bound to the container's own address alone.
    TcpStream::connect(&listening().filter(|address| address.port() == port).collect::<Vec<_>>()[..]).await
}

pub async fn dial(port: u16, sender: &Sender, mut receiver: Receiver) -> Outcome {
    let connected = if port == PORT { None } else { timeout(CONNECT_DEADLINE, connect(port)).await.ok() };
    let closed = || Code::PortClosed.because(format!("nothing in the container accepts connections on port {port}"));
    let stream = connected.and_then(Result::ok).ok_or_else(closed)?;
    stream.set_nodelay(true)?;
    sender.send_json(Tag::Head, &()).await?;
    let (mut reader, mut writer) = stream.into_split();
    let inward = async {
        let mut is_wanted = true;
        // A server may answer and close without reading all that it was sent, and its answer must still get out.
        while let Some(data) = receiver.receive_data().await? {
            is_wanted = is_wanted && writer.write_all(&data).await.is_ok();
        }
        let _ = writer.shutdown().await;
        sender.closed().await;
        Ok::<_, io::Error>(())
    };
    let outward = async {
        let mut buffer = Vec::with_capacity(MAX_FRAME_BYTES);
        while reader.read_buf(&mut buffer).await? > 0 && sender.send(Tag::Data, &buffer).await.is_ok() {
            buffer.clear();
        }
        let _ = sender.end().await;
        std::future::pending().await
    };
    let linger = async {
        sender.closed().await;
        sleep(LINGER).await;
    };
    Ok(tokio::select! {
        ended = inward => ended,
        failed = outward => failed,
        () = linger => Ok(()),
    }?)
}

#[cfg(test)]
mod tests {
    use super::listening_address;

    #[test]
    fn only_listening_sockets_are_read_from_the_kernels_table() {
        let read = |row| listening_address(row).map(|address| address.to_string());
        assert_eq!(read("0: 0100007F:1F90 00000000:0000 0A 0").unwrap(), "127.0.0.1:8080");
        assert_eq!(read("1: 00000000000000000000000001000000:1435 0:0 0A 0").unwrap(), "[::1]:5173");
        assert_eq!(
            [read("2: 0100007F:1F90 0100007F:9C40 01 0"), read("sl local_address rem_address st")],
            [None, None]
        );
    }
}
