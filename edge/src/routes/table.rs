//! Binds a handler to the path and method in its OpenAPI description, and to the access that it needs.
//!
//! This module is written to keep the Worker small: the router sees one type of handler, and the code that describes
//! the handlers is left out.

use crate::auth::{Access, admit};
use crate::error::ApiError;
use axum::Router;
use axum::extract::Request;
use axum::handler::Handler;
use axum::response::Response;
use axum::routing::on;
use futures_util::future::BoxFuture;
use std::sync::Arc;
use utoipa::openapi::HttpMethod;
use utoipa_axum::PathItemExt;

pub type ErasedHandler = Arc<dyn Fn(Request) -> BoxFuture<'static, Response> + Send + Sync>;

pub struct Route {
    pub path: String,
    pub methods: Vec<HttpMethod>,
    pub access: Access,
    pub handler: ErasedHandler,
    #[cfg(not(target_arch = "wasm32"))]
    pub describe: fn() -> utoipa_axum::router::UtoipaMethodRouter,
}

/// The start of the path of each route into a sandbox.
pub const IN_SANDBOX: &str = "/v1/sandboxes/{id}";

impl Route {
    /// The same route into a service's replica. Its description is made from the sandbox's.
    pub fn for_services(self) -> Self {
        Self { path: self.path.replace(IN_SANDBOX, "/v1/services/{name}"), ..self }
    }

    pub fn mount(router: Router, Self { path, methods, access, handler, .. }: Self) -> Router {
        router.route(&path, on(methods[0].to_method_filter(), guarded(access, handler)))
    }
}

pub fn erased<T, H: Handler<T, ()>>(handler: H) -> ErasedHandler {
    Arc::new(move |request| Box::pin(handler.clone().call(request, ())))
}

/// The handler, behind the check of the caller's access.
pub fn guarded(
    access: Access,
    handler: ErasedHandler,
) -> impl FnOnce(Request) -> BoxFuture<'static, Result<Response, ApiError>> + Clone {
    move |request| Box::pin(admit(access, request, handler))
}

/// Lists handlers under the access that they need, as in `Scope::Read => [list_jobs, get_job]`.
macro_rules! routes {
    ($($access:expr => [$($handler:ident),+ $(,)?]),+ $(,)?) => {
        utoipa_axum::paste! {
            vec![$($(Route {
                path: <[<__path_ $handler>] as utoipa::Path>::path(),
                methods: <[<__path_ $handler>] as utoipa::Path>::methods(),
                access: $access.into(),
                handler: super::table::erased($handler),
                #[cfg(not(target_arch = "wasm32"))]
                describe: || utoipa_axum::routes!($handler),
            }),+),+]
        }
    };
}

pub(super) use routes;
