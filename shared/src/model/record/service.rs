//! The details of services and of their replicas.

use super::{Condition, GroupVolumes, NodeName, SecretVersionId};
use crate::model::api::Failure;
use crate::model::id::Id;
use crate::model::sparse::sparse;
use crate::model::spec::{Capabilities, Port, ServiceFields, Shape, Span};
use crate::model::time::Moment;
use std::collections::{BTreeMap, BTreeSet};

sparse! {
    pub struct ServiceRecord {
        pub admission: ServiceFields,
        /// The services that the spec requires.
        pub requires: BTreeSet<String>,
        /// The services that the target revision waits for, until it is resolved.
        pub awaits: BTreeSet<String>,
        /// The revisions that are kept, by number. What revision N runs is the text `release:N`.
        pub revisions: BTreeMap<u64, RevisionRecord>,
        /// The newest revision.
        pub revision: u64,
        /// The revision that is aimed for. `None` if there is nothing to run.
        pub target: Option<u64>,
        /// The last revision that was deployed whole.
        pub stable: Option<u64>,
        /// The revision whose deploy failed or was cancelled, which a retry aims for again.
        pub called_off: Option<u64>,
        /// Where each index's volumes are.
        pub homes: BTreeMap<u32, HomeRecord>,
        /// The volumes of each index that are on no replica's node yet, by name.
        pub pending_volumes: BTreeMap<u32, BTreeMap<String, Id>>,
        /// The spec's `from_snapshot` and `attach` as one text, which cannot change.
        pub origins: Option<String>,
        /// After a move has failed, its index stays on its node until this time, since each try stops it.
        pub stays_until: BTreeMap<u32, Moment>,
        /// Whose logs are kept for each index, as the texts `last_logs:INDEX:TASK`.
        pub last_replicas: BTreeMap<u32, LastReplica>,
        /// A counter that rises with each change that the service's holder did not make.
        pub view: u64,
        /// Whether the service is idle.
        pub asleep: bool,
        pub woken_at: Option<Moment>,
        /// With `autoscale`: how many replicas the load has called for.
        pub scaled_to: Option<u32>,
        /// When the load may next allow fewer replicas.
        pub scale_down_at: Option<Moment>,
    }

    pub struct RevisionRecord {
        pub number: u64,
        pub at: Moment,
        pub actor: Option<String>,
        pub cause: String,
        pub source: Option<u64>,
        pub outcome: String,
        pub error: Option<Failure>,
        /// A hash of the release.
        pub digest: String,
        pub secrets: BTreeMap<String, SecretVersionId>,
        pub resolved: Option<Resolved>,
        /// The resolved values of the revision that a rollback goes back to.
        pub inherited: Option<Resolved>,
        pub has_volumes: bool,
        /// The CPU and memory that each replica counts against the quota.
        pub charged: Shape,
        pub disk: crate::model::spec::RootDisk,
        /// The CPU and memory that each replica reserves.
        pub shape: Shape,
        /// The tasks' names, in the order that they start.
        pub tasks: Vec<String>,
        pub ports: Vec<Port>,
        pub requires: BTreeSet<String>,
    }

    /// The values that a sidecar resolves for a revision before any replica of it is made.
    pub struct Resolved {
        /// The digest of each task's image, by task. A task whose image is only on the nodes has none.
        pub digests: BTreeMap<String, String>,
        /// The addresses of the services that the revision requires, by variable.
        pub addresses: BTreeMap<String, String>,
    }

    pub struct HomeRecord {
        pub node: NodeName,
        pub volumes: GroupVolumes,
    }

    pub struct LastReplica {
        pub replica: Id,
        pub revision: u64,
        pub tasks: Vec<String>,
        /// The task whose logs are given by default: the main task, or else the init task that failed.
        pub task: String,
    }

    pub struct ReplicaRecord {
        pub index: u32,
        pub revision: u64,
        /// The tasks' names, in the order that they start.
        pub tasks: Vec<String>,
        pub has_volumes: bool,
        /// The sum of its tasks' `resources.disk`, in MiB.
        pub disk: u64,
        /// Whether the replica gets requests whenever it is ready.
        pub routed: bool,
        pub was_ready: bool,
        pub has_failed: bool,
        /// Set if the replica is to take its index's volumes off a draining node.
        pub migration: Option<ReplicaMigration>,
        /// The condition of the replica's node, as its service was last told.
        pub told_condition: Option<Condition>,
        /// Whether the replica waits for capacity, as its service was last told.
        pub told_waiting: bool,
    }

    #[derive(Copy)]
    pub struct ReplicaMigration {
        /// Whether the replica ends once the volumes are on its node, since its index is not to run.
        pub only_moves: bool,
        /// Whether the replica has its capacity and its images.
        pub is_prepared: bool,
        /// Whether the index's earlier replica is gone, so that the volumes may be copied.
        pub may_copy: bool,
    }

    /// A replica's `base`: its copy of its revision's secret versions, resolved values and health time-out.
    pub struct ReplicaBase {
        pub secrets: BTreeMap<String, SecretVersionId>,
        pub resolved: Resolved,
        pub health_timeout: Option<Span>,
        /// The capabilities that the service needs beside those of its release.
        pub capabilities: Capabilities,
    }
}

impl ServiceRecord {
    /// How many replicas the service is to have while it runs.
    pub fn wanted_replicas(&self) -> u32 {
        self.scaled_to.unwrap_or(self.admission.replicas)
    }

    pub fn target_revision(&self) -> Option<&RevisionRecord> {
        self.revisions.get(&self.target?)
    }

    pub fn stable_revision(&self) -> Option<&RevisionRecord> {
        self.revisions.get(&self.stable?)
    }

    pub fn is_deploying(&self) -> bool {
        self.target != self.stable
    }
}
