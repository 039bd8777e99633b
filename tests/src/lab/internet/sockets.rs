//! Servers that speak neither HTTP nor TLS.

use super::Shared;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, UdpSocket};

/// The port of both servers.
pub const ECHO_PORT: u16 = 2222;

/// Speaks first, as an SSH server does, and then sends back each line.
pub(super) async fn echo(listener: TcpListener, shared: Shared) {
    while let Ok((stream, _)) = listener.accept().await {
        let (shared, (reader, mut writer)) = (shared.clone(), stream.into_split());
        tokio::spawn(async move {
            let (mut lines, own) = (BufReader::new(reader).lines(), writer.local_addr()?.ip());
            writer.write_all(b"hello\n").await?;
            while let Some(line) = lines.next_line().await? {
                shared.site().heard.push(format!("TCP {own} {line}"));
                writer.write_all(format!("{line}\n").as_bytes()).await?;
            }
            std::io::Result::Ok(())
        });
    }
}

pub(super) async fn take_datagrams(socket: UdpSocket, shared: Shared) {
    let (mut bytes, own) = ([0; 1500], socket.local_addr().unwrap().ip());
    while let Ok(length) = socket.recv(&mut bytes).await {
        shared.site().heard.push(format!("UDP {own} {}", String::from_utf8_lossy(&bytes[..length])));
    }
}
