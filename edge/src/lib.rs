//! Davit's HTTP API. It holds no state: a request is validated, then becomes one Redis script.
//!
//! The same [`router`] runs as a Cloudflare Worker (`worker`, for wasm32) and inside `davit api`.
//! Whoever mounts it puts a [`Context`] in each request's extensions.

mod auth;
mod cron;
mod error;
mod openapi;
mod query;
mod routes;
#[cfg(target_arch = "wasm32")]
mod worker;
mod write;

use davit_shared::keyring::Keyring;
use davit_shared::store::Store;

pub use cron::tick;

#[derive(Clone)]
pub struct Context {
    pub store: Store,
    /// Without it, every request that needs a key is refused.
    pub admin_key: Option<String>,
    /// Or what is wrong with its settings, which a Worker has no start-up to report at.
    pub keyring: Result<Keyring, String>,
}

pub fn router() -> axum::Router {
    routes::all()
        .split_for_parts()
        .0
        .fallback(routes::unknown_route)
        .method_not_allowed_fallback(routes::unknown_method)
}
