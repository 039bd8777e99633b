//! `davit fork` and `davit reset`.

use crate::args::WaitOptions;
use crate::client::Client;
use crate::{follow, pairs, resources};
use anyhow::Result;
use clap::Args;
use davit_shared::model::api::{Page, Resource};
use reqwest::Method;
use serde_json::json;

#[derive(Args)]
pub struct ForkOptions {
    sandbox: String,
    /// How many forks to make
    #[arg(short = 'n', long, default_value_t = 1)]
    count: u32,
    /// The fork's name; several are NAME-1, NAME-2 and so on [default: after its id]
    #[arg(long)]
    name: Option<String>,
    /// An environment variable to add; may be repeated
    #[arg(short, long, value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// A label to add; may be repeated
    #[arg(short, long, value_name = "KEY=VALUE")]
    label: Vec<String>,
    /// Delete each fork after this long [default: as for the parent]
    #[arg(long)]
    ttl: Option<String>,
    #[command(flatten)]
    waiting: WaitOptions,
}

#[derive(Args)]
pub struct ResetOptions {
    sandbox: String,
    /// Go back to a filesystem from before a new image: `earlier` for the newest, or its id
    #[arg(long)]
    to: Option<String>,
    #[command(flatten)]
    waiting: WaitOptions,
}

pub async fn fork(client: &Client, options: &ForkOptions) -> Result<()> {
    let ForkOptions { sandbox, count, name, env, label, ttl, waiting } = options;
    let mut body = json!({"count": count, "name": name, "env": pairs("--env", env, '=')?, "labels": pairs("--label", label, '=')?});
    // The body is a merge patch, in which null would remove the parent's `ttl`.
    if let Some(ttl) = ttl {
        body["ttl"] = json!(ttl);
    }
    let forks: Page<Resource> =
        client.send(client.request(Method::POST, &["sandboxes", sandbox, "fork"]).json(&body)).await?;
    follow::jobs(client, forks.items.into_iter().filter_map(|fork| fork.job).collect(), waiting).await
}

pub async fn reset(client: &Client, ResetOptions { sandbox, to, waiting }: &ResetOptions) -> Result<()> {
    let request = client.request(Method::POST, &["sandboxes", sandbox, "reset"]).json(&json!({"to": to}));
    resources::write_all(client, vec![request], waiting).await
}
