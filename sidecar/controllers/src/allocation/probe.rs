//! Health checks, and the `idle.busy` probe.

use super::guest::{Command, Ending, Guest};
use davit_runtime::{ContainerPort, Runtime};
use davit_shared::model::api::{self, CheckResult, CheckStatus};
use davit_shared::model::record::Allocation;
use davit_shared::model::spec::{Check, HttpProbe, PortNumber, Probe, SocketProbe, Span};
use davit_shared::policy::headers::PARSED_HEADERS;
use futures_util::future::join_all;
use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http1;
use hyper::header::{HeaderName, HeaderValue};
use hyper::{Request, Response, StatusCode, header};
use hyper_util::rt::TokioIo;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;
use tokio::io::AsyncReadExt;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

const OPEN_PORT_DEADLINE: Duration = Duration::from_millis(400);
/// A shell's codes for a command that it may not run, and for one that it cannot find.
const NOT_EXECUTABLE: i64 = 126;
const NOT_FOUND: i64 = 127;
const OUTPUT_BYTES: usize = 1024;
const GREETING_BYTES: usize = 64 * 1024;

/// What a probe saw.
enum Verdict {
    Passed(String),
    Failed(String),
    /// The probe timed out, or could not be made.
    Unknown(String),
}

impl Verdict {
    /// Judges a failure to connect. Only a refused connection is the container's own answer.
    fn of_dialling(error: &io::Error, said: String) -> Self {
        if error.kind() == io::ErrorKind::ConnectionRefused { Self::Failed(said) } else { Self::Unknown(said) }
    }
}

/// A container that is up.
pub struct Subject<'a> {
    pub runtime: &'a dyn Runtime,
    pub allocation: &'a Allocation,
    pub guest: Guest<'a>,
    /// The container's address on its network.
    pub address: Option<IpAddr>,
}

