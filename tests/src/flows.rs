//! What the suites do to flows in a [`Stack`].

use crate::lab::Registry;
use crate::stack::{Stack, with};
use crate::{text, until};
use serde_json::{Value, json};

/// A step that runs a shell line in the test image, with `more` fields.
pub fn step(id: &str, script: &str, more: Value) -> Value {
    let resources = json!({"cpu": "10m", "memory": "32Mi"});
    with(json!({"id": id, "image": Registry::image("web:1"), "command": script, "resources": resources}), more)
}

/// One field of each step.
pub fn each(flow: &Value, field: &str) -> Value {
    flow["steps"].as_array().unwrap().iter().map(|step| step[field].clone()).collect()
}

pub fn path(flow: &Value, rest: &str) -> String {
    format!("/v1/flows/{}{rest}", text(&flow["id"]))
}

impl Stack {
    /// Submits a flow, and does not wait.
    pub async fn begin_flow(&self, spec: Value) -> Value {
        self.api.post("/v1/flows", &spec).await.expect(202)
    }

    pub async fn watch_flow(&self, flow: &Value, holds: impl Fn(&Value) -> bool) -> Value {
        self.api.watch(&path(flow, ""), holds).await
    }

    /// Waits for the flow's end, which must be in this state and for this reason.
    pub async fn flow_ends(&self, flow: &Value, state: &str, reason: &str) -> Value {
        let ended = self.watch_flow(flow, |flow| !flow["finished_at"].is_null()).await;
        assert_eq!([&ended["state"], &ended["stop_reason"]], [state, reason], "{ended:#}");
        ended
    }

    /// Runs `check`, and also checks that no flow has left a volume or a network.
    pub async fn check_flows(&self) {
        until("the volumes to go", async || self.api.list("/v1/volumes").await.is_empty()).await;
        self.check().await;
        for node in self.nodes.iter().filter(|node| node.is_on()) {
            assert_eq!(node.cli(&["network", "ls", "-q", "--filter", "label=davit.resource"]).ok(), "");
        }
    }
}
