//! A snapshot: taken whole by one holder, or begun again by the next; and erased from the store when it is deleted.
//!
//! - `reading`: has a node read the files as they are at one instant.
//! - `stored`: puts them in the store. `packed`: leaves them on the node, for forks.

mod packed;
mod reading;
mod stored;

use crate::volume::TransferError;
use crate::{Handler, Work};
use davit_engine::WorkError;
use davit_shared::model::api::{Failure, SnapshotStatus};
use davit_shared::model::record::{Record, ResourceView};
use davit_shared::model::spec::Purpose;
use davit_shared::model::vocabulary::{Desired, Phase, State};
use davit_shared::store::Outcome;

pub struct SnapshotWork {
    record: Record,
    /// The snapshot's status, once the snapshot is ready.
    status: Option<SnapshotStatus>,
}

impl SnapshotWork {
    pub fn new(view: ResourceView) -> Result<Self, WorkError> {
        Ok(Self { status: view.status().map_err(|_| WorkError::needs_newer_sidecar())?, record: view.record })
    }

    fn stays_on_node(&self) -> bool {
        self.record.snapshot().purpose == Purpose::Fork
    }

    async fn erase(&self, work: &Work) -> Result<(), TransferError> {
        let installation = self.status.as_ref().map_or(&work.installation, |status| &status.installation);
        match work.services.transfers.snapshot_store() {
            // The volume that holds such a snapshot is deleted with it.
            _ if self.stays_on_node() => Ok(()),
            Ok(snapshot_store) => Ok(work.while_wanted(snapshot_store.erase(installation, &self.record.id)).await??),
            // The snapshot failed for want of a snapshot store, so there is nothing to erase.
            Err(_) if self.status.is_none() => Ok(()),
            Err(missing) => Err(missing.into()),
        }
    }

    async fn pursue(&self, work: &mut Work) -> Result<Outcome, TransferError> {
        if self.record.desired == Desired::Deleted {
            work.enter(Some(Phase::Remove), &[]).await?;
            self.erase(work).await?;
            work.changes.state = Some(State::Deleted);
        } else if self.record.parked && self.status.is_none() {
            work.changes.state = Some(State::Failed);
            self.erase(work).await?;
        } else if self.status.is_none() {
            let status = match self.stays_on_node() {
                true => packed::take(work, &self.record).await?,
                false => stored::take(work, &self.record).await?,
            };
            work.show(State::Ready, &status);
        }
        Ok(Outcome::Done { look_again: None })
    }
}

impl Handler for SnapshotWork {
    async fn run(&mut self, work: &mut Work) -> Result<Outcome, WorkError> {
        match self.pursue(work).await {
            Ok(outcome) => Ok(outcome),
            Err(error) => Err(error.into_work_error(work, Phase::Snapshot).await),
        }
    }

    fn park(&mut self, _: Failure) {
        self.record.parked = true;
    }
}
