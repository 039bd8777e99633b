//! `davit apply` and `davit validate`.

use super::args::Patience;
use super::client::Client;
use super::manifest::{self, Document};
use super::{follow, output};
use anyhow::{Context, Result, bail};
use davit_shared::api::{Plan, Resource};
use davit_shared::store::Change;
use davit_shared::vocabulary::Kind;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use std::path::PathBuf;

/// Nothing is sent unless every document of every file is good.
fn read_all(files: &[PathBuf]) -> Result<Vec<Document>> {
    let (mut documents, mut mistakes) = (Vec::new(), Vec::new());
    for file in files {
        match manifest::read(file) {
            Ok(read) => documents.extend(read),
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

fn title(document: &Document) -> String {
    match &document.name {
        Some(name) => format!("{}/{name}", document.kind),
        None => format!("{} (unnamed)", document.kind),
    }
}

pub fn validate(files: &[PathBuf], as_json: bool) -> Result<()> {
    let documents = read_all(files)?;
    if !as_json {
        return documents.iter().try_for_each(|document| output::line(&format!("{} is valid", title(document))));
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
        Some(name) => client.request(Method::PUT, &[&collection, name.as_str()]),
        None => client.request(Method::POST, &[&collection]),
    };
    request.header("content-type", "application/json").body(document.body.clone())
}

pub async fn apply(client: &Client, files: &[PathBuf], dry_run: bool, patience: &Patience) -> Result<()> {
    let mut documents = read_all(files)?;
    // Other specs are refused if a secret, a fleet or a template that they name is not there yet.
    documents.sort_by_key(|document| [Kind::Secret, Kind::Fleet, Kind::Template].map(|first| document.kind != first));
    if dry_run {
        return plan(client, &documents).await;
    }
    let mut stored = Vec::new();
    for document in &documents {
        let resource: Resource = client.send(request(client, document)).await.with_context(|| title(document))?;
        stored.push(resource.job.context("the answer has no job")?);
    }
    follow::jobs(client, stored, patience).await
}

async fn plan(client: &Client, documents: &[Document]) -> Result<()> {
    let (mut changes, mut unstored) = (Vec::new(), Vec::new());
    for document in documents {
        let change = match &document.name {
            None => Some(Change::Created),
            // The API would refuse it, since nothing has been stored.
            _ if document.needs.iter().any(|needed| unstored.contains(needed)) => None,
            Some(_) => {
                let planned = client.send::<Plan>(request(client, document).query(&[("dry_run", true)]));
                Some(planned.await.with_context(|| title(document))?.change)
            }
        };
        if matches!(change, Some(Change::Created) | None) {
            unstored.extend(document.name.as_ref().map(|name| (document.kind.clone(), name.to_string())));
        }
        changes.push((document, change));
    }
    if client.json {
        let entry = |(document, change): &(&Document, _)| json!({"kind": document.kind, "name": document.name, "change": change});
        return output::json(&changes.iter().map(entry).collect::<Vec<_>>());
    }
    changes.into_iter().try_for_each(|(document, change)| {
        let outcome = match change {
            None => "would be applied after what it names",
            Some(Change::Created) => "would be created",
            Some(Change::Updated) => "would be updated",
            Some(Change::Unchanged) => "is unchanged",
        };
        output::line(&format!("{} {outcome}", title(document)))
    })
}
