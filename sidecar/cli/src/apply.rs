//! `davit apply` and `davit validate`.

use crate::args::WaitOptions;
use crate::client::Client;
use crate::manifest::{self, Document};
use crate::{follow, output};
use anyhow::{Context, Result, bail};
use davit_shared::model::api::{Change, Job, Plan, PlannedDeploy, Resource};
use davit_shared::model::vocabulary::Kind;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use std::path::PathBuf;

const SHOWN_CHARACTERS: usize = 120;

/// Nothing is sent unless every document of every file is good.
fn read_all(files: &[PathBuf]) -> Result<Vec<Document>> {
    let (mut documents, mut mistakes) = (Vec::new(), Vec::new());
    for file in files {
        match manifest::read(file) {
            Ok(read) => {
                let warnings = read.iter().flat_map(|document| &document.warnings);
                warnings.for_each(|warning| output::progress(&format!("{}: warning: {warning}", file.display())));
                documents.extend(read);
            }
            Err(found) => mistakes.extend(found),
        }
    }
    mistakes.iter().for_each(|mistake| output::progress(mistake));
    match mistakes.len() {
        0 => Ok(documents),
        1 => bail!("found 1 mistake"),
        many => bail!("found {many} mistakes"),
    }
}

pub fn read_runnable(files: &[PathBuf]) -> Result<Vec<Document>> {
    let documents = read_all(files)?;
    if documents.iter().any(|document| document.cannot_run) {
        bail!("a job definition asks for what has no meaning here, so nothing was sent");
    }
    Ok(documents)
}

fn title(document: &Document) -> String {
    match &document.name {
        Some(name) => format!("{}/{name}", document.kind),
        None => format!("{} (unnamed)", document.kind),
    }
}

pub fn validate(files: &[PathBuf], as_json: bool) -> Result<()> {
    let documents = read_all(files)?;
    if !as_json {
        let but = |document: &Document| if document.cannot_run { ", but cannot run here" } else { "" };
        return documents.iter().try_for_each(|it| output::line(&format!("{} is valid{}", title(it), but(it))));
    }
    let canonical = |document: &Document| {
        Ok(
            json!({"kind": document.kind, "name": document.name, "spec": serde_json::from_str::<Value>(&document.spec)?}),
        )
    };
    output::json(&documents.iter().map(canonical).collect::<Result<Vec<_>>>()?)
}

pub fn request(client: &Client, document: &Document) -> RequestBuilder {
    let collection = document.kind.plural();
    let request = match &document.name {
        Some(name) if document.kind != Kind::Flow => client.request(Method::PUT, &[&collection, name.as_str()]),
        _ => client.request(Method::POST, &[&collection]),
    };
    request.header("content-type", "application/json").body(document.body.clone())
}

pub async fn apply(client: &Client, files: &[PathBuf], dry_run: bool, waiting: &WaitOptions) -> Result<()> {
    let mut documents = read_runnable(files)?;
    // Other specs are refused if a secret, a fleet or a template that they name is not there yet.
    documents.sort_by_key(|document| [Kind::Secret, Kind::Fleet, Kind::Template].map(|first| document.kind != first));
    if dry_run {
        return plan(client, &documents).await;
    }
    let mut stored = Vec::new();
    for document in &documents {
        let job = store(client, document).await.inspect_err(|_| {
            for earlier in &documents[..stored.len()] {
                output::progress(&format!("{} was applied, and stays so", title(earlier)));
            }
        })?;
        stored.push(job);
    }
    follow::jobs(client, stored, waiting).await
}

async fn store(client: &Client, document: &Document) -> Result<Job> {
    if document.kind == Kind::Service {
        let plan = dry_run(client, document).await?;
        describe(document, Some(&plan), "will").iter().for_each(|line| output::progress(line));
    }
    let resource: Resource = client.send(request(client, document)).await.with_context(|| title(document))?;
    resource.job.context("the answer has no job")
}

async fn dry_run(client: &Client, document: &Document) -> Result<Plan> {
    client.send(request(client, document).query(&[("dry_run", true)])).await.with_context(|| title(document))
}

fn describe(document: &Document, plan: Option<&Plan>, will: &str) -> Vec<String> {
    let outcome = match plan.map(|plan| plan.change) {
        None if document.name.is_some() && document.kind != Kind::Flow => {
            format!("{will} be applied after what it names")
        }
        None | Some(Change::Created) => format!("{will} be created"),
        Some(Change::Updated) => format!("{will} be updated"),
        Some(Change::Unchanged) => "is unchanged".into(),
    };
    let mut lines = vec![format!("{} {outcome}", title(document))];
    let Some(Plan { spec, differences, deploy, restarts, change, .. }) = plan else { return lines };
    let shown = |value: &Value| match value {
        Value::Null => "(none)".into(),
        Value::String(text) => format!("{:.SHOWN_CHARACTERS$}", text.replace('\n', "\\n")),
        other => format!("{:.SHOWN_CHARACTERS$}", other.to_string()),
    };
    lines.extend(differences.iter().map(|it| format!("  {}: {} -> {}", it.path, shown(&it.from), shown(&it.to))));
    if let Some(PlannedDeploy { revision, changed_secrets }) = deploy {
        lines.extend(changed_secrets.iter().map(|name| format!("  secret {name} has changed")));
        if differences.is_empty() && changed_secrets.is_empty() && *revision > 1 {
            lines.push("  it was applied before, but is not what runs".into());
        }
        let strategy = spec["deploy"]["strategy"].as_str().unwrap_or("rolling");
        let replicas = match &spec["autoscale"] {
            Value::Null => spec["replicas"].to_string(),
            range => format!("{} to {}", range["min"].as_u64().unwrap_or(1), range["max"]),
        };
        lines.push(format!("  deploy revision {revision} ({strategy}, replicas: {replicas})"));
    }
    if *change == Change::Updated && matches!(document.kind, Kind::Sandbox | Kind::Service) {
        lines.push(format!("  its processes {will} {}restart", if *restarts { "" } else { "not " }));
    }
    lines
}

async fn plan(client: &Client, documents: &[Document]) -> Result<()> {
    let (mut plans, mut unstored) = (Vec::new(), Vec::new());
    for document in documents {
        // The API would refuse a document that needs an earlier new one, since a dry run stores nothing.
        let is_early = document.needs.iter().any(|needed| unstored.contains(needed));
        let is_new = document.name.is_none() || document.kind == Kind::Flow;
        let plan = if is_new || is_early { None } else { Some(dry_run(client, document).await?) };
        if plan.as_ref().is_none_or(|plan| plan.change == Change::Created) {
            unstored.extend(document.name.as_ref().map(|name| (document.kind.clone(), name.to_string())));
        }
        plans.push((document, plan));
    }
    if !client.json {
        let mut lines = plans.iter().flat_map(|(document, plan)| describe(document, plan.as_ref(), "would"));
        return lines.try_for_each(|line| output::line(&line));
    }
    let entry = |(document, plan): &(&Document, Option<Plan>)| {
        json!({
            "kind": document.kind,
            "name": document.name,
            "change": plan.as_ref().map(|plan| plan.change).or(document.name.is_none().then_some(Change::Created)),
            "differences": plan.as_ref().map(|plan| &plan.differences),
            "restarts": plan.as_ref().is_some_and(|plan| plan.restarts),
            "deploy": plan.as_ref().map(|plan| &plan.deploy),
        })
    };
    output::json(&plans.iter().map(entry).collect::<Vec<_>>())
}
