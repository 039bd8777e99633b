use super::resource;
use super::resource::{Answer, DryRun};
use super::table::{Route, routes};
use crate::auth::Session;
use crate::error::ApiError;
use crate::openapi::{Applied, Named, Written};
use crate::query::{Paging, Selector, Target};
use crate::write::{Attempts, Idempotency, Precondition, Wait, Write};
use axum::Json;
use axum::http::Uri;
use davit_shared::model::access::Scope;
use davit_shared::model::api::{Node, Page};
use davit_shared::model::spec::NodeSpec;
use davit_shared::store::Verb;

pub fn routes() -> Vec<Route> {
    routes! {
        Scope::Operator => [list_nodes, get_node, put_node, delete_node, cordon_node, uncordon_node, drain_node],
    }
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
/// The node is drained, and the job ends when no sandbox is left on it. If a fleet bought the node's server, the server
/// is then deleted.
#[utoipa::path(delete, path = "/v1/nodes/{name}", tag = "nodes",
    params(Wait, Idempotency, Precondition,
        ("force" = Option<bool>, Query, description = "Give up on its sandboxes, as for a node that is gone for good.")),
    responses(Written<Node>))]
async fn delete_node(target: Target, write: Write) -> Answer {
    resource::delete_or_force::<Node>(target, write).await
}

/// Close a node to new work
#[utoipa::path(post, path = "/v1/nodes/{name}/cordon", tag = "nodes", params(Idempotency, Precondition),
    responses(Written<Node>))]
async fn cordon_node(target: Target, write: Write) -> Answer {
    resource::act::<Node>(Verb::Cordon, target, write).await
}

/// Open a node to new work again
#[utoipa::path(post, path = "/v1/nodes/{name}/uncordon", tag = "nodes", params(Idempotency, Precondition),
    responses(Written<Node>))]
async fn uncordon_node(target: Target, write: Write) -> Answer {
    resource::act::<Node>(Verb::Uncordon, target, write).await
}

/// Drain a node
///
/// The node is closed to new work, and sandboxes with `reschedule` move off it. The job ends when no sandbox at all is
/// left on the node.
#[utoipa::path(post, path = "/v1/nodes/{name}/drain", tag = "nodes", params(Wait, Idempotency, Precondition),
    responses(Written<Node>))]
async fn drain_node(target: Target, write: Write) -> Answer {
    resource::act::<Node>(Verb::Drain, target, write).await
}
