//! The routes. Each file's `routes` declares who may call its handlers, and each handler carries its own OpenAPI
//! description. The `resource` module has the code that handlers share.

mod containers;
mod events;
mod files;
mod fleets;
mod flows;
mod jobs;
mod join;
mod keys;
mod nodes;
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
pub use table::{ErasedHandler, Route};
use table::{erased, guarded};

pub fn router() -> Router {
    let any_key = Scope::Read.into();
    all()
        .into_iter()
        .fold(Router::new(), Route::mount)
        .fallback(guarded(any_key, erased(unknown_route)))
        .method_not_allowed_fallback(guarded(any_key, erased(unknown_method)))
}

pub fn all() -> Vec<Route> {
    let groups = [
        system::routes,
        sandboxes::routes,
        containers::routes,
        files::routes,
        tokens::routes,
        services::routes,
        flows::routes,
        templates::routes,
        rollouts::routes,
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
