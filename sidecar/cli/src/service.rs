//! The verbs that are only for services, and the text that reports a service's progress and outcome.

use crate::args::{Filter, Named, Removal, WaitOptions};
use crate::client::Client;
use crate::output::{self, age, or_dash};
use crate::{resources, tables};
use anyhow::Result;
use clap::Subcommand;
use davit_shared::model::api::{Page, Replica, Revision, Service};
use davit_shared::model::vocabulary::{Kind, State};
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

pub const HEADER: [&str; 7] = ["NAME", "STATE", "REVISION", "READY", "URL", "AGE", "NOTE"];

#[derive(Subcommand)]
pub enum ServiceVerb {
    /// List services
    Ls(Filter),
    /// List a service's replicas, and their tasks
    Ps { name: String },
    /// Drain and remove services' replicas, keeping their volumes
    Stop(Named),
    /// Start services that are stopped, are idle or have failed
    Start(Named),
    /// Replace every replica, with the newest secrets and image
    Restart(Named),
    /// Delete services, with their volumes
    Rm(Removal),
}

/// Services are printed as `service/NAME`, so that is what gets pasted.
fn bare(name: &str) -> &str {
    name.strip_prefix("service/").unwrap_or(name)
}

pub async fn run(client: &Client, verb: ServiceVerb) -> Result<()> {
    match verb {
        ServiceVerb::Ls(filter) => resources::list(client, &Kind::Service, &filter).await,
        ServiceVerb::Ps { name } => replicas(client, bare(&name)).await,
        ServiceVerb::Stop(named) => resources::act(client, &Kind::Service, "stop", &named).await,
        ServiceVerb::Start(named) => resources::act(client, &Kind::Service, "start", &named).await,
        ServiceVerb::Restart(named) => resources::act(client, &Kind::Service, "restart", &named).await,
        ServiceVerb::Rm(removal) => resources::remove_data(client, &Kind::Service, &removal, false).await,
    }
}

async fn post(client: &Client, name: &str, action: &str, body: Value, waiting: &WaitOptions) -> Result<()> {
    let request = client.request(Method::POST, &["services", bare(name), action]).json(&body);
    resources::write_all(client, vec![request], waiting).await
}

pub async fn scale(client: &Client, name: &str, replicas: u32, waiting: &WaitOptions) -> Result<()> {
    post(client, name, "scale", json!({"replicas": replicas}), waiting).await
}

pub async fn roll_back(client: &Client, name: &str, revision: Option<u64>, waiting: &WaitOptions) -> Result<()> {
    post(client, name, "rollback", json!({"revision": revision}), waiting).await
}

pub async fn history(client: &Client, name: &str) -> Result<()> {
    let page: Page<Revision> = client.send(client.get(&["services", bare(name), "revisions"])).await?;
    if client.json {
        return output::json(&page.items);
    }
    let row = |revision: Revision| {
        let tasks = revision.spec["tasks"].as_array().into_iter().flatten();
        let main = tasks.into_iter().find(|task| task["role"] == "main");
        let digest = revision.image_digests.get(main.and_then(|task| task["name"].as_str()).unwrap_or("main"));
        [
            revision.revision.to_string(),
            revision.state,
            revision.source.map_or(revision.cause.clone(), |source| format!("{} of {source}", revision.cause)),
            or_dash(main.unwrap_or(&revision.spec)["image"].as_str()),
            or_dash(digest.map(|digest| format!("{:.12}", digest.trim_start_matches("sha256:")))),
            age(revision.created_at),
            revision.error.map(|error| error.message).unwrap_or_default(),
        ]
    };
    output::table(
        Some(["REVISION", "STATE", "CAUSE", "IMAGE", "DIGEST", "AGE", "ERROR"]),
        page.items.into_iter().map(row),
    )
}

async fn replicas(client: &Client, name: &str) -> Result<()> {
    let Service { replicas, .. } = client.send(client.get(&["services", name])).await?;
    if client.json {
        return output::json(&replicas);
    }
    let row = |replica: Replica| {
        let tasks: Vec<_> = replica.status.tasks.iter().map(|task| format!("{}:{}", task.name, task.state)).collect();
        let waiting = replica.waiting_for.map(|reason| format!("waiting for {reason}"));
        [
            replica.name,
            replica.revision.to_string(),
            replica.state.to_string(),
            if replica.routed { "yes" } else { "no" }.into(),
            or_dash(replica.node),
            or_dash(Some(tasks.join(" "))),
            age(replica.created_at),
            replica.error.map(|error| error.message).or(waiting).unwrap_or_default(),
        ]
    };
    output::table(
        Some(["NAME", "REVISION", "STATE", "ROUTED", "NODE", "TASKS", "AGE", "NOTE"]),
        replicas.into_iter().map(row),
    )
}

