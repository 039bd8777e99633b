//! One multiplexed SSH connection to a node, whose host key is checked against the known host key.

mod read_ahead;

use crate::Ran;
use davit_runtime::{Fault, FaultKind, Stream};
use davit_shared::model::shell::quoted;
use davit_shared::model::spec::Ssh;
use russh::client::{self, Config, Handle};
use russh::keys::{HashAlg, PrivateKey, PrivateKeyWithHashAlg, PublicKey, PublicKeyOrCertificate};
use russh::{Channel, ChannelMsg, ChannelOpenFailure, Preferred};
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

const DOCKER_SOCKET: &str = "/var/run/docker.sock";
/// The firewall's script prints about 150 bytes for each container.
const MAX_OUTPUT_BYTES: usize = 4 << 20;
/// How many packets of up to 32 KiB a channel may hold unread before its whole connection stalls. A connection with the
/// larger backlog is for sharing, and its channels are [read ahead](read_ahead) of their consumers.
pub const SHARED_BACKLOG: usize = 100;
pub const OWN_BACKLOG: usize = 8;
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(5);
const KEEPALIVES_MISSED: usize = 3;

/// A host key to hold a node to: the key itself, or its fingerprint.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KnownHost(pub String);

impl KnownHost {
    fn key(&self) -> Option<PublicKey> {
        PublicKey::from_openssh(&self.0).ok()
    }

    fn fingerprint(&self) -> String {
        self.key().map_or_else(|| self.0.clone(), |key| fingerprint(&key))
    }

    pub fn accepts(&self, key: &PublicKey) -> bool {
        self.fingerprint() == fingerprint(key)
    }
}

fn fingerprint(key: &PublicKey) -> String {
    key.fingerprint(HashAlg::Sha256).to_string()
}

struct HostCheck {
    known_host: Option<KnownHost>,
    presented: Arc<OnceLock<PublicKey>>,
}

impl client::Handler for HostCheck {
    type Error = russh::Error;

    async fn check_server_key(&mut self, offered: &PublicKeyOrCertificate) -> Result<bool, Self::Error> {
        // We do not ask for certificates.
        let PublicKeyOrCertificate::PublicKey { key, .. } = offered else { return Ok(false) };
        self.presented.get_or_init(|| key.clone());
        Ok(self.known_host.as_ref().is_none_or(|known_host| known_host.accepts(key)))
    }
}

pub struct Session {
    handle: Handle<HostCheck>,
    pub host_key: PublicKey,
    is_shared: bool,
    target: Ssh,
    identity: Arc<PrivateKey>,
}

impl Session {
    /// With no `known_host`, any host key is accepted. The caller sets the deadline.
    pub async fn connect(
        target: &Ssh,
        known_host: Option<&KnownHost>,
        identity: Arc<PrivateKey>,
        backlog: usize,
    ) -> Result<Self, Fault> {
        let place = format!("{}@{} port {}", target.user, target.host, target.port.0);
        let unreachable =
            |error: russh::Error| Fault::new(FaultKind::Unreachable, format!("SSH to {place} failed: {error}"));
        let presented = Arc::new(OnceLock::new());
        let check = HostCheck { known_host: known_host.cloned(), presented: presented.clone() };
        let connected = client::connect(
            Arc::new(Config { channel_buffer_size: backlog, ..config(known_host) }),
            (target.host.as_str(), target.port.0),
            check,
        )
        .await;
        if let Some((known_host, key)) =
            known_host.zip(presented.get()).filter(|(known_host, key)| !known_host.accepts(key))
        {
            return Err(host_key_changed(known_host, key));
        }
        let mut handle = connected.map_err(unreachable)?;
        let host_key = presented.get().cloned().ok_or_else(|| unreachable(russh::Error::UnknownKey))?;

        let rsa_hash = if identity.algorithm().is_rsa() {
            handle.best_supported_rsa_hash().await.map_err(unreachable)?.flatten()
        } else {
            None
        };
        let ours = fingerprint(identity.public_key());
        let login =
            handle.authenticate_publickey(target.user.as_str(), PrivateKeyWithHashAlg::new(identity.clone(), rsa_hash));
        if !login.await.map_err(unreachable)?.success() {
            let message = format!("{place} refused the sidecar's key ({ours}); add it to that user's authorized_keys");
            return Err(Fault::new(FaultKind::LoginRefused, message));
        }

        let session = Self { handle, host_key, is_shared: backlog > OWN_BACKLOG, target: target.clone(), identity };
        // sshd sets TCP_NODELAY only once it has run a command. Until then each call stalls for 40 ms.
        session.run("true", "").await.map_err(unreachable)?;
        Ok(session)
    }

    /// Opens another connection to the same host, with the same host key, for one stream. The caller sets the deadline.
    pub async fn connect_again(&self) -> Result<Self, Fault> {
        let known_host = KnownHost(self.host_key.to_openssh().unwrap_or_else(|_| fingerprint(&self.host_key)));
        Self::connect(&self.target, Some(&known_host), self.identity.clone(), OWN_BACKLOG).await
    }

