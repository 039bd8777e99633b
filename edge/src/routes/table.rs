//! Binds a handler to the path and method in its OpenAPI description.
//!
//! Written for the Worker's size: the router sees one type of handler, and the code that describes them is left out.

use axum::Router;
use axum::extract::Request;
use axum::handler::Handler;
use axum::response::Response;
use axum::routing::on;
use futures_util::future::BoxFuture;
use std::sync::Arc;
use utoipa::openapi::HttpMethod;
use utoipa_axum::PathItemExt;

type Answer = Arc<dyn Fn(Request) -> BoxFuture<'static, Response> + Send + Sync>;

pub struct Route {
    pub path: String,
    pub methods: Vec<HttpMethod>,
    pub answer: Answer,
    #[cfg(not(target_arch = "wasm32"))]
    pub describe: fn() -> utoipa_axum::router::UtoipaMethodRouter,
}

impl Route {
    pub fn mount(router: Router, Self { path, methods, answer, .. }: Self) -> Router {
        router.route(&path, on(methods[0].to_method_filter(), move |request: Request| answer(request)))
    }
}

pub fn erased<T, H: Handler<T, ()>>(handler: H) -> Answer {
    Arc::new(move |request| Box::pin(handler.clone().call(request, ())))
}

macro_rules! routes {
    ($($handler:ident),+ $(,)?) => {
        utoipa_axum::paste! {
            vec![$(Route {
                path: <[<__path_ $handler>] as utoipa::Path>::path(),
                methods: <[<__path_ $handler>] as utoipa::Path>::methods(),
                answer: super::table::erased($handler),
                #[cfg(not(target_arch = "wasm32"))]
                describe: || utoipa_axum::routes!($handler),
            }),+]
        }
    };
}

pub(super) use routes;
