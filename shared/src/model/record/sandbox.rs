//! The details of sandboxes, of their templates, and of the rollouts that move them between a template's revisions.

use super::{E2bRecord, Ref};
use crate::model::api::{RolloutFailure, RolloutProgress};
use crate::model::id::Id;
use crate::model::sparse::sparse;
use crate::model::spec::{DEFAULT_DISK, EventFilter, Memory, SandboxFields, Shape};
use crate::model::time::Moment;
use std::collections::{BTreeMap, BTreeSet};

sparse! {
    pub struct SandboxRecord {
        /// The admission fields, with the template's filled in.
        pub admission: SandboxFields,
        /// The fields that the sandbox's own spec sets, if it has a template.
        pub own: OwnFields,
        pub template: Option<TemplateCopy>,
        /// Set while the sandbox is in a pool.
        pub member: Option<Membership>,
        /// Whether the sandbox was taken from a pool.
        pub warm: bool,
        /// The generation that claimed the pool member, if the claim brought something for a sidecar to write.
        pub claimed_in: u64,
        /// The spec's `from_snapshot` and `attach` as one text, which cannot change.
        pub origins: Option<String>,
        /// Whether the sandbox has been idle for long enough that its `idle.busy` probe and its guest are to be asked.
        pub idle_check: bool,
        /// Whether a user has ever reached the sandbox's guest, and so may have left a process at work.
        pub has_guest: bool,
        /// Whether the sandbox is to live only in the snapshot store.
        pub archive: bool,
        /// The sandbox's volumes that are in none of its groups, by name.
        pub pending_volumes: BTreeMap<String, Id>,
        /// The snapshot that is being taken to archive the sandbox.
        pub archiving: Option<Ref>,
        /// Set while the sandbox's root filesystem is in none of its groups.
        pub restore_root: Option<RootRestore>,
        /// Set until the container that a reset asked for is ready.
        pub reset: Option<Reset>,
        /// The volumes that have yet to take over the files at their paths, since no container has been ready with them.
        pub new_volumes: BTreeSet<String>,
        pub forked_from: Option<Id>,
        /// The host names of its own that the sandbox holds.
        pub hosts: Vec<String>,
        /// When the next backup by the sandbox's own `backup` is due, and when the newest good one began.
        pub backup_at: Option<Moment>,
        pub saved_at: Option<Moment>,
        /// Set if a rollout has given the sandbox a revision that it has yet to be ready with.
        pub pending_update: Option<PendingUpdate>,
        /// The inline secrets that the spec has dropped. They are kept until the container that has them is gone.
        pub dropped_secrets: BTreeSet<String>,
        /// Whether the sandbox, or the one that it is a fork of, is from before `resources.disk` had a default.
        pub predates_disk_limit: bool,
        pub e2b: E2bRecord,
    }

    /// What a sandbox's next container is to begin with.
    pub struct RootRestore {
        /// The container that has been given it has this as its `root`.
        pub id: Id,
        /// `None` if the files are lost, and have no snapshot.
        pub snapshot: Option<Ref>,
        /// Whether this counts only for as long as the container that has the files is out of reach.
        pub is_stand_in: bool,
    }

    pub struct Reset {
        /// The container that has been reset has this as its `root`.
        pub id: Id,
        /// The volume with the earlier filesystem to go back to. `None` for the bare image.
        pub to: Option<Id>,
    }

    pub struct OwnFields {
        pub admission: SandboxFields,
        pub subscription: Option<EventFilter>,
    }

    /// The facts kept about one revision of a template, beside a copy of its blueprint.
    pub struct TemplateCopy {
        pub name: String,
        pub revision: u64,
        /// The digest that the template's image was resolved to.
        pub digest: Option<String>,
        pub admission: SandboxFields,
        pub subscription: Option<EventFilter>,
    }

    pub struct Membership {
        pub template: Ref,
        /// The template's `batch` when the member was made.
        pub batch: u64,
        /// Redis's replication id when the member was made.
        pub replication_id: Option<String>,
        /// Since when the member can be claimed, if it can.
        pub warm_since: Option<Moment>,
        pub reservation: Option<MemberReservation>,
    }

    /// A member that is set aside for one request, while its guest marks it.
    pub struct MemberReservation {
        pub request: Id,
        pub until: Moment,
    }

    pub struct PendingUpdate {
        /// The revision to go back to. Its blueprint is the sandbox's text `fallback_base`.
        pub fallback: TemplateCopy,
        /// The rollout that counts the sandbox as `updating`. `None` for a sandbox that is to update when it wakes.
        pub rollout: Option<Ref>,
        /// Whether the sandbox is on its way back to `fallback`.
        pub reverting: bool,
        /// Whether the sandbox had already failed, which says nothing of the new revision.
        pub dormant: bool,
        /// Until this time, the sandbox's container is not stopped while commands are running in it.
        pub drain_until: Option<Moment>,
    }

    pub struct TemplateRecord {
        pub revision: u64,
        pub admission: SandboxFields,
        /// The resources that each pool member reserves.
        pub shape: Shape,
        /// Digests of the fields that a running container cannot change.
        pub fixed: BTreeMap<String, String>,
        /// The stored secrets that the blueprint names.
        pub secrets: BTreeSet<String>,
        /// The events of its sandboxes that the template's `webhook` asks for.
        pub subscription: Option<EventFilter>,
        /// The earlier revisions that a rollout can go back to. The blueprint of revision N is the text `base:N`.
        pub earlier: BTreeMap<u64, TemplateCopy>,
        /// The image as it was last resolved.
        pub image: Option<ImageRecord>,
        /// When the template was last applied. Its image is checked again after that.
        pub recheck_at: Moment,
        pub pool_max: u32,
        /// Whether Redis withholds its replication id from the sidecars, so that members are made with none.
        pub lacks_replication_id: bool,
        /// Rises each time that the members no longer match the template. Only the newest batch can be claimed.
        pub batch: u64,
        /// How often members have failed lately.
        pub member_failures: u32,
        /// No member is to be added before this time.
        pub retry_at: Option<Moment>,
        /// The template's newest rollout.
        pub rollout: Option<Ref>,
    }

    /// The result of looking up a template's image tag in its registry.
    pub struct ImageRecord {
        /// The digest that the registry gave for the image.
        pub digest: Option<String>,
        /// The digest; or else the id of a local image; or else empty.
        pub identity: String,
        pub checked_at: Moment,
    }

    pub struct RolloutRecord {
        /// The revision that the rollout moves sandboxes to.
        pub revision: u64,
        /// That revision, once its image has been looked up. Its blueprint is the text `target_base`.
        pub target: Option<TemplateCopy>,
        pub selector: BTreeMap<String, String>,
        /// In milliseconds.
        pub drain_timeout: u64,
        /// The sequence of the last sandbox that was looked at for the rollout's list.
        pub cursor: u64,
        pub is_listed: bool,
        pub progress: RolloutProgress,
        /// The latest sandboxes that failed to update, newest first.
        pub failures: Vec<RolloutFailure>,
    }
}

impl SandboxRecord {
    /// The limit that the sandbox's root filesystem has under these admission fields.
    pub fn disk_limit_under(&self, fields: &SandboxFields) -> Option<Memory> {
        fields.disk.map(|mib| Memory { mib }).or((!self.predates_disk_limit).then_some(DEFAULT_DISK))
    }

    pub fn disk_limit(&self) -> Option<Memory> {
        self.disk_limit_under(&self.admission)
    }
}
