//! Davit's HTTP API. It holds no state: a request is validated, then becomes one Redis script.
//!
//! The same [`router`] runs as a Cloudflare Worker (`worker`, for wasm32) and inside `davit api`.
//! Whoever mounts it puts a [`Context`] in each request's extensions. The gateway mounts [`guest_router`], with a
//! [`Direct`], and [`e2b_router`].

mod auth;
mod call;
mod cron;
mod e2b;
mod error;
mod guest;
mod openapi;
mod output;
mod query;
mod routes;
pub mod trace;
mod upload;
#[cfg(target_arch = "wasm32")]
mod worker;
mod write;

use davit_shared::model::domain::Domain;
use davit_shared::model::keyring::Keyring;
use davit_shared::store::{Store, StreamBudget};
use futures_util::future::BoxFuture;
use std::sync::Arc;
use std::time::Duration;

pub use call::read as read_from_guest;
pub use cron::tick;
pub use e2b::router as e2b_router;
pub use error::ApiError;
pub use guest::{Direct, DirectCall};
#[cfg(not(target_arch = "wasm32"))]
pub use openapi::document::whole as openapi;
pub use query::Query;
pub use routes::{guest_router, router};

#[derive(Clone)]
pub struct Context {
    pub store: Store,
    /// The value of `DAVIT_ADMIN_KEY`. Without it, every request that needs a key is refused.
    pub admin_key: Option<String>,
    /// The keyring, or what is wrong with its settings. The error is kept because a Worker has no start-up at which to
    /// report it.
    pub keyring: Result<Keyring, String>,
    pub stream_budget: Result<StreamBudget, String>,
    pub domain: Result<Option<Domain>, String>,
    pub platform: Platform,
}

/// What the router needs of the runtime that it is mounted in.
#[derive(Clone)]
pub struct Platform {
    /// Spawns a task that need not outlive its request.
    pub spawn: fn(BoxFuture<'static, ()>),
    /// Spawns a task that is run to its end even if the answer has been sent.
    pub finish: Arc<dyn Fn(BoxFuture<'static, ()>) + Send + Sync>,
    pub sleep: fn(Duration) -> BoxFuture<'static, ()>,
    /// `None` unless traces are exported.
    pub tracer: Option<Arc<dyn trace::Tracer>>,
}
