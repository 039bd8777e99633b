//! Access to a node's ports, and to its shell.

use crate::Session;
use davit_runtime::Stream;
use davit_shared::model::api::Disk;
use socket2::{SockRef, TcpKeepalive};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::timeout;

/// How long Docker's proxy is given to hang up on a connection that it cannot pass on.
const PROXY_HANG_UP: Duration = Duration::from_millis(150);
const QUIET_BEFORE_ASKING: Duration = Duration::from_secs(15);
#[cfg(target_os = "linux")]
const UNANSWERED: Duration = Duration::from_secs(120);

pub enum Link {
    Ssh(Arc<Session>),
    /// The node is this machine.
    Local,
}

pub struct Ran {
    pub succeeded: bool,
    /// The start of the command's output, with stdout and stderr together.
    pub output: String,
}

/// Turns on `TCP_NODELAY` and keep-alives. The keep-alives keep anything from waiting on a machine that has lost power,
/// which closes no connection.
pub fn set_socket_options(stream: &TcpStream) -> io::Result<()> {
    let socket = SockRef::from(stream);
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(QUIET_BEFORE_ASKING).with_interval(QUIET_BEFORE_ASKING))?;
    stream.set_nodelay(true)
}

impl Link {
    /// Runs one of Davit's own scripts on the node. The caller sets the deadline.
    pub async fn shell(&self, script: &str, arguments: &[&str]) -> io::Result<Ran> {
        match self {
            Self::Ssh(session) => session.shell(script, arguments, "").await,
            Self::Local => {
                let ran = tokio::process::Command::new("sh")
                    .args(["-c", script, "sh"])
                    .args(arguments)
                    .kill_on_drop(true)
                    .output()
                    .await?;
                Ok(Ran {
                    succeeded: ran.status.success(),
                    output: String::from_utf8_lossy(&[ran.stdout, ran.stderr].concat()).into(),
                })
            }
        }
    }

    /// The file system that holds `folder`, if `df` can say. Docker's API does not.
    pub async fn disk(&self, folder: &str) -> Option<Disk> {
        let table = self.shell(r#"df -Pk -- "$1""#, &[folder]).await.ok()?.output;
        let columns: Vec<_> = table.lines().rfind(|line| line.contains('%'))?.split_whitespace().collect();
        let percent = columns.iter().position(|column| column.ends_with('%'))?;
        let free_kib: u64 = columns.get(percent.checked_sub(1)?)?.parse().ok()?;
        let total_kib: u64 = columns.get(percent.checked_sub(3)?)?.parse().ok()?;
        Some(Disk {
            total: total_kib / 1024,
            used_percent: columns[percent].trim_end_matches('%').parse().ok()?,
            free: free_kib / 1024,
        })
    }

    /// Whether the node has no interface with this address; false if that cannot be told. A local engine may be in a
    /// virtual machine, whose addresses are not ours.
    pub async fn lacks_address(&self, address: IpAddr) -> io::Result<bool> {
        if matches!(self, Self::Local) {
            return Ok(false);
        }
        let list = r#"PATH=$PATH:/usr/sbin:/sbin; ip -o address show to "$1" 2>/dev/null"#;
        let ran = self.shell(list, &[&address.to_canonical().to_string()]).await?;
        Ok(ran.succeeded && !ran.output.contains("inet"))
    }

    /// The addresses that the node finds for a name.
    pub async fn resolve(&self, host: &str) -> io::Result<Vec<IpAddr>> {
        if matches!(self, Self::Local) {
            return Ok(tokio::net::lookup_host((host, 0)).await.into_iter().flatten().map(|it| it.ip()).collect());
        }
        let table = self.shell(r#"getent ahosts -- "$1""#, &[host]).await?.output;
        let addresses = table.lines().filter_map(|line| line.split_whitespace().next()?.parse().ok());
        Ok(std::collections::BTreeSet::from_iter(addresses).into_iter().collect())
    }

    /// A port on the node's loopback is reached through SSH, and one on its private address directly.
    pub async fn dial(&self, published: SocketAddr) -> io::Result<Box<dyn Stream>> {
        match self {
            Self::Ssh(session) if published.ip().is_loopback() => session.open_tcp(published).await,
            _ => {
                let stream = TcpStream::connect(published).await?;
                set_socket_options(&stream)?;
                // Keep-alives are not sent while something is unacknowledged.
                #[cfg(target_os = "linux")]
                SockRef::from(&stream).set_tcp_user_timeout(Some(UNANSWERED))?;
                Ok(Box::new(stream))
            }
        }
    }

    /// Connects from the node to a host that it can reach.
    pub async fn dial_host(&self, host: &str, port: u16) -> io::Result<Box<dyn Stream>> {
        match self {
            Self::Ssh(session) => session.open_tcp_to_host(host, port).await,
            Self::Local => Ok(Box::new(TcpStream::connect((host, port)).await?)),
        }
    }

    pub async fn dial_inside(&self, inside: SocketAddr) -> io::Result<Box<dyn Stream>> {
        match self {
            Self::Ssh(session) => session.open_tcp(inside).await,
            Self::Local => self.dial(inside).await,
        }
    }

    /// Docker's proxy accepts on a published port whether or not the container listens. So go to the
    /// container's own address, from the node. A local engine may keep its containers in a virtual
    /// machine; there, a connection counts only if it is not closed at once.
    pub async fn probe_port(&self, published: SocketAddr, inside: Option<SocketAddr>) -> io::Result<()> {
        if let (Self::Ssh(session), Some(inside)) = (self, inside) {
            return session.open_tcp(inside).await.map(drop);
        }
        match timeout(PROXY_HANG_UP, self.dial(published).await?.read(&mut [0])).await {
            Ok(Ok(0) | Err(_)) => Err(io::ErrorKind::ConnectionRefused.into()),
            Ok(Ok(_)) | Err(_) => Ok(()),
        }
    }
}
