//! Waits for jobs, showing their phases, and says how each ended.

use super::args::Patience;
use super::client::Client;
use super::output;
use anyhow::{Result, ensure};
use davit_shared::api::{Job, Resource, Sandbox};
use davit_shared::vocabulary::{Kind, State};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;

const FOLLOWED_AT_ONCE: usize = 16;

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
            output::line(&summary(resource)?)?;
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
    let mut said = Vec::new();
    let mut say = |news: String| {
        if !said.contains(&news) {
            output::progress(&format!("{title}: {news}"));
            said.push(news);
        }
    };
    loop {
        let waiting = job.state.is_unfinished() && Instant::now() < deadline;
        if waiting {
            job = client.send(client.get(&["jobs", job.id.as_str()]).query(&[("wait", "1s")])).await?;
            job.phases.iter().filter(|_| !quiet).for_each(|entry| say(entry.phase.to_string()));
        }
        let resource: Value = client.send(client.get(&[&resource_path[0], &resource_path[1]])).await?;
        if !waiting || !job.state.is_unfinished() {
            return Ok((job, resource));
        }
        match Resource::deserialize(&resource)?.waiting_for {
            Some(reason) => say(format!("waiting for {reason}")),
            None if job.started_at.is_none() => say("waiting for a sidecar; see `davit status`".into()),
            None => {}
        }
    }
}

fn summary(resource: &Value) -> Result<String> {
    let Resource { kind, name, state, .. } = Resource::deserialize(resource)?;
    let mut summary = format!("{kind}/{name} is {state}");
    if let Some(scheduling) = resource["scheduling"].as_str().filter(|word| *word != "open" && state != State::Deleted)
    {
        summary += &format!(" and {scheduling}");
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

/// What went wrong, and what to do about it.
fn explanation(job: &Job) -> (String, String) {
    let (title, id) = (format!("{}/{}", job.resource.kind, job.resource.name), &job.id);
    match (&job.state, &job.error) {
        (State::Failed, Some(error)) => {
            let logs: String =
                error.logs.iter().flat_map(|logs| logs.lines()).map(|line| format!("\n  | {line}")).collect();
            (format!("{title}: {error}{logs}"), format!("\nTo try again: davit job retry {id}"))
        }
        (state, _) if state.is_unfinished() => {
            (format!("{title}: stopped waiting"), format!(", but its job goes on: davit get {id}"))
        }
        (state, _) => {
            (format!("{title}: its job was {state}"), format!("; see why with `davit events {}`", job.resource.id))
        }
    }
}
