//! Checks each node's allocated counts against the groups on it, and corrects them.

use super::each_node::each_node;
use super::{Report, report};
use crate::Work;

pub async fn pass(work: &Work) -> anyhow::Result<Report> {
    each_node(work, |visit| async move {
        let corrected = work.services.store.recount(&visit.node.id).await?;
        if corrected {
            tracing::warn!("its allocated counts were wrong, and have been corrected");
        }
        Ok(report([("corrected", corrected.into())]))
    })
    .await
}
