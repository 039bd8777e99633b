//! `davit snapshot` and `davit recover`.

use crate::args::{Filter, Named, WaitOptions};
use crate::client::Client;
use crate::output::{self, age, or_dash};
use crate::{pairs, resources, tables};
use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use davit_shared::model::api::{Volume, VolumeSnapshot};
use davit_shared::model::spec::Memory;
use davit_shared::model::vocabulary::{Kind, State};
use reqwest::Method;
use serde_json::{Value, json};

pub const SNAPSHOT_HEADER: [&str; 8] = ["ID", "OWNER", "VOLUME", "PURPOSE", "STATE", "SIZE", "AGE", "NOTE"];

#[derive(Subcommand)]
pub enum SnapshotVerb {
    /// Take a snapshot of a volume, or of each volume of a sandbox or of service/NAME
    Create {
        /// A volume's id, or its owner
        of: String,
        /// A name for the snapshot, to use in place of its id
        #[arg(long)]
        name: Option<String>,
        /// Do not freeze the containers, although their files may change while they are read
        #[arg(long)]
        live: bool,
        /// A label for the snapshot; may be repeated
        #[arg(short, long, value_name = "KEY=VALUE")]
        label: Vec<String>,
        #[command(flatten)]
        waiting: WaitOptions,
    },
    /// List snapshots
    Ls {
        /// Only the snapshots of this volume, sandbox or service/NAME
        #[arg(conflicts_with = "label")]
        of: Option<String>,
        #[command(flatten)]
        filter: Filter,
    },
    /// Delete snapshots from the store
    Rm(Named),
}

#[derive(Args)]
pub struct RecoverOptions {
    sandbox: String,
    /// A snapshot to restore; may be repeated [default: each volume's newest snapshot]
    #[arg(long, value_name = "SNAPSHOT")]
    from_snapshot: Vec<String>,
    /// Start with nothing in the volumes that no --from-snapshot is for
    #[arg(long)]
    empty: bool,
    #[command(flatten)]
    waiting: WaitOptions,
}

async fn volumes_of(client: &Client, word: &String) -> Result<Vec<Volume>> {
    if let (Kind::Volume, id) = resources::target(word, &Kind::Sandbox)? {
        return Ok(vec![client.send(client.get(&["volumes", id])).await?]);
    }
    let owner = resources::id_of(client, Some(word)).await?;
    Ok(serde_json::from_value(resources::all(client, &Kind::Volume, &[("resource", owner.as_ref())]).await?.into())?)
}

pub async fn snapshot(client: &Client, verb: SnapshotVerb) -> Result<()> {
    match verb {
        SnapshotVerb::Create { of, name, live, label, waiting } => {
            let mut volumes = volumes_of(client, &of).await?;
            volumes.retain(|it| it.resource.state != State::Stranded || it.resource.id.as_str() == of);
            ensure!(!volumes.is_empty(), "`{of}` has no volumes, and only volumes have snapshots");
            ensure!(name.is_none() || volumes.len() == 1, "--name is for one volume, and `{of}` has several");
            let body = json!({"name": name, "live": live, "labels": pairs("--label", &label, '=')?});
            let post = |it: &Volume| {
                client.request(Method::POST, &["volumes", it.resource.id.as_str(), "snapshots"]).json(&body)
            };
            resources::write_all(client, volumes.iter().map(post).collect(), &waiting).await
        }
        SnapshotVerb::Ls { of: None, filter } => resources::list(client, &Kind::Snapshot, &filter).await,
        SnapshotVerb::Ls { of: Some(of), filter } => {
            let mut items = Vec::new();
            for volume in volumes_of(client, &of).await? {
                let path = ["volumes", volume.resource.id.as_str(), "snapshots"];
                items.extend(resources::all_at(client, &path, &[("state", filter.state.as_ref())]).await?);
            }
            if client.json { output::json(&items) } else { tables::print(&Kind::Snapshot, items) }
        }
        SnapshotVerb::Rm(named) => resources::remove_named(client, &Kind::Snapshot, &named, false).await,
    }
}

/// Snapshots are printed as `snapshot/NAME`, so that is what gets pasted.
pub fn origins(words: &[String]) -> Option<Value> {
    let plain = |word: &String| word.split_once('/').map_or(word.as_str(), |(_, rest)| rest).to_owned();
    (!words.is_empty()).then(|| words.iter().map(plain).collect())
}

pub async fn recover(client: &Client, options: &RecoverOptions) -> Result<()> {
    let body = json!({"from_snapshot": origins(&options.from_snapshot), "empty": options.empty});
    let request = client.request(Method::POST, &["sandboxes", &options.sandbox, "recover"]).json(&body);
    resources::write_all(client, vec![request], &options.waiting).await
}

pub fn size(mib: u64) -> String {
    Memory { mib: mib.try_into().unwrap_or(u32::MAX) }.to_string()
}

pub fn snapshot_row(VolumeSnapshot { resource, volume, owner, purpose, contents }: VolumeSnapshot) -> [String; 8] {
    let name = Some(resource.name.clone()).filter(|name| *name != resource.id.to_name());
    [
        resource.id.to_string(),
        or_dash(owner.map(|owner| owner.name)),
        or_dash(volume.map(|volume| volume.name)),
        purpose,
        resource.state.to_string(),
        or_dash(contents.as_ref().map(|contents| size(contents.tree.bytes.div_ceil(1 << 20)))),
        age(contents.map_or(resource.created_at, |contents| contents.taken_at)),
        Some(tables::problem(&resource)).filter(|note| !note.is_empty()).or(name).unwrap_or_default(),
    ]
}
