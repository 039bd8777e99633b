//! A real Nomad cluster: a server on the lab's own address and a client on each node, with ACLs and mutual TLS.

use super::{HOST, Lab, Node, Process, Ran, run};
use crate::{PATIENCE, eventually, text, until};
use reqwest::{Certificate, Identity, Method, RequestBuilder};
use serde_json::{Value, json};
use std::path::PathBuf;

pub const ADDRESS: &str = "https://10.88.0.1:4646";
pub const NAMESPACE: &str = "davit";
/// The memory that each Nomad client offers.
pub const CLIENT_MIB: u64 = 1024;
const ROOT_TOKEN: &str = "11111111-2222-3333-4444-555555555555";

const CERTIFICATES: &str = "new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
    $new -subj /CN=lab -keyout ca.key -out ca.pem
    $new -subj /CN=nomad -keyout agent.key -out agent.pem -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE \
        -addext subjectAltName=DNS:server.global.nomad,DNS:client.global.nomad,IP:10.88.0.1";

pub struct Nomad {
    server: Process,
    clients: Vec<Process>,
    folder: PathBuf,
    /// A client with the cluster's management token.
    pub http: reqwest::Client,
}

/// The policy that the manual gives.
pub fn documented_policy() -> String {
    let manual = std::fs::read_to_string(super::source("docs/nomad.md")).unwrap();
    manual.split_once("```hcl\n").unwrap().1.split_once("```").unwrap().0.into()
}

/// Writes an agent's settings. By default Nomad would look for updates and for Consul.
fn configure(lab: &Lab, name: &str, address: &str, own: &str) -> PathBuf {
    let (folder, data) = (lab.path("nomad"), lab.path(&format!("nomad/{name}")));
    let (folder, data) = (folder.display(), data.display());
    let common = format!(
        r#"name = "{name}"
        data_dir = "{data}"
        bind_addr = "{address}"
        log_level = "warn"
        disable_update_check = true
        consul {{ server_auto_join = false  client_auto_join = false  auto_advertise = false }}
        acl {{ enabled = true }}
        tls {{
          http = true  rpc = true  verify_https_client = true
          ca_file = "{folder}/ca.pem"  cert_file = "{folder}/agent.pem"  key_file = "{folder}/agent.key"
        }}
        "#
    );
    lab.write(&format!("nomad/{name}.hcl"), common + own)
}

fn start_server(lab: &Lab) -> Process {
    let own = r#"server {
        enabled = true  bootstrap_expect = 1  raft_multiplier = 1
        min_heartbeat_ttl = "3s"  heartbeat_grace = "10s"  failover_heartbeat_ttl = "60s"
    }"#;
    lab.spawn("nomad-server", lab.command("nomad").args(["agent", "-config"]).arg(configure(lab, "server", HOST, own)))
}

/// `more` is a second file of settings. By default Nomad would ask clouds' metadata services where it is.
fn start_client(lab: &Lab, node: &Node, more: &str) -> Process {
    let own = format!(
        r#"client {{
          enabled = true  servers = ["{HOST}"]  network_interface = "eth0"  cgroup_parent = "{}-nomad-{}"
          cpu_total_compute = 4000  memory_total_mb = {CLIENT_MIB}  gc_disk_usage_threshold = 99  gc_inode_usage_threshold = 99
          options = {{ "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault" }}
        }}"#,
        lab.cgroup, node.name
    );
    let mut agent = node.command("nomad");
    // Each task's two log collectors are Go programs too.
    agent.args(["agent", "-config"]).arg(configure(lab, &node.name, &node.address, &own)).env("GOMAXPROCS", "1");
    agent.arg("-config").arg(lab.write(&format!("nomad/{}-more.hcl", node.name), more));
    lab.spawn(&format!("nomad-{}", node.name), &mut agent)
}

