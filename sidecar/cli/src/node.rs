//! `davit node add` and `davit node join-script`.

use crate::amend::{self, amend};
use crate::client::Client;
use crate::node_args::{AddNode, JoinScript, NodeOptions, NomadOptions};
use crate::{follow, output, pairs};
use anyhow::{Context, Result, anyhow, ensure};
use davit_shared::model::api::{JoinToken, Resource, Status};
use davit_shared::model::id::random_secret;
use davit_shared::model::spec::{FleetSpec, NodeSpec, Spec, patched};
use davit_shared::model::vocabulary::{Kind, State};
use davit_shared::policy::bootstrap::{self, Bootstrap};
use reqwest::{Method, Url};
use serde_json::{Map, Value, json};
use std::collections::BTreeSet;
use std::path::PathBuf;

/// Parses `[user@]host[:port]`, with an IPv6 address in brackets if a port follows it.
fn ssh_fields(destination: &str) -> Map<String, Value> {
    let (user, place) = destination.split_once('@').map_or((None, destination), |(user, place)| (Some(user), place));
    let (host, port) = match place.rsplit_once(':') {
        Some((host, port)) if !host.contains(':') || host.ends_with(']') => (host, Some(port)),
        _ => (place, None),
    };
    let given = [("user", user), ("host", Some(host.trim_matches(['[', ']']))), ("port", port)];
    given.into_iter().filter_map(|(name, value)| Some((name.into(), value?.into()))).collect()
}

fn spec(ssh: Option<Map<String, Value>>, offer: &NodeOptions) -> Result<Value> {
    Ok(json!({
        "ssh": ssh,
        "firewall": offer.no_firewall.then_some(false),
        "private_address": offer.private_address,
        "region": offer.region,
        "fleet": offer.fleet,
        "capacity": {"slots": offer.slots, "cpu": offer.cpu, "memory": offer.memory, "disk": offer.disk},
        "spare_networks": offer.spare_networks,
        "labels": pairs("--label", &offer.label, '=')?,
    }))
}

/// A flag that was not given is null, which in a patch would remove the field.
fn without_nulls(value: Value) -> Value {
    let Value::Object(fields) = value else { return value };
    fields.into_iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| (name, without_nulls(value))).collect()
}

fn nomad_fields(options: NomadOptions) -> Result<Value> {
    let read = |path: PathBuf| std::fs::read_to_string(&path).with_context(|| format!("--ca: {}", path.display()));
    Ok(without_nulls(json!({
        "token_secret": options.token_secret,
        "ca": options.ca.map(read).transpose()?,
        "tls_server_name": options.tls_server_name,
        "client_cert_secret": options.client_cert_secret,
        "namespace": options.namespace,
        "datacenters": Some(options.datacenter).filter(|all| !all.is_empty()),
        "node_pool": options.node_pool,
        "host_network": options.host_network,
    })))
}

pub async fn add(client: &Client, add: AddNode) -> Result<()> {
    let (mut changes, mut nomad) = (spec(None, &add.offer)?, nomad_fields(add.nomad)?);
    if add.destination.contains("://") {
        ensure!(add.host_key.is_none(), "--host-key is for a machine, and a URL is a Nomad cluster's");
        nomad["address"] = add.destination.into();
        changes["nomad"] = nomad;
    } else {
        ensure!(nomad == json!({}), "the flags for a Nomad cluster need its URL, such as https://nomad.internal:4646");
        changes["ssh"] = ssh_fields(&add.destination).into();
        changes["ssh"]["host_key"] = add.host_key.into();
    }
    let changes = without_nulls(changes);
    let node: Resource = amend::<NodeSpec, _>(client, &add.name, &changes).await?;
    let mut job = node.job.context("the answer has no job")?;
    // The same spec makes no new job, but whoever adds a node again wants it tried again.
    if matches!(job.state, State::Failed | State::Cancelled) {
        job = client.send(client.request(Method::POST, &["jobs", job.id.as_str(), "retry"])).await?;
    }
    follow::jobs(client, vec![job], &add.waiting).await
}

pub async fn join_script(client: &Client, configured_url: Option<Url>, options: JoinScript) -> Result<()> {
    let url = match (&options.join_url, configured_url) {
        (None, Some(url)) => url,
        (given, _) => bootstrap::join_url(given.as_deref().unwrap_or(client.url.as_str()))
            .map_err(|why| anyhow!("--join-url: {why}"))?,
    };
    let name = options.name.unwrap_or_else(|| format!("node-{:.8}", random_secret()));
    // A machine that is set up again keeps its node's other fields, but has a new host key and perhaps a new address.
    let (mut kept, _) = amend::stored(client, &Kind::Node, &name).await?;
    kept["ssh"] = Value::Null;
    let changes = without_nulls(spec(options.destination.as_deref().map(ssh_fields), &options.offer)?);
    let body: Value = serde_json::from_slice(&patched(&kept.to_string(), changes.to_string().as_bytes())?)?;
    let ticket: JoinToken =
        client.send(client.request(Method::POST, &["nodes", &name, "join-token"]).json(&body)).await?;

    let status: Status = client.send(client.get(&["status"])).await?;
    let keys: BTreeSet<_> = status.sidecars.into_iter().filter_map(|sidecar| sidecar.identity.ssh_public_key).collect();
    ensure!(!keys.is_empty(), "no sidecar with an SSH key is running, so there is no key to put on the machine");
    let fleet = match body["fleet"].as_str() {
        Some(fleet) => {
            let fleet: Resource = client.send(client.get(&["fleets", fleet])).await?;
            Some(FleetSpec::from_stored(&fleet.spec.to_string())?)
        }
        None => None,
    };
    let bootstrap = Bootstrap {
        name: &name,
        login: body["ssh"]["user"].as_str().unwrap_or("root"),
        keys: &Vec::from_iter(keys),
        setup: fleet.as_ref().and_then(|fleet| fleet.setup.as_ref()),
        makes_disk_quota: options.disk_quota,
        installs_gvisor: options.gvisor || fleet.as_ref().is_some_and(|fleet| fleet.gvisor),
        report_to: Some((&url, &ticket.token)),
    };
    output::progress(&format!("Run this as root on the machine, within a day. It reports to {url}, as node/{name}."));
    if matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) {
        output::progress("No other machine can reach that address; give one that it can with --join-url.");
    }
    let script = bootstrap.script();
    match client.json {
        true => output::json(&json!({"name": name, "expires_at": ticket.expires_at, "script": script})),
        false => output::line(script.trim_end()),
    }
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
