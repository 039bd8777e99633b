//! Waits for jobs, showing their phases, and says how each ended.

use crate::args::WaitOptions;
use crate::client::Client;
use crate::{output, service};
use anyhow::{Result, ensure};
use davit_shared::model::api::{Job, Resource, Rollout, Sandbox};
use davit_shared::model::vocabulary::{Kind, State};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::Value;
use std::time::Duration;
use tokio::time::Instant;

const FOLLOWED_AT_ONCE: usize = 16;
const SIDECAR_PATIENCE: Duration = Duration::from_secs(1);

/// Fails unless every job succeeds in time, or the user chose not to wait.
pub async fn jobs(client: &Client, jobs: Vec<Job>, waiting: &WaitOptions) -> Result<()> {
    let deadline = Instant::now() + if waiting.detach { Default::default() } else { waiting.timeout.0 };
    let followed = stream::iter(jobs).map(|job| follow(client, job, deadline, false)).buffered(FOLLOWED_AT_ONCE);
    let mut ended: Vec<_> = followed.try_collect().await?;
    if client.json {
        output::json(&ended.iter().map(|(_, resource)| resource).collect::<Vec<_>>())?;
    }
    let has_failed = |job: &Job| job.state != State::Succeeded && !(waiting.detach && job.state.is_unfinished());
    // Failures come last on both streams. A service whose deploy failed is still `ready`, which would read as success.
    ended.sort_by_key(|(job, _)| has_failed(job));
    let mut failures = Vec::new();
    for (job, resource) in &ended {
        if !client.json {
            service::advice(resource)
                .filter(|_| job.resource.kind == Kind::Service)
                .inspect(|news| output::progress(news));
            if has_failed(job) {
                output::progress(&summary(resource)?);
            } else {
                output::line(&summary(resource)?)?;
                on_the_gateway(job, resource).inspect(|news| output::progress(news));
            }
        }
        for warning in resource["warnings"].as_array().into_iter().flatten().filter_map(Value::as_str) {
            output::progress(&format!("{}/{}: {warning}", job.resource.kind, job.resource.name));
        }
        if has_failed(job) {
            let Explanation { outcome, cause, logs, advice } = explain(job);
            let title = format!("{}/{}", job.resource.kind, job.resource.name);
            if !logs.is_empty() {
                output::progress(&format!("{title}: its last output was:{logs}"));
            }
            advice.inspect(|advice| output::progress(advice));
            if !client.json {
                output::line(&format!("{title}: its job {outcome}"))?;
            }
            failures.push(cause);
        }
    }
    ensure!(failures.is_empty() || ended.len() > 1, "{}", failures.concat());
    ensure!(failures.is_empty(), "{} of {} did not succeed:\n{}", failures.len(), ended.len(), failures.join("\n"));
    Ok(())
}

/// Waits for a job and says only what it is waiting for. This suits a verb that prints a container's output.
pub async fn quietly(client: &Client, job: Job, waiting: &WaitOptions) -> Result<()> {
    let (job, _) = follow(client, job, Instant::now() + waiting.timeout.0, true).await?;
    let Explanation { cause, logs, .. } = explain(&job);
    ensure!(job.state == State::Succeeded, "{cause}{logs}");
    Ok(())
}

