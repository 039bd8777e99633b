//! The gateway beside Caddy and HAProxy on one backend, and a wake beside Docker's unpause.

use crate::{Bare, SETTLE, contest, duel, requests_a_second, timed};
use davit_tests::lab::{Gateway, Lab, Process, run};
use davit_tests::services::{app, container};
use davit_tests::stack::Stack;
use davit_tests::text;
use serde_json::json;
use tokio::time::sleep;

const ROUNDS: usize = 7;
const CONNECTIONS: &str = "64";
const HOST: &str = "Host: web.apps.test";
const HAPROXY_SHARE: f64 = 0.9;
/// HAProxy looks for a certificate's key under this name.
const CERTIFICATE: &str = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=web \
    -addext subjectAltName=DNS:web.apps.test -keyout web.pem.key -out web.pem";
const WAKES: usize = 31;
const WAKE_OVERHEAD_MS: f64 = 25.0;

async fn caddy(lab: &Lab, backend: &str) -> (Process, u16) {
    let port = lab.free_port();
    let options = "{\n admin off\n auto_https off\n}";
    let proxy = format!("reverse_proxy {backend} {{\n transport http {{\n keepalive_idle_conns_per_host 256\n }}\n }}");
    lab.write("Caddyfile", format!("{options}\nhttp://web.apps.test:{port} {{\n bind 127.0.0.1\n {proxy}\n}}\n"));
    let mut process = lab.spawn("caddy", lab.command("caddy").arg("run"));
    process.until_listening("127.0.0.1", port).await;
    (process, port)
}

/// Returns its ports for HTTP and for HTTPS.
async fn haproxy(lab: &Lab, backend: &str) -> (Process, [u16; 2]) {
    let ports @ [plain, tls] = [lab.free_port(), lab.free_port()];
    let defaults = "mode http\n option forwardfor\n http-reuse always\n timeout connect 3s\n timeout client 1m\n timeout server 1m";
    let binds = format!("bind 127.0.0.1:{plain}\n bind 127.0.0.1:{tls} ssl crt web.pem");
    let config = format!("global\n maxconn 1000\ndefaults\n {defaults}\nlisten web\n {binds}\n server app {backend}\n");
    let mut process =
        lab.spawn("haproxy", lab.command("haproxy").args(["-db", "-f"]).arg(lab.write("haproxy.cfg", config)));
    process.until_listening("127.0.0.1", tls).await;
    (process, ports)
}

/// Starts a gateway that has a certificate, and returns it with its port for HTTPS.
pub async fn start(stack: &Stack) -> (Gateway, u16) {
    run(stack.lab.command("sh").args(["-ec", CERTIFICATE])).ok();
    let port = stack.lab.free_port();
    let listen = format!("127.0.0.1:{port}");
    (stack.gateway(&["--tls-listen", &listen, "--tls-cert", "web.pem", "--tls-key", "web.pem.key"]).await, port)
}

/// Prints the throughput rows of the table, and answers with whether the targets are met.
pub async fn throughput(stack: &Stack, gateway: &Gateway, tls_port: u16) -> bool {
    let service = stack.deploy("web", &app("v1", json!({"resources": {"memory": "128Mi"}}))).await.succeeded();
    let backend = stack.nodes[0].cli(&["port", container(&service["replicas"][0]), "8080"]).ok();
    let (caddy, haproxy) = (caddy(&stack.lab, backend.trim()).await, haproxy(&stack.lab, backend.trim()).await);
    let plain = [gateway.address.port(), caddy.1, haproxy.1[0]].map(|port| format!("http://127.0.0.1:{port}/"));
    let urls = [&plain[..], &[tls_port, haproxy.1[1]].map(|port| format!("https://127.0.0.1:{port}/"))].concat();
    for url in &urls {
        assert_eq!(run(stack.lab.command("curl").args(["-sSk", "-H", HOST, url])).ok(), "web-0 v1");
    }
    let rate = async |turn: usize| requests_a_second(&stack.lab, &["-c", CONNECTIONS, "-H", HOST, &urls[turn]]);
    let [ours, caddy, haproxy, ours_with_tls, haproxy_with_tls] = contest(1, ROUNDS, rate).await;
    let mut met = true;
    for (name, ours, theirs, target) in [
        ("Gateway requests, beside Caddy", &ours, caddy, 1.0),
        ("Gateway requests, beside HAProxy", &ours, haproxy, HAPROXY_SHARE),
        ("Gateway requests with TLS, beside HAProxy", &ours_with_tls, haproxy_with_tls, HAPROXY_SHARE),
    ] {
        let ratio = ours.median / theirs.median;
        row!("| {name} | {} | {} | {ratio:.2} times | at least {target} |", ours.in_thousands(), theirs.in_thousands());
        met &= ratio >= target;
    }
    stack.api.delete("/v1/services/web?wait=60s").await.succeeded();
    met
}

pub async fn wakes(stack: &Stack, gateway: &Gateway, bare: &Bare, peer: &str) -> bool {
    let mut met = true;
    for (kind, path) in [("sandbox", "/v1/sandboxes/sleepy"), ("service", "/v1/services/sleepy")] {
        let spec = app("v1", json!({"public": true, "idle": {"after": "1s"}}));
        let url = text(&stack.api.put(&format!("{path}?wait=60s"), &spec).await.succeeded()["url"]).to_owned();
        let wake = async || {
            stack.api.until_state(path, "paused").await;
            sleep(SETTLE).await;
            timed(gateway.page(&url)).await.1
        };
        let [ours, theirs] = duel(WAKES, wake, async || bare.resume(peer).await).await;
        let (more, ratio) = (ours.median - theirs.median, ours.median / theirs.median);
        let result = format!("{more:+.1} ms, {ratio:.2} times | at most +{WAKE_OVERHEAD_MS} ms");
        row!("| Request to a paused {kind}, beside Docker's unpause | {ours} | {theirs} | {result} |");
        met &= more <= WAKE_OVERHEAD_MS;
        stack.api.delete(&format!("{path}?wait=60s")).await.succeeded();
    }
    met
}
