//! Before a delete, names the data that would go, and asks. Only a person at a terminal is asked.

use crate::client::Client;
use crate::refusal::Refusal;
use crate::{output, resources, volume};
use anyhow::{Result, ensure};
use davit_shared::model::api::{Resource, Volume};
use davit_shared::model::vocabulary::Kind;
use std::io::{self, IsTerminal};

fn describe(volume: &Volume) -> String {
    let index = volume.replica.map(|index| format!(" of replica {index}")).unwrap_or_default();
    let used = volume.used.map(|used| format!(" ({})", volume::size(used))).unwrap_or_default();
    format!("volume {}{index}{used}", volume.resource.name)
}

/// What would be lost with the resource.
async fn data_of(client: &Client, kind: &Kind, resource: &Resource, force: bool) -> Result<Vec<String>> {
    let mut data = Vec::new();
    match kind {
        Kind::Sandbox => data.push("its files".into()),
        Kind::Volume | Kind::Snapshot => data.push("the files in it".into()),
        Kind::Node if force => data.push("the files of the sandboxes and volumes on it".into()),
        Kind::Fleet if force => data.push("the files of the sandboxes and volumes on its nodes".into()),
        Kind::Project => data.push("everything in it".into()),
        _ => {}
    }
    if matches!(kind, Kind::Sandbox | Kind::Service) {
        let volumes = resources::all(client, &Kind::Volume, &[("resource", Some(&resource.id.to_string()))]).await?;
        let volumes: Vec<Volume> = serde_json::from_value(volumes.into())?;
        data.extend(volumes.iter().filter(|it| it.retain.is_none()).map(describe));
    }
    Ok(data)
}

pub fn can_ask() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

pub fn ask(question: &str) -> Result<bool> {
    eprint!("{question} [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

pub async fn removal(client: &Client, targets: &[(Kind, &str)], force: bool) -> Result<()> {
    if !can_ask() {
        return Ok(());
    }
    let mut lines = Vec::new();
    for (kind, name) in targets {
        let resource = match client.send(client.get(&[&kind.plural(), name])).await {
            // The delete itself will report this.
            Err(error) if Refusal::has_code(&error, "not_found") => continue,
            read => read?,
        };
        let data = data_of(client, kind, &resource, force).await?;
        lines.extend((!data.is_empty()).then(|| format!("  {kind}/{}: {}", resource.name, data.join(", "))));
    }
    if lines.is_empty() {
        return Ok(());
    }
    output::progress(&format!("This deletes:\n{}", lines.join("\n")));
    if targets.iter().all(|(kind, _)| matches!(kind, Kind::Sandbox | Kind::Service | Kind::Volume)) {
        output::progress("Backups, if there are any, stay for 7 days.");
    }
    ensure!(ask("Delete?")?, "nothing was deleted");
    Ok(())
}
