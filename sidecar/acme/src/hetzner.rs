//! The few calls to Hetzner Cloud's DNS API that a challenge needs. Each change starts an action, which is not followed:
//! the name servers show whether it has worked.

use crate::challenge::Record;
use crate::dns::{TTL, Zone};
use anyhow::Result;
use davit_hetzner::{Api, Call, Client};
use reqwest::Method;
use serde_json::{Value, json};

async fn get(client: &Client, path: String, query: Vec<(&'static str, String)>) -> Result<Value> {
    Ok(client.send(Call { method: Method::GET, path, query, body: None }).await?)
}

/// Only a primary zone's records can be changed.
pub async fn zone(client: &Client, name: &str) -> Result<Option<Zone>> {
    let answer = get(client, "/zones".into(), vec![("name", name.into()), ("mode", "primary".into())]).await?;
    let id = answer["zones"][0]["id"].as_u64().filter(|_| answer["zones"][0]["name"] == name);
    Ok(id.map(|id| Zone { id: id.to_string(), name: name.into() }))
}

fn relative_name<'a>(zone: &Zone, record: &'a Record) -> &'a str {
    &record.name[..record.name.len() - zone.name.len() - 1]
}

/// Whether the record's name has any TXT record, and whether it has this one.
async fn find(client: &Client, zone: &Zone, record: &Record) -> Result<(bool, bool)> {
    let query = vec![("name", relative_name(zone, record).into()), ("type", "TXT".into())];
    let answer = get(client, format!("/zones/{}/rrsets", zone.id), query).await?;
    let records = answer["rrsets"][0]["records"].as_array();
    Ok((records.is_some(), records.into_iter().flatten().any(|it| it["value"] == record.quoted())))
}

async fn change(client: &Client, zone: &Zone, record: &Record, action: &str, mut body: Value) -> Result<()> {
    body["records"] = json!([{"value": record.quoted()}]);
    let path = format!("/zones/{}/rrsets/{}/TXT/actions/{action}", zone.id, relative_name(zone, record));
    client.send(Call { method: Method::POST, path, query: Vec::new(), body: Some(body) }).await?;
    Ok(())
}

pub async fn add(client: &Client, zone: &Zone, record: &Record) -> Result<()> {
    match find(client, zone, record).await? {
        (_, true) => Ok(()),
        // Hetzner refuses a TTL that differs from that of the name's other records.
        (true, false) => change(client, zone, record, "add_records", json!({})).await,
        (false, false) => change(client, zone, record, "add_records", json!({"ttl": TTL})).await,
    }
}

pub async fn remove(client: &Client, zone: &Zone, record: &Record) -> Result<()> {
    match find(client, zone, record).await? {
        (_, true) => change(client, zone, record, "remove_records", json!({})).await,
        (_, false) => Ok(()),
    }
}
