//! `davit adopt`.

use crate::settings::Settings;
use anyhow::{Result, ensure};
use davit_cli::output;
use davit_controllers::node::Nodes;
use davit_controllers::volume::adopt::Search;
use davit_shared::model::id::Id;
use davit_shared::store::{Adopted, Adoption, Found};
use serde_json::{Value, json};

fn adoption_row((Adoption { project, id, owner, found }, outcome): &(Adoption, Adopted), dry_run: bool) -> [String; 6] {
    let (name, place) = match found {
        Found::Volume { name, node, .. } => (name, node.as_ref().map(|node| node.name.as_str())),
        Found::Snapshot { asked_of, .. } => (&asked_of.name, None),
    };
    let outcome = match outcome {
        Adopted::Adopted if dry_run => "would be adopted",
        Adopted::Adopted => "adopted",
        Adopted::Known => "already known",
        Adopted::NoProject => "create its project, and run this again",
    };
    [id.as_str(), project.as_str(), &owner.name, name, place.unwrap_or("the store"), outcome].map(String::from)
}

pub fn print(outcomes: &[(Adoption, Adopted)], dry_run: bool, json: bool) -> Result<()> {
    let (header, rows) = (["ID", "PROJECT", "OWNER", "VOLUME", "WHERE", "OUTCOME"], outcomes.iter());
    let entry = |(it, outcome): &(Adoption, _)| json!({"id": it.id, "project": it.project, "owner": it.owner, "outcome": outcome});
    match json {
        true => output::json(&rows.map(entry).collect::<Value>()),
        false => output::table(Some(header), rows.map(|row| adoption_row(row, dry_run))),
    }
}

pub async fn run(settings: &Settings, installation: Option<String>, dry_run: bool, json: bool) -> Result<()> {
    let (store, snapshot_store) = (settings.required_redis()?.store(settings.prefix()?), settings.snapshot_store()?);
    let nodes = Nodes::new(Box::new(settings.drivers(&store, true)?), store.clone());
    let mut search = Search::of_nodes(&store, &nodes, snapshot_store.as_ref()).await?;
    let others = search.installations().await?;
    if snapshot_store.is_none() {
        output::progress("davit: DAVIT_STORE_URL is not set, so no snapshots are looked for");
    }
    let mut lacks_project = false;
    if let Some(installation) = installation.as_deref().map(Id::from) {
        let is_found =
            others.contains_key(&installation) || store.installation().await?.as_ref() == Some(&installation);
        ensure!(is_found, "nothing of that installation was found; `davit adopt` lists those that were");
        search.list_containers(&installation).await?;
        let outcomes = search.adopt(&installation, dry_run).await?;
        lacks_project = outcomes.iter().any(|(_, outcome)| *outcome == Adopted::NoProject);
        print(&outcomes, dry_run, json)?;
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
