//! Davit as it is deployed, in a lab: the Worker in workerd, a sidecar process, Redis and nodes.

use crate::api::{Api, Reply};
use crate::lab::{Edge, Engine, Lab, Node, Process, Redis, Registry, image};
use crate::{text, until};
use bollard::models::ContainerSummaryStateEnum;
use davit_shared::model::record::NodeName;
use futures_util::future::join_all;
use nix::sys::signal::Signal;
use reqwest::Method;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::process::ExitStatusExt;

/// The fields are dropped in this order, the lab last.
pub struct Stack {
    pub api: Api,
    pub sidecar: Process,
    pub edge: Edge,
    pub nodes: Vec<Node>,
    /// When each node's foreign container started, by the node's name.
    foreigners: BTreeMap<String, String>,
    pub registry: Registry,
    pub redis: Redis,
    pub lab: Lab,
}

/// `base` with the fields of `more` added or replaced.
pub fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

/// A sandbox that serves the test page, with `more` fields.
pub fn web(more: Value) -> Value {
    let spec = json!({
        "image": Registry::image("web:1"),
        "ports": [image::PORT],
        "health": {"http": {"port": image::PORT}},
        "resources": {"cpu": "10m", "memory": "32Mi"},
    });
    with(spec, more)
}

/// A shell line that serves the test page.
pub fn serve() -> String {
    format!("exec {}", image::SERVE.join(" "))
}

impl Stack {
    /// Starts a stack with one node, already added.
    pub async fn start() -> Self {
        Self::with_nodes(&[json!({})], &[]).await
    }

    /// Starts a stack with a node `nN` for each entry, added with those extra fields. `settings` are the sidecar's.
    pub async fn with_nodes(extras: &[Value], settings: &[(&str, &str)]) -> Self {
        let stack = Self::without_adding(extras.len(), settings).await;
        for (node, extra) in stack.nodes.iter().zip(extras) {
            stack.put_node(node, extra.clone()).await.succeeded();
        }
        stack
    }

    /// Starts a stack as `with_nodes` does. Each node runs a container that looks like ours but is another
    /// installation's.
    pub async fn among_strangers(extras: &[Value], settings: &[(&str, &str)]) -> Self {
        let mut stack = Self::with_nodes(extras, settings).await;
        let image = stack.registry.push("foreign", "1").await;
        let labels = ["installation=davit_other", "resource=default:sandbox:sbx_other", "allocation=foreign"]
            .map(|label| format!("--label=davit.{label}"));
        for node in &stack.nodes {
            node.cli(&["run", "-d", "--name=foreign", "--network=none", &labels[0], &labels[1], &labels[2], &image])
                .ok();
            stack
                .foreigners
                .insert(node.name.clone(), node.inspect("foreign").await.state.unwrap().started_at.unwrap());
        }
        stack
    }

    /// Starts a stack with a node `nN` for each engine, already added.
    pub async fn with_engines(engines: &[Engine]) -> Self {
        let stack = Self::of_engines(engines, &[]).await;
        for node in &stack.nodes {
            stack.put_node(node, json!({})).await.succeeded();
        }
        stack
    }

    pub async fn without_adding(nodes: usize, settings: &[(&str, &str)]) -> Self {
        Self::of_engines(&vec![Engine::Docker26; nodes], settings).await
    }

    /// Starts a stack with a node `nN` for each engine, not yet added.
    pub async fn of_engines(engines: &[Engine], settings: &[(&str, &str)]) -> Self {
        let lab = Lab::enter();
        let redis = Redis::start(&lab).await;
        let sidecar = lab.start(&["sidecar"], &redis, settings);
        let names: Vec<_> = (1..=engines.len()).map(|number| format!("n{number}")).collect();
        let nodes = join_all(names.iter().zip(engines).map(|(name, engine)| Node::start_with(&lab, name, *engine)));
        let (nodes, registry, edge) = tokio::join!(nodes, Registry::start(&lab), Edge::worker(&lab, &redis));
        Self { api: edge.api.clone(), sidecar, edge, nodes, foreigners: BTreeMap::new(), registry, redis, lab }
    }

    pub fn another_sidecar(&self, settings: &[(&str, &str)]) -> Process {
        self.lab.start(&["sidecar"], &self.redis, settings)
    }

    pub fn restart_sidecar(&mut self, settings: &[(&str, &str)]) {
        self.sidecar.terminate();
        self.sidecar = self.another_sidecar(settings);
    }

