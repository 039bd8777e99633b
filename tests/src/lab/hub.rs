//! A registry that behaves as Docker Hub does, in front of the lab's own: it wants a token from a separate service,
//! counts each `GET` of a manifest as a pull, and answers 429 when it is told to.

use super::{HOST, Registry};
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use data_encoding::BASE64;
use serde_json::json;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use tokio_util::task::AbortOnDropHandle;

const PORT: u16 = 5002;
const TOKEN: &str = "lab-token";

#[derive(Default)]
struct Shared {
    login: Mutex<Option<String>>,
    is_limiting: AtomicBool,
    counted: AtomicUsize,
    asked: AtomicUsize,
}

pub struct Hub {
    shared: Arc<Shared>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Hub {
    /// Starts the hub. It serves the images of the lab's [`Registry`], to anyone until a login is required. A pull of
    /// an image whose name begins with `stalled` never ends.
    pub async fn start() -> Self {
        let shared = Arc::new(Shared::default());
        let listener = tokio::net::TcpListener::bind((HOST, PORT)).await.unwrap();
        let router = axum::Router::new().fallback(answer).with_state(shared.clone());
        Self { shared, _server: AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, router).into_future())) }
    }

    pub fn image(name_and_tag: &str) -> String {
        format!("{HOST}:{PORT}/{name_and_tag}")
    }

    /// `login` is `user:password`.
    pub fn require_login(&self, login: &str) {
        *self.shared.login.lock().unwrap() = Some(format!("Basic {}", BASE64.encode(login.as_bytes())));
    }

    /// While the hub is limiting, it answers every request for a manifest with 429.
    pub fn set_limiting(&self, is_limiting: bool) {
        self.shared.is_limiting.store(is_limiting, Ordering::Relaxed);
    }

    /// How many requests have counted against the allowance.
    pub fn counted(&self) -> usize {
        self.shared.counted.load(Ordering::Relaxed)
    }

    /// How many requests for a manifest the hub has had, of any method.
    pub fn asked(&self) -> usize {
        self.shared.asked.load(Ordering::Relaxed)
    }
}

fn refusal(status: StatusCode, code: &str, message: &str) -> Response {
    let body = json!({"errors": [{"code": code, "message": message}]}).to_string();
    (status, [(header::CONTENT_TYPE, "application/json")], body).into_response()
}

async fn answer(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    let path = request.uri().path();
    let authorization = request.headers().get(header::AUTHORIZATION).map(|value| value.to_str().unwrap());
    let unauthorized = || refusal(StatusCode::UNAUTHORIZED, "UNAUTHORIZED", "authentication required");
    if path == "/token" {
        let is_allowed = shared.login.lock().unwrap().as_deref().is_none_or(|login| Some(login) == authorization);
        let is_scoped =
            request.uri().query().is_some_and(|query| query.contains("service=hub") && query.contains("pull"));
        return if is_allowed && is_scoped {
            json!({"token": TOKEN}).to_string().into_response()
        } else {
            unauthorized()
        };
    }
    if authorization != Some(&format!("Bearer {TOKEN}")) {
        let challenge = format!(r#"Bearer realm="http://{HOST}:{PORT}/token",service="hub""#);
        return ([(header::WWW_AUTHENTICATE, challenge)], unauthorized()).into_response();
    }
    if path.contains("/manifests/") {
        shared.asked.fetch_add(1, Ordering::Relaxed);
        if path.starts_with("/v2/stalled") {
            return std::future::pending().await;
        }
        if shared.is_limiting.load(Ordering::Relaxed) {
            let message = "You have reached your unauthenticated pull rate limit.";
            let refusal = refusal(StatusCode::TOO_MANY_REQUESTS, "TOOMANYREQUESTS", message);
            return ([(header::RETRY_AFTER, "3")], refusal).into_response();
        }
        shared.counted.fetch_add(usize::from(request.method() == Method::GET), Ordering::Relaxed);
    }
    let (http, url) = (crate::api::Api::new(0).http, format!("http://{}", Registry::image(&path[1..])));
    let passed = http.request(request.method().clone(), url).headers(request.headers().clone()).send().await.unwrap();
    axum::http::Response::from(passed).map(Body::new)
}
