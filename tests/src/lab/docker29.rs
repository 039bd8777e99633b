//! Makes a lab node look as if it ran a new installation of Docker 29. It is a proxy on the socket that Davit uses,
//! and each change that it plays names the file of github.com/moby/moby that the change was read from.

use super::Node;
use http_body_util::{BodyExt, Either, Full};
use hyper::body::{Bytes, Incoming};
use hyper::http::response::Parts;
use hyper::{Method, Request, Response, StatusCode, header};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};
use tokio::net::{UnixListener, UnixStream};
use tokio_util::sync::{CancellationToken, DropGuard};

const VERSION: &str = "29.0.0";
/// The minor versions of the API that Docker 29 accepts (`daemon/config/config.go`).
const OLDEST_API: u32 = 44;
const NEWEST_API: u32 = 52;
/// The minor version of the API that the engine behind the proxy speaks.
const REAL_API: u32 = 45;
/// A container inherits containerd's limit, which is now systemd's default (moby#51485).
const OPEN_FILES: u32 = 1024;
const FRAME_HEADER_BYTES: usize = 8;
/// The engine behind the proxy races its error against the lines before it, and loses each with a chance of up to a
/// half. Docker 29 has no error to send, and so loses none. The proxy therefore reads a damaged log this many times.
const DAMAGED_READS: usize = 30;

type Body = Either<Incoming, Full<Bytes>>;
type Error = Box<dyn std::error::Error + Send + Sync>;

/// The engine's `firewall-backend`.
#[derive(Clone, Copy, PartialEq)]
pub enum FirewallBackend {
    Iptables,
    /// Docker keeps its rules in tables of its own, so nothing jumps to `DOCKER-USER`.
    Nftables,
}

/// The proxy stops when this is dropped.
pub struct Docker29 {
    _stop: DropGuard,
}

struct Proxy {
    engine: PathBuf,
    /// The command that removes the jump to `DOCKER-USER`. The real engine puts the jump back whenever it makes a
    /// network.
    remove_jump: Option<Mutex<Command>>,
}

impl Docker29 {
    /// Starts the proxy. Call this before the node is added. [`Node::docker`] still reaches the real engine.
    pub fn play_on(node: &Node, backend: FirewallBackend) -> Self {
        let engine = PathBuf::from(node.docker_host().trim_start_matches("unix://"));
        let socket = engine.with_file_name("docker29.sock");
        let listener = std::os::unix::net::UnixListener::bind(&socket).unwrap();
        listener.set_nonblocking(true).unwrap();
        node.shell(&format!("ln -sf {} /var/run/docker.sock", socket.display())).ok();

        let mut remove_jump = node.command("iptables");
        remove_jump.args(["-w", "-D", "FORWARD", "-j", "DOCKER-USER"]);
        let remove_jump = (backend == FirewallBackend::Nftables).then(|| Mutex::new(remove_jump));
        let proxy = Arc::new(Proxy { engine, remove_jump });
        proxy.remove_jump();

        let stop = CancellationToken::new();
        let serving = stop.clone().run_until_cancelled_owned(proxy.serve(listener));
        // The proxy has a thread of its own, because tests block theirs while they run commands.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        std::thread::spawn(move || runtime.block_on(serving));
        Self { _stop: stop.drop_guard() }
    }
}

impl Proxy {
    async fn serve(self: Arc<Self>, listener: std::os::unix::net::UnixListener) {
        let listener = UnixListener::from_std(listener).unwrap();
        while let Ok((stream, _)) = listener.accept().await {
            let proxy = self.clone();
            let service = hyper::service::service_fn(move |request| proxy.clone().answer(request));
            let connection = hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service);
            tokio::spawn(connection.with_upgrades());
        }
    }

    fn remove_jump(&self) {
        if let Some(command) = &self.remove_jump {
            command.lock().unwrap().output().unwrap();
        }
    }

    async fn answer(self: Arc<Self>, mut request: Request<Incoming>) -> Result<Response<Body>, Error> {
        let (version, target) = split_version(&request.uri().path_and_query().ok_or("no path")?.to_string());
        if let Some(message) = refuse_version(version) {
            return Ok(error(StatusCode::BAD_REQUEST, &message));
        }
        let client = hyper::upgrade::on(&mut request);
        let (mut head, body) = request.into_parts();
        let uri = format!("/v1.{}{target}", version.min(REAL_API));
        head.uri = uri.parse()?;
        let (path, query) = target.split_once('?').unwrap_or((&target, ""));
        let (method, path) = (head.method.clone(), Vec::from_iter(path.split('/').skip(1)));
        let body = if path == ["containers", "create"] {
            head.headers.remove(header::CONTENT_LENGTH);
            whole(&limit_open_files(serde_json::from_slice(&body.collect().await?.to_bytes())?))
        } else {
            Either::Left(body)
        };

        let engine = TokioIo::new(UnixStream::connect(&self.engine).await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(engine).await?;
        tokio::spawn(connection.with_upgrades());
        let mut response = sender.send_request(Request::from_parts(head, body)).await?;
        response.headers_mut().insert("api-version", format!("1.{NEWEST_API}").parse()?);
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            tokio::spawn(carry(client, hyper::upgrade::on(&mut response)));
            return Ok(response.map(Either::Left));
        }

        let (head, body) = response.into_parts();
        match (method, &path[..], head.status.is_success()) {
            (Method::GET, ["version"], true) => rewrite(head, body, show_version).await,
            (Method::GET, ["info"], true) => rewrite(head, body, show_containerd_store).await,
            // From API 1.52 the sizes are under other names (`daemon/server/router/system/system_routes.go`).
            (Method::GET, ["system", "df"], true) if version >= 52 => rewrite(head, body, |df| *df = json!({})).await,
            (Method::GET, ["containers", _, "logs"], true) if !query.contains("follow=true") => {
                let mut longest = without_error_frames(&body.collect().await?.to_bytes());
                for _ in 0..if longest.had_error { DAMAGED_READS } else { 0 } {
                    sender.ready().await?;
                    let again =
                        Request::get(&uri).header(header::HOST, "docker").body(Either::Right(Full::default()))?;
                    let read = without_error_frames(&sender.send_request(again).await?.collect().await?.to_bytes());
                    longest = std::cmp::max_by_key(longest, read, |log| log.frames.len());
                }
                Ok(with_body(head, longest.frames.into()))
            }
            (Method::POST, ["images", "create"], false) => {
                let refusal: Value = serde_json::from_slice(&body.collect().await?.to_bytes())?;
                Ok(in_containerds_words(head.status, refusal["message"].as_str().unwrap_or_default()))
            }
            (Method::POST, ["networks", "create"], true) => {
                self.remove_jump();
                Ok(Response::from_parts(head, Either::Left(body)))
            }
            _ => Ok(Response::from_parts(head, Either::Left(body))),
        }
    }
}