fn serving(service: &Service) -> usize {
    let indexes = service.replicas.iter().filter(|replica| replica.routed).map(|replica| replica.index);
    indexes.collect::<std::collections::BTreeSet<_>>().len()
}

fn place(service: &Service) -> Option<&String> {
    service.url.as_ref().or(service.endpoints.first().and_then(|first| first.address.as_ref()))
}

pub fn row(service: Service) -> [String; 7] {
    let resource = &service.resource;
    let idle =
        service.stop_reason.as_ref().filter(|reason| *reason == "idle").map(|_| "idle; a request wakes it".into());
    [
        resource.name.clone(),
        resource.state.to_string(),
        match (service.revision, &service.deploy) {
            (Some(live), Some(deploy)) => format!("{live} -> {}", deploy.revision),
            (live, deploy) => or_dash(live.or(deploy.as_ref().map(|deploy| deploy.revision))),
        },
        format!("{}/{}", serving(&service), service.wanted_replicas),
        or_dash(place(&service)),
        age(resource.created_at),
        idle.unwrap_or_else(|| tables::problem(resource)),
    ]
}

/// The words that follow "service/NAME is STATE".
pub fn summary(resource: &Value) -> Result<String> {
    let service = Service::deserialize(resource)?;
    let Some(revision) = service.revision.filter(|_| serving(&service) > 0) else { return Ok(String::new()) };
    let place = place(&service).map(|place| format!(", at {place}")).unwrap_or_default();
    Ok(format!(" with {} of {} replicas on revision {revision}{place}", serving(&service), service.wanted_replicas))
}

/// What the user still needs to know about a service once its job has ended.
pub fn advice(resource: &Value) -> Option<String> {
    let Service { resource, revision, deploy, .. } = Service::deserialize(resource).ok()?;
    let name = &resource.name;
    let next = match resource.spec["replicas"].as_u64() {
        Some(0) => format!("davit scale {name} 1"),
        _ => format!("davit start service/{name}"),
    };
    let advice = match (resource.state, resource.error, deploy) {
        (State::Stopped, _, Some(deploy)) => format!("revision {} is deployed once it runs: {next}", deploy.revision),
        (State::Failed, None, _) => format!("nothing has been deployed; to try again: {next}"),
        (_, Some(_), None) => format!(
            "that failed, and it stays on revision {}. Any change to `replicas`, `hosts` or `public` stands",
            revision?
        ),
        _ => return None,
    };
    Some(format!("service/{name}: {advice}"))
}

/// Says what has become of each replica since the last call of `news`.
#[derive(Default)]
pub struct Progress {
    seen: Option<Vec<Replica>>,
}

impl Progress {
    pub fn news(&mut self, resource: &Value) -> Result<Vec<String>> {
        let (Service { replicas: mut now, deploy, .. }, before) = (Service::deserialize(resource)?, self.seen.take());
        // A replica leaves because another has become ready, so the ready one is reported first.
        now.sort_by_key(|replica| matches!(replica.state, State::Draining | State::Stopping));
        let beginning =
            deploy.filter(|_| before.is_none()).map(|deploy| format!("deploying revision {}", deploy.revision));
        let line = |replica: &Replica, what: &str| format!("{} (revision {}) {what}", replica.name, replica.revision);
        let earlier = |replica: &Replica| before.iter().flatten().find(|earlier| earlier.id == replica.id);
        let has_changed = |replica: &&Replica| match earlier(replica) {
            Some(earlier) => (&earlier.state, earlier.routed) != (&replica.state, replica.routed),
            None => before.is_some() || !replica.routed,
        };
        let changed = now.iter().filter(has_changed).map(|replica| {
            let node = replica.node.as_ref().map(|node| format!(" on node {node}")).unwrap_or_default();
            let unrouted = if replica.state == State::Ready && !replica.routed { ", and not yet routed" } else { "" };
            line(replica, &format!("is {}{node}{unrouted}", replica.state))
        });
        let gone = before.iter().flatten().filter(|earlier| now.iter().all(|replica| replica.id != earlier.id));
        let news =
            beginning.into_iter().chain(changed).chain(gone.map(|replica| line(replica, "is removed"))).collect();
        self.seen = Some(now);
        Ok(news)
    }
}
