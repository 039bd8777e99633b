//! Health checks.

use crate::node::Runtime;
use davit_shared::api::{CheckResult, CheckStatus};
use davit_shared::spec::{Check, HttpProbe, PortNumber, Probe};
use davit_shared::store::Allocation;
use futures_util::future::join_all;
use http_body_util::Empty;
use hyper::body::Bytes;
use hyper::{Request, header};
use hyper_util::rt::TokioIo;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

const KNOCK_DEADLINE: Duration = Duration::from_millis(400);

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

    async fn run(&self, check: &Check) -> CheckResult {
        let probe = async {
            match &check.probe {
                Probe::Http(http) => self.http(http).await,
                Probe::Tcp(port) => self.tcp(*port).await,
                Probe::Exec(command) => self.exec(command).await,
            }
        };
        let (status, output) = match timeout(check.timeout.0, probe).await {
            Ok(Ok(output)) => (CheckStatus::Passing, output),
            Ok(Err(output)) => (CheckStatus::Failing, output),
            Err(_) => (CheckStatus::Failing, format!("no answer in {}", check.timeout)),
        };
        CheckResult { name: check.name.clone(), status, output, failures: 0 }
    }

    fn published(&self, port: PortNumber) -> Result<SocketAddr, String> {
        self.allocation.published(port).ok_or_else(|| format!("port {} is not published", port.0))
    }

    async fn tcp(&self, port: PortNumber) -> Verdict {
        let inside = self.address.map(|address| SocketAddr::new(address, port.0));
        match self.runtime.knock(self.published(port)?, inside).await {
            Ok(()) => Ok(format!("port {} is open", port.0)),
            Err(error) => Err(format!("port {}: {error}", port.0)),
        }
    }

    async fn http(&self, HttpProbe { port, path }: &HttpProbe) -> Verdict {
        let published = self.published(*port)?;
        let get = async {
            let (mut sender, connection) =
                hyper::client::conn::http1::handshake(TokioIo::new(self.runtime.dial(published).await?)).await?;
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

    async fn exec(&self, command: &[String]) -> Verdict {
        let ran = self.runtime.exec(self.container_id, command).await.map_err(|fault| fault.message)?;
        let output = match ran.output.as_str() {
            "" => format!("exit code {}", ran.exit_code),
            output => format!("exit code {}: {output}", ran.exit_code),
        };
        if ran.exit_code == 0 { Ok(output) } else { Err(output) }
    }
}
