//! How each kind looks in a list.

use super::output::{self, age, or_dash};
use anyhow::Result;
use davit_shared::api::{Delivery, Job, Node, Resource, Sandbox, Schedule, Secret, Webhook};
use davit_shared::spec::Memory;
use davit_shared::vocabulary::Kind;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub fn print(kind: &Kind, items: Vec<Value>) -> Result<()> {
    match kind {
        Kind::Node => table(
            items,
            ["NAME", "STATE", "SCHEDULING", "REGION", "ARCH", "SLOTS", "CPU", "MEMORY", "DISK", "NOTE"],
            node,
        ),
        Kind::Secret => table(items, ["NAME", "VERSION", "UPDATED"], secret),
        Kind::Webhook => table(items, ["NAME", "URL", "EVENTS", "AGE"], webhook),
        Kind::Schedule => table(items, ["NAME", "STATE", "CRON", "TIMEZONE", "NEXT RUN", "LAST RUN"], schedule),
        Kind::Job => table(items, ["ID", "ACTION", "RESOURCE", "STATE", "PHASE", "AGE", "ERROR"], job),
        Kind::Delivery => table(items, ["ID", "FOR", "EVENT", "STATE", "ATTEMPTS", "AGE", "ERROR"], delivery),
        _ => table(items, ["NAME", "STATE", "NODE", "IMAGE", "PORTS", "RESTARTS", "AGE", "NOTE"], sandbox),
    }
}

fn table<T: DeserializeOwned, const N: usize>(
    items: Vec<Value>,
    header: [&str; N],
    row: fn(T) -> [String; N],
) -> Result<()> {
    output::table(Some(header), serde_json::from_value::<Vec<T>>(items.into())?.into_iter().map(row))
}

/// What stands in a resource's way, on one line.
fn trouble(resource: &Resource) -> String {
    let waiting = resource.waiting_for.as_ref().map(|reason| format!("waiting for {reason}"));
    let text = resource.error.as_ref().map(|error| error.message.clone()).or(waiting).unwrap_or_default();
    text.lines().next().unwrap_or_default().to_owned()
}

fn sandbox(Sandbox { resource, status }: Sandbox) -> [String; 8] {
    let ports: Vec<_> =
        status.endpoints.iter().map(|endpoint| format!("{}->{}", endpoint.address, endpoint.port)).collect();
    [
        resource.name.clone(),
        resource.state.to_string(),
        or_dash(status.node),
        or_dash(status.image.as_deref().or(resource.spec["image"].as_str())),
        or_dash(Some(ports.join(" "))),
        status.restarts.to_string(),
        age(resource.created_at),
        trouble(&resource),
    ]
}

fn node(Node { resource, detail, status }: Node) -> [String; 10] {
    let (used, all) = (detail.allocated, detail.capacity);
    [
        resource.name.clone(),
        resource.state.to_string(),
        detail.scheduling.to_string(),
        or_dash(detail.region),
        or_dash(detail.arch),
        format!("{}/{}", used.slots, all.slots),
        format!("{}/{}", used.cpu, all.cpu),
        format!("{}/{}", Memory { mib: used.memory }, Memory { mib: all.memory }),
        or_dash(status.disk.map(|disk| format!("{}%", disk.used_percent))),
        trouble(&resource),
    ]
}

fn secret(Secret { resource, version }: Secret) -> [String; 3] {
    [resource.name, version.to_string(), format!("{} ago", age(resource.updated_at))]
}

fn webhook(Webhook { resource }: Webhook) -> [String; 4] {
    let events = resource.spec["events"]
        .as_array()
        .map(|events| events.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" "));
    [
        resource.name,
        or_dash(resource.spec["url"].as_str()),
        events.unwrap_or_else(|| "*".into()),
        age(resource.created_at),
    ]
}

fn schedule(Schedule { resource, next_run_at, last_runs }: Schedule) -> [String; 6] {
    [
        resource.name,
        resource.state.to_string(),
        or_dash(resource.spec["cron"].as_str()),
        resource.spec["timezone"].as_str().unwrap_or("UTC").to_owned(),
        or_dash(next_run_at.map(|at| at.0)),
        or_dash(last_runs.first().map(|run| format!("{} {} ago", run.outcome, age(run.at)))),
    ]
}

fn job(job: Job) -> [String; 7] {
    let (resource, code) = (format!("{}/{}", job.resource.kind, job.resource.name), job.error.map(|error| error.code));
    [
        job.id.to_string(),
        job.action.to_string(),
        resource,
        job.state.to_string(),
        or_dash(job.phase),
        age(job.created_at),
        code.unwrap_or_default(),
    ]
}

fn delivery(Delivery { id, owner, state, event, mut status, created_at }: Delivery) -> [String; 7] {
    [
        id.to_string(),
        format!("{}/{}", owner.kind, owner.name),
        format!("{} {}", event.facts.r#type, event.facts.resource.name),
        state.to_string(),
        status.attempts.len().to_string(),
        age(created_at),
        status.attempts.pop().and_then(|attempt| attempt.error).unwrap_or_default(),
    ]
}
