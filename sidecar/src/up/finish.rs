//! The last step of `davit up`, which goes through the API as a user would.

use super::plan::Plan;
use super::remote::Remote;
use super::{copy, steps};
use crate::init::acl::digest;
use crate::init::folder::ADMIN;
use anyhow::{Context, Result, bail, ensure};
use davit_cli::profile::Profile;
use davit_cli::{Client, USER_AGENT, output};
use davit_shared::model::api::{Status, Warning};
use davit_shared::model::vocabulary::Kind;
use reqwest::Method;
use serde_json::{Value, json};
use std::path::PathBuf;
use std::time::Duration;
use tokio::time::{Instant, sleep};

pub const HELLO_PAGE: &str = "Hello from a Davit sandbox.\n";
pub const HELLO_PORT: u16 = 8080;
/// The label by which the sandbox is put on the host, which alone has its image.
const HOST_LABEL: &str = "davit-host";
/// The memory that sandboxes must leave to Redis, the sidecar, the gateway and the system.
const CONTROL_PLANE_MIB: u64 = 1024;
/// A wildcard certificate waits up to two minutes for DNS.
const PATIENCE: Duration = Duration::from_secs(240);
const POLL: Duration = Duration::from_secs(1);

pub struct Outcome {
    pub url: String,
    /// The address of the sandbox's page, if the host is a node.
    pub page: Option<String>,
    copy: PathBuf,
    warnings: Vec<Warning>,
}

impl Outcome {
    pub fn print(&self) -> Result<()> {
        output::line(&format!("\nThe API is at {}, and `davit` on this machine now uses it.", self.url))?;
        self.page.iter().try_for_each(|page| output::line(&format!("A sandbox answers at {page}")))?;
        output::line(&format!(
            "The keys are in {}. Keep that folder safe: no backup opens without it.",
            self.copy.display()
        ))?;
        self.warnings.iter().try_for_each(|warning| output::line(&format!("Warning: {}", warning.message)))
    }
}

/// Tries until it succeeds. The failure has the gateway's own complaints, since a certificate is the usual cause.
async fn patiently<T>(remote: &Remote, attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt().await {
            Err(_) if Instant::now() < deadline => sleep(POLL).await,
            Err(error) => bail!("{error:#}\n{}", remote.call(&["gateway_log"]).await?),
            done => return done,
        }
    }
}

/// A name for the host's node that no other has.
fn node_name(host_name: &str, mark: &str, nodes: &[Value]) -> String {
    let first = host_name.split('.').next().unwrap_or_default().to_lowercase();
    let is_good =
        first.parse::<davit_shared::model::spec::Name>().is_ok() && nodes.iter().all(|node| node["name"] != first);
    if is_good { first } else { format!("host-{mark}") }
}

/// Adds the host as a node, once. Answers with whether it is one that Davit has added.
async fn join(plan: &mut Plan<'_>, client: &Client, mark: &str) -> Result<bool> {
    let (facts, nodes) = (&plan.facts, davit_cli::all(client, &Kind::Node, &[]).await?);
    if let Some(node) = nodes.iter().find(|node| node["host_key"] == facts.host_key && node["state"] != "deleted") {
        plan.state.has_joined = true;
        return Ok(node["labels"][HOST_LABEL] == mark);
    }
    // A node that the operator has removed stays removed.
    if plan.state.has_joined {
        return Ok(false);
    }
    let ssh =
        json!({"host": facts.ssh.ip(), "port": facts.ssh.port(), "user": facts.login, "host_key": facts.host_key});
    let private_address = plan.wish.options.private_address;
    let memory = format!("{}Mi", facts.memory_mib - CONTROL_PLANE_MIB.min(facts.memory_mib / 2));
    let spec = json!({"ssh": ssh, "private_address": private_address, "capacity": {"memory": memory}, "labels": {HOST_LABEL: mark}});
    let request = client.request(Method::PUT, &["nodes", &node_name(&facts.name, mark, &nodes)]);
    client.settle(request.json(&spec), PATIENCE).await.context("the host has not joined as a node")?;
    plan.state.has_joined = true;
    Ok(true)
}

/// The sandbox is kept for the next run, since with no wildcard each new one would need a certificate.
async fn fetch_page(plan: &Plan<'_>, client: &Client, remote: &Remote, mark: &str) -> Result<String> {
    let spec = json!({
        "image": plan.image(), "command": ["hello"], "ports": [HELLO_PORT], "health": {"http": {"port": HELLO_PORT}},
        "public": true, "filesystem": "discard", "idle": {"after": "10m", "action": "stop"},
        "resources": {"cpu": "10m", "memory": "128Mi"}, "node_labels": {HOST_LABEL: mark},
    });
    let name = format!("hello-{mark}");
    client.settle(client.request(Method::PUT, &["sandboxes", &name]).json(&spec), PATIENCE).await?;
    client.settle(client.request(Method::POST, &["sandboxes", &name, "start"]), PATIENCE).await?;
    let sandbox: Value = client.send(client.get(&["sandboxes", &name])).await?;
    let url = sandbox["url"].as_str().context("the sandbox has no URL")?;
    let http = reqwest::Client::builder().user_agent(USER_AGENT).timeout(PATIENCE).build()?;
    let fetch = async || {
        let page = http.get(url).send().await?.error_for_status()?.text().await?;
        ensure!(page == HELLO_PAGE, "{url} answers with another server's page");
        Ok(url.to_owned())
    };
    patiently(remote, fetch).await
}

pub async fn run(plan: &mut Plan<'_>, remote: &Remote) -> Result<Outcome> {
    let url = plan.url().expect("the Worker has been deployed");
    let key = plan.folder.get(ADMIN, "DAVIT_KEY").with_context(|| format!("{ADMIN} has no DAVIT_KEY"))?;
    let client = Client::new(Some(url.clone()), Some(key.clone()), false)?;
    let status = async || client.send::<Status>(client.get(&["status"])).await;
    let installation = patiently(remote, status).await?.installation;
    if plan.state.installation.is_some() && plan.state.installation != installation {
        let fix = "Add --restore to fill it from the newest backup, or --start-empty to go on without";
        ensure!(plan.wish.options.start_empty || plan.wish.options.restore, "Redis has been emptied. {fix}");
        plan.state.has_joined = false;
    }
    plan.state.has_joined &= !plan.wish.options.restore && plan.wish.options.node != Some(true);
    plan.state.installation = installation;
    steps::write_files(plan, remote).await?;
    Profile { url: url.trim_end_matches('/').into(), key }.save_for_host(plan.wish.domain.host.as_str())?;

    let mark = digest(&plan.facts.host_key)[..6].to_owned();
    let is_node = plan.state.is_node && join(plan, &client, &mark).await?;
    steps::write_files(plan, remote).await?;
    let page = if is_node { Some(fetch_page(plan, &client, remote, &mark).await?) } else { None };
    remote.call(&["remove_old_images", &plan.image()]).await?;
    Ok(Outcome { url, page, copy: copy::path(&plan.wish.domain)?, warnings: status().await?.warnings })
}
