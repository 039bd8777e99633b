//! `davit snapshot` and `davit recover`.

use crate::args::{Filter, Removal, WaitOptions};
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

pub const SNAPSHOT_HEADER: [&str; 8] = ["ID", "OWNER", "HOLDS", "PURPOSE", "STATE", "SIZE", "AGE", "NOTE"];

#[derive(Subcommand)]
pub enum SnapshotVerb {
    /// Take a snapshot of a whole sandbox, of a volume, or of each volume of service/NAME
    Create {
        /// A sandbox, a volume's id, or service/NAME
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
    Rm(Removal),
}

#[derive(Args)]
pub struct RecoverOptions {
    /// A sandbox, or service/NAME
    subject: String,
    /// In a service, only the replica with this index [default: each that is lost]
    #[arg(long)]
    replica: Option<u32>,
    /// A snapshot to restore; may be repeated [default: the newest]
    #[arg(long, value_name = "SNAPSHOT")]
    from_snapshot: Vec<String>,
    /// Start empty wherever no --from-snapshot has the files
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
            let body = json!({"name": name, "live": live, "labels": pairs("--label", &label, '=')?});
            if let (Kind::Sandbox, sandbox) = resources::target(&of, &Kind::Sandbox)? {
                let post = client.request(Method::POST, &["sandboxes", sandbox, "snapshots"]).json(&body);
                return resources::write_all(client, vec![post], &waiting).await;
            }
            let mut volumes = volumes_of(client, &of).await?;
            volumes.retain(|it| it.resource.state != State::Stranded || it.resource.id.as_str() == of);
            ensure!(!volumes.is_empty(), "`{of}` has no volumes");
            ensure!(name.is_none() || volumes.len() == 1, "--name is for one volume, and `{of}` has several");
            let post = |it: &Volume| {
                client.request(Method::POST, &["volumes", it.resource.id.as_str(), "snapshots"]).json(&body)
            };
            resources::write_all(client, volumes.iter().map(post).collect(), &waiting).await
        }
        SnapshotVerb::Ls { of: None, filter } => resources::list(client, &Kind::Snapshot, &filter).await,
        SnapshotVerb::Ls { of: Some(of), filter } => {
            let mut subjects: Vec<_> =
                volumes_of(client, &of).await?.iter().map(|it| ("volumes", it.resource.id.to_string())).collect();
            if let (Kind::Sandbox, sandbox) = resources::target(&of, &Kind::Sandbox)? {
                subjects.insert(0, ("sandboxes", sandbox.into()));
            }
            let mut items = Vec::<Value>::new();
            for (collection, name) in subjects {
                let narrowed = [("state", filter.state.as_ref())];
                let mut listed = resources::all_at(client, &[collection, &name, "snapshots"], &narrowed).await?;
                listed.retain(|new| items.iter().all(|earlier| earlier["id"] != new["id"]));
                items.extend(listed);
            }
            if client.json { output::json(&items) } else { tables::print(&Kind::Snapshot, items) }
        }
        SnapshotVerb::Rm(removal) => resources::remove_data(client, &Kind::Snapshot, &removal, false).await,
    }
}

/// Snapshots are printed as `snapshot/NAME`, so that is what gets pasted.
pub fn origins(words: &[String]) -> Option<Value> {
    let plain = |word: &String| word.split_once('/').map_or(word.as_str(), |(_, rest)| rest).to_owned();
    match words {
        [] => None,
        [one] => Some(plain(one).into()),
        several => Some(several.iter().map(plain).collect()),
    }
}

pub async fn recover(client: &Client, options: &RecoverOptions) -> Result<()> {
    let body =
        json!({"from_snapshot": origins(&options.from_snapshot), "empty": options.empty, "replica": options.replica});
    let (kind, name) = resources::target(&options.subject, &Kind::Sandbox)?;
    let request = client.request(Method::POST, &[&kind.plural(), name, "recover"]).json(&body);
    resources::write_all(client, vec![request], &options.waiting).await
}

pub fn size(mib: u64) -> String {
    Memory { mib: mib.try_into().unwrap_or(u32::MAX) }.to_string()
}

pub fn snapshot_row(snapshot: VolumeSnapshot) -> [String; 8] {
    let VolumeSnapshot { resource, owner, purpose, contents, volumes, image, expires_at, .. } = snapshot;
    let holds: Vec<_> = image.map(|_| "/".into()).into_iter().chain(volumes).collect();
    let expiry = expires_at.map(|at| format!("until {}", at.0.strftime("%F %R UTC")));
    let name = Some(resource.name.clone()).filter(|name| *name != resource.id.to_name());
    [
        resource.id.to_string(),
        or_dash(owner.map(|owner| owner.name)),
        or_dash(Some(holds.join(","))),
        purpose,
        resource.state.to_string(),
        or_dash(contents.as_ref().map(|contents| size(contents.tree.bytes.div_ceil(1 << 20)))),
        age(contents.map_or(resource.created_at, |contents| contents.taken_at)),
        Some(tables::problem(&resource)).filter(|note| !note.is_empty()).or(name).or(expiry).unwrap_or_default(),
    ]
}