    /// Ends the sidecar and its leases, so that the next takes over at once. True if the sidecar had been killed.
    pub async fn retire_sidecar(&mut self) -> bool {
        self.sidecar.terminate();
        self.redis.expire_leases();
        self.sidecar.exit().await.signal() == Some(Signal::SIGKILL as i32)
    }

    pub async fn put_node(&self, node: &Node, extra: Value) -> Reply {
        self.api.put(&format!("/v1/nodes/{}?wait=60s", node.name), &with(node.spec(), extra)).await
    }

    /// Applies a sandbox and waits for its job.
    pub async fn put(&self, name: &str, spec: &Value) -> Reply {
        self.api.put(&format!("/v1/sandboxes/{name}?wait=60s"), spec).await
    }

    /// Applies a sandbox, and does not wait.
    pub async fn submit(&self, name: &str, spec: &Value) -> Value {
        self.api.put(&format!("/v1/sandboxes/{name}"), spec).await.expect(202)
    }

    /// Stops, starts or restarts a sandbox, and waits for the job.
    pub async fn act(&self, name: &str, action: &str) -> Reply {
        self.api.call(&format!("/v1/sandboxes/{name}/{action}?wait=60s")).await
    }

    pub async fn delete(&self, name: &str) -> Value {
        self.api.delete(&format!("/v1/sandboxes/{name}?wait=60s")).await.succeeded()
    }

    pub async fn patch(&self, name: &str, patch: Value) -> Reply {
        Reply::to(self.api.request(Method::PATCH, &format!("/v1/sandboxes/{name}?wait=60s")).json(&patch)).await
    }

    /// Runs an exec, through the API.
    pub async fn run(&self, name: &str, exec: Value) -> Reply {
        self.api.post(&format!("/v1/sandboxes/{name}/exec"), &exec).await
    }

    /// What a script prints, through the API. The script must succeed.
    pub async fn shell(&self, name: &str, script: &str) -> String {
        let ran = self.run(name, json!({"command": script})).await.expect(200);
        assert_eq!(ran["exit_code"], 0, "{script}: {ran:#}");
        text(&ran["stdout"]).into()
    }

    /// The CLI, pointed at this stack.
    pub fn cli(&self, arguments: &[&str]) -> std::process::Command {
        let mut command = self.lab.davit(arguments);
        command.env("DAVIT_URL", &self.api.url).env("DAVIT_KEY", &self.api.key);
        command
    }

    pub async fn put_template(&self, name: &str, spec: &Value) -> Value {
        self.api.put(&format!("/v1/templates/{name}"), spec).await.succeeded()
    }

    /// Waits until this many pool members are ready, and no other is starting.
    pub async fn until_pool(&self, name: &str, ready: u32) -> Value {
        let is_full = |template: &Value| template["pool"]["ready"] == ready && template["pool"]["starting"] == 0;
        self.api.watch(&format!("/v1/templates/{name}"), is_full).await
    }

    /// Deletes a template, and waits until the members of every template's pool have given their capacity back.
    pub async fn delete_template(&self, name: &str) {
        self.api.delete(&format!("/v1/templates/{name}")).await.succeeded();
        until("the pool to go", async || !self.redis.has_placed_pool_members()).await;
    }

    /// Waits until the nodes have the spare networks that their starts have ordered.
    pub async fn until_spares(&self) {
        until("the spare networks to be made", async || !self.redis.has_spare_orders()).await;
    }

    pub async fn sandbox(&self, name: &str) -> Value {
        self.api.read(&format!("/v1/sandboxes/{name}")).await
    }

    pub async fn watch(&self, name: &str, holds: impl Fn(&Value) -> bool) -> Value {
        self.api.watch(&format!("/v1/sandboxes/{name}"), holds).await
    }

    pub async fn until_state(&self, name: &str, state: &str) -> Value {
        self.watch(name, |sandbox| sandbox["state"] == state).await
    }

    /// Waits until the sandbox's `waiting_for` has these words in it.
    pub async fn until_waiting_for(&self, name: &str, words: &str) -> Value {
        self.watch(name, |sandbox| sandbox["waiting_for"].as_str().is_some_and(|reason| reason.contains(words))).await
    }

    pub fn node_of(&self, sandbox: &Value) -> &Node {
        self.nodes.iter().find(|node| sandbox["node"] == node.name).unwrap_or_else(|| panic!("no node: {sandbox:#}"))
    }

