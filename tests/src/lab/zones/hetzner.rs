//! Hetzner Cloud's zones and their TXT records. Each call and answer is held to Hetzner's OpenAPI document.

use super::{HETZNER_TOKEN, PROPAGATION, Shared, State};
use crate::hetzner::{Reply, Request, contract};
use axum::Json;
use axum::body::Bytes;
use axum::extract::{self, Query};
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use serde_json::{Value, json};

const ZONE: &str = "hetzner.test";
const CREATED: &str = "2026-01-01T00:00:00Z";

pub(super) fn router() -> axum::Router<Shared> {
    axum::Router::new().fallback(serve)
}

fn refusal(status: u16, code: &str) -> (u16, Value) {
    (status, json!({"error": {"code": code, "message": code.replace('_', " "), "details": null}}))
}

fn page(field: &str, items: Vec<Value>) -> (u16, Value) {
    let pagination = json!({
        "page": 1, "per_page": 25, "previous_page": null, "next_page": null, "last_page": 1, "total_entries": items.len(),
    });
    (200, json!({field: items, "meta": {"pagination": pagination}}))
}

fn zone() -> Value {
    json!({
        "id": 7, "name": ZONE, "created": CREATED, "mode": "primary", "labels": {}, "protection": {"delete": false},
        "ttl": 3600, "status": "ok", "record_count": 4, "registrar": "other",
        "authoritative_nameservers": {"assigned": ["ns.test."], "delegated": ["ns.test."], "delegation_last_check": null},
    })
}

fn rrset(state: &State, name: &str) -> Option<Value> {
    let records = state.named(&format!("{name}.{ZONE}"));
    Some(json!({
        "id": format!("{name}/TXT"), "name": name, "type": "TXT", "ttl": records.first()?.ttl, "labels": {},
        "protection": {"change": false}, "zone": 7,
        "records": records.iter().map(|record| json!({"value": record.content})).collect::<Value>(),
    }))
}

fn change(state: &mut State, name: &str, command: &str, body: &Value) -> (u16, Value) {
    let (name, ttl) = (format!("{name}.{ZONE}"), body["ttl"].as_u64());
    let set_ttl = state.named(&name).first().map(|record| record.ttl);
    for value in body["records"].as_array().into_iter().flatten().filter_map(|record| record["value"].as_str()) {
        let is_there = state.named(&name).iter().any(|record| record.content == value);
        match command {
            _ if !(value.starts_with('"') && value.ends_with('"')) => return refusal(422, "invalid_input"),
            "add_records" if is_there || ttl.zip(set_ttl).is_some_and(|(new, set)| new != set) => {
                return refusal(422, "invalid_input");
            }
            "add_records" => _ = state.add(&name, value, set_ttl.or(ttl).unwrap_or(3600), PROPAGATION),
            "remove_records" if is_there => {
                state.records.retain(|record| record.name != name || record.content != value)
            }
            _ => return refusal(404, "not_found"),
        }
    }
    let action = json!({
        "id": 1, "command": command.replace('_', "_rrset_"), "status": "running", "progress": 0, "started": CREATED,
        "finished": null, "resources": [{"id": 7, "type": "zone"}], "error": null,
    });
    (201, json!({"action": action}))
}

fn answer(state: &mut State, request: &Request) -> (u16, Value) {
    let name = request.query.iter().find(|(key, _)| key == "name").map(|(_, name)| name.as_str());
    match (request.method.as_str(), &request.path.split('/').skip(1).collect::<Vec<_>>()[..]) {
        _ if !request.is_authorized => refusal(401, "unauthorized"),
        ("GET", ["zones"]) => page("zones", name.is_none_or(|name| name == ZONE).then(zone).into_iter().collect()),
        ("GET", ["zones", "7" | ZONE, "rrsets"]) => {
            page("rrsets", name.and_then(|it| rrset(state, it)).into_iter().collect())
        }
        ("POST", ["zones", "7" | ZONE, "rrsets", name, "TXT", "actions", command]) => {
            change(state, name, command, &request.body)
        }
        _ => refusal(404, "not_found"),
    }
}

async fn serve(
    extract::State(shared): extract::State<Shared>,
    (method, uri, headers): (Method, Uri, HeaderMap),
    Query(query): Query<Vec<(String, String)>>,
    body: Bytes,
) -> (StatusCode, Json<Value>) {
    let request = Request {
        method: method.to_string(),
        path: uri.path().into(),
        query,
        body: serde_json::from_slice(&body).unwrap_or_default(),
        is_authorized: headers.get(header::AUTHORIZATION).is_some_and(|it| *it == format!("Bearer {HETZNER_TOKEN}")),
    };
    let (status, body) = answer(&mut shared.state(), &request);
    let reply = Reply { status, body, is_lost: false };
    shared.state().breaches.extend(contract::breaches(&request, &reply, true));
    (StatusCode::from_u16(status).unwrap(), Json(reply.body))
}
