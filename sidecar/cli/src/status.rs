//! `davit status`.

use crate::client::Client;
use crate::output::{self, age};
use anyhow::Result;
use davit_shared::model::api::{ProjectStatus, Status, Task};
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;

fn listed(items: impl IntoIterator<Item = String>) -> String {
    let items: Vec<_> = items.into_iter().collect();
    if items.is_empty() { "none".into() } else { items.join(", ") }
}

fn counts(counts: &BTreeMap<String, u64>) -> String {
    listed(counts.iter().map(|(what, count)| format!("{count} {}", what.replace('_', " "))))
}

fn project(ProjectStatus { name, quota, used }: &ProjectStatus) -> String {
    fn share<T: std::fmt::Display + Default>(used: Option<T>, quota: Option<T>) -> String {
        format!("{}{}", used.unwrap_or_default(), quota.map(|quota| format!(" of {quota}")).unwrap_or_default())
    }
    let (sandboxes, cpu) = (share(used.sandboxes, quota.sandboxes), share(used.cpu, quota.cpu));
    let (memory, stored) = (share(used.memory, quota.memory), share(used.stored, quota.stored));
    let disk = share(used.disk, quota.disk);
    format!(
        "{name}, using {sandboxes} sandboxes, {cpu} cores, {memory} MiB, {disk} MiB of disk, and {stored} MiB in Redis"
    )
}

fn task(task: &Task) -> [String; 2] {
    let report = match &task.last_run {
        None => "has not run yet".into(),
        Some(run) => {
            format!("{} ago: {}", age(run.finished_at), run.error.clone().unwrap_or_else(|| counts(&run.report)))
        }
    };
    [format!("Task {}", task.name), report]
}

pub async fn show(client: &Client) -> Result<()> {
    let answer: Value = client.send(client.get(&["status"])).await?;
    if client.json {
        return output::json(&answer);
    }
    let status = Status::deserialize(&answer)?;
    let queue = &status.queue;
    let rows = [
        ("Version", status.version.clone()),
        ("Project", project(&status.project)),
        ("Sidecars", listed(status.sidecars.iter().map(|sidecar| sidecar.identity.id.clone()))),
        ("Gateways", listed(status.gateways.iter().map(|gateway| gateway.id.clone()))),
        (
            "Queue",
            format!("{} due, {} in hand, oldest wait {:.1}s", queue.depth, queue.leased, queue.oldest_wait_seconds),
        ),
        ("Minute tick", status.cron.last_tick_at.map_or_else(|| "never".into(), |at| format!("{} ago", age(at)))),
        ("Nodes", counts(&status.nodes)),
        ("Fleets", counts(&status.fleets)),
        ("Sandboxes", counts(&status.sandboxes)),
        ("Services", counts(&status.services)),
        ("Flows", counts(&status.flows)),
        ("Jobs", counts(&status.jobs)),
        ("Schedules", counts(&status.schedules)),
        ("Webhook deliveries", counts(&status.deliveries)),
    ];
    let warnings = status.warnings.iter().map(|warning| ["Warning".into(), warning.message.clone()]);
    let is_shown = |(name, _): &(&str, String)| {
        status.operator || !["Sidecars", "Gateways", "Queue", "Minute tick", "Nodes", "Fleets"].contains(name)
    };
    let rows = rows
        .into_iter()
        .filter(is_shown)
        .map(|(name, value)| [name.into(), value])
        .chain(status.tasks.iter().map(task));
    output::table(None, rows.chain(warnings))
}

pub fn dashboard(client: &Client) -> Result<()> {
    let url = client.dashboard();
    if client.json { output::json(&serde_json::json!({"url": url.as_str()})) } else { output::line(url.as_str()) }
}
