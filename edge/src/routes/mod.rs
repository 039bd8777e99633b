//! The routes. Each handler carries its own OpenAPI description; `resource` has what they share.

mod containers;
mod events;
mod files;
mod fleets;
mod jobs;
mod join;
mod keys;
mod nodes;
mod projects;
mod resource;
mod sandboxes;
mod schedules;
mod secrets;
mod system;
mod templates;
mod volumes;
mod webhooks;

use crate::error::ApiError;
use axum::http::{Method, StatusCode, Uri};
use utoipa_axum::router::OpenApiRouter;

pub fn all() -> OpenApiRouter {
    let groups = [
        sandboxes::routes,
        containers::routes,
        files::routes,
        templates::routes,
        volumes::routes,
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
    groups.into_iter().fold(system::routes(), |all, group| all.merge(group()))
}

pub async fn unknown_route(uri: Uri) -> ApiError {
    let path: String = uri.path().chars().take(200).collect();
    ApiError::new(StatusCode::NOT_FOUND, "unknown_route", format!("there is no route {path}; see /openapi.json"))
}

pub async fn unknown_method(method: Method) -> ApiError {
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", format!("this route does not take {method}"))
}
