//! `davit rollout`.

use crate::args::WaitOptions;
use crate::client::Client;
use crate::output::{self, age};
use crate::{pairs, resources, tables};
use anyhow::Result;
use clap::Args;
use davit_shared::model::api::{Rollout, RolloutPlan, RolloutProgress};
use davit_shared::model::spec::Span;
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
    /// How long a sandbox that must restart is given to finish its commands [default: 1m]
    #[arg(long)]
    drain_timeout: Option<Span>,
    /// Say how many sandboxes would be updated and restarted, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    waiting: WaitOptions,
}

pub async fn run(client: &Client, options: &RolloutOptions) -> Result<()> {
    let body = json!({
        "revision": options.revision,
        "selector": pairs("--label", &options.label, '=')?,
        "max_unavailable": options.max_unavailable,
        "max_failures": options.max_failures,
        "drain_timeout": options.drain_timeout,
    });
    let path = ["templates", options.template.trim_start_matches("template/"), "rollout"];
    let request = client.request(Method::POST, &path).json(&body);
    if !options.dry_run {
        return resources::write_all(client, vec![request], &options.waiting).await;
    }
    let plan: RolloutPlan = client.send(request.query(&[("dry_run", true)])).await?;
    if client.json {
        return output::json(&plan);
    }
    let (RolloutPlan { revision, total, restarts, .. }, at_least) =
        (plan, if plan.is_partial { "at least " } else { "" });
    output::line(&format!("{at_least}{total} would move to revision {revision}, and {restarts} of them would restart"))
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
