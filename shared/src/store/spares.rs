//! Nodes' spare networks. None of it needs a lease.

use super::{Error, SpareStep, Store};
use crate::model::id::Id;
use crate::model::time::Moment;
use crate::policy::placement::spares;
use crate::policy::transaction::{keys, read};
use std::collections::BTreeSet;

impl Store {
    /// Up to `most` nodes that are due to have spares made, and when the first node with orders is due.
    pub async fn nodes_due_spares(&self, most: usize) -> Result<(Vec<Id>, Option<Moment>), Error> {
        self.query(|tx| Ok(tx.unchecked(|| spares::due(tx, most)))).await
    }

    pub async fn next_spare_step(&self, node: &Id) -> Result<SpareStep, Error> {
        self.transact(|tx| Ok(spares::next_step(tx, node))).await
    }

    pub async fn note_spare_made(&self, node: &Id, spare: &Id) -> Result<(), Error> {
        self.apply(|tx| spares::note_made(tx, node, spare)).await
    }

    pub async fn give_up_spares(&self, node: &Id) -> Result<(), Error> {
        self.apply(|tx| spares::give_up(tx, node)).await
    }

    /// Drops the spares that the node has lost, or should no longer have. Answers with those of the `unused` networks on
    /// the node that are neither a spare nor an allocation's. List them before this call.
    pub async fn review_spares(
        &self,
        node: &Id,
        unused: &BTreeSet<Id>,
        running: &BTreeSet<Id>,
        listed_at: Moment,
    ) -> Result<Vec<Id>, Error> {
        let held = self.transact(|tx| Ok(spares::review(tx, node, running, listed_at))).await?;
        let mut strays = Vec::from_iter(unused.difference(&held).cloned());
        if !strays.is_empty() {
            let resources = self.query(|tx| Ok(tx.refs(read!["HVALS", keys::groups(node)]))).await?;
            let allocations = self.allocations_of(resources.iter().collect()).await?;
            strays.retain(|id| !allocations.contains_key(id));
        }
        Ok(strays)
    }
}
