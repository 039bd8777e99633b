//! A Nomad agent on the lab's node, as both server and client.

use davit_tests::lab::{Process, Registry, image};
use davit_tests::stack::Stack;
use davit_tests::{PATIENCE, until};
use serde_json::{Value, json};
use std::time::{Duration, Instant};
use tokio::time::sleep;

/// The agent's configuration. By default Nomad would ask clouds' metadata services where it is.
const CONFIG: &str = r#"
    disable_update_check = true
    log_level = "warn"
    consul { server_auto_join = false  client_auto_join = false  auto_advertise = false }
    client {
      network_interface = "eth0"
      cpu_total_compute = 8000
      options = { "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault" }
    }
    limits { http_max_conns_per_client = 0 }
    plugin "docker" { config { gc { image = false } } }
"#;

pub struct Nomad<'a> {
    stack: &'a Stack,
    _agent: Process,
}

impl<'a> Nomad<'a> {
    pub async fn start(stack: &'a Stack) -> Self {
        let (node, config) = (&stack.nodes[0], stack.lab.write("nomad.hcl", CONFIG));
        let script = format!(
            "echo $$ >/run/nomad.pid; exec nomad agent -dev -bind {} -config {}",
            node.address,
            config.display()
        );
        let nomad = Self {
            stack,
            _agent: stack
                .lab
                .spawn("nomad", node.command("sh").args(["-c", &script]).env("TMPDIR", stack.lab.path(""))),
        };
        until("Nomad's client", async || {
            let node = &nomad.read("nodes").await[0];
            node["Status"] == "ready" && node["Drivers"]["docker"]["Healthy"] == true
        })
        .await;
        nomad
    }

    fn url(&self, path: &str) -> String {
        format!("http://{}:4646/v1/{path}", self.stack.nodes[0].address)
    }

    async fn read(&self, path: &str) -> Value {
        let Ok(answer) = self.stack.api.http.get(self.url(path)).send().await else { return Value::Null };
        answer.json().await.unwrap_or_default()
    }

    /// Runs a job, and times it until Nomad's API says that all its allocations are running and each has served its
    /// page.
    pub async fn run(&self, name: &str, count: usize) -> Duration {
        let task = json!({
            "Name": "web", "Driver": "docker", "KillSignal": "SIGKILL", "Resources": {"CPU": 10, "MemoryMB": 32},
            "Config": {"image": Registry::image("web:1"), "ports": ["http"], "init": true},
        });
        let network = json!({"DynamicPorts": [{"Label": "http", "To": image::PORT}]});
        let group = json!({"Name": "web", "Count": count, "Networks": [network], "Tasks": [task], "EphemeralDisk": {"SizeMB": 110}});
        let (http, began) = (&self.stack.api.http, Instant::now());
        let job = json!({"Job": {"ID": name, "Type": "service", "TaskGroups": [group]}});
        http.post(self.url("jobs")).json(&job).send().await.unwrap().error_for_status().unwrap();
        let mut index = "0".to_owned();
        let running = loop {
            let url = self.url(&format!("allocations?resources=true&task_states=false&wait=5s&index={index}"));
            let answer = http.get(url).query(&[("filter", format!("JobID == `{name}`"))]).send().await.unwrap();
            index = answer.headers()["x-nomad-index"].to_str().unwrap().into();
            let all: Vec<Value> = answer.json().await.unwrap();
            if all.iter().filter(|allocation| allocation["ClientStatus"] == "running").count() == count {
                break all;
            }
            assert!(began.elapsed() < PATIENCE, "Nomad never ran it: {all:?}");
        };
        for allocation in running {
            let port = &allocation["AllocatedResources"]["Shared"]["Ports"][0];
            let url = format!("http://{}:{}/", davit_tests::text(&port["HostIP"]), port["Value"]);
            while !http.get(&url).send().await.is_ok_and(|page| page.status() == 200) {
                assert!(began.elapsed() < PATIENCE, "{url} never answered");
                sleep(Duration::from_millis(1)).await;
            }
        }
        began.elapsed()
    }

    /// Purges a job, and waits until the node has only `others` containers again.
    pub async fn purge(&self, name: &str, others: usize) {
        let http = &self.stack.api.http;
        http.delete(self.url(&format!("job/{name}?purge=true"))).send().await.unwrap().error_for_status().unwrap();
        until("Nomad's containers to go", async || self.stack.nodes[0].containers().await.len() == others).await;
        http.put(self.url("system/gc")).send().await.unwrap();
    }

    pub fn memory_mib(&self) -> f64 {
        super::starts::proportional_mib(&self.stack.nodes[0].shell("cat /proc/$(cat /run/nomad.pid)/smaps_rollup").ok())
    }
}

impl Drop for Nomad<'_> {
    fn drop(&mut self) {
        self.stack.nodes[0].shell("kill -INT $(cat /run/nomad.pid)");
    }
}
