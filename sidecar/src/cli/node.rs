//! `davit node add`.

use super::args::AddNode;
use super::client::Client;
use super::{apply, follow, manifest, pairs};
use anyhow::{Context, Result};
use davit_shared::api::Resource;
use davit_shared::spec::NodeSpec;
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
    let mut ssh = ssh_fields(&add.destination);
    ssh.insert("host_key".into(), add.host_key.into());
    let body = json!({
        "name": add.name,
        "ssh": ssh,
        "private_address": add.private_address,
        "region": add.region,
        "capacity": {"slots": add.slots, "cpu": add.cpu, "memory": add.memory},
        "labels": pairs("--label", &add.label, '=')?,
    });
    let document = manifest::of_kind::<NodeSpec>(body.to_string().into())?;
    let node: Resource = client.send(apply::request(client, &document)).await?;
    let mut job = node.job.context("the answer has no job")?;
    // The same spec makes no new job, but whoever adds a node again wants it tried again.
    if matches!(job.state, State::Failed | State::Cancelled) {
        job = client.send(client.request(Method::POST, &["jobs", job.id.as_str(), "retry"])).await?;
    }
    follow::jobs(client, vec![job], &add.patience).await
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
