//! A webhook receiver on the lab's loopback. The first part of the path says how it behaves.

use super::Lab;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use serde_json::Value;
use std::sync::{Arc, Mutex};

#[derive(Clone, Debug)]
pub struct Received {
    pub path: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Received {
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    pub fn id(&self) -> &str {
        self.headers["webhook-id"].to_str().unwrap()
    }
}

#[derive(Clone)]
pub struct Receiver {
    pub port: u16,
    received: Arc<Mutex<Vec<Received>>>,
}

impl Receiver {
    pub async fn start(lab: &Lab) -> Self {
        let receiver = Self { port: lab.free_port(), received: Arc::default() };
        let listener = tokio::net::TcpListener::bind(("127.0.0.1", receiver.port)).await.unwrap();
        tokio::spawn(
            axum::serve(listener, axum::Router::new().fallback(receive).with_state(receiver.clone())).into_future(),
        );
        receiver
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    pub fn at(&self, path: &str) -> Vec<Received> {
        self.received.lock().unwrap().iter().filter(|received| received.path == path).cloned().collect()
    }

    pub async fn until_count(&self, path: &str, count: usize) -> Vec<Received> {
        crate::eventually(&format!("{count} requests to {path}"), async || {
            Some(self.at(path)).filter(|all| all.len() >= count)
        })
        .await
    }
}

async fn receive(State(receiver): State<Receiver>, uri: Uri, headers: HeaderMap, body: Bytes) -> Response {
    receiver.received.lock().unwrap().push(Received { path: uri.path().into(), headers, body });
    match uri.path() {
        "/hang" => std::future::pending().await,
        "/redirect" => Redirect::temporary("/redirected").into_response(),
        "/broken" => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        "/flaky" if receiver.at("/flaky").len() <= 2 => StatusCode::SERVICE_UNAVAILABLE.into_response(),
        _ => StatusCode::NO_CONTENT.into_response(),
    }
}