    /// Runs a script in a sandbox's container, behind Davit's back.
    pub fn exec(&self, sandbox: &Value, script: &str) -> String {
        self.node_of(sandbox).exec(text(&sandbox["container"]), script).ok()
    }

    /// The page at a sandbox's first endpoint.
    pub async fn fetch(&self, sandbox: &Value) -> reqwest::Result<String> {
        let url = format!("http://{}/", text(&sandbox["endpoints"][0]["address"]));
        self.api.http.get(url).header("connection", "close").send().await?.error_for_status()?.text().await
    }

    /// How semaphores name a node.
    pub async fn node_name(&self, name: &str) -> NodeName {
        NodeName { id: text(&self.api.read(&format!("/v1/nodes/{name}")).await["id"]).into(), name: name.into() }
    }

    pub async fn allocated_slots(&self, node: &str) -> u64 {
        self.api.read(&format!("/v1/nodes/{node}")).await["allocated"]["slots"].as_u64().unwrap()
    }

    /// What must hold once any scenario has come to rest: every acknowledged job has ended; each
    /// sandbox and each replica's task has its one container, running if it should be; nothing else of ours is on any node,
    /// but for the volumes on record;
    /// each node's counts match what runs there; and no foreign container has been touched.
    pub async fn check(&self) {
        until("every job to end", async || {
            let status = self.api.read("/v1/status").await;
            status["jobs"]["queued"].is_null() && status["jobs"]["running"].is_null()
        })
        .await;
        self.redis.check_nothing_was_denied();
        let sandboxes = self.api.list("/v1/sandboxes").await;
        let services = self.api.list("/v1/services").await;
        let volumes = self.api.list("/v1/volumes?all=true").await;
        let installation = self.api.read("/v1/status").await["installation"].clone();
        for node in self.nodes.iter().filter(|node| node.is_on()) {
            if let Some(started) = self.foreigners.get(&node.name) {
                let state = node.inspect("foreign").await.state.unwrap();
                // The engine gives 255 to what a power cut ended.
                let is_untouched = state.running == Some(true) || state.exit_code == Some(255);
                assert!(is_untouched && state.started_at.as_ref() == Some(started), "{state:?}");
            }
            let here =
                sandboxes.iter().filter(|sandbox| sandbox["node"] == node.name && !sandbox["container"].is_null());
            let is_up = |sandbox: &Value| matches!(text(&sandbox["state"]), "ready" | "unhealthy" | "paused");
            let mut expected: BTreeMap<_, _> =
                here.map(|sandbox| (format!("/{}", text(&sandbox["container"])), is_up(sandbox))).collect();
            let mut slots = expected.values().filter(|running| **running).count();
            let replicas = services.iter().flat_map(|service| service["replicas"].as_array().unwrap());
            for replica in replicas.filter(|replica| replica["node"] == node.name) {
                let tasks = replica["tasks"].as_array().unwrap().iter();
                expected.extend(tasks.map(|task| (format!("/{}", text(&task["container"])), is_up(task))));
                slots += 1;
            }

            let (mut found, mut memory) = (BTreeMap::new(), 0);
            for container in node.containers().await {
                if container.labels.unwrap_or_default().get("davit.installation").is_some_and(|id| installation == *id)
                {
                    let running = matches!(
                        container.state,
                        Some(ContainerSummaryStateEnum::RUNNING | ContainerSummaryStateEnum::PAUSED)
                    );
                    let host = node.inspect(&container.id.unwrap()).await.host_config.unwrap();
                    memory += if running { host.memory_reservation.unwrap() >> 20 } else { 0 };
                    found.insert(container.names.unwrap().remove(0), running);
                }
            }
            assert_eq!(found, expected, "containers on {}, and whether they run", node.name);

            let filter = format!("label=davit.installation={}", text(&installation));
            let made: BTreeSet<_> =
                node.cli(&["volume", "ls", "-q", "--filter", &filter]).ok().lines().map(String::from).collect();
            let recorded =
                volumes.iter().filter(|volume| volume["node"] == node.name).map(|volume| text(&volume["id"]).into());
            assert_eq!(made, recorded.collect(), "volumes on {}", node.name);

            let record = self.api.get(&format!("/v1/nodes/{}", node.name)).await;
            if record.status != 404 {
                let allocated = &record.body["allocated"];
                assert_eq!(
                    (&allocated["slots"], &allocated["memory"]),
                    (&json!(slots), &json!(memory)),
                    "on {}",
                    node.name
                );
            }
        }
    }
}