impl Nomad {
    /// Starts a cluster with a client on each node, each with more settings in HCL.
    pub async fn start(lab: &Lab, nodes: &[Node], more: &[&str]) -> Self {
        let folder = lab.path("nomad");
        std::fs::create_dir(&folder).unwrap();
        run(lab.command("sh").args(["-ec", CERTIFICATES]).current_dir(&folder)).ok();
        let read = |name: &str| std::fs::read(folder.join(name)).unwrap();
        let http = reqwest::Client::builder()
            .no_proxy()
            .timeout(PATIENCE)
            .tls_certs_only([Certificate::from_pem(&read("ca.pem")).unwrap()])
            .identity(Identity::from_pem(&[read("agent.pem"), read("agent.key")].concat()).unwrap());
        let mut nomad = Self { server: start_server(lab), clients: Vec::new(), folder, http: http.build().unwrap() };
        until("Nomad's ACLs", async || {
            let bootstrap = nomad.http.post(format!("{ADDRESS}/v1/acl/bootstrap"));
            bootstrap.json(&json!({"BootstrapSecret": ROOT_TOKEN})).send().await.is_ok_and(|it| it.status() == 200)
        })
        .await;
        // A client that comes before the server has its signing key waits half a minute to try again.
        until("Nomad's keyring", async || !nomad.list("operator/keyring/keys").await.is_empty()).await;
        nomad.clients = nodes.iter().zip(more).map(|(node, more)| start_client(lab, node, more)).collect();
        nomad.write(&format!("namespace/{NAMESPACE}"), json!({"Name": NAMESPACE})).await;
        nomad.until_ready(nomad.clients.len()).await;
        nomad
    }

    /// Waits until exactly this many clients are ready.
    pub async fn until_ready(&self, count: usize) {
        let is_ready = |it: &&Value| it["Status"] == "ready" && it["Drivers"]["docker"]["Healthy"] == true;
        until("Nomad's clients", async || self.list("nodes").await.iter().filter(is_ready).count() == count).await;
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.request(method, format!("{ADDRESS}/v1/{path}"));
        request.query(&[("namespace", NAMESPACE)]).header("x-nomad-token", ROOT_TOKEN)
    }

    /// Waits out a server that is starting.
    pub async fn read(&self, path: &str) -> Value {
        let read =
            async || self.request(Method::GET, path).send().await.ok()?.error_for_status().ok()?.json().await.ok();
        eventually(&format!("Nomad's {path}"), read).await
    }

    pub async fn list(&self, path: &str) -> Vec<Value> {
        self.read(path).await.as_array().cloned().unwrap_or_default()
    }

    pub async fn write(&self, path: &str, body: Value) -> Value {
        let answer = self.request(Method::POST, path).json(&body).send().await.unwrap();
        assert_eq!(answer.status(), 200, "{path}: {}", answer.text().await.unwrap());
        answer.json().await.unwrap_or_default()
    }

    /// Makes a token whose policy has these rules, and returns its secret.
    pub async fn token(&self, name: &str, rules: &str) -> String {
        self.write(&format!("acl/policy/{name}"), json!({"Name": name, "Rules": rules})).await;
        text(&self.write("acl/token", json!({"Type": "client", "Policies": [name]})).await["SecretID"]).into()
    }

    /// The text of `ca.pem`, `agent.pem` or `agent.key`.
    pub fn pem(&self, name: &str) -> String {
        std::fs::read_to_string(self.folder.join(name)).unwrap()
    }

    /// Has a command use the cluster as Nomad's own CLI would, with the management token.
    pub fn aim<'a>(&self, command: &'a mut std::process::Command) -> &'a mut std::process::Command {
        let files = [("NOMAD_CACERT", "ca.pem"), ("NOMAD_CLIENT_CERT", "agent.pem"), ("NOMAD_CLIENT_KEY", "agent.key")];
        command.envs(files.map(|(name, file)| (name, self.folder.join(file))));
        command.env("NOMAD_ADDR", ADDRESS).env("NOMAD_TOKEN", ROOT_TOKEN)
    }

    /// Runs Nomad's own CLI in Davit's namespace.
    pub fn cli(&self, lab: &Lab, arguments: &[&str]) -> Ran {
        run(self.aim(&mut lab.command("nomad")).env("NOMAD_NAMESPACE", NAMESPACE).args(arguments))
    }

    pub fn kill_server(&mut self) {
        self.server.kill();
    }

    pub fn start_server_again(&mut self, lab: &Lab) {
        self.server = start_server(lab);
    }

    /// For a node that has been powered on again.
    pub fn start_client_again(&mut self, lab: &Lab, node: &Node) {
        self.clients.push(start_client(lab, node, ""));
    }
}
