//! Runs a task's work on every node, several at a time. One node's fault is only counted.

use super::{PassOn, Report, pass_on, report};
use crate::Work;
use davit_runtime::{Fault, FaultKind, KnownNode, Runtime};
use davit_shared::model::record::Record;
use davit_shared::model::vocabulary::Kind;
use futures_util::{StreamExt, stream};
use std::sync::Arc;
use tracing::Instrument;

const NODES_AT_ONCE: usize = 32;

pub struct Visit {
    pub record: Record,
    pub node: KnownNode,
}

impl Visit {
    /// Connects to the node. Returns `None` for a node that is known to be failing: its own checks are
    /// already trying it.
    pub async fn connect(&self, work: &Work) -> anyhow::Result<Option<Arc<dyn Runtime>>> {
        if self.node.status.failing_since.is_some() {
            return Ok(None);
        }
        Ok(Some(work.services.connect(&self.node, false).await.map_err(pass_on)??.runtime))
    }
}

async fn joined_nodes(work: &Work) -> anyhow::Result<Vec<Visit>> {
    let nodes = work.services.store.list_all(&Kind::Node).await?;
    work.services.nodes.keep_only(&nodes.iter().map(|view| view.record.id.clone()).collect());
    let joined = nodes.into_iter().filter(|view| view.record.node().capacity.is_some());
    Ok(joined.filter_map(|view| Some(Visit { node: KnownNode::of(&view)?, record: view.record })).collect())
}

/// Adds up the nodes' reports. If some node is left to another sidecar, the rest are still visited first.
pub async fn each_node<F>(work: &Work, visit: impl Fn(Visit) -> F) -> anyhow::Result<Report>
where
    F: Future<Output = anyhow::Result<Report>>,
{
    let nodes = joined_nodes(work).await?;
    let mut total = report([("nodes", nodes.len())]);
    let visits: Vec<_> = nodes
        .into_iter()
        .map(|node| {
            let (id, span) = (node.node.id.clone(), tracing::info_span!("visit", node = node.record.name));
            let visited = visit(node);
            async move {
                let error = match visited.await {
                    Ok(counts) => return anyhow::Ok(counts),
                    Err(error) => error,
                };
                let fault = error.downcast::<Fault>()?;
                tracing::warn!(%fault, "skipping the node");
                if fault.blames_node() {
                    work.services.store.note_node_failure(&id, fault.kind == FaultKind::TimedOut).await?;
                }
                Ok(report([("nodes_failed", 1)]))
            }
            .instrument(span)
        })
        .collect();
    let mut reports = stream::iter(visits).buffer_unordered(NODES_AT_ONCE);
    let mut is_partial = false;
    while let Some(counts) = reports.next().await {
        match counts {
            Err(error) if error.is::<PassOn>() => is_partial = true,
            counts => counts?.into_iter().for_each(|(what, count)| *total.entry(what).or_default() += count),
        }
    }
    if is_partial { Err(PassOn.into()) } else { Ok(total) }
}
