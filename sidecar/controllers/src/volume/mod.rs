//! Files on their way between nodes and the store. No file goes through Redis or this machine's disk.
//!
//! - `reconcile`: the work on a volume resource.
//! - `link`: talks to a node's archiver. `transfer`: copies one tree with it.
//! - `snapshot_store`: snapshots in the store, and their format.
//! - `fill`: gives a group's volumes their files, from a snapshot or another node.
//! - `sizes`: changes the limits of volumes that are in use.
//! - `adopt`: finds what an earlier installation left.

pub mod adopt;
mod blocking;
mod fill;
pub mod link;
mod reconcile;
mod sizes;
pub mod snapshot_store;
pub mod transfer;

pub use fill::{Filling, fill_semaphores};
pub use reconcile::{ARCHIVE_RECHECK, VolumeWork};
pub use sizes::apply_changed_sizes;

use crate::Work;
use davit_engine::WorkError;
use davit_runtime::{Fault, FaultKind};
use davit_shared::model::api::Failure;
use davit_shared::model::id::Id;
use davit_shared::model::record::NodeName;
use davit_shared::model::vocabulary::Phase;
use snapshot_store::SnapshotStore;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// How many saves, and how many fills, one sidecar runs at once. Each holds about 30 MiB, or 120 if the store is distant.
const AT_ONCE: usize = 4;
const TURN_POLL: Duration = Duration::from_millis(500);

/// What all of a sidecar's transfers share.
pub struct Transfers {
    snapshot_store: Option<SnapshotStore>,
    /// The turns to save a snapshot. They are apart from the turns to fill, so that no backup holds up a sandbox that
    /// is waking.
    pub saving: Turns,
    pub filling: Turns,
}

pub struct Turns(Arc<Semaphore>);

impl Turns {
    /// Takes a turn. With no turn free, the lease is given back.
    pub fn take(&self) -> Result<OwnedSemaphorePermit, WorkError> {
        self.0
            .clone()
            .try_acquire_owned()
            .map_err(|_| WorkError::waiting("a sidecar that is free to copy volumes", TURN_POLL))
    }
}

impl Transfers {
    pub fn new(snapshot_store: Option<SnapshotStore>) -> Self {
        let turns = || Turns(Arc::new(Semaphore::new(AT_ONCE)));
        Self { snapshot_store, saving: turns(), filling: turns() }
    }

    pub fn snapshot_store(&self) -> Result<&SnapshotStore, CopyError> {
        self.snapshot_store
            .as_ref()
            .ok_or_else(|| CopyError::NotConfigured("the sidecar has no DAVIT_STORE_URL".into()))
    }
}

/// Why a transfer failed.
#[derive(Debug, thiserror::Error)]
pub enum CopyError {
    #[error("node {}: {}", .0.name, .1)]
    Node(NodeName, Fault),
    #[error("its files were removed from node {} by something else", .0.name)]
    Missing(NodeName),
    #[error(
        "node {node} has a copy of volume {0} with writes that Redis has no record of, and the volume has changed too; \
         save what you need from that copy, and remove it there with `docker volume rm`, after `umount` of its \
         folder if it has a `size`",
        node = .1.name
    )]
    Diverged(Id, NodeName),
    #[error("{0}")]
    NoSnapshot(String),
    #[error("{0}")]
    NotConfigured(String),
    #[error("the store failed: {0}")]
    Store(String),
    #[error("the snapshot is damaged: {0}")]
    Corrupt(String),
    /// The archiver could not read or write the files.
    #[error("{0}")]
    Garbled(String),
    #[error("{0}")]
    TooLarge(String),
}

impl CopyError {
    pub fn on(node: &NodeName) -> impl Fn(Fault) -> Self + use<> {
        let node = node.clone();
        move |fault| Self::Node(node.clone(), fault)
    }

    /// Converts the error. If a node is to blame, this also has the node looked at.
    pub async fn into_work_error(self, work: &Work, phase: Phase) -> WorkError {
        let (code, is_permanent) = match &self {
            Self::Node(_, fault) => (fault.code(), fault.kind == FaultKind::Unsupported),
            Self::Missing(_) => ("volume_missing", true),
            Self::Diverged(..) => ("volume_diverged", true),
            Self::NoSnapshot(_) => ("snapshot_missing", true),
            Self::NotConfigured(_) => ("sidecar_not_configured", false),
            Self::Store(_) => ("store_failed", false),
            Self::Corrupt(_) => ("snapshot_corrupt", true),
            Self::Garbled(_) => ("copy_failed", false),
            Self::TooLarge(_) => ("volume_too_large", false),
        };
        if let Self::Node(node, fault) = &self
            && fault.blames_node()
            && let Err(error) = work.services.store.note_node_failure(&node.id, fault.kind == FaultKind::TimedOut).await
        {
            return error.into();
        }
        WorkError::failed(Failure::new(phase, code, self.to_string()), is_permanent)
    }
}

/// Why a transfer stopped short.
pub enum TransferError {
    Work(WorkError),
    Copy(CopyError),
}

impl From<WorkError> for TransferError {
    fn from(error: WorkError) -> Self {
        Self::Work(error)
    }
}

impl From<CopyError> for TransferError {
    fn from(error: CopyError) -> Self {
        Self::Copy(error)
    }
}

impl TransferError {
    pub async fn into_work_error(self, work: &Work, phase: Phase) -> WorkError {
        match self {
            Self::Work(error) => error,
            Self::Copy(error) => error.into_work_error(work, phase).await,
        }
    }
}