    /// No part of `command` may come from a user.
    /// Runs one of Davit's own scripts on the node. The caller sets the deadline.
    pub async fn shell(&self, script: &str, arguments: &[&str], input: &str) -> io::Result<Ran> {
        let words: Vec<_> = [&["-c", script, "sh"], arguments].concat().into_iter().map(quoted).collect();
        self.run(&format!("sh {}", words.join(" ")), input).await.map_err(io::Error::other)
    }

    async fn run(&self, command: &str, input: &str) -> Result<Ran, russh::Error> {
        let mut channel = self.handle.channel_open_session().await?;
        channel.exec(true, command).await?;
        if !input.is_empty() {
            channel.data(input.as_bytes()).await?;
        }
        channel.eof().await?;
        let (mut output, mut succeeded) = (Vec::new(), None);
        while let Some(message) = channel.wait().await {
            match message {
                ChannelMsg::Data { data } | ChannelMsg::ExtendedData { data, .. } => {
                    output.extend(data.iter().take(MAX_OUTPUT_BYTES - output.len()));
                }
                ChannelMsg::ExitStatus { exit_status } => succeeded = Some(exit_status == 0),
                ChannelMsg::ExitSignal { .. } => succeeded = Some(false),
                ChannelMsg::Failure => return Ok(Ran { succeeded: false, output: "sshd runs no commands".into() }),
                _ => {}
            }
        }
        Ok(Ran {
            succeeded: succeeded.ok_or(russh::Error::Disconnect)?,
            output: String::from_utf8_lossy(&output).into_owned(),
        })
    }

    pub fn is_closed(&self) -> bool {
        self.handle.is_closed()
    }

    fn stream(&self, channel: Channel<client::Msg>) -> Box<dyn Stream> {
        if self.is_shared { Box::new(read_ahead::stream(channel)) } else { Box::new(channel.into_stream()) }
    }

    pub async fn open_docker_socket(&self) -> io::Result<Box<dyn Stream>> {
        match self.handle.channel_open_direct_streamlocal(DOCKER_SOCKET).await {
            Ok(channel) => Ok(self.stream(channel)),
            // sshd gives the same answer for most of these causes.
            Err(russh::Error::ChannelOpenFailure(_)) => Err(io::Error::other(format!(
                "sshd could not open {DOCKER_SOCKET}. Docker must be running, the user must be allowed to use it, \
                 and sshd's AllowTcpForwarding and AllowStreamLocalForwarding must be on"
            ))),
            Err(error) => Err(io::Error::other(format!("the SSH connection failed: {error}"))),
        }
    }

    /// Connects from the node.
    pub async fn open_tcp(&self, to: SocketAddr) -> io::Result<Box<dyn Stream>> {
        self.open_tcp_to_host(&to.ip().to_string(), to.port()).await
    }

    /// Connects from the node, which also looks the host name up.
    pub async fn open_tcp_to_host(&self, host: &str, port: u16) -> io::Result<Box<dyn Stream>> {
        match self.handle.channel_open_direct_tcpip(host, port.into(), "127.0.0.1", 0).await {
            Ok(channel) => Ok(self.stream(channel)),
            Err(russh::Error::ChannelOpenFailure(ChannelOpenFailure::ConnectFailed)) => {
                Err(io::ErrorKind::ConnectionRefused.into())
            }
            Err(error) => Err(io::Error::other(format!("SSH could not forward the connection: {error}"))),
        }
    }
}

fn config(known_host: Option<&KnownHost>) -> Config {
    // A host has several keys, and presents the kind that we put first.
    let mut preferred = Preferred::default();
    if let Some(known) = known_host.and_then(KnownHost::key).map(|key| key.algorithm()) {
        preferred.key.to_mut().sort_by_key(|kind| !(*kind == known || kind.clone().is_rsa() && known.clone().is_rsa()));
    }
    // With the processor's help, AES-GCM takes sshd a third of the time that the default cipher does.
    preferred.cipher.to_mut().sort_by_key(|cipher| *cipher != russh::cipher::AES_256_GCM);
    Config {
        preferred,
        nodelay: true,
        keepalive_interval: Some(KEEPALIVE_INTERVAL),
        keepalive_max: KEEPALIVES_MISSED,
        ..Config::default()
    }
}

fn host_key_changed(known_host: &KnownHost, presented: &PublicKey) -> Fault {
    let message = format!(
        "its SSH host key has changed: {} is pinned, but it presented {} ({}). If the machine was reinstalled, \
         set `ssh.host_key` to its new key",
        known_host.fingerprint(),
        fingerprint(presented),
        presented.algorithm(),
    );
    Fault::new(FaultKind::HostKeyChanged, message)
}