async fn carry(client: hyper::upgrade::OnUpgrade, engine: hyper::upgrade::OnUpgrade) -> Result<(), Error> {
    tokio::io::copy_bidirectional(&mut TokioIo::new(client.await?), &mut TokioIo::new(engine.await?)).await?;
    Ok(())
}

/// A request with no version is taken to have the newest.
fn split_version(target: &str) -> (u32, String) {
    let versioned = target.strip_prefix("/v1.").and_then(|rest| rest.split_once('/'));
    versioned.map_or((NEWEST_API, target.into()), |(minor, rest)| (minor.parse().unwrap(), format!("/{rest}")))
}

/// See `daemon/server/middleware/version.go`.
fn refuse_version(minor: u32) -> Option<String> {
    match minor {
        ..OLDEST_API => Some(format!("client version 1.{minor} is too old")),
        OLDEST_API..=NEWEST_API => None,
        _ => Some(format!("client version 1.{minor} is too new")),
    }
}

fn show_version(version: &mut Value) {
    version["Version"] = VERSION.into();
    version["ApiVersion"] = format!("1.{NEWEST_API}").into();
    version["MinAPIVersion"] = format!("1.{OLDEST_API}").into();
}

/// See `daemon/info.go` and `daemon/containerd/service.go`. Nothing here says where containerd keeps the layers.
fn show_containerd_store(info: &mut Value) {
    info["ServerVersion"] = VERSION.into();
    info["Driver"] = "overlayfs".into();
    info["DriverStatus"] = json!([["driver-type", "io.containerd.snapshotter.v1"]]);
    info["Containerd"] = json!({"Address": "/run/containerd/containerd.sock"});
}

fn limit_open_files(mut container: Value) -> Value {
    let mut limits = container["HostConfig"]["Ulimits"].as_array().cloned().unwrap_or_default();
    if !limits.iter().any(|limit| limit["Name"] == "nofile") {
        limits.push(json!({"Name": "nofile", "Soft": OPEN_FILES, "Hard": OPEN_FILES}));
    }
    container["HostConfig"]["Ulimits"] = limits.into();
    container
}

struct Log {
    frames: Vec<u8>,
    had_error: bool,
}

/// The engine skips the rest of a log file that it cannot decode, and tells only its own log
/// (`daemon/logger/loggerutils/logfile.go`).
fn without_error_frames(mut frames: &[u8]) -> Log {
    let mut kept = Log { frames: Vec::new(), had_error: false };
    while let [stream, _, _, _, a, b, c, d, ..] = *frames {
        let (frame, rest) = frames.split_at(FRAME_HEADER_BYTES + u32::from_be_bytes([a, b, c, d]) as usize);
        match stream {
            ..=2 => kept.frames.extend(frame),
            _ => kept.had_error = true,
        }
        frames = rest;
    }
    kept
}

/// See `daemon/containerd/image_pull.go` and `registry_errors.go`.
fn in_containerds_words(status: StatusCode, message: &str) -> Response<Body> {
    match message {
        _ if message.contains("toomanyrequests") => {
            let words = message.rsplit("toomanyrequests: ").next().unwrap_or_default();
            error(StatusCode::TOO_MANY_REQUESTS, &format!("error from registry: {words}"))
        }
        _ if message.contains("unauthorized") => {
            error(StatusCode::UNAUTHORIZED, "error from registry: authentication required")
        }
        _ if message.contains("manifest unknown") => {
            let image = message.split(' ').nth(2).unwrap_or_default();
            error(StatusCode::NOT_FOUND, &format!("failed to resolve reference \"{image}\": {image}: not found"))
        }
        _ => error(status, message),
    }
}

fn whole(value: &Value) -> Body {
    Either::Right(Full::new(value.to_string().into()))
}

fn error(status: StatusCode, message: &str) -> Response<Body> {
    Response::builder().status(status).body(whole(&json!({"message": message}))).unwrap()
}

fn with_body(mut head: Parts, body: Bytes) -> Response<Body> {
    head.headers.remove(header::CONTENT_LENGTH);
    head.headers.remove(header::TRANSFER_ENCODING);
    Response::from_parts(head, Either::Right(Full::new(body)))
}

async fn rewrite(head: Parts, body: Incoming, change: impl FnOnce(&mut Value)) -> Result<Response<Body>, Error> {
    let mut value = serde_json::from_slice(&body.collect().await?.to_bytes())?;
    change(&mut value);
    Ok(with_body(head, value.to_string().into()))
}
