//! Connects to a node for work under a lease. The outer error ends the work, and the inner one is the node's.

use super::Borrowed;
use crate::Work;
use davit_engine::WorkError;
use davit_runtime::{Fault, KnownNode, Runtime};
use davit_shared::model::id::Id;
use davit_shared::model::vocabulary::Kind;
use davit_shared::store::Caller;
use std::sync::Arc;

pub async fn known_node(work: &Work, node: &Id) -> Result<KnownNode, WorkError> {
    let node = match work.nodes.get(node) {
        Some(connection) => KnownNode::by(node, connection),
        None => KnownNode::of(&work.services.store.read(&Caller::admin(), &Kind::Node, node.as_str()).await?),
    };
    node.ok_or_else(WorkError::needs_newer_sidecar)
}

/// Borrows a connection that nothing else is using, for a stream.
pub async fn borrow(work: &Work, node: &Id) -> Result<Result<Borrowed, Fault>, WorkError> {
    let node = known_node(work, node).await?;
    if let Err(fault) = work.interruptible(work.services.connect(&node, false)).await?? {
        return Ok(Err(fault));
    }
    work.interruptible(work.services.nodes.borrow(&node)).await
}

pub async fn reach(work: &Work, node: &Id) -> Result<Result<Arc<dyn Runtime>, Fault>, WorkError> {
    let node = known_node(work, node).await?;
    Ok(work.interruptible(work.services.connect(&node, false)).await??.map(|connection| connection.runtime))
}
