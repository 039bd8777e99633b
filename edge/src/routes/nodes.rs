use super::resource::{self, Answer, DryRun};
use crate::auth::Session;
use crate::error::ApiError;
use crate::openapi::{Applied, Named, Written};
use crate::query::{Paging, Selector, Target};
use crate::write::{Attempts, Idempotency, Precondition, Wait, Write};
use axum::Json;
use axum::http::Uri;
use davit_shared::api::{Node, Page};
use davit_shared::spec::NodeSpec;
use davit_shared::store::Verb;
use utoipa_axum::{router::OpenApiRouter, routes};

pub fn routes() -> OpenApiRouter {
    OpenApiRouter::new().routes(routes!(list_nodes)).routes(routes!(get_node, put_node, delete_node))
}

/// List nodes
#[utoipa::path(get, path = "/v1/nodes", tag = "nodes", params(Paging, Selector),
    responses((status = OK, description = "One page", body = Page<Node>)))]
async fn list_nodes(session: Session, uri: Uri) -> Result<Json<Page<Node>>, ApiError> {
    resource::list(session, uri).await
}

/// Read a node
#[utoipa::path(get, path = "/v1/nodes/{name}", tag = "nodes",
    responses((status = OK, description = "The node", body = Node)))]
async fn get_node(session: Session, target: Target, uri: Uri) -> Answer {
    resource::read::<Node>(session, target, uri).await
}

/// Add or update a node
///
/// Its job succeeds once a sidecar has reached the node's Docker engine.
#[utoipa::path(put, path = "/v1/nodes/{name}", tag = "nodes",
    params(Wait, Attempts, DryRun, Idempotency, Precondition),
    request_body = inline(Named<NodeSpec>), responses(Applied<Node>))]
async fn put_node(target: Target, write: Write) -> Answer {
    resource::put::<NodeSpec, Node>(target, write).await
}

/// Remove a node
///
/// It takes no more work, and its job ends when no sandbox is left on it.
#[utoipa::path(delete, path = "/v1/nodes/{name}", tag = "nodes", params(Wait, Idempotency, Precondition),
    responses(Written<Node>))]
async fn delete_node(target: Target, write: Write) -> Answer {
    resource::act::<Node>(Verb::Delete, target, write).await
}
