//! Snapshots, migrations and archives; measuring volumes; and adopting those of an earlier installation.

use super::requests::merged;
use super::script::script;
use super::{Changes, Error, Lease, Store};
use crate::model::api::{Failure, ResourceName, SnapshotStatus};
use crate::model::id::Id;
use crate::model::record::{Allocation, Condition, Embedded, Group, NodeName, Project, Ref};
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::collections::BTreeMap;

/// Where a snapshot's volume is.
#[derive(Debug, Deserialize)]
pub struct VolumeLocation {
    pub node: NodeName,
    pub condition: Option<Condition>,
    /// Whether the workload that mounts the volume is being worked on, and cannot be held still now.
    #[serde(default)]
    pub busy: bool,
    /// The allocations to freeze.
    #[serde(default)]
    pub allocations: Vec<Allocation>,
}

/// All of a resource's groups.
#[derive(Debug, Deserialize)]
pub struct Regrouped {
    #[serde(default)]
    pub groups: Vec<Group>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Archiving {
    Waiting(String),
    Failed(Failure),
    Done(Regrouped),
}

#[derive(Debug, Serialize)]
pub struct Adoption {
    pub project: Project,
    pub id: Id,
    pub owner: ResourceName,
    #[serde(flatten)]
    pub found: Found,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Found {
    /// A volume that is on a node, or else archived in a snapshot.
    Volume { name: String, node: Option<NodeName>, restore_source: Option<Id> },
    Snapshot {
        name: String,
        volume: ResourceName,
        purpose: String,
        labels: BTreeMap<String, String>,
        status: Embedded<SnapshotStatus>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Adopted {
    Adopted,
    Known,
    NoProject,
}

impl Store {
    /// Finds a snapshot's volume, under the snapshot's lease. With `begin`, also holds still whatever mounts the
    /// volume. `None` if the volume is on no node.
    pub async fn hold_volume(
        &self,
        lease: &Lease,
        changes: &Changes,
        begin: bool,
    ) -> Result<Option<VolumeLocation>, Error> {
        self.run(script!("hold_volume"), json!({"lease": lease, "changes": changes, "begin": begin})).await
    }

    pub async fn let_go(&self, lease: &Lease, changes: &Changes) -> Result<(), Error> {
        self.run(script!("let_go"), json!({"lease": lease, "changes": changes})).await
    }

    /// Archives a sandbox's volumes, under the sandbox's lease and with its `group`; or one volume, under its own
    /// lease.
    pub async fn archive(&self, lease: &Lease, changes: &Changes, group: Option<&Id>) -> Result<Archiving, Error> {
        self.run(script!("archive"), json!({"lease": lease, "changes": changes, "group": group})).await
    }

    /// Makes the group's node the home of its volumes. Call this only once each volume has been filled and checked.
    pub async fn arrive(&self, lease: &Lease, changes: &Changes, group: &Id) -> Result<Regrouped, Error> {
        self.run(script!("arrive"), json!({"lease": lease, "changes": changes, "group": group})).await
    }

    /// `sizes` are in bytes. Answers with how many volumes are over their `size`.
    pub async fn measure(&self, node: &Id, sizes: &[(Ref, u64)]) -> Result<usize, Error> {
        let volumes: Vec<_> =
            sizes.iter().map(|(volume, bytes)| json!({"ref": volume, "mib": bytes.div_ceil(1 << 20)})).collect();
        self.run(script!("measure"), json!({"node": node, "volumes": volumes})).await
    }

    pub async fn adopt(&self, adoption: &Adoption, dry_run: bool) -> Result<Adopted, Error> {
        self.run(script!("adopt"), merged(adoption, json!({"dry_run": dry_run, "actor": "adopt"}))).await
    }
}
