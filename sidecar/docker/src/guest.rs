//! [`Exec`] for a Docker engine: copies the guest in, starts it with Docker's exec, and connects to it.

use crate::exec::Attached;
use crate::fault::within;
use crate::files::{Attributes, in_tar};
use crate::{CHANGE_DEADLINE, DockerNode, READ_DEADLINE};
use bollard::models::{ContainerInspectResponse, EndpointSettings};
use davit_guest_protocol::{NEEDS_USER, PORT, PROGRAM_PATH, READY, Startup};
use davit_runtime::{Entry, Exec, Fault, FaultKind, Stream};
use davit_shared::model::id::random_secret;
use davit_shared::model::spec::Arch;
use davit_ssh::Link;
use futures_util::{StreamExt, TryStreamExt, stream};
use hyper::body::Bytes;
use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::LazyLock;
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;
use tokio_util::io::StreamReader;

const ROOT: Option<&str> = Some("0:0");
const START_DEADLINE: Duration = Duration::from_secs(30);
const REPORT_BYTES: u64 = 1024;

/// Where this process copies the program to. The guest moves it to its usual path, so that no two sidecars write one
/// file, and a start that fails leaves at most one copy behind.
static OWN_COPY: LazyLock<String> = LazyLock::new(|| format!("{PROGRAM_PATH}-{}", &random_secret()[..8]));

fn unavailable(why: impl std::fmt::Display) -> Fault {
    Fault::new(FaultKind::GuestUnavailable, format!("its guest could not be started: {why}"))
}

impl DockerNode {
    async fn inspect_running(&self, container: &str) -> Result<ContainerInspectResponse, Fault> {
        let found = within(CHANGE_DEADLINE, self.docker.inspect_container(container, None)).await?;
        match found.state.as_ref().map(|state| (state.running, state.paused)) {
            Some((_, Some(true))) => Err(Fault::new(FaultKind::Frozen, "the container is paused")),
            Some((Some(true), _)) => Ok(found),
            _ => Err(Fault::new(FaultKind::NotRunning, "the container is not running")),
        }
    }

    /// The guest's address, if there is a route to it. A local engine may keep its containers in a virtual machine, in
    /// which case their network's gateway is not one of this machine's addresses.
    fn route_to(&self, network: &EndpointSettings) -> Option<SocketAddr> {
        let parse = |address: &Option<String>| address.as_ref()?.parse::<IpAddr>().ok();
        let has_route = matches!(self.link, Link::Ssh(_)) || UdpSocket::bind((parse(&network.gateway)?, 0)).is_ok();
        has_route.then_some(SocketAddr::new(parse(&network.ip_address)?, PORT))
    }

    /// Starts the program at `path`, and returns the first line that it prints.
    async fn run_guest(
        &self,
        container: &str,
        path: &str,
        user: Option<&str>,
        startup: &Startup,
    ) -> Result<String, Fault> {
        let Attached { output, mut input } = self.attach(container, &[path, "serve"], user).await?;
        let report = async {
            // If the program did not start, its input is closed, and its output says why.
            let _ = input.write_all(&[serde_json::to_vec(startup)?, b"\n".into()].concat()).await;
            let _ = input.flush().await;
            let (mut output, mut line) =
                (StreamReader::new(output.map_err(io::Error::other)).take(REPORT_BYTES), Vec::new());
            output.read_until(b'\n', &mut line).await.map(|_| String::from_utf8_lossy(&line).into_owned())
        };
        timeout(START_DEADLINE, report).await.map_err(|_| unavailable("it said nothing in 30 s"))?.map_err(unavailable)
    }

    /// Reaches the guest through Docker's exec, which needs no route and is many times slower.
    async fn pipe_to_guest(&self, container: &str) -> Result<Box<dyn Stream>, Fault> {
        let Attached { output, input } = self.attach(container, &[PROGRAM_PATH, "pipe"], ROOT).await?;
        Ok(Box::new(tokio::io::join(StreamReader::new(output.map_err(io::Error::other)), input)))
    }
}

#[async_trait::async_trait]
impl Exec for DockerNode {
    async fn arch(&self) -> Result<Arch, Fault> {
        let read = async || {
            let name = within(READ_DEADLINE, self.docker.info()).await?.architecture.unwrap_or_default();
            name.parse().map_err(|why| Fault::new(FaultKind::Rejected, why))
        };
        self.arch.get_or_try_init(read).await.copied()
    }

    async fn start_guest(&self, container: &str, program: &'static [u8], key: &str) -> Result<(), Fault> {
        let config = self.inspect_running(container).await?.config.unwrap_or_default();
        let content = Some((program.len() as u64, stream::iter([Ok(Bytes::from_static(program))]).boxed()));
        let entry = Entry { path: OWN_COPY[1..].into(), mode: None, content };
        let copied = self.upload(container, in_tar((entry, Attributes { owner: (0, 0), mode: 0o755 }))).await;
        // On a full disk the copy fails, and one from an earlier start may still be there.
        let path = if copied.is_ok() { &OWN_COPY } else { PROGRAM_PATH };
        let startup = Startup {
            key: key.into(),
            user: config.user.unwrap_or_default(),
            workdir: config.working_dir.unwrap_or_default(),
            home: config.env.iter().flatten().find_map(|it| Some(it.strip_prefix("HOME=")?.to_owned())),
            is_published: false,
        };
        let mut report = self.run_guest(container, path, ROOT, &startup).await?;
        if report == NEEDS_USER {
            report = self.run_guest(container, PROGRAM_PATH, None, &startup).await?;
        }
        match report.as_str() {
            READY => Ok(()),
            "" => Err(unavailable("it was killed, perhaps for lack of memory")),
            why => Err(copied.err().map_or_else(|| unavailable(why.trim()), unavailable)),
        }
    }

    async fn dial_guest(&self, container: &str) -> Result<Option<Box<dyn Stream>>, Fault> {
        let networks = self.network_of(&self.inspect_running(container).await?).await?.networks;
        let Some(address) = networks.iter().flat_map(|all| all.values()).find_map(|it| self.route_to(it)) else {
            return self.pipe_to_guest(container).await.map(Some);
        };
        match timeout(READ_DEADLINE, self.link.dial_inside(address)).await {
            Ok(Ok(stream)) => Ok(Some(stream)),
            Ok(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused => Ok(None),
            // The node's sshd or its firewall may forbid the connection.
            Ok(Err(_)) | Err(_) => self.pipe_to_guest(container).await.map(Some),
        }
    }
}
