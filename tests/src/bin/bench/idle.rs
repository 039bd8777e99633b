//! What an idle sidecar and gateway send to Redis, over one whole round of maintenance. Commands are counted as
//! Upstash bills them: a script is one, and so is each command that it calls.

use davit_tests::lab::{Gateway, Node, Process};
use davit_tests::stack::{Stack, web};
use futures_util::future::join_all;
use serde_json::json;
use std::path::PathBuf;
use std::time::Duration;
use tokio::time::{Instant, sleep, sleep_until};

const MINUTES: u64 = 5;
const A_MINUTE: f64 = 60.0;
const UNBILLED: [&str; 5] = ["auth", "command", "info", "ping", "quit"];

pub struct Watch {
    monitor: Process,
    transcript: PathBuf,
    began: Instant,
    _others: (Gateway, [Node; 2]),
}

pub async fn begin(stack: &mut Stack) -> Watch {
    stack.restart_sidecar(&[("DAVIT_LOG", "warn")]);
    let nodes = [Node::start(&stack.lab, "n2").await, Node::start(&stack.lab, "n3").await];
    for node in stack.nodes.iter().chain(&nodes) {
        stack.put_node(node, json!({"capacity": {"slots": 17}})).await.succeeded();
    }
    for service in stack.api.list("/v1/services").await {
        stack.api.delete(&format!("/v1/services/{}?wait=60s", davit_tests::text(&service["name"]))).await.succeeded();
    }
    for sandbox in stack.api.list("/v1/sandboxes").await {
        stack.delete(davit_tests::text(&sandbox["name"])).await;
    }
    join_all((0..50).map(async |index| stack.put(&format!("idle-{index}"), &web(json!({}))).await.succeeded())).await;
    let gateway = stack.gateway(&[]).await;
    sleep(Duration::from_secs(10)).await;
    let watch = format!("timeout {MINUTES}m redis-cli -p {} monitor | cut -c1-120 >monitor.txt", stack.redis.port);
    let monitor = stack.lab.spawn("monitor", stack.lab.command("sh").args(["-c", &watch]));
    Watch { monitor, transcript: stack.lab.path("monitor.txt"), began: Instant::now(), _others: (gateway, nodes) }
}

/// A line of `MONITOR` is like `1.5 [0 lua] "HGET" "key"`.
fn is_billed(line: &str) -> bool {
    line.split('"').nth(1).is_some_and(|command| !UNBILLED.contains(&command.to_lowercase().as_str()))
}

impl Watch {
    pub async fn end(mut self) -> bool {
        sleep_until(self.began + Duration::from_secs(60 * MINUTES)).await;
        assert!(self.monitor.exit().await.success());
        let transcript = std::fs::read(&self.transcript).unwrap();
        let transcript = String::from_utf8_lossy(&transcript);
        let billed: Vec<_> = transcript.lines().filter(|line| is_billed(line)).collect();
        assert!(!billed.is_empty(), "MONITOR saw nothing: {transcript}");
        let a_minute = |count: usize| count as f64 / MINUTES as f64;
        let sent = a_minute(billed.iter().filter(|line| !line.contains(" lua] ")).count());
        let rate = a_minute(billed.len());
        row!(
            "| Commands from an idle sidecar and gateway, with 3 nodes and 50 sandboxes | {rate:.0} a minute | | {sent:.0} sent, the rest inside scripts | at most {A_MINUTE} |"
        );
        rate <= A_MINUTE
    }
}
