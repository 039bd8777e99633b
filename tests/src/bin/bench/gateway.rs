//! The gateway beside Caddy and HAProxy on one backend, and a wake beside Docker's unpause.

use crate::{Bare, SETTLE, contest, duel, requests_a_second, timed};
use davit_tests::lab::{Gateway, Lab, Process};
use davit_tests::services::{app, container};
use davit_tests::stack::Stack;
use davit_tests::text;
use serde_json::json;
use tokio::time::sleep;

const ROUNDS: usize = 7;
const CONNECTIONS: &str = "64";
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

async fn haproxy(lab: &Lab, backend: &str) -> (Process, u16) {
    let port = lab.free_port();
    let defaults = "mode http\n option forwardfor\n http-reuse always\n timeout connect 3s\n timeout client 1m\n timeout server 1m";
    let config = format!(
        "global\n maxconn 1000\ndefaults\n {defaults}\nlisten web\n bind 127.0.0.1:{port}\n server app {backend}\n"
    );
    let mut process =
        lab.spawn("haproxy", lab.command("haproxy").args(["-db", "-f"]).arg(lab.write("haproxy.cfg", config)));
    process.until_listening("127.0.0.1", port).await;
    (process, port)
}

/// Prints the throughput rows of the table, and answers with whether the target is met.
pub async fn throughput(stack: &Stack, gateway: &Gateway) -> bool {
    let service = stack.deploy("web", &app("v1", json!({"resources": {"memory": "128Mi"}}))).await.succeeded();
    let backend = stack.nodes[0].cli(&["port", container(&service["replicas"][0]), "8080"]).ok();
    let (caddy, haproxy) = (caddy(&stack.lab, backend.trim()).await, haproxy(&stack.lab, backend.trim()).await);
    let ports = [gateway.address.port(), caddy.1, haproxy.1];
    for port in ports {
        let page = gateway.http.get(format!("http://127.0.0.1:{port}/")).header("host", "web.apps.test").send().await;
        assert_eq!(page.unwrap().text().await.unwrap(), "web-0 v1");
    }
    let urls = ports.map(|port| format!("http://127.0.0.1:{port}/"));
    let rate = async |turn: usize| {
        requests_a_second(&stack.lab, &["-c", CONNECTIONS, "-H", "Host: web.apps.test", &urls[turn]])
    };
    let rates = contest::<3>(1, ROUNDS, rate).await;
    let [ours, caddy, haproxy] = rates.map(|rate| (rate.median, rate.in_thousands()));
    for (name, (theirs, shown), target) in [("Caddy", &caddy, "at least 1"), ("HAProxy", &haproxy, "")] {
        row!("| Gateway requests, beside {name} | {} | {shown} | {:.2} times | {target} |", ours.1, ours.0 / theirs);
    }
    stack.api.delete("/v1/services/web?wait=60s").await.succeeded();
    ours.0 >= caddy.0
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
