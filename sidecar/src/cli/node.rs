//! `davit node`.

use super::args::{AddNode, Named};
use super::client::Client;
use super::output::{self, age, or_dash};
use super::{apply, follow, manifest, resources};
use anyhow::{Context, Result};
use davit_shared::api::{Node, Resource};
use davit_shared::spec::{Memory, NodeSpec};
use davit_shared::vocabulary::State;
use reqwest::Method;
use serde_json::{Map, Value, json};

/// `[user@]host[:port]`, with an IPv6 address in brackets if a port follows it.
fn ssh_fields(destination: &str) -> Map<String, Value> {
    let (user, place) = destination.split_once('@').map_or((None, destination), |(user, place)| (Some(user), place));
    let (host, port) = match place.rsplit_once(':') {
        Some((host, port)) if !host.contains(':') || host.ends_with(']') => (host, Some(port)),
        _ => (place, None),
    };
    let given = [("user", user), ("host", Some(host.trim_matches(['[', ']']))), ("port", port)];
    given.into_iter().filter_map(|(name, value)| Some((name.into(), value?.into()))).collect()
}

pub async fn add(client: &Client, add: AddNode) -> Result<()> {
    let label = |pair: &String| {
        let (key, value) = pair.split_once('=').with_context(|| format!("--label: `{pair}` must be KEY=VALUE"))?;
        Ok((key.into(), value.into()))
    };
    let mut ssh = ssh_fields(&add.destination);
    ssh.insert("host_key".into(), add.host_key.into());
    let body = json!({
        "name": add.name,
        "ssh": ssh,
        "private_address": add.private_address,
        "region": add.region,
        "capacity": {"slots": add.slots, "cpu": add.cpu, "memory": add.memory},
        "labels": add.label.iter().map(label).collect::<Result<Map<_, _>>>()?,
    });
    let document = manifest::of_kind::<NodeSpec>(body.to_string().as_bytes())?;
    let node: Resource = client.send(apply::request(client, &document)).await?;
    let mut job = node.job.context("the answer has no job")?;
    // The same spec makes no new job, but whoever adds a node again wants it tried again.
    if matches!(job.state, State::Failed | State::Cancelled) {
        job = client.send(client.request(Method::POST, &["jobs", job.id.as_str(), "retry"])).await?;
    }
    follow::jobs(client, vec![job], &add.patience).await
}

pub async fn remove(client: &Client, named: &Named) -> Result<()> {
    let delete = |name: &String| client.request(Method::DELETE, &["nodes", name]);
    resources::write_all(client, named.names.iter().map(delete).collect(), &named.patience).await
}

pub fn table(nodes: Vec<Node>) -> Result<()> {
    let row = |Node { resource, detail, .. }| {
        let (used, all) = (detail.allocated, detail.capacity);
        [
            resource.name.clone(),
            resource.state.to_string(),
            detail.scheduling.to_string(),
            or_dash(detail.region),
            or_dash(detail.arch),
            format!("{}/{}", used.slots, all.slots),
            format!("{}/{}", used.cpu, all.cpu),
            format!("{}/{}", Memory { mib: used.memory }, Memory { mib: all.memory }),
            age(resource.created_at),
            resources::trouble(&resource),
        ]
    };
    let header = ["NAME", "STATE", "SCHEDULING", "REGION", "ARCH", "SLOTS", "CPU", "MEMORY", "AGE", "NOTE"];
    output::table(Some(header), nodes.into_iter().map(row))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_destination_reads_as_ssh_would_read_it() {
        for (destination, fields) in [
            ("box", json!({"host": "box"})),
            ("deploy@10.0.0.7:2222", json!({"user": "deploy", "host": "10.0.0.7", "port": "2222"})),
            ("fd00::7", json!({"host": "fd00::7"})),
            ("root@[fd00::7]:22", json!({"user": "root", "host": "fd00::7", "port": "22"})),
        ] {
            assert_eq!(Value::from(ssh_fields(destination)), fields);
        }
    }
}
