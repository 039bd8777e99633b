//! A [`Stack`] whose one node, `cluster`, is a Nomad cluster.

use crate::lab::nomad::{ADDRESS, NAMESPACE, documented_policy};
use crate::lab::{HOST, Node, Nomad};
use crate::stack::{Stack, web, with};
use crate::{PATIENCE, text};
use bollard::models::ContainerSummaryStateEnum;
use serde_json::{Value, json};
use std::collections::BTreeSet;
use tokio::time::Instant;

/// A sandbox as [`web`] gives it, that can run on Nomad.
pub fn ephemeral(more: Value) -> Value {
    web(with(json!({"filesystem": "discard"}), more))
}

/// What is in a cluster, or should be. Containers and volumes are named by Davit's ids.
#[derive(Debug, Default, PartialEq)]
struct Holdings {
    /// The containers that have a Variable.
    stored: BTreeSet<String>,
    /// Each allocation that has not ended, and each Docker container that is running, by its Davit container.
    allocations: Vec<String>,
    running: Vec<String>,
    volumes: BTreeSet<String>,
    /// Jobs and Variables that belong to no container or volume.
    strays: Vec<String>,
}

impl Nomad {
    /// The spec of the node, whose secrets [`Stack::with_cluster_not_added`] has stored. Its `ca` is as Notepad saves it.
    pub fn node_spec(&self, more: Value) -> Value {
        let nomad = json!({
            "address": ADDRESS,
            "token_secret": "nomad",
            "namespace": NAMESPACE,
            "datacenters": ["dc1"],
            "ca": format!("\u{feff}{}", self.pem("ca.pem").replace('\n', "\r\n")),
            "tls_server_name": "server.global.nomad",
            "client_cert_secret": "nomad-cert",
            "insecure_registries": [format!("{HOST}:5000"), format!("{HOST}:5001")],
        });
        json!({"nomad": with(nomad, more), "firewall": false})
    }

    /// The allocations that have not ended.
    pub async fn live_allocations(&self) -> Vec<Value> {
        let is_live = |it: &Value| matches!(text(&it["ClientStatus"]), "pending" | "running");
        self.list("allocations").await.into_iter().filter(is_live).collect()
    }

    /// The allocation of a sandbox, or of one of a replica's tasks.
    pub async fn allocation_of(&self, holder: &Value) -> Value {
        let found = self.live_allocations().await.into_iter().find(|it| it["TaskGroup"] == holder["container"]);
        found.unwrap_or_else(|| panic!("no allocation: {holder:#}"))
    }

    async fn holdings(&self, nodes: &[Node], installation: &str) -> Holdings {
        let mut found = Holdings::default();
        let is_ours = |id: &Value| text(id).starts_with(installation);
        let paths: Vec<String> = self.list("vars").await.iter().map(|it| text(&it["Path"]).into()).collect();
        for path in &paths {
            match path.split('/').collect::<Vec<_>>()[2..] {
                ["davit_volumes", id] => drop(found.volumes.insert(id.into())),
                [_, container, "main"] => drop(found.stored.insert(container.into())),
                _ if paths.contains(&format!("{path}/main")) => {}
                _ => found.strays.push(path.clone()),
            }
        }
        let jobs = self
            .list("jobs")
            .await
            .into_iter()
            .filter(|job| is_ours(&job["ID"]))
            .map(|job| text(&job["ID"]).to_owned());
        found.strays.extend(jobs.filter(|job| !paths.iter().any(|path| path.contains(job))));
        let id_of = |it: Value| format!("vol_{}", text(&it["Name"]).split('-').nth(2).unwrap_or_default());
        let host_volumes = self.list("volumes?type=host").await.into_iter().map(id_of);
        found.strays.extend(host_volumes.filter(|name| !found.volumes.contains(name)));

        let live = self.live_allocations().await.into_iter().filter(|it| is_ours(&it["JobID"]));
        found.allocations = live.map(|it| text(&it["TaskGroup"]).into()).collect();
        let all = self.list("allocations").await;
        for node in nodes.iter().filter(|node| node.is_on()) {
            for container in
                node.containers().await.into_iter().filter(|it| it.state == Some(ContainerSummaryStateEnum::RUNNING))
            {
                let Some(id) = container.labels.unwrap_or_default().remove("com.hashicorp.nomad.alloc_id") else {
                    continue;
                };
                match all.iter().find(|it| it["ID"] == id) {
                    Some(it) if !is_ours(&it["JobID"]) => {}
                    it => found.running.push(it.map_or(id, |it| text(&it["TaskGroup"]).into())),
                }
            }
        }
        found.allocations.sort();
        found.running.sort();
        found
    }
}

impl Stack {
    /// Starts a stack with a Nomad client on each of its machines, each with more settings in HCL.
    pub async fn with_cluster_not_added(clients: &[&str], settings: &[(&str, &str)]) -> (Self, Nomad) {
        let stack = Self::without_adding(clients.len(), settings).await;
        let nomad = Nomad::start(&stack.lab, &stack.nodes, clients).await;
        stack.api.store_secret("nomad", &nomad.token("davit", &documented_policy()).await).await;
        stack.api.store_secret("nomad-cert", &(nomad.pem("agent.pem") + &nomad.pem("agent.key"))).await;
        (stack, nomad)
    }

    pub async fn with_cluster(clients: usize, settings: &[(&str, &str)]) -> (Self, Nomad) {
        let (stack, nomad) = Self::with_cluster_not_added(&vec![""; clients], settings).await;
        stack.api.put("/v1/nodes/cluster?wait=60s", &nomad.node_spec(json!({}))).await.succeeded();
        (stack, nomad)
    }

    async fn expected_in_cluster(&self) -> Holdings {
        let services = self.api.list("/v1/services").await;
        let replicas = services.iter().flat_map(|service| service["replicas"].as_array().unwrap());
        let tasks =
            replicas.filter(|it| it["node"] == "cluster").flat_map(|it| it["tasks"].as_array().unwrap().clone());
        let sandboxes = self.api.list("/v1/sandboxes").await.into_iter().filter(|it| it["node"] == "cluster");
        let holders: Vec<_> = sandboxes.chain(tasks).filter(|holder| !holder["container"].is_null()).collect();
        let name = |holder: &Value| text(&holder["container"]).to_owned();
        let up = holders.iter().filter(|holder| matches!(text(&holder["state"]), "ready" | "unhealthy"));
        let running: Vec<_> = up.map(name).collect::<BTreeSet<_>>().into_iter().collect();
        let volumes = self.api.list("/v1/volumes?all=true").await.into_iter().filter(|it| it["node"] == "cluster");
        Holdings {
            stored: holders.iter().map(name).collect(),
            allocations: running.clone(),
            running,
            volumes: volumes.map(|volume| text(&volume["id"]).into()).collect(),
            strays: Vec::new(),
        }
    }

    /// Runs `check`, and also checks that each container has one allocation if it should run, and that nothing else of
    /// ours is in the cluster. Nomad's clients take a moment to follow its server, so that is waited for.
    pub async fn check_cluster(&self, nomad: &Nomad) {
        self.check().await;
        let (began, installation) = (Instant::now(), self.api.read("/v1/status").await["installation"].take());
        loop {
            let (found, expected) =
                (nomad.holdings(&self.nodes, text(&installation)).await, self.expected_in_cluster().await);
            if found == expected || began.elapsed() > PATIENCE / 3 {
                return assert_eq!(found, expected);
            }
            crate::pause_since(began).await;
        }
    }
}
