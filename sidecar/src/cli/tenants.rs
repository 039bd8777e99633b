//! `davit project set` and `davit key create`.

use super::client::Client;
use super::tenant_args::ProjectOptions;
use super::{output, tables};
use anyhow::{Context, Result};
use davit_shared::api::Key;
use davit_shared::vocabulary::Kind;
use reqwest::Method;
use serde_json::{Value, json};

pub async fn set_project(client: &Client, options: &ProjectOptions) -> Result<()> {
    let read_rate = |rate: &String| {
        let (requests, per) = rate.split_once('/')?;
        Some(json!({"requests": requests.parse::<u32>().ok()?, "per": per}))
    };
    let rate =
        options.rate.as_ref().map(|rate| read_rate(rate).context("--rate: must be REQUESTS/PER, such as 600/1m"));
    let quota = json!({"sandboxes": options.sandboxes, "cpu": options.cpu, "memory": options.memory});
    let body = json!({"quota": quota, "rate_limit": rate.transpose()?});
    let project: Value = client.send(client.request(Method::PUT, &["projects", &options.name]).json(&body)).await?;
    if client.json { output::json(&project) } else { tables::print(&Kind::Project, vec![project]) }
}

/// The key alone goes to standard output, so that `$(…)` takes it.
pub async fn create_key(client: &Client, name: Option<String>, scope: String, project: Option<String>) -> Result<()> {
    let body = json!({"name": name, "scope": scope, "project": project});
    let created: Key = client.send(client.request(Method::POST, &["keys"]).json(&body)).await?;
    let id = &created.resource.id;
    let key =
        created.key.as_ref().with_context(|| format!("the answer with the key was lost; revoke {id} and try again"))?;
    if client.json {
        return output::json(&created);
    }
    output::progress(&format!(
        "{id} has the scope `{}` in project {}. It is not shown again.",
        created.scope, created.project
    ));
    output::line(key)
}
