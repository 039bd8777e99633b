//! Stored records. [`Record`] has what all kinds share, and its [`Details`] what is particular to one.

mod allocation;
mod build;
mod certificate;
mod details;
mod e2b;
mod history;
mod hold;
mod job;
mod node;
mod progress;
mod raw;
mod reference;
mod sandbox;
mod schedule;
mod service;
mod service_view;
mod spare;
mod view;
mod volume;
mod workload;

pub use allocation::{
    Allocation, Condition, CopyKind, Group, GroupVolume, GroupVolumes, NodeName, PublishedPort, PublishedPorts, Source,
    StoredAllocation,
};
pub use build::{BuildContext, BuildProgress, BuildRecord, LogLine};
pub use certificate::{CertificateRecord, Challenge, ChallengeKind, OpenOrder, Validity};
pub use details::{DeliveryRecord, Details, FlowRecord, KeyRecord, Order, SecretRecord};
pub use e2b::{E2bRecord, RunStage, Timeout, TimeoutAction};
pub use history::{Batch, StoredEvent};
pub use hold::HoldReason;
pub use job::{JobDetails, JobRecord, PhaseRecord};
pub use node::{Amounts, ConnectionInfo, FleetName, FleetServer, FleetSummary, NodeCapacity, NodeRecord, Precedence};
pub use progress::{Exit, HookStage, Progress, Published, Stage, Start};
pub use raw::RawJson;
pub use reference::{Project, Ref};
pub use sandbox::{
    ImageRecord, MemberReservation, Membership, OwnFields, PendingUpdate, Reset, RolloutRecord, RootRestore,
    SandboxRecord, TemplateCopy, TemplateRecord,
};
pub use schedule::{RunRecord, ScheduleRecord};
pub use service::{
    HomeRecord, LastReplica, ReplicaBase, ReplicaMigration, ReplicaRecord, Resolved, RevisionRecord, ServiceRecord,
};
pub use service_view::{
    FreeCapacity, Home, KeptRevision, NodeStanding, ReplicaView, Required, Reservation, ServiceView,
};
pub use spare::{Spare, SpareClass, Spares};
pub use view::{Blueprints, PoolSummary, QuotaAmounts, ResourceView};
pub use volume::{SnapshotRecord, VolumeRecord};
pub use workload::{Charge, SealInfo, SecretVersionId, SecretVersions, TokenRecord, WaitQueue, Waits, WorkloadRecord};

use crate::model::api::{Failure, ResourceName};
use crate::model::id::Id;
use crate::model::sparse::sparse;
use crate::model::spec::EventFilter;
use crate::model::time::Moment;
use crate::model::vocabulary::{Desired, Kind, State};
use std::collections::BTreeMap;
use std::sync::Arc;

/// The record format that this release writes, and the newest that it reads.
pub const FORMAT: u32 = 2;

sparse! {
    /// A record is a Redis hash. Its JSON is the hash's field `record`; what serde skips has a field of its own there,
    /// or follows from the key.
    pub struct Record {
        #[serde(skip)]
        pub reference: Ref,
        #[serde(skip)]
        pub project: Project,
        #[serde(skip)]
        pub kind: Kind,
        #[serde(skip)]
        pub id: Id,
        /// The record's place in lists. Redis gives it one when it is first written.
        #[serde(skip)]
        pub sequence: Option<u64>,
        /// The groups, the waits and the backend are outside the JSON, which a warm claim writes without reading.
        #[serde(skip)]
        pub groups: Vec<Group>,
        #[serde(skip)]
        pub waits: Waits,
        #[serde(skip)]
        pub backend: Option<PublishedPorts>,
        /// The status as JSON, which sidecars write and no rule reads.
        #[serde(skip)]
        pub status: Option<String>,
        /// When a sandbox or a service was last used. Writing this alone conflicts with nothing.
        #[serde(skip)]
        pub active_at: Option<Moment>,
        /// `None` if the record was read in brief.
        #[serde(skip)]
        pub body: Option<Arc<Body>>,

        /// The format that the record was written in.
        pub v: u32,
        pub name: String,
        /// Whether the record is an adopted one whose name another record has, so that only its id finds it.
        pub shares_name: bool,
        pub created_at: Moment,
        pub updated_at: Moment,
        pub labels: BTreeMap<String, String>,
        pub state: State,
        pub desired: Desired,
        pub generation: u64,
        /// The resource that a job, a delivery, a replica, a volume, a snapshot or a rollout belongs to.
        pub owner: Option<ResourceName>,
        /// The resource's newest job, which is kept for as long as the resource.
        pub job: Option<Id>,
        /// Whether this generation failed or was cancelled. If so, its holder tidies up and tries nothing more.
        pub parked: bool,
        /// Why the resource is left alone until a restore is finished.
        pub on_hold: Option<HoldReason>,
        pub waiting_for: Option<String>,
        pub error: Option<Failure>,
        /// Failed tries in a row, for the back-off.
        pub failures: u32,
        /// Why the resource is stopped, paused or deleted, where no user asked.
        pub cause: Option<String>,
        /// Whether the delete of a node, or of a fleet, gives up on what is on the node, or on the fleet's nodes.
        pub forced: bool,
        /// Whether the record is a pool member or belongs to one. If so it is in no list, and has no events.
        pub hidden: bool,
        /// Whether the resource is deleted, and nothing of it is left anywhere.
        pub finalized: bool,
        /// When the retention began of a record that will not change again.
        pub retired_at: Option<Moment>,
        pub expires_at: Option<Moment>,
        /// Whether the record is in `timers`.
        pub has_timer: bool,
        /// A hash of the part of the spec that a sidecar acts on.
        pub spec_hash: Option<String>,
        /// The events that a webhook asks for, or that a resource's own `webhook` does.
        pub subscription: Option<EventFilter>,
        /// How many events the resource has had.
        pub event_sequence: u64,
        /// The size of the resource's own list of events, at its largest.
        pub event_bytes: u64,
        /// The bytes that the record counts against its project.
        pub bytes: u64,
        /// The size of each large text that is kept beside the record and read only when needed, by name.
        pub texts: BTreeMap<String, u64>,
        /// The sealed values of a secret, under the empty name, or of a workload's inline secrets.
        pub secrets: BTreeMap<String, SecretVersions>,
        /// The schedules whose runs end with this record, each with that run's job.
        pub scheduled_by: BTreeMap<Ref, Id>,
        pub workload: WorkloadRecord,
        pub details: Details,
    }
}

