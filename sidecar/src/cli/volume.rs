//! `davit snapshot`, `davit recover` and `davit adopt`.

use super::args::{Filter, Named, Patience};
use super::client::Client;
use super::output::{age, or_dash};
use super::{output, pairs, resources, tables};
use crate::node::Nodes;
use crate::settings::Settings;
use crate::volume::adopt::Search;
use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use davit_shared::model::api::{Volume, VolumeSnapshot};
use davit_shared::model::id::Id;
use davit_shared::model::spec::Memory;
use davit_shared::model::vocabulary::{Kind, State};
use davit_shared::store::{Adopted, Adoption, Foundling};
use reqwest::Method;
use serde_json::{Value, json};

pub const SNAPSHOT_HEADER: [&str; 8] = ["ID", "OWNER", "VOLUME", "PURPOSE", "STATE", "SIZE", "AGE", "NOTE"];

#[derive(Subcommand)]
pub enum SnapshotVerb {
    /// Take one of a volume, or of each volume of a sandbox or of service/NAME
    Create {
        /// A volume's id, or its owner
        of: String,
        /// To use in place of its id
        #[arg(long)]
        name: Option<String>,
        /// Do not freeze the containers, although their files may change while they are read
        #[arg(long)]
        live: bool,
        /// May be repeated
        #[arg(short, long, value_name = "KEY=VALUE")]
        label: Vec<String>,
        #[command(flatten)]
        patience: Patience,
    },
    /// List snapshots
    Ls {
        /// Only those of this volume, sandbox or service/NAME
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
    /// May be repeated [default: each volume's newest]
    #[arg(long, value_name = "SNAPSHOT")]
    from_snapshot: Vec<String>,
    /// Start with nothing in the volumes that no --from-snapshot is for
    #[arg(long)]
    empty: bool,
    #[command(flatten)]
    patience: Patience,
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
        SnapshotVerb::Create { of, name, live, label, patience } => {
            let mut volumes = volumes_of(client, &of).await?;
            volumes.retain(|it| it.resource.state != State::Stranded || it.resource.id.as_str() == of);
            ensure!(!volumes.is_empty(), "`{of}` has no volumes, and only volumes have snapshots");
            ensure!(name.is_none() || volumes.len() == 1, "--name is for one volume, and `{of}` has several");
            let body = json!({"name": name, "live": live, "labels": pairs("--label", &label, '=')?});
            let post = |it: &Volume| {
                client.request(Method::POST, &["volumes", it.resource.id.as_str(), "snapshots"]).json(&body)
            };
            resources::write_all(client, volumes.iter().map(post).collect(), &patience).await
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
    resources::write_all(client, vec![request], &options.patience).await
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
        Some(tables::trouble(&resource)).filter(|note| !note.is_empty()).or(name).unwrap_or_default(),
    ]
}

fn adoption_row((Adoption { project, id, owner, found }, outcome): &(Adoption, Adopted), dry_run: bool) -> [String; 6] {
    let (name, place) = match found {
        Foundling::Volume { name, node, .. } => (name, node.as_ref().map(|node| node.name.as_str())),
        Foundling::Snapshot { volume, .. } => (&volume.name, None),
    };
    let outcome = match outcome {
        Adopted::Adopted if dry_run => "would be adopted",
        Adopted::Adopted => "adopted",
        Adopted::Known => "already known",
        Adopted::NoProject => "create its project, and run this again",
    };
    [id.as_str(), project.as_str(), &owner.name, name, place.unwrap_or("the store"), outcome].map(String::from)
}

pub async fn adopt(settings: &Settings, installation: Option<String>, dry_run: bool, json: bool) -> Result<()> {
    let (store, shelf) = (settings.required_redis()?.store(settings.prefix()?), settings.shelf()?);
    let nodes = Nodes::new(settings.access(true)?, store.clone());
    let mut search = Search::of_nodes(&store, &nodes, shelf.as_ref()).await?;
    let others = search.installations().await?;
    if shelf.is_none() {
        output::progress("davit: DAVIT_STORE_URL is not set, so no snapshots are looked for");
    }
    let mut lacks_project = false;
    if let Some(installation) = installation.as_deref().map(Id::from) {
        let is_found =
            others.contains_key(&installation) || store.installation().await?.as_ref() == Some(&installation);
        ensure!(is_found, "nothing of that installation was found; `davit adopt` lists those that were");
        let outcomes = search.adopt(&installation, dry_run).await?;
        lacks_project = outcomes.iter().any(|(_, outcome)| *outcome == Adopted::NoProject);
        let (header, rows) = (["ID", "PROJECT", "OWNER", "VOLUME", "WHERE", "OUTCOME"], outcomes.iter());
        let entry = |(it, outcome): &(Adoption, _)| json!({"id": it.id, "project": it.project, "owner": it.owner, "outcome": outcome});
        match json {
            true => output::json(&rows.map(entry).collect::<Value>())?,
            false => output::table(Some(header), rows.map(|row| adoption_row(row, dry_run)))?,
        }
    } else if json {
        let entry = |(id, [volumes, snapshots]): (&Id, &[usize; 2])| json!({"installation": id, "volumes": volumes, "snapshots": snapshots});
        output::json(&others.iter().map(entry).collect::<Value>())?;
    } else {
        let rows = others
            .iter()
            .map(|(id, [volumes, snapshots])| [id.to_string(), volumes.to_string(), snapshots.to_string()]);
        output::table(Some(["INSTALLATION", "VOLUMES", "SNAPSHOTS"]), rows)?;
        output::progress(
            "To take one over, which removes the containers that mount its volumes: davit adopt INSTALLATION",
        );
    }
    search.problems.iter().for_each(|problem| output::progress(&format!("davit: {problem}")));
    ensure!(!lacks_project, "some belong to projects that do not exist here");
    Ok(())
}