/// Returns the job as it ended or as time ran out, and its resource.
async fn follow(client: &Client, mut job: Job, deadline: Instant, quiet: bool) -> Result<(Job, Value)> {
    let title = format!("{}/{}", job.resource.kind, job.resource.name);
    let resource_path = [job.resource.kind.plural(), job.resource.id.to_string()];
    let (began, activity, mut said) = (Instant::now(), output::Activity::of(title.clone()), Vec::new());
    let mut say = |news: String| {
        if !said.contains(&news) {
            activity.say(&news);
            said.push(news);
        }
    };
    // A service's replicas say more than its job's phases, and change faster.
    let mut replicas = (job.resource.kind == Kind::Service).then(service::Progress::default);
    let mut wait = if replicas.is_some() { "0s" } else { "1s" };
    loop {
        let waiting = job.state.is_unfinished() && Instant::now() < deadline;
        if waiting {
            job = client.send(client.get(&["jobs", job.id.as_str()]).query(&[("wait", wait)])).await?;
            job.phases.iter().filter(|_| !quiet && replicas.is_none()).for_each(|entry| say(entry.phase.to_string()));
        }
        let resource: Value = client.send(client.get(&[&resource_path[0], &resource_path[1]])).await?;
        if let Some(replicas) = replicas.as_mut().filter(|_| waiting) {
            replicas.news(&resource)?.iter().for_each(|news| output::progress(&format!("{title}: {news}")));
            wait = "250ms";
        }
        if !waiting || !job.state.is_unfinished() {
            return Ok((job, resource));
        }
        if job.resource.kind == Kind::Rollout {
            say(crate::rollout::progress(Rollout::deserialize(&resource)?.progress));
        }
        match Resource::deserialize(&resource)?.waiting_for {
            Some(reason) if reason.ends_with("of its sandboxes to be ready") => {}
            Some(reason) if reason.starts_with("replica ") => {}
            Some(reason) => say(format!("waiting for {reason}")),
            None if job.started_at.is_none() && began.elapsed() >= SIDECAR_PATIENCE => {
                say("waiting for a sidecar; see `davit status`".into())
            }
            None => {}
        }
    }
}

fn summary(resource: &Value) -> Result<String> {
    let Resource { kind, id, name, state, .. } = Resource::deserialize(resource)?;
    // A list shows snapshots and rollouts by id.
    let name =
        if matches!(kind, Kind::Snapshot | Kind::Rollout) && name == id.to_name() { id.to_string() } else { name };
    let mut summary = format!("{kind}/{name} is {state}");
    if let Some(scheduling) = resource["scheduling"].as_str().filter(|word| *word != "open" && state != State::Deleted)
    {
        summary += &format!(" and {scheduling}");
    }
    if kind == Kind::Service {
        summary += &service::summary(resource)?;
    }
    if kind == Kind::Rollout {
        summary += &format!(": {}", crate::rollout::progress(Rollout::deserialize(resource)?.progress));
    }
    if kind == Kind::Sandbox && state == State::Ready {
        let Sandbox { status, warm, .. } = Sandbox::deserialize(resource)?;
        summary += if warm { " (warm)" } else { "" };
        summary += &format!(" on node {}", output::or_dash(status.node));
        for endpoint in status.endpoints {
            let address = endpoint.address.unwrap_or_else(|| "the gateway".into());
            summary += &format!(", port {} at {address}", endpoint.port);
        }
    }
    Ok(summary)
}

fn on_the_gateway(job: &Job, resource: &Value) -> Option<String> {
    let url =
        resource["url"].as_str().filter(|_| job.resource.kind == Kind::Sandbox && resource["state"] == "ready")?;
    let name = &job.resource.name;
    let token = if resource["public"] == true {
        String::new()
    } else {
        format!(", with a token from `davit token create {name}`")
    };
    Some(format!("sandbox/{name}: the gateway serves it at {url}{token}"))
}

/// Why a job did not succeed, and what to do about it.
struct Explanation {
    /// The words after "its job".
    outcome: String,
    cause: String,
    /// The container's last lines, each after a line break.
    logs: String,
    advice: Option<String>,
}

fn explain(job: &Job) -> Explanation {
    let (title, id) = (format!("{}/{}", job.resource.kind, job.resource.name), &job.id);
    match (&job.state, &job.error) {
        (State::Failed, Some(error)) => Explanation {
            outcome: format!("failed ({})", error.code),
            cause: format!("{title}: {error}"),
            logs: error.logs.iter().flat_map(|logs| logs.lines()).map(|line| format!("\n  | {line}")).collect(),
            advice: (!job.resource.kind.runs_once()).then(|| format!("To try again: davit job retry {id}")),
        },
        (state, _) if state.is_unfinished() => Explanation {
            outcome: "has not ended".into(),
            cause: format!("{title}: stopped waiting"),
            logs: String::new(),
            advice: Some(format!("Its job goes on: davit get {id}")),
        },
        (state, _) => Explanation {
            outcome: format!("was {state}"),
            cause: format!("{title}: its job was {state}"),
            logs: String::new(),
            advice: Some(format!("To see why: davit events {}", job.resource.id)),
        },
    }
}
