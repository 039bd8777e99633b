//! `davit fleet`.

use crate::args::{Filter, Named, Removal};
use crate::client::Client;
use crate::output::{self, age, or_dash};
use crate::{resources, tables};
use anyhow::Result;
use clap::Subcommand;
use davit_shared::model::api::{Cost, Fleet, Node, Quantities};
use davit_shared::model::spec::Memory;
use davit_shared::model::vocabulary::Kind;
use serde_json::Value;

#[derive(Subcommand)]
pub enum FleetVerb {
    /// List fleets, one a line
    Ls(Filter),
    /// Show fleets with their nodes and servers; all fleets if none is named
    Show { names: Vec<String> },
    /// Stop fleets from buying, releasing and mending servers
    Suspend(Named),
    /// Let fleets scale again
    Resume(Named),
    /// Drain and remove fleets' nodes, and wait until their servers are gone
    Rm {
        #[command(flatten)]
        removal: Removal,
        /// Give up on the sandboxes and volumes on their nodes
        #[arg(long)]
        force: bool,
    },
}

pub const HEADER: [&str; 8] = ["NAME", "STATE", "NODES", "SLOTS", "CPU", "MEMORY", "COST/HOUR", "LAST DECISION"];

pub async fn run(client: &Client, verb: FleetVerb) -> Result<()> {
    match verb {
        FleetVerb::Ls(filter) => resources::list(client, &Kind::Fleet, &filter).await,
        FleetVerb::Show { names } => show(client, &names).await,
        FleetVerb::Suspend(named) => resources::act(client, &Kind::Fleet, "suspend", &named).await,
        FleetVerb::Resume(named) => resources::act(client, &Kind::Fleet, "resume", &named).await,
        FleetVerb::Rm { removal, force } => resources::remove_data(client, &Kind::Fleet, &removal, force).await,
    }
}

/// Formats slots, CPU and memory, each as `used/all`.
pub fn usage(used: Quantities, all: Quantities) -> [String; 3] {
    [
        format!("{}/{}", used.slots, all.slots),
        format!("{}/{}", used.cpu, all.cpu),
        format!("{}/{}", Memory { mib: used.memory }, Memory { mib: all.memory }),
    ]
}

fn price(per_hour: f64, cost: Option<&Cost>) -> String {
    or_dash(cost.map(|cost| format!("{per_hour:.4} {}", cost.currency)))
}

pub fn row(fleet: Fleet) -> [String; 8] {
    let [slots, cpu, memory] = usage(fleet.allocated, fleet.capacity);
    let limit = fleet.resource.spec["nodes"].get("max").map(|max| format!("/{max}")).unwrap_or_default();
    let count = fleet.servers.len().max(fleet.nodes.values().sum::<u32>() as usize);
    let decision = fleet.last_decision.map(|decision| format!("{}: {}", decision.action, decision.detail));
    let note = Some(tables::problem(&fleet.resource)).filter(|note| !note.is_empty()).or(decision);
    let cost = price(fleet.cost.as_ref().map_or(0.0, |cost| cost.per_hour), fleet.cost.as_ref());
    [
        fleet.resource.name,
        fleet.resource.state.to_string(),
        format!("{count}{limit}"),
        slots,
        cpu,
        memory,
        cost,
        or_dash(note),
    ]
}

async fn show(client: &Client, names: &[String]) -> Result<()> {
    let mut fleets = if names.is_empty() { resources::all(client, &Kind::Fleet, &[]).await? } else { Vec::new() };
    for name in names {
        fleets.push(client.send(client.get(&["fleets", name])).await?);
    }
    if client.json {
        return output::json(&fleets);
    }
    let fleets: Vec<Fleet> = serde_json::from_value(fleets.into())?;
    let nodes: Vec<Node> = serde_json::from_value(Value::from(resources::all(client, &Kind::Node, &[]).await?))?;
    output::table(Some(HEADER), fleets.iter().cloned().map(row))?;
    let machines: Vec<_> = fleets.iter().flat_map(|fleet| machines(fleet, &nodes)).collect();
    if !machines.is_empty() {
        output::line("")?;
        let header = ["NODE", "FLEET", "STATE", "TYPE", "REGION", "SLOTS", "CPU", "MEMORY", "COST/HOUR", "AGE", "NOTE"];
        output::table(Some(header), machines)?;
    }
    for Fleet { resource, warnings, .. } in &fleets {
        warnings.iter().for_each(|warning| output::progress(&format!("fleet/{}: {warning}", resource.name)));
    }
    Ok(())
}

/// A row for each server, with its node if it has one, and then for each node that has no server.
fn machines(fleet: &Fleet, nodes: &[Node]) -> Vec<[String; 11]> {
    let mut nodes: Vec<_> =
        nodes.iter().filter(|node| node.detail.fleet.as_ref() == Some(&fleet.resource.name)).collect();
    let mut pairs: Vec<_> = (fleet.servers.iter())
        .map(|server| (Some(server), nodes.extract_if(.., |node| node.resource.name == server.name).next()))
        .collect();
    pairs.extend(nodes.into_iter().map(|node| (None, Some(node))));
    let rows = pairs.into_iter().map(|(server, node)| {
        let [slots, cpu, memory] =
            node.map_or(["-"; 3].map(String::from), |node| usage(node.detail.allocated, node.detail.capacity));
        let notes = [
            server.filter(|server| server.outdated).map(|_| "outdated".to_owned()),
            node.map(|node| node.detail.scheduling.to_string()).filter(|scheduling| scheduling != "open"),
            server.and_then(|server| server.error.clone()),
            node.map(|node| tables::problem(&node.resource)).filter(|note| !note.is_empty()),
        ];
        [
            or_dash(node.map(|node| &node.resource.name).or(server.map(|server| &server.name))),
            fleet.resource.name.clone(),
            or_dash(node.map(|node| node.resource.state.as_str()).or(server.map(|server| server.state.as_str()))),
            or_dash(server.map(|server| &server.server_type)),
            or_dash(server.map(|server| &server.location).or(node.and_then(|node| node.detail.region.as_ref()))),
            slots,
            cpu,
            memory,
            or_dash(server.map(|server| price(server.price_per_hour, fleet.cost.as_ref()))),
            or_dash(server.map(|server| server.created_at).or(node.map(|node| node.resource.created_at)).map(age)),
            notes.into_iter().flatten().collect::<Vec<_>>().join("; "),
        ]
    });
    rows.collect()
}
