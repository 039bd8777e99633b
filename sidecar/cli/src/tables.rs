//! How each kind looks in a list.

use crate::output::{self, age, or_dash};
use crate::{domain, fleet, service};
use anyhow::Result;
use davit_shared::model::api::{
    Build, Delivery, Job, Key, Node, Project, Resource, Sandbox, SandboxStatus, Schedule, ScheduleRun, Secret,
    Template, Volume, Webhook,
};
use davit_shared::model::spec::Memory;
use davit_shared::model::vocabulary::{ExitCause, Kind};
use serde::de::DeserializeOwned;
use serde_json::Value;

pub fn print(kind: &Kind, items: Vec<Value>) -> Result<()> {
    match kind {
        Kind::Node => table(
            items,
            ["NAME", "STATE", "SCHEDULING", "FLEET", "REGION", "ARCH", "SLOTS", "CPU", "MEMORY", "DISK", "NOTE"],
            node,
        ),
        Kind::Fleet => table(items, fleet::HEADER, fleet::row),
        Kind::Flow => table(items, crate::flow::HEADER, crate::flow::row),
        Kind::Service => table(items, service::HEADER, service::row),
        Kind::Template => table(items, ["NAME", "REVISION", "IMAGE", "READY", "STARTING", "TARGET", "NOTE"], template),
        Kind::Volume => table(items, ["ID", "NAME", "OWNER", "STATE", "NODE", "USED", "AGE", "NOTE"], volume),
        Kind::Snapshot => table(items, crate::volume::SNAPSHOT_HEADER, crate::volume::snapshot_row),
        Kind::Rollout => table(items, crate::rollout::HEADER, crate::rollout::row),
        Kind::Build => table(items, ["ID", "TEMPLATE", "STATE", "STEP", "AGE", "NOTE"], build),
        Kind::Domain => table(items, domain::HEADER, domain::row),
        Kind::Certificate => table(items, domain::CERTIFICATE_HEADER, domain::certificate_row),
        Kind::Project => table(items, ["NAME", "SANDBOXES", "CPU", "MEMORY", "DISK", "STORED", "RATE"], project),
        Kind::Key => table(items, ["ID", "NAME", "PROJECT", "SCOPE", "AGE"], key),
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

fn build(Build { resource, step, .. }: Build) -> [String; 6] {
    let (template, note) = (or_dash(resource.spec["template"].as_str()), problem(&resource));
    [resource.id.to_string(), template, resource.state.to_string(), step.to_string(), age(resource.created_at), note]
}

/// What stands in a resource's way, on one line.
pub fn problem(resource: &Resource) -> String {
    let waiting = resource.waiting_for.as_ref().map(|reason| format!("waiting for {reason}"));
    let text = resource.error.as_ref().map(|error| error.message.clone()).or(waiting).unwrap_or_default();
    text.lines().next().unwrap_or_default().to_owned()
}

/// Why a sandbox is stopped or unhealthy, where neither an error nor a wait says.
fn cause(status: &SandboxStatus) -> Option<String> {
    let failing = status.checks.iter().find(|check| check.failures > 0);
    let exit = status.last_exit.as_ref().map(|exit| match exit.cause {
        ExitCause::OomKilled => "was killed for using too much memory".into(),
        ExitCause::DiskFull => "was killed for writing more than its `resources.disk`".into(),
        ExitCause::NodeDiskFull => "was killed for filling its node's disk".into(),
        ExitCause::NodeRestarted => "was ended by a restart of its node".into(),
        _ => format!("exited with code {}", exit.code),
    });
    match status.stop_reason.as_deref() {
        Some("volume_full") => Some("a volume grew past its `size` (volume_full); see `davit volume ls`".into()),
        Some("idle") => Some("idle; a request wakes it".into()),
        Some("exited") => exit,
        Some(_) => None,
        None => (failing.map(|check| format!("health check `{}` is failing", check.name)))
            .or(exit.filter(|_| status.restarts > 0).map(|exit| format!("its last run {exit}"))),
    }
}

fn sandbox(Sandbox { resource, status, .. }: Sandbox) -> [String; 8] {
    let note = Some(problem(&resource)).filter(|note| !note.is_empty()).or_else(|| cause(&status));
    let published =
        |address: &Option<String>| address.as_ref().map(|address| format!("{address}->")).unwrap_or_default();
    let ports: Vec<_> = status.endpoints.iter().map(|it| format!("{}{}", published(&it.address), it.port)).collect();
    [
        resource.name.clone(),
        resource.state.to_string(),
        or_dash(status.node),
        or_dash(status.image.as_deref().or(resource.spec["image"].as_str())),
        or_dash(Some(ports.join(" "))),
        status.restarts.to_string(),
        age(resource.created_at),
        note.unwrap_or_default(),
    ]
}

fn node(Node { resource, detail, status }: Node) -> [String; 11] {
    let [slots, cpu, memory] = fleet::usage(detail.allocated, detail.capacity);
    let no_firewall =
        status.firewall.and_then(|firewall| Some(format!("no firewall: {}", firewall.error?.lines().next()?)));
    [
        resource.name.clone(),
        resource.state.to_string(),
        detail.scheduling.to_string(),
        or_dash(detail.fleet),
        or_dash(detail.region),
        or_dash(detail.arch),
        slots,
        cpu,
        memory,
        or_dash(status.disk.map(|disk| format!("{}%", disk.used_percent))),
        Some(problem(&resource)).filter(|note| !note.is_empty()).or(no_firewall).unwrap_or_default(),
    ]
}

fn template(Template { resource, revision, pool, .. }: Template) -> [String; 7] {
    let [ready, starting, target] = [pool.ready, pool.starting, pool.target].map(|count| count.to_string());
    let (image, note) = (or_dash(resource.spec["image"].as_str()), problem(&resource));
    [resource.name, revision.to_string(), image, ready, starting, target, note]
}

fn volume(Volume { resource, owner, replica, node, size, used, expires_at, .. }: Volume) -> [String; 8] {
    let is_over = used.zip(size).is_some_and(|(used, size)| size > 0 && used > u64::from(size));
    let size = size.map(|mib| format!("/{}", Memory { mib })).unwrap_or_default();
    let expiry = expires_at.map(|at| format!("until {}", at.0.strftime("%F %R UTC")));
    let expiry = expiry.or(is_over.then(|| "over its `size`".into()));
    let index = replica.map(|index| format!("-{index}")).unwrap_or_default();
    let (owner, note) = (or_dash(owner.map(|owner| owner.name + &index)), problem(&resource));
    [
        resource.id.to_string(),
        resource.name,
        owner,
        resource.state.to_string(),
        or_dash(node),
        or_dash(used.map(crate::volume::size)) + &size,
        age(resource.created_at),
        expiry.filter(|_| note.is_empty()).unwrap_or(note),
    ]
}

fn project(Project { resource, used }: Project) -> [String; 7] {
    let shown = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let of_quota = |used: String, name: &str| match &resource.spec["quota"][name] {
        Value::Null => used,
        limit => format!("{used}/{}", shown(limit)),
    };
    let rate = resource.spec.get("rate_limit").map(|rate| format!("{}/{}", rate["requests"], shown(&rate["per"])));
    [
        resource.name.clone(),
        of_quota(or_dash(used.sandboxes), "sandboxes"),
        of_quota(or_dash(used.cpu), "cpu"),
        of_quota(or_dash(used.memory.map(|mib| Memory { mib: mib as u32 })), "memory"),
        of_quota(or_dash(used.disk.map(|mib| Memory { mib: mib as u32 })), "disk"),
        of_quota(or_dash(used.stored.map(|mib| Memory { mib: mib as u32 })), "stored"),
        or_dash(rate),
    ]
}

fn key(Key { resource, project, scope, .. }: Key) -> [String; 5] {
    [resource.id.to_string(), resource.name, project, scope.to_string(), age(resource.created_at)]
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
    let last_run = |run: &ScheduleRun| {
        let state = run.state.as_ref().filter(|state| state.as_str() != run.outcome).map(|state| format!(", {state}"));
        let reason = run.reason.as_ref().and_then(|reason| reason.lines().next()).map(|line| format!(": {line}"));
        format!("{} {} ago{}", run.outcome, age(run.at), state.or(reason).unwrap_or_default())
    };
    [
        resource.name,
        resource.state.to_string(),
        or_dash(resource.spec["cron"].as_str()),
        resource.spec["timezone"].as_str().unwrap_or("UTC").to_owned(),
        or_dash(next_run_at.map(|at| at.0)),
        or_dash(last_runs.first().map(last_run)),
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
