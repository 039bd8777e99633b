//! What E2B's SDKs ask of the gateway: the control API, a sandbox's ports, and `envd`, which is E2B's own program in a
//! sandbox. Here the gateway answers for `envd`, and the guest does the work.
//!
//! - `address` tells which of those a request is for, and `access` checks its token or its signature.
//! - `process` and `filesystem` are `envd`'s services, over `rpc`. `files` carries files' bytes.
//! - `error` has the forms that the SDKs turn into their exceptions.

mod access;
mod address;
mod error;
mod files;
mod filesystem;
mod process;
mod rpc;

pub use access::{add_traffic_tokens, check_for_port, vouch};
pub use address::{API_LABEL, Address, find_sandbox};
pub use error::port_refusal;

use crate::connect::{self, Admitted};
use crate::{Gateway, tokens};
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Router};
use davit_guest_protocol::Request;
use davit_shared::model::id::Id;
use error::Error;
use hyper::{StatusCode, http};
use std::sync::{Arc, LazyLock};
use tower_service::Service;

static API: LazyLock<Router> = LazyLock::new(davit_edge::e2b_router);

static ENVD: LazyLock<Router> = LazyLock::new(|| {
    Router::new()
        .route("/health", get(health))
        .route("/files", get(files::download).post(files::upload))
        .route("/process.Process/List", post(process::list))
        .route("/process.Process/Start", post(process::start))
        .route("/process.Process/Connect", post(process::connect))
        .route("/process.Process/Update", post(process::resize))
        .route("/process.Process/SendInput", post(process::send_input))
        .route("/process.Process/StreamInput", post(process::stream_input))
        .route("/process.Process/CloseStdin", post(process::close_input))
        .route("/process.Process/SendSignal", post(process::signal))
        .route("/filesystem.Filesystem/Stat", post(filesystem::stat))
        .route("/filesystem.Filesystem/MakeDir", post(filesystem::make_folder))
        .route("/filesystem.Filesystem/Move", post(filesystem::rename))
        .route("/filesystem.Filesystem/ListDir", post(filesystem::list))
        .route("/filesystem.Filesystem/Remove", post(filesystem::remove))
        .route("/filesystem.Filesystem/WatchDir", post(filesystem::watch))
        .route("/filesystem.Filesystem/CreateWatcher", post(filesystem::start_watch))
        .route("/filesystem.Filesystem/GetWatcherEvents", post(filesystem::poll_watch))
        .route("/filesystem.Filesystem/RemoveWatcher", post(filesystem::end_watch))
        .fallback(async || Error::Unimplemented("Davit does not have this route of envd's".into()))
});

/// The sandbox that a request has been admitted to.
type Sandbox = Extension<Arc<Admitted>>;

pub async fn serve_api(gateway: &Gateway, mut request: http::Request<Body>) -> Response {
    request.extensions_mut().insert(gateway.api.clone());
    API.clone().call(request).await.into_response()
}

/// `sandbox` is `None` for a signed URL under `E2B_SANDBOX_URL`, which does not say whose it is.
pub async fn serve_envd(gateway: &Gateway, sandbox: Option<Id>, request: http::Request<Body>) -> Response {
    let (mut head, body) = request.into_parts();
    if let Some(preflight) = tokens::preflight(&head) {
        return preflight.map(Body::new);
    }
    let serve = async {
        let admitted = access::admit(gateway, sandbox, &head).await?;
        // A request's body takes memory before any call is made for it.
        let _counted = gateway.guests.count_call(&admitted.grant.project)?;
        head.extensions.insert(admitted);
        Ok::<_, Error>(ENVD.clone().call(http::Request::from_parts(head, body)).await)
    };
    connect::for_any_page(serve.await.into_response())
}

async fn health(Extension(sandbox): Sandbox) -> Result<StatusCode, Error> {
    sandbox.ask::<()>(Request::Ping).await?;
    Ok(StatusCode::NO_CONTENT)
}
