//! Health checks, and the `idle.busy` probe.

use super::command;
use crate::node::{Runtime, Stream};
use davit_shared::api::{CheckResult, CheckStatus};
use davit_shared::spec::{Check, Exec, HttpProbe, PortNumber, Probe};
use davit_shared::store::Allocation;
use futures_util::future::join_all;
use http_body_util::Empty;
use hyper::body::Bytes;
use hyper::{Request, header};
use hyper_util::rt::TokioIo;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

const KNOCK_DEADLINE: Duration = Duration::from_millis(400);
const OUTPUT_BYTES: usize = 1024;

/// What a probe saw, whether it passed or failed.
type Verdict = Result<String, String>;

/// A container that is up.
pub struct Subject<'a> {
    pub runtime: &'a dyn Runtime,
    pub allocation: &'a Allocation,
    pub container_id: &'a str,
    /// On its bridge.
    pub address: Option<IpAddr>,
}

impl Subject<'_> {
    /// In the order of the spec's checks.
    pub async fn run_checks(&self) -> Vec<CheckResult> {
        join_all(self.allocation.spec.checks.iter().map(|check| self.run(check))).await
    }

    /// Whether the first of its ports accepts connections.
    pub async fn has_open_port(&self) -> bool {
        let Some(first) = self.allocation.spec.ports.first() else { return false };
        matches!(timeout(KNOCK_DEADLINE, self.tcp(first.port)).await, Ok(Ok(_)))
    }

    /// One that does not answer may be working too hard to.
    pub async fn is_busy(&self, probe: &Check) -> bool {
        self.ask(probe).await.is_none_or(|verdict| verdict.is_ok())
    }

    /// `None` if it timed out.
    async fn ask(&self, check: &Check) -> Option<Verdict> {
        match &check.probe {
            Probe::Http(http) => timeout(check.timeout.0, self.http(http)).await.ok(),
            Probe::Tcp(port) => timeout(check.timeout.0, self.tcp(*port)).await.ok(),
            Probe::Exec(command) => self.exec(Exec::plain(command.clone(), check.timeout)).await.transpose(),
        }
    }

    async fn run(&self, check: &Check) -> CheckResult {
        let (status, output) = match self.ask(check).await {
            Some(Ok(output)) => (CheckStatus::Passing, output),
            Some(Err(output)) => (CheckStatus::Failing, output),
            None => (CheckStatus::Failing, format!("no answer in {}", check.timeout)),
        };
        CheckResult { name: check.name.clone(), status, output, failures: 0 }
    }

    fn inside(&self, port: PortNumber) -> Option<SocketAddr> {
        self.address.map(|address| SocketAddr::new(address, port.0))
    }

    /// A health check's port is always published, but a busy probe's need not be.
    async fn dial(&self, port: PortNumber) -> io::Result<Box<dyn Stream>> {
        match (self.allocation.published(port), self.inside(port)) {
            (Some(published), _) => self.runtime.dial(published).await,
            (None, Some(inside)) => self.runtime.dial_inside(inside).await,
            (None, None) => Err(io::ErrorKind::AddrNotAvailable.into()),
        }
    }

    async fn tcp(&self, port: PortNumber) -> Verdict {
        let knocked = match self.allocation.published(port) {
            Some(published) => self.runtime.knock(published, self.inside(port)).await,
            None => self.dial(port).await.map(drop),
        };
        match knocked {
            Ok(()) => Ok(format!("port {} is open", port.0)),
            Err(error) => Err(format!("port {}: {error}", port.0)),
        }
    }

    async fn http(&self, HttpProbe { port, path }: &HttpProbe) -> Verdict {
        let get = async {
            let (mut sender, connection) =
                hyper::client::conn::http1::handshake(TokioIo::new(self.dial(*port).await?)).await?;
            let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
            let request = Request::get(path)
                .header(header::HOST, format!("localhost:{}", port.0))
                .header(header::USER_AGENT, "davit-health")
                .header(header::CONNECTION, "close")
                .body(Empty::<Bytes>::new())?;
            anyhow::Ok(sender.send_request(request).await?.status())
        };
        match get.await {
            Ok(status) if status.is_success() || status.is_redirection() => Ok(format!("GET {path}: HTTP {status}")),
            Ok(status) => Err(format!("GET {path}: HTTP {status}")),
            Err(error) => Err(format!("GET {path}: no HTTP answer on port {} ({})", port.0, error.root_cause())),
        }
    }

    async fn exec(&self, exec: Exec) -> Result<Option<String>, String> {
        let exec = Exec { env: self.allocation.progress.overlay.env.clone(), ..exec };
        let ran =
            command::run(self.runtime, self.container_id, &exec, OUTPUT_BYTES).await.map_err(|fault| fault.message)?;
        let Some(exit_code) = ran.exit_code else { return Ok(None) };
        let output = match ran.output.as_str() {
            "" => format!("exit code {exit_code}"),
            output => format!("exit code {exit_code}: {output}"),
        };
        if exit_code == 0 { Ok(Some(output)) } else { Err(output) }
    }
}