impl Subject<'_> {
    /// Runs the health checks. The results are in the order of the spec's checks.
    pub async fn run_checks(&self) -> Vec<CheckResult> {
        let Allocation { spec, progress, .. } = self.allocation;
        let run = async |at: usize| match (&spec.checks[at], progress.checks.get(at)) {
            (check, Some(last)) if check.is_for_startup() && last.status == CheckStatus::Passing => last.clone(),
            (check, _) => self.run(check).await,
        };
        join_all((0..spec.checks.len()).map(run)).await
    }

    /// Whether the container's first port accepts connections.
    pub async fn has_open_port(&self) -> bool {
        let Some(first) = self.allocation.spec.ports.first() else { return false };
        matches!(timeout(OPEN_PORT_DEADLINE, self.tcp(first.port)).await, Ok(Verdict::Passed(_)))
    }

    /// Runs the busy probe. A container that does not answer may be working too hard to answer, and so counts as busy.
    pub async fn is_busy(&self, probe: &Check) -> bool {
        let verdict = self.ask(probe).await;
        if matches!(verdict, Verdict::Unknown(_)) {
            tracing::warn!("the `idle.busy` probe timed out or could not be run, which counts as busy");
        }
        !matches!(verdict, Verdict::Failed(_))
    }

    async fn ask(&self, check: &Check) -> Verdict {
        let verdict = match &check.probe {
            Probe::Http(http) => timeout(check.timeout.0, self.http(http)).await.ok(),
            Probe::Websocket(socket) => timeout(check.timeout.0, self.websocket(socket)).await.ok(),
            Probe::Tcp(port) => timeout(check.timeout.0, self.tcp(*port)).await.ok(),
            Probe::Exec(command) => self.exec(command, check.timeout).await,
        };
        verdict.unwrap_or_else(|| Verdict::Unknown(format!("no answer in {}", check.timeout)))
    }

    async fn run(&self, check: &Check) -> CheckResult {
        let (status, output) = match self.ask(check).await {
            Verdict::Passed(output) => (CheckStatus::Passing, output),
            Verdict::Failed(output) | Verdict::Unknown(output) => (CheckStatus::Failing, output),
        };
        CheckResult { name: check.name.clone(), status, output, failures: 0 }
    }

    /// A health check's port is always published, but a busy probe's need not be.
    fn port(&self, port: PortNumber) -> ContainerPort {
        let inside = self.address.map(|address| SocketAddr::new(address, port.0));
        ContainerPort { published: self.allocation.published(port), inside }
    }

    async fn tcp(&self, port: PortNumber) -> Verdict {
        match self.runtime.probe_port(self.port(port)).await {
            Ok(()) => Verdict::Passed(format!("port {} is open", port.0)),
            Err(error) => Verdict::of_dialling(&error, format!("port {}: {error}", port.0)),
        }
    }

    /// Sends one request on a connection of its own. `judge` says whether the answer passes, and what the answer was.
    async fn request(
        &self,
        port: PortNumber,
        (method, path, body): (&str, &str, Bytes),
        headers: Vec<(&str, &str)>,
        judge: impl AsyncFnOnce(Response<Incoming>) -> anyhow::Result<(bool, String)>,
    ) -> Verdict {
        let no_answer =
            |why: &dyn std::fmt::Display| format!("{method} {path}: no HTTP answer on port {} ({why})", port.0);
        let stream = match self.runtime.dial(self.port(port)).await {
            Ok(stream) => stream,
            Err(error) => return Verdict::of_dialling(&error, no_answer(&error)),
        };
        let ask = async {
            let handshake = http1::Builder::new().max_headers(PARSED_HEADERS).handshake(TokioIo::new(stream));
            let (mut sender, connection) = handshake.await?;
            let _connection = AbortOnDropHandle::new(tokio::spawn(connection.with_upgrades()));
            let mut request = Request::builder()
                .method(method)
                .uri(path)
                .header(header::HOST, format!("localhost:{}", port.0))
                .header(header::USER_AGENT, "davit-health")
                .header(header::CONNECTION, "close")
                .body(Full::new(body))?;
            for (name, value) in headers {
                request.headers_mut().insert(name.parse::<HeaderName>()?, HeaderValue::from_bytes(value.as_bytes())?);
            }
            judge(sender.send_request(request).await?).await
        };
        match ask.await {
            Ok((true, seen)) => Verdict::Passed(format!("{method} {path}: {seen}")),
            Ok((false, seen)) => Verdict::Failed(format!("{method} {path}: {seen}")),
            // Losing the connection to the node, or an answer that is too large to read,
            // says nothing about the container.
            Err(error)
                if !self.runtime.is_connected()
                    || error.downcast_ref().is_some_and(hyper::Error::is_parse_too_large) =>
            {
                Verdict::Unknown(no_answer(&error.root_cause()))
            }
            Err(error) => Verdict::Failed(no_answer(&error.root_cause())),
        }
    }

    async fn http(&self, probe: &HttpProbe) -> Verdict {
        let body = probe.body.as_ref().map(ToString::to_string).unwrap_or_default();
        let headers = probe.headers.0.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
        let judge = async |answer: Response<Incoming>| {
            Ok((probe.passes_on(answer.status().as_u16()), format!("HTTP {}", answer.status())))
        };
        self.request(probe.port, (probe.method(), &probe.path, body.into()), headers, judge).await
    }

    /// A WebSocket server does not mask its frames, so a message's text can be searched for in the raw bytes.
    async fn websocket(&self, SocketProbe { port, path, expect }: &SocketProbe) -> Verdict {
        let key = data_encoding::BASE64.encode(&fastrand::u128(..).to_le_bytes());
        let headers = [("connection", "Upgrade"), ("upgrade", "websocket"), ("sec-websocket-version", "13")];
        let judge = async |answer: Response<Incoming>| {
            let (expected, status) = (expect.as_ref().map_or("", |text| text.as_str()), answer.status());
            if status != StatusCode::SWITCHING_PROTOCOLS {
                return Ok((false, format!("HTTP {status}")));
            }
            let mut seen = format!("HTTP/1.1 {status}\r\n{:?}", answer.headers()).into_bytes();
            let mut socket = TokioIo::new(hyper::upgrade::on(answer).await?).take(GREETING_BYTES as u64);
            while !String::from_utf8_lossy(&seen).contains(expected) {
                if socket.read_buf(&mut seen).await? == 0 {
                    return Ok((false, "the WebSocket did not send what `expect` has".into()));
                }
            }
            Ok((true, "the WebSocket is open".into()))
        };
        let headers = [&headers[..], &[("sec-websocket-key", &key)]].concat();
        self.request(*port, ("GET", path, Bytes::new()), headers, judge).await
    }

    /// Runs a command as a probe. Returns `None` if the command timed out.
    async fn exec(&self, words: &[String], timeout: Span) -> Option<Verdict> {
        let command =
            Command { words: words.into(), env: self.allocation.progress.overlay.env.clone(), timeout, id: None };
        let ran = match self.guest.run(command, OUTPUT_BYTES).await {
            Ok(ran) => ran,
            Err(fault) => return Some(Verdict::Unknown(fault.message)),
        };
        let exit_code = match ran.ending {
            Ending::Exited(code) => code,
            Ending::NotStarted => return Some(Verdict::Unknown(format!("could not be started: {}", ran.output))),
            Ending::TimedOut => return None,
        };
        let output = match ran.output.as_str() {
            "" => format!("exit code {exit_code}"),
            output => format!("exit code {exit_code}: {output}"),
        };
        Some(match exit_code {
            0 => Verdict::Passed(output),
            NOT_EXECUTABLE | api::Ending::KILLED => Verdict::Unknown(output),
            // A shell says what it could not find, in its user's language. A bare `exit 127` is an answer.
            NOT_FOUND if !ran.output.is_empty() => Verdict::Unknown(output),
            _ => Verdict::Failed(output),
        })
    }
}
