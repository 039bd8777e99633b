//! Waits for jobs, showing their phases, and says how each ended.

use super::args::Patience;
use super::client::Client;
use super::{output, service};
use anyhow::{Result, ensure};
use davit_shared::api::{Job, Resource, Rollout, Sandbox};
use davit_shared::vocabulary::{Kind, State};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::Value;
use std::time::Duration;
use tokio::time::Instant;

const FOLLOWED_AT_ONCE: usize = 16;
const SIDECAR_PATIENCE: Duration = Duration::from_secs(1);

/// Fails unless every job succeeds in time, or the user chose not to wait.
pub async fn jobs(client: &Client, jobs: Vec<Job>, patience: &Patience) -> Result<()> {
    let deadline = Instant::now() + if patience.detach { Default::default() } else { patience.timeout.0 };
    let followed = stream::iter(jobs).map(|job| follow(client, job, deadline, false)).buffered(FOLLOWED_AT_ONCE);
    let ended: Vec<_> = followed.try_collect().await?;
    if client.json {
        output::json(&ended.iter().map(|(_, resource)| resource).collect::<Vec<_>>())?;
    }
    let mut unsuccessful = 0;
    for (job, resource) in &ended {
        if !client.json {
            service::advice(resource)
                .filter(|_| job.resource.kind == Kind::Service)
                .inspect(|news| output::progress(news));
            output::line(&summary(resource)?)?;
            on_the_gateway(job, resource).inspect(|news| output::progress(news));
        }
        for warning in resource["warnings"].as_array().into_iter().flatten().filter_map(Value::as_str) {
            output::progress(&format!("{}/{}: {warning}", job.resource.kind, job.resource.name));
        }
        if job.state != State::Succeeded && !(patience.detach && job.state.is_unfinished()) {
            unsuccessful += 1;
            let (what, advice) = explanation(job);
            output::progress(&format!("{what}{advice}"));
        }
    }
    ensure!(unsuccessful == 0, "{unsuccessful} of {} did not succeed", ended.len());
    Ok(())
}

/// For a verb whose output is a container's: says only what the job is waiting for.
pub async fn quietly(client: &Client, job: Job, patience: &Patience) -> Result<()> {
    let (job, _) = follow(client, job, Instant::now() + patience.timeout.0, true).await?;
    ensure!(job.state == State::Succeeded, "{}", explanation(&job).0);
    Ok(())
}

/// The job as it ended or as time ran out, and its resource.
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
            say(super::rollout::progress(Rollout::deserialize(&resource)?.progress));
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
    // A list shows these by id.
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
        summary += &format!(": {}", super::rollout::progress(Rollout::deserialize(resource)?.progress));
    }
    if kind == Kind::Sandbox && state == State::Ready {
        let Sandbox { status, warm, .. } = Sandbox::deserialize(resource)?;
        summary += if warm { " (warm)" } else { "" };
        summary += &format!(" on node {}", output::or_dash(status.node));
        status
            .endpoints
            .iter()
            .for_each(|endpoint| summary += &format!(", port {} at {}", endpoint.port, endpoint.address));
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

/// What went wrong, and what to do about it.
fn explanation(job: &Job) -> (String, String) {
    let (title, id) = (format!("{}/{}", job.resource.kind, job.resource.name), &job.id);
    match (&job.state, &job.error) {
        (State::Failed, Some(error)) => {
            let logs: String =
                error.logs.iter().flat_map(|logs| logs.lines()).map(|line| format!("\n  | {line}")).collect();
            let runs_once = matches!(job.resource.kind, Kind::Flow | Kind::Rollout);
            let advice = if runs_once { String::new() } else { format!("\nTo try again: davit job retry {id}") };
            (format!("{title}: {error}{logs}"), advice)
        }
        (state, _) if state.is_unfinished() => {
            (format!("{title}: stopped waiting"), format!(", but its job goes on: davit get {id}"))
        }
        (state, _) => {
            (format!("{title}: its job was {state}"), format!("; see why with `davit events {}`", job.resource.id))
        }
    }
}
