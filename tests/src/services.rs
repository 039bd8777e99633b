//! What the suites do to services and gateways in a [`Stack`].

use crate::api::Reply;
use crate::lab::{Gateway, Node, Registry};
use crate::stack::{Stack, with};
use crate::text;
use serde_json::{Value, json};

/// A service or a sandbox that runs the lab's `app`, with `more` fields. [`Stack::with_app`] has its image.
pub fn app(version: &str, more: Value) -> Value {
    let spec = json!({
        "image": Registry::image("app:1"),
        "command": ["app"],
        "env": {"VERSION": version},
        "ports": [8080],
        "health": {"http": {"port": 8080, "path": "/up"}},
        "resources": {"cpu": "10m", "memory": "32Mi"},
    });
    with(spec, more)
}

/// One field of each replica, by index.
pub fn each(service: &Value, field: &str) -> Value {
    service["replicas"].as_array().unwrap().iter().map(|replica| replica[field].clone()).collect()
}

/// The name of the container of a replica's main task.
pub fn container(replica: &Value) -> &str {
    text(&replica["tasks"].as_array().unwrap().last().unwrap()["container"])
}

impl Stack {
    /// Starts a stack as `with_nodes` does, with the `app` image in its registry, and a gateway.
    pub async fn with_app(extras: &[Value], settings: &[(&str, &str)], flags: &[&str]) -> (Self, Gateway) {
        let stack = Self::with_nodes(extras, settings).await;
        let (_, gateway) = tokio::join!(stack.registry.push_app(&stack.lab, "1"), stack.gateway(flags));
        (stack, gateway)
    }

    pub async fn gateway(&self, flags: &[&str]) -> Gateway {
        Gateway::start(&self.lab, &self.redis, flags, &[]).await
    }

    /// Applies a service and waits for its job.
    pub async fn deploy(&self, name: &str, spec: &Value) -> Reply {
        self.api.put(&format!("/v1/services/{name}?wait=60s"), spec).await
    }

    /// Applies a service, and does not wait.
    pub async fn begin_deploy(&self, name: &str, spec: &Value) -> Value {
        self.api.put(&format!("/v1/services/{name}"), spec).await.expect(202)
    }

    /// Posts an action to a service, such as `scale` or `rollback`, and waits for the job.
    pub async fn order(&self, name: &str, action: &str, body: Value) -> Reply {
        self.api.post(&format!("/v1/services/{name}/{action}?wait=60s"), &body).await
    }

    pub async fn service(&self, name: &str) -> Value {
        self.api.read(&format!("/v1/services/{name}")).await
    }

    pub async fn watch_service(&self, name: &str, holds: impl Fn(&Value) -> bool) -> Value {
        self.api.watch(&format!("/v1/services/{name}"), holds).await
    }

    /// What a script prints in a replica. `which` is a query, such as `replica=1`. The script must succeed.
    pub async fn in_replica(&self, name: &str, which: &str, script: &str) -> String {
        let path = format!("/v1/services/{name}/exec?{which}");
        let ran = self.api.post(&path, &json!({"command": script})).await.expect(200);
        assert_eq!(ran["exit_code"], 0, "{script}: {ran:#}");
        text(&ran["stdout"]).into()
    }

    pub fn node_named(&self, name: &Value) -> &Node {
        self.nodes.iter().find(|node| *name == node.name).unwrap()
    }

    /// Runs `check`, and also checks that the service is ready with exactly this many containers, all routed and of one
    /// revision.
    pub async fn check_service(&self, name: &str, replicas: usize) -> Value {
        self.check().await;
        let service = self.service(name).await;
        let [routed, revisions] = [json!(true), service["revision"].clone()].map(|each| json!(vec![each; replicas]));
        assert_eq!((each(&service, "routed"), each(&service, "revision")), (routed, revisions), "{service:#}");
        assert_eq!((&service["state"], &service["deploy"]), (&json!("ready"), &Value::Null));
        service
    }
}
