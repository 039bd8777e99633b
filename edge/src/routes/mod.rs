//! The routes. Each file's `routes` declares who may call its handlers, and each handler carries its own OpenAPI
//! description. The `resource` module has the code that handlers share.

mod builds;
mod certificates;
mod connect;
mod containers;
mod domains;
mod events;
mod exec;
mod files;
mod filesystems;
mod fleets;
mod flows;
mod fs;
mod jobs;
mod join;
mod keys;
mod nodes;
mod processes;
mod projects;
mod resource;
mod rollouts;
mod sandboxes;
mod schedules;
mod secrets;
mod services;
mod snapshots;
mod system;
mod table;
mod templates;
mod tokens;
mod usage;
mod volumes;
mod webhooks;

use crate::error::ApiError;
use axum::Router;
use axum::http::{Method, StatusCode, Uri};
use davit_shared::model::access::Scope;
pub use resource::{request_for, retry_if_stale};
pub use sandboxes::patched_spec;
pub use table::{ErasedHandler, Route, erased};
use table::{IN_SANDBOX, guarded};
use utoipa_axum::PathItemExt;

pub fn router() -> Router {
    let any_key = Scope::Read.into();
    all()
        .into_iter()
        .fold(Router::new(), Route::mount)
        .fallback(guarded(any_key, erased(unknown_route)))
        .method_not_allowed_fallback(guarded(any_key, erased(unknown_method)))
        .nest("/e2b", crate::e2b::router())
}

/// The routes that the gateway serves under a connection's URL. It admits each request itself.
pub fn guest_router() -> Router {
    let mount = |router: Router, Route { path, methods, handler, .. }| {
        let path = path.strip_prefix(IN_SANDBOX).expect("each is a route into a sandbox");
        router.route(path, axum::routing::on(methods[0].to_method_filter(), move |request| handler(request)))
    };
    let routes = exec::routes().into_iter().chain(into_containers());
    routes.fold(Router::new(), mount).fallback(unknown_route).method_not_allowed_fallback(unknown_method)
}

/// The routes that a sandbox, a service and the gateway all have.
fn into_containers() -> impl Iterator<Item = Route> {
    [processes::routes(), fs::routes(), files::routes(), connect::routes()].into_iter().flatten()
}

fn into_sandboxes_and_services() -> Vec<Route> {
    let shared = || into_containers().chain(connect::other_routes());
    shared().chain(shared().map(Route::for_services)).collect()
}

pub fn all() -> Vec<Route> {
    let groups = [
        system::routes,
        sandboxes::routes,
        filesystems::routes,
        containers::routes,
        exec::routes,
        exec::other_routes,
        into_sandboxes_and_services,
        tokens::routes,
        services::routes,
        domains::routes,
        certificates::routes,
        flows::routes,
        templates::routes,
        rollouts::routes,
        builds::routes,
        volumes::routes,
        snapshots::routes,
        usage::routes,
        projects::routes,
        keys::routes,
        nodes::routes,
        fleets::routes,
        join::routes,
        secrets::routes,
        webhooks::routes,
        schedules::routes,
        jobs::routes,
        events::routes,
    ];
    groups.into_iter().flat_map(|group| group()).collect()
}

async fn unknown_route(uri: Uri) -> ApiError {
    let path: String = uri.path().chars().take(200).collect();
    ApiError::new(StatusCode::NOT_FOUND, "unknown_route", format!("there is no route {path}; see /openapi.json"))
}

async fn unknown_method(method: Method) -> ApiError {
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", format!("this route does not take {method}"))
}
