//! The part of Cloudflare's API that `wrangler deploy` uses for a new Worker with static assets. It follows the calls of the
//! real wrangler, and any other call fails the test.

use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::{Json, body::Bytes};
use serde_json::{Value, json};
use std::sync::{Arc, Mutex};
use tokio_util::task::AbortOnDropHandle;

const ADDRESS: &str = "127.0.0.1:6998";
const TOKEN: &str = "lab-workers-token";
const ACCOUNT: &str = "0123456789abcdef0123456789abcdef";

#[derive(Clone, Default)]
pub struct Deployed {
    /// The `metadata` part of each upload, which has the bindings and the placement.
    pub uploads: Vec<Value>,
    pub schedules: Value,
    unknown_calls: Vec<String>,
}

pub struct WorkersApi {
    deployed: Arc<Mutex<Deployed>>,
    _server: AbortOnDropHandle<()>,
}

async fn metadata(headers: &HeaderMap, body: Bytes) -> Value {
    let boundary = multer::parse_boundary(headers[header::CONTENT_TYPE].to_str().unwrap()).unwrap();
    let mut form = multer::Multipart::new(futures_util::stream::iter([Ok::<_, std::io::Error>(body)]), boundary);
    while let Some(part) = form.next_field().await.unwrap() {
        if part.name() == Some("metadata") {
            return serde_json::from_slice(&part.bytes().await.unwrap()).unwrap();
        }
    }
    panic!("the upload has no metadata")
}

async fn serve(
    State(deployed): State<Arc<Mutex<Deployed>>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> (StatusCode, Json<Value>) {
    let refusal = |status, code: u32| {
        (status, Json(json!({"success": false, "errors": [{"code": code, "message": "no"}], "result": null})))
    };
    if headers.get(header::AUTHORIZATION).is_none_or(|given| *given != format!("Bearer {TOKEN}")) {
        return refusal(StatusCode::UNAUTHORIZED, 10000);
    }
    let path = uri.path().strip_prefix(&format!("/accounts/{ACCOUNT}/workers")).unwrap_or(uri.path());
    let result = match (method.as_str(), path) {
        ("GET", "/services/davit") => return refusal(StatusCode::NOT_FOUND, 10090),
        ("GET", "/scripts/davit/secrets" | "/scripts/davit/settings" | "/scripts/davit/deployments") => {
            return refusal(StatusCode::NOT_FOUND, 10007);
        }
        ("POST", "/scripts/davit/assets-upload-session") => json!({"jwt": "uploaded", "buckets": []}),
        ("PUT", "/scripts/davit") => {
            let metadata = metadata(&headers, body).await;
            deployed.lock().unwrap().uploads.push(metadata);
            json!({"id": "davit", "etag": "1", "startup_time_ms": 1, "deployment_id": "0123456789abcdef0123456789abcdef"})
        }
        ("GET", "/workers/davit") => {
            json!({"subdomain": {"enabled": true, "previews_enabled": true, "url": format!("https://{}", WorkersApi::HOST)}})
        }
        ("GET", "/subdomain") => json!({"subdomain": "lab"}),
        ("GET" | "POST", "/scripts/davit/subdomain") => json!({"enabled": true, "previews_enabled": true}),
        ("PUT", "/scripts/davit/schedules") => {
            deployed.lock().unwrap().schedules = serde_json::from_slice(&body).unwrap();
            json!({"schedules": []})
        }
        _ => {
            deployed.lock().unwrap().unknown_calls.push(format!("{method} {path}"));
            return refusal(StatusCode::NOT_FOUND, 7003);
        }
    };
    (StatusCode::OK, Json(json!({"success": true, "errors": [], "messages": [], "result": result})))
}

impl WorkersApi {
    /// The host name that the Worker gets.
    pub const HOST: &str = "davit.lab.workers.dev";
    /// What points wrangler at the stand-in, and keeps it from any other server.
    pub const SETTINGS: [(&str, &str); 6] = [
        ("CLOUDFLARE_API_TOKEN", TOKEN),
        ("CLOUDFLARE_ACCOUNT_ID", ACCOUNT),
        ("CLOUDFLARE_API_BASE_URL", "http://127.0.0.1:6998"),
        ("WRANGLER_SEND_METRICS", "false"),
        ("WRANGLER_HIDE_BANNER", "true"),
        ("CLOUDFLARE_CF_FETCH_ENABLED", "false"),
    ];

    pub async fn start() -> Self {
        let deployed = Arc::<Mutex<Deployed>>::default();
        let router =
            axum::Router::new().fallback(serve).layer(DefaultBodyLimit::disable()).with_state(deployed.clone());
        let server = axum::serve(tokio::net::TcpListener::bind(ADDRESS).await.unwrap(), router);
        Self { deployed, _server: AbortOnDropHandle::new(tokio::spawn(async { server.await.unwrap() })) }
    }

    pub fn deployed(&self) -> Deployed {
        let deployed = self.deployed.lock().unwrap().clone();
        assert_eq!(deployed.unknown_calls, [""; 0]);
        deployed
    }
}
