//! Cloudflare's zones and their TXT records, by the types of Cloudflare's SDK for Python, which a test runs against this.
//! A parameter or a field that the SDK does not have is a breach.

use super::{CLOUDFLARE_TOKEN, PROPAGATION, Shared, State, Txt};
use axum::Json;
use axum::body::Bytes;
use axum::extract::{self, Query};
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use serde::Deserialize;
use serde_json::{Value, json};

const ZONE: &str = "cloudflare.test";
const ZONE_ID: &str = "0123456789abcdef0123456789abcdef";
const CREATED: &str = "2026-01-01T00:00:00Z";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ZoneFilter {
    name: Option<String>,
    status: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RecordFilter {
    r#type: Option<String>,
    #[serde(rename = "name.exact")]
    name: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewRecord {
    r#type: String,
    name: String,
    content: String,
    ttl: u64,
}

type Answer = (StatusCode, Json<Value>);

pub(super) fn router() -> axum::Router<Shared> {
    axum::Router::new().fallback(serve)
}

fn refusal(status: StatusCode, code: u32, message: &str) -> Answer {
    (
        status,
        Json(json!({"success": false, "errors": [{"code": code, "message": message}], "messages": [], "result": null})),
    )
}

fn success(result: Value) -> Answer {
    let mut envelope = json!({"success": true, "errors": [], "messages": [], "result": result});
    if let Some(count) = result.as_array().map(Vec::len) {
        envelope["result_info"] =
            json!({"page": 1, "per_page": 20, "count": count, "total_count": count, "total_pages": 1});
    }
    (StatusCode::OK, Json(envelope))
}

fn zone() -> Value {
    json!({
        "id": ZONE_ID, "name": ZONE, "status": "active", "name_servers": ["ns.test"], "development_mode": 0,
        "account": {}, "meta": {}, "owner": {}, "plan": {}, "created_on": CREATED, "modified_on": CREATED,
        "activated_on": CREATED, "original_dnshost": null, "original_name_servers": null, "original_registrar": null,
    })
}

fn record(Txt { id, name, content, ttl, .. }: &Txt) -> Value {
    json!({
        "id": format!("{id:032x}"), "type": "TXT", "name": name, "content": content, "ttl": ttl, "proxiable": false,
        "proxied": false, "settings": {}, "meta": {}, "tags": [], "created_on": CREATED, "modified_on": CREATED,
    })
}

fn create(state: &mut State, NewRecord { r#type, name, content, ttl }: NewRecord) -> Result<Answer, String> {
    let is_quoted = content.starts_with('"') && content.ends_with('"');
    if r#type != "TXT" || !is_quoted || !name.ends_with(ZONE) || ttl != 1 && !(60..=86_400).contains(&ttl) {
        return Err(format!("{type} {name} {content} {ttl} is no TXT record of the zone"));
    }
    Ok(match state.named(&name).iter().any(|other| other.content == content) {
        true => refusal(StatusCode::BAD_REQUEST, 81058, "An identical record already exists."),
        false => success(record(state.add(&name, &content, ttl, PROPAGATION))),
    })
}

/// The error is a breach.
fn answer(state: &mut State, method: &Method, uri: &Uri, body: &[u8]) -> Result<Answer, String> {
    match (method.as_str(), &uri.path().split('/').skip(1).collect::<Vec<_>>()[..]) {
        ("GET", ["zones"]) => {
            let Query(ZoneFilter { name, status }) = Query::try_from_uri(uri).map_err(|why| why.to_string())?;
            let is_asked = name.is_none_or(|name| name == ZONE) && status.is_none_or(|status| status == "active");
            Ok(success(is_asked.then(zone).into_iter().collect()))
        }
        ("GET", ["zones", ZONE_ID, "dns_records"]) => {
            let Query(RecordFilter { r#type, name }) = Query::try_from_uri(uri).map_err(|why| why.to_string())?;
            let is_asked =
                |it: &&Txt| name.iter().all(|name| *name == it.name) && r#type.iter().all(|kind| kind == "TXT");
            Ok(success(state.records.iter().filter(is_asked).map(record).collect()))
        }
        ("POST", ["zones", ZONE_ID, "dns_records"]) => {
            create(state, serde_json::from_slice(body).map_err(|why| why.to_string())?)
        }
        ("DELETE", ["zones", ZONE_ID, "dns_records", id]) => {
            Ok(match state.records.extract_if(.., |record| format!("{:032x}", record.id) == *id).count() {
                0 => refusal(StatusCode::NOT_FOUND, 81044, "Record does not exist."),
                _ => success(json!({"id": id})),
            })
        }
        _ => Err("there is no such route".into()),
    }
}

async fn serve(
    extract::State(shared): extract::State<Shared>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Answer {
    if headers.get(header::AUTHORIZATION).is_none_or(|it| *it != format!("Bearer {CLOUDFLARE_TOKEN}")) {
        return refusal(StatusCode::FORBIDDEN, 9109, "Invalid access token");
    }
    let state = &mut *shared.state();
    answer(state, &method, &uri, &body).unwrap_or_else(|breach| {
        state.breaches.push(format!("{method} {uri}: {breach}"));
        refusal(StatusCode::BAD_REQUEST, 1004, &breach)
    })
}
