//! The routes under the URL that `connect` gives: the edge's own routes into a container, and two WebSockets.

mod forward;
mod terminal;

use crate::guests::{GuestCall, GuestDialler, once_awake};
use crate::tokens::{self, Carrier};
use axum::Router;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use davit_edge::{ApiError, Direct, DirectCall};
use davit_guest_protocol::{Frame, Request, Tag};
use davit_shared::store::{self, CallError, CallHandle, Grant, Refused, Store};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::{StatusCode, http};
use serde::de::DeserializeOwned;
use std::sync::{Arc, LazyLock};
use std::time::Duration;
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};
use tower_service::Service;

/// After this long with no frame, a handler writes something to its client, and so learns whether it has left.
const QUIET: Duration = Duration::from_secs(2);

static ROUTER: LazyLock<Router> = LazyLock::new(|| {
    davit_edge::guest_router().route("/terminal", get(terminal::serve)).route("/ports/{port}", get(forward::serve))
});

/// A request whose token is good.
pub struct Admitted {
    dialler: Arc<GuestDialler>,
    pub grant: Grant,
    /// The store, which works only while the API key behind the token does.
    store: Store,
}

/// A call that keeps its resource awake until it is dropped.
pub struct OpenCall {
    guest: GuestCall,
    /// Cancelled when the API key behind the call is revoked.
    revoked: CancellationToken,
    _renewal: DropGuard,
}

pub async fn handle(dialler: &Arc<GuestDialler>, request: http::Request<Incoming>) -> Response {
    let (mut head, body) = request.into_parts();
    if let Some(preflight) = tokens::preflight(&head) {
        return preflight.map(Body::new);
    }
    // A cookie is never enough, so no other page can act for a browser's user.
    let offered = tokens::take(&mut head).into_iter().find(|offered| offered.carrier != Carrier::Cookie);
    let admit = async {
        let missing = "send the token that `connect` gave, as `Authorization: Bearer TOKEN`";
        let offered = offered.ok_or_else(|| ApiError::new(StatusCode::UNAUTHORIZED, "unauthorized", missing))?;
        Ok::<_, ApiError>(Admitted::new(dialler, dialler.store.find_grant(&offered.token).await?))
    };
    for_any_page(match admit.await {
        Ok(admitted) => {
            head.extensions.insert::<Arc<dyn Direct>>(admitted.clone());
            head.extensions.insert(admitted);
            ROUTER.clone().call(http::Request::from_parts(head, Body::new(body))).await.into_response()
        }
        Err(refusal) => refusal.into_response(),
    })
}

/// Lets a page of any origin read the answer, since it had to have the token, and lets no cache keep it.
pub fn for_any_page(mut response: Response) -> Response {
    response.headers_mut().extend([
        (header::ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*")),
        (header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("*")),
        (header::CACHE_CONTROL, HeaderValue::from_static("no-store")),
    ]);
    response
}

/// Renews a call until `ended`. It goes on through a failure of Redis, since the call itself does not need Redis.
async fn renew(call: store::DirectCall, ended: CancellationToken, revoked: CancellationToken) {
    while ended.run_until_cancelled(sleep(CallHandle::RENEW_INTERVAL)).await.is_some() {
        if call.renew().await.is_err_and(|error| error.refusal() == Some(Refused::Unauthorized)) {
            return revoked.cancel();
        }
    }
    let _ = call.close().await;
}

impl Admitted {
    pub fn new(dialler: &Arc<GuestDialler>, grant: Grant) -> Arc<Self> {
        Arc::new(Self { dialler: dialler.clone(), store: dialler.store.on_behalf_of(&grant.key), grant })
    }

    /// Makes a call whose answer is JSON.
    pub async fn ask<T: DeserializeOwned>(&self, request: Request) -> Result<T, ApiError> {
        self.call(request, None).await?.answer().await
    }

    pub async fn call(&self, request: Request, once: Option<&str>) -> Result<OpenCall, ApiError> {
        let (call, location) = once_awake(|| self.store.open_direct(&self.grant, once)).await?;
        let (ended, revoked) = (CancellationToken::new(), CancellationToken::new());
        tokio::spawn(renew(call, ended.clone(), revoked.clone()));
        let renewal = ended.drop_guard();
        let guest = self.dialler.call((&self.grant.project, &self.grant.callee), &location, request).await?;
        Ok(OpenCall { guest, revoked, _renewal: renewal })
    }
}

impl Direct for Admitted {
    fn open(&self, request: Request, once: Option<String>) -> BoxFuture<'_, Result<Box<dyn DirectCall>, ApiError>> {
        async move { Ok(Box::new(self.call(request, once.as_deref()).await?) as Box<dyn DirectCall>) }.boxed()
    }
}

fn revoked() -> CallError {
    CallError::new(401, "unauthorized", "the API key behind the token has been revoked")
}

impl OpenCall {
    pub async fn next(&mut self) -> Result<Frame, CallError> {
        self.revoked.run_until_cancelled(self.guest.receive()).await.ok_or_else(revoked)?
    }

    /// Sends a frame of input. Returns false if the guest wants no more, in which case its answer says why.
    pub async fn put(&mut self, frame: &Frame) -> Result<bool, CallError> {
        self.revoked.run_until_cancelled(self.guest.call.send(frame)).await.ok_or_else(revoked)?
    }

    pub async fn answer<T: DeserializeOwned>(mut self) -> Result<T, ApiError> {
        let mut json = Vec::new();
        while let Frame { tag: Tag::Data, data } = self.next().await? {
            json.extend(data);
        }
        davit_edge::read_from_guest(&json)
    }
}

impl DirectCall for OpenCall {
    fn send<'a>(&'a mut self, frame: &'a Frame) -> BoxFuture<'a, Result<bool, ApiError>> {
        async move { Ok(self.put(frame).await?) }.boxed()
    }

    fn receive(&mut self) -> BoxFuture<'_, Result<Option<Frame>, ApiError>> {
        let Self { guest: GuestCall { call, runtime, container, .. }, revoked: is_revoked, .. } = self;
        let next = is_revoked.run_until_cancelled(call.receive_within(QUIET, runtime.as_deref(), container));
        async move { Ok(next.await.ok_or_else(revoked)?.transpose()?) }.boxed()
    }
}
