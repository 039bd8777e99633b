//! What an idle sidecar and gateway send to Redis, over one whole round of maintenance.

use davit_tests::lab::{Gateway, Node, Process};
use davit_tests::stack::{Stack, web};
use futures_util::future::join_all;
use serde_json::json;
use std::time::Duration;
use tokio::time::{Instant, sleep, sleep_until};

const MINUTES: u64 = 5;
const A_MINUTE: f64 = 60.0;

pub struct Watch {
    monitor: Process,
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
    let watch = format!(
        "timeout {MINUTES}m redis-cli -p {} monitor | cut -c1-120 >monitor.txt; grep -vc ' lua] ' monitor.txt",
        stack.redis.port
    );
    let monitor = stack.lab.spawn("monitor", stack.lab.command("sh").args(["-c", &watch]));
    Watch { monitor, began: Instant::now(), _others: (gateway, nodes) }
}

impl Watch {
    pub async fn end(mut self) -> bool {
        sleep_until(self.began + Duration::from_secs(60 * MINUTES)).await;
        assert!(self.monitor.exit().await.success());
        let rate = self.monitor.log().trim().parse::<f64>().unwrap() / MINUTES as f64;
        row!(
            "| Commands from an idle sidecar and gateway, with 3 nodes and 50 sandboxes | {rate:.0} a minute | | | at most {A_MINUTE} |"
        );
        rate <= A_MINUTE
    }
}