/// The large parts of a record.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Body {
    /// The spec as canonical JSON.
    pub spec: Option<String>,
    /// A template's blueprint, a sandbox's copy of that, a service's target release, a replica's [`ReplicaBase`], or a
    /// build's draft.
    pub base: Option<String>,
    pub allocations: BTreeMap<Id, StoredAllocation>,
}

impl Record {
    /// A record that has no state yet.
    pub fn new(reference: Ref, name: &str, now: Moment) -> Self {
        let mut record = Self {
            v: FORMAT,
            name: name.into(),
            created_at: now,
            updated_at: now,
            desired: Desired::Running,
            details: Details::of(&reference.kind()),
            body: Some(Arc::default()),
            ..Self::default()
        };
        record.set_reference(reference);
        record
    }

    pub(crate) fn set_reference(&mut self, reference: Ref) {
        self.project = reference.project();
        self.kind = reference.kind();
        self.id = reference.id();
        self.reference = reference;
    }

    /// The ref of another record in the same project.
    pub fn sibling(&self, kind: &Kind, id: &Id) -> Ref {
        Ref::new(&self.project, kind, id.as_str())
    }

    pub fn owner_ref(&self) -> Option<Ref> {
        self.owner.as_ref().map(|owner| self.sibling(&owner.kind, &owner.id))
    }

    pub fn job_ref(&self) -> Option<Ref> {
        self.job.as_ref().map(|job| self.sibling(&Kind::Job, job))
    }

    /// How other records name this one.
    pub fn resource_name(&self) -> ResourceName {
        ResourceName { kind: self.kind.clone(), id: self.id.clone(), name: self.name.clone() }
    }

    /// Whether this name finds the record. A delete frees the name at once.
    pub fn goes_by(&self, name: &str) -> bool {
        let has_names = Kind::RESOURCES.contains(&self.kind) && self.kind != Kind::Volume;
        has_names && self.name == name && !self.hidden && !self.shares_name && !self.is_deleted()
    }

    pub fn is_deleted(&self) -> bool {
        self.desired == Desired::Deleted
    }

    /// Whether the resource is to run, and its generation has not been given up on.
    pub fn is_to_run(&self) -> bool {
        self.desired == Desired::Running && !self.parked
    }

    pub fn group(&self, id: &Id) -> Option<&Group> {
        self.groups.iter().find(|group| group.id == *id)
    }

    /// Stores a group in place of the one with its id, if there is one.
    pub fn put_group(&mut self, group: Group) {
        match self.groups.iter_mut().find(|held| held.id == group.id) {
            Some(held) => *held = group,
            None => self.groups.push(group),
        }
    }

    /// The number of the newest value of an inline secret, or with the empty name of this secret.
    pub fn secret_version(&self, name: &str) -> Option<u64> {
        self.secrets.get(name).map(|versions| versions.newest)
    }
}
