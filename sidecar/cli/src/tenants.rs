//! `davit project set` and `davit key create`.

use crate::amend::amend;
use crate::client::Client;
use crate::tenant_args::ProjectOptions;
use crate::{output, tables};
use anyhow::{Context, Result};
use davit_shared::model::api::Key;
use davit_shared::model::spec::ProjectSpec;
use davit_shared::model::vocabulary::Kind;
use reqwest::Method;
use serde_json::{Value, json};

const NO_LIMIT: &str = "none";

pub async fn set_project(client: &Client, options: &ProjectOptions) -> Result<()> {
    let read_rate = |rate: &str| {
        let (requests, per) = rate.split_once('/')?;
        Some(json!({"requests": requests.parse::<u32>().ok()?, "per": per}))
    };
    let mut changes = json!({"network": options.rules.fields()?});
    options.private_network.into_iter().for_each(|is_open| changes["private_network"] = is_open.into());
    let ProjectOptions { sandboxes, cpu, memory, disk, stored, .. } = options;
    for (name, given) in
        [("sandboxes", sandboxes), ("cpu", cpu), ("memory", memory), ("disk", disk), ("stored", stored)]
    {
        if let Some(given) = given.as_deref() {
            changes["quota"][name] = match given.parse::<u32>() {
                Ok(number) => number.into(),
                Err(_) => json!((given != NO_LIMIT).then_some(given)),
            };
        }
    }
    for (name, given) in [("default", &options.cpu_max_default), ("ceiling", &options.cpu_max_ceiling)] {
        given.iter().for_each(|given| changes["cpu_max"][name] = json!((given != NO_LIMIT).then_some(given)));
    }
    options.isolation.iter().for_each(|isolation| changes["isolation"] = json!(isolation));
    match options.rate.as_deref() {
        None => {}
        Some(NO_LIMIT) => changes["rate_limit"] = Value::Null,
        Some(rate) => {
            changes["rate_limit"] = read_rate(rate).context("--rate: must be REQUESTS/PER, such as 600/1m, or none")?;
        }
    }
    let project: Value = amend::<ProjectSpec, _>(client, &options.name, &changes).await?;
    if client.json { output::json(&project) } else { tables::print(&Kind::Project, vec![project]) }
}

/// The key alone goes to standard output, so that `$(…)` takes it.
pub async fn create_key(client: &Client, name: Option<String>, scope: String) -> Result<()> {
    let body = json!({"name": name, "scope": scope});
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
