//! `davit rollout`.

use crate::args::WaitOptions;
use crate::client::Client;
use crate::output::age;
use crate::{pairs, resources, tables};
use anyhow::Result;
use clap::Args;
use davit_shared::model::api::{Rollout, RolloutProgress};
use reqwest::Method;
use serde_json::json;

pub const HEADER: [&str; 7] = ["ID", "TEMPLATE", "REVISION", "STATE", "PROGRESS", "AGE", "NOTE"];

#[derive(Args)]
pub struct RolloutOptions {
    template: String,
    /// The revision to move to [default: the newest]
    #[arg(long)]
    revision: Option<u32>,
    /// Only the sandboxes with this label; may be repeated
    #[arg(short, long, value_name = "KEY=VALUE")]
    label: Vec<String>,
    /// How many sandboxes to update at once [default: 1]
    #[arg(long)]
    max_unavailable: Option<u32>,
    /// Stop when more than this many sandboxes have failed [default: 0]
    #[arg(long)]
    max_failures: Option<u32>,
    #[command(flatten)]
    waiting: WaitOptions,
}

pub async fn run(client: &Client, options: &RolloutOptions) -> Result<()> {
    let body = json!({
        "revision": options.revision,
        "selector": pairs("--label", &options.label, '=')?,
        "max_unavailable": options.max_unavailable,
        "max_failures": options.max_failures,
    });
    let path = ["templates", options.template.trim_start_matches("template/"), "rollout"];
    resources::write_all(client, vec![client.request(Method::POST, &path).json(&body)], &options.waiting).await
}

pub fn progress(RolloutProgress { total, updating, updated, deferred, failed, skipped }: RolloutProgress) -> String {
    if total == 0 {
        return "no sandbox needs it, or matches".into();
    }
    let others = [(updating, "updating"), (deferred, "when they wake"), (failed, "rolled back"), (skipped, "skipped")];
    let others = others.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!(", {count} {what}"));
    format!("{updated} of {total} updated{}", others.collect::<String>())
}

pub fn row(Rollout { resource, template, revision, progress: counts, .. }: Rollout) -> [String; 7] {
    let (id, state, note) = (resource.id.to_string(), resource.state.to_string(), tables::problem(&resource));
    [id, template, revision.to_string(), state, progress(counts), age(resource.created_at), note]
}
