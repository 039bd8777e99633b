//! `davit network`, and the flags for egress rules that `run` and `project set` share with it.

use crate::args::WaitOptions;
use crate::client::Client;
use crate::{output, resources};
use anyhow::{Context, Result, ensure};
use clap::Args;
use davit_shared::model::api::Sandbox;
use reqwest::Method;
use serde_json::{Map, Value, json};

/// The word for an empty list.
const NONE: &str = "none";

#[derive(Args)]
pub struct RuleOptions {
    /// What happens to a connection that no rule names
    #[arg(long, value_parser = ["allow", "deny"])]
    egress: Option<String>,
    /// A host, *.DOMAIN, address or range to allow; may be repeated. It replaces the list, which `none` empties
    #[arg(long, value_name = "DESTINATION")]
    allow: Vec<String>,
    /// The same, for what is refused
    #[arg(long, value_name = "DESTINATION")]
    deny: Vec<String>,
}

#[derive(Args)]
pub struct NetworkFlags {
    #[command(flatten)]
    rules: RuleOptions,
    /// A header to add to HTTPS requests, such as host=api.example.com,header=X-Api-Key,secret=NAME; may be repeated
    #[arg(long, value_name = "FIELD=VALUE,…")]
    inject: Vec<String>,
}

#[derive(Args)]
pub struct NetworkOptions {
    sandbox: String,
    #[command(flatten)]
    flags: NetworkFlags,
    #[command(flatten)]
    waiting: WaitOptions,
}

/// A list's field, unless no flag gives it.
fn list(name: &str, given: &[String], read: fn(&str) -> Result<Value>) -> Result<Option<(String, Value)>> {
    let items = given.iter().filter(|_| given != [NONE]).map(|item| read(item)).collect::<Result<_>>()?;
    Ok((!given.is_empty()).then(|| (name.into(), items)))
}

fn injection(text: &str) -> Result<Value> {
    let mut injection = json!({});
    for field in text.split(',') {
        let usage = "--inject must be FIELD=VALUE,…, such as host=api.example.com,header=X-Api-Key,secret=NAME";
        let (name, value) = field.split_once('=').context(usage)?;
        ensure!(injection[name].is_null(), "--inject has `{name}` twice; repeat --inject for another header");
        injection[name] = value.into();
    }
    Ok(injection)
}

impl RuleOptions {
    /// The fields of `network` that the flags name.
    pub fn fields(&self) -> Result<Map<String, Value>> {
        let egress = self.egress.as_deref().map(|egress| ("egress".into(), egress.into()));
        let (allow, deny) =
            (list("allow", &self.allow, |it| Ok(it.into()))?, list("deny", &self.deny, |it| Ok(it.into()))?);
        Ok([egress, allow, deny].into_iter().flatten().collect())
    }
}

impl NetworkFlags {
    pub fn fields(&self) -> Result<Map<String, Value>> {
        Ok(self.rules.fields()?.into_iter().chain(list("inject", &self.inject, injection)?).collect())
    }
}

pub async fn run(client: &Client, NetworkOptions { sandbox, flags, waiting }: &NetworkOptions) -> Result<()> {
    let fields = flags.fields()?;
    if !fields.is_empty() {
        let request = client.request(Method::PATCH, &["sandboxes", sandbox]).json(&json!({"network": fields}));
        return resources::write_all(client, vec![request], waiting).await;
    }
    let Sandbox { resource, refused_connections, template, .. } =
        client.send(client.get(&["sandboxes", sandbox])).await?;
    let network = &resource.spec["network"];
    if client.json {
        return output::json(&json!({"network": network, "refused_connections": refused_connections}));
    }
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let describe = |item: &Value| match item.is_object() {
        true => format!("{} for {} from secret {}", text(&item["header"]), text(&item["host"]), text(&item["secret"])),
        false => text(item),
    };
    let row = |name: &str, by_default: &str| {
        let shown = match (&network[name], &template) {
            (Value::Null, Some(template)) => format!("as in template {}", template.name),
            (Value::Null, None) => by_default.into(),
            (Value::Array(items), _) if items.is_empty() => NONE.into(),
            (Value::Array(items), _) => Vec::from_iter(items.iter().map(describe)).join(", "),
            (word, _) => text(word),
        };
        [name.to_owned(), shown]
    };
    let rows = [row("egress", "allow"), row("allow", NONE), row("deny", NONE), row("inject", NONE)];
    output::table(None, rows.into_iter().chain([["refused".into(), refused_connections.to_string()]]))
}
