//! Kinds, states and phases. Each is an open set: a word from a later release is carried as it is.

use utoipa::openapi::{ObjectBuilder, RefOr, Schema, Type};

macro_rules! open_set {
    ($(#[doc = $doc:literal])+ $name:ident { $($variant:ident = $word:literal),+ $(,)? }) => {
        $(#[doc = $doc])+
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Deserialize)]
        #[serde(from = "String")]
        pub enum $name {
            $($variant,)+
            Other(String),
        }

        impl $name {
            pub const WORDS: &[&str] = &[$($word),+];

            pub fn as_str(&self) -> &str {
                match self {
                    $(Self::$variant => $word,)+
                    Self::Other(word) => word,
                }
            }
        }

        /// The empty word, which a record has until it is given a real one.
        impl Default for $name {
            fn default() -> Self {
                Self::Other(String::new())
            }
        }

        impl From<String> for $name {
            fn from(word: String) -> Self {
                match word.as_str() {
                    $($word => Self::$variant,)+
                    _ => Self::Other(word),
                }
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.as_str())
            }
        }

        impl From<$name> for String {
            fn from(value: $name) -> Self {
                value.as_str().to_owned()
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl utoipa::ToSchema for $name {}

        impl utoipa::PartialSchema for $name {
            fn schema() -> RefOr<Schema> {
                open_set_schema(concat!($($doc),+), Self::WORDS)
            }
        }
    };
}

fn open_set_schema(meaning: &str, words: &[&str]) -> RefOr<Schema> {
    let description = format!("{} Today: {}. Later releases may add more.", meaning.trim(), words.join(", "));
    ObjectBuilder::new().schema_type(Type::String).description(Some(description)).into()
}

open_set! {
    /// What a record describes.
    Kind {
        Sandbox = "sandbox",
        Service = "service",
        Replica = "replica",
        Flow = "flow",
        Template = "template",
        Rollout = "rollout",
        Build = "build",
        Volume = "volume",
        Snapshot = "snapshot",
        Project = "project",
        Key = "key",
        Node = "node",
        Fleet = "fleet",
        Secret = "secret",
        Webhook = "webhook",
        Schedule = "schedule",
        Domain = "domain",
        Certificate = "certificate",
        Job = "job",
        Delivery = "delivery",
        Task = "task",
    }
}

impl Kind {
    /// The kinds of resource that users ask to exist.
    pub const RESOURCES: [Self; 17] = [
        Self::Sandbox,
        Self::Service,
        Self::Flow,
        Self::Template,
        Self::Rollout,
        Self::Volume,
        Self::Snapshot,
        Self::Project,
        Self::Key,
        Self::Node,
        Self::Fleet,
        Self::Secret,
        Self::Webhook,
        Self::Schedule,
        Self::Build,
        Self::Domain,
        Self::Certificate,
    ];

    /// The kinds that the status and the metrics count by state.
    pub const COUNTED: [Self; 8] =
        [Self::Sandbox, Self::Service, Self::Flow, Self::Node, Self::Fleet, Self::Job, Self::Schedule, Self::Delivery];

    /// The kind that an id belongs to.
    pub fn of_id(id: &str) -> Option<Self> {
        let (prefix, _) = id.split_once('_')?;
        Self::WORDS.iter().map(|word| Self::from((*word).to_owned())).find(|kind| kind.id_prefix() == prefix)
    }

    /// Whether storing a resource of this kind is all there is to do, with no sidecar needed.
    pub fn is_immediate(&self) -> bool {
        use Kind::*;
        matches!(self, Template | Project | Key | Secret | Webhook | Schedule | Certificate)
    }

    /// Whether a resource of this kind runs only once, so that its job cannot be retried.
    pub fn runs_once(&self) -> bool {
        matches!(self, Self::Flow | Self::Rollout | Self::Build)
    }

    /// Whether a resource of this kind belongs to the installation, and not to a project.
    pub fn is_system(&self) -> bool {
        matches!(self, Self::Node | Self::Fleet | Self::Project)
    }

    /// What this kind's events report, beside its states.
    pub fn other_events(&self) -> &'static [&'static str] {
        match self {
            Self::Node => &["updated", "open", "cordoned", "draining"],
            Self::Fleet => {
                &["updated", "noop", "scale_up", "scale_down", "scale_up_skipped", "scale_up_failed", "drain_failed"]
            }
            Self::Schedule => &["updated", "fired", "skipped", "missed", "failed"],
            Self::Service => &[
                "updated",
                "deployed",
                "rolled_back",
                "scaled",
                "idle",
                "replica_failed",
                "replica_unhealthy",
                "replica_lost",
                "started_empty",
                "egress_refused",
                "host_lost",
            ],
            Self::Flow => &["egress_refused"],
            Self::Template => &["updated", "image_changed"],
            Self::Sandbox => &["updated", "rolled_back", "rebased", "started_empty", "egress_refused", "host_lost"],
            Self::Certificate => &["renewed"],
            Self::Volume => &["moved", "restored", "returned", "over_size"],
            Self::Build | Self::Project | Self::Secret | Self::Webhook | Self::Domain => &["updated"],
            _ => &[],
        }
    }

    pub fn id_prefix(&self) -> &str {
        match self {
            Self::Sandbox => "sbx",
            Self::Service => "svc",
            Self::Replica => "rpl",
            Self::Flow => "flw",
            Self::Volume => "vol",
            Self::Snapshot => "snap",
            Self::Delivery => "dlv",
            Self::Certificate => "cert",
            other => other.as_str(),
        }
    }

    /// The path segment of this kind's routes.
    pub fn plural(&self) -> String {
        match self {
            Self::Sandbox => "sandboxes".to_owned(),
            Self::Delivery => "deliveries".to_owned(),
            other => format!("{other}s"),
        }
    }

    /// The states that a record of this kind passes through.
    pub fn states(&self) -> &'static [&'static str] {
        match self {
            Self::Sandbox => &[
                "pending",
                "starting",
                "ready",
                "unhealthy",
                "paused",
                "stopping",
                "stopped",
                "archived",
                "failed",
                "lost",
                "deleting",
                "deleted",
            ],
            Self::Service => &[
                "deploying",
                "starting",
                "ready",
                "degraded",
                "paused",
                "stopping",
                "stopped",
                "failed",
                "deleting",
                "deleted",
            ],
            Self::Flow => &["pending", "running", "succeeded", "failed", "stopped", "deleting", "deleted"],
            Self::Node => &["joining", "healthy", "degraded", "offline", "deleting", "deleted"],
            Self::Fleet => &["provisioning", "active", "suspended", "failed", "deleting", "deleted"],
            Self::Volume => {
                &["attached", "detached", "archived", "retained", "stranded", "lost", "deleting", "deleted"]
            }
            Self::Snapshot => &["pending", "ready", "failed", "deleting", "deleted"],
            Self::Rollout | Self::Build => &["pending", "running", "succeeded", "failed", "cancelled"],
            Self::Template | Self::Project | Self::Key | Self::Secret | Self::Webhook => &["active", "deleted"],
            Self::Schedule => &["active", "paused", "deleted"],
            Self::Domain => &["pending", "verified", "deleted"],
            Self::Certificate => &["pending", "active", "failed", "deleted"],
            Self::Delivery => &["pending", "succeeded", "failed", "cancelled"],
            Self::Job => &["queued", "running", "succeeded", "failed", "cancelled", "superseded"],
            _ => &[],
        }
    }
}

open_set! {
    /// The observed state of a resource or job.
    State {
        Pending = "pending",
        Starting = "starting",
        Ready = "ready",
        Unhealthy = "unhealthy",
        Stopping = "stopping",
        Stopped = "stopped",
        Failed = "failed",
        Lost = "lost",
        Deleting = "deleting",
        Deleted = "deleted",
        Deploying = "deploying",
        Draining = "draining",
        Joining = "joining",
        Healthy = "healthy",
        Degraded = "degraded",
        Offline = "offline",
        Provisioning = "provisioning",
        Active = "active",
        Suspended = "suspended",
        Paused = "paused",
        Attached = "attached",
        Detached = "detached",
        Archived = "archived",
        Retained = "retained",
        Stranded = "stranded",
        Queued = "queued",
        Running = "running",
        Succeeded = "succeeded",
        Cancelled = "cancelled",
        Superseded = "superseded",
        Skipped = "skipped",
        Verified = "verified",
    }
}

impl State {
    /// Whether a job in this state has yet to end.
    pub fn is_unfinished(&self) -> bool {
        matches!(self, Self::Queued | Self::Running)
    }
}

open_set! {
    /// What the user wants of a resource.
    Desired { Running = "running", Paused = "paused", Stopped = "stopped", Deleted = "deleted" }
}

open_set! {
    /// What a job was asked to do.
    Action {
        Create = "create",
        Update = "update",
        Stop = "stop",
        Start = "start",
        Restart = "restart",
        Pause = "pause",
        Resume = "resume",
        Delete = "delete",
        Cordon = "cordon",
        Uncordon = "uncordon",
        Drain = "drain",
        Suspend = "suspend",
        Scale = "scale",
        Rollback = "rollback",
        Rollout = "rollout",
        Archive = "archive",
        Recover = "recover",
        Reset = "reset",
    }
}

open_set! {
    /// The step that a job is at.
    Phase {
        Place = "place",
        Pull = "pull",
        Inputs = "inputs",
        Volume = "volume",
        BeforeStart = "before_start",
        Create = "create",
        Start = "start",
        Health = "health",
        Files = "files",
        OnClaim = "on_claim",
        Pause = "pause",
        Resume = "resume",
        Requires = "requires",
        Route = "route",
        Run = "run",
        Snapshot = "snapshot",
        Rollout = "rollout",
        Stop = "stop",
        Remove = "remove",
        Connect = "connect",
        Boot = "boot",
        Provision = "provision",
    }
}

open_set! {
    /// Whether a node takes new work.
    Scheduling { Open = "open", Cordoned = "cordoned", Draining = "draining" }
}

open_set! {
    /// Something that not every node can do.
    Capability {
        CpuMax = "cpu_max",
        Disk = "disk",
        DiskQuota = "disk_quota",
        Egress = "egress",
        Exec = "exec",
        Files = "files",
        Filesystem = "filesystem",
        Gvisor = "gvisor",
        Images = "images",
        Inputs = "inputs",
        Networks = "networks",
        Pause = "pause",
        Snapshots = "snapshots",
        Volumes = "volumes",
    }
}

open_set! {
    /// Why a container ended without being asked to.
    ExitCause {
        Exited = "exited",
        OomKilled = "oom_killed",
        NodeRestarted = "node_restarted",
        DiskFull = "disk_full",
        NodeDiskFull = "node_disk_full",
    }
}

open_set! {
    /// Why a flow has ended, or a step was stopped or skipped. The last three reasons apply only to a step.
    StopReason {
        Completed = "completed",
        Ttl = "ttl",
        User = "user",
        StepFailed = "step_failed",
        Timeout = "timeout",
        NodeLost = "node_lost",
        LeaseLost = "lease_lost",
        VolumeFull = "volume_full",
        Unsupported = "unsupported",
        StageDone = "stage_done",
        DependencyEnded = "dependency_ended",
        Restart = "restart",
    }
}

open_set! {
    /// What a pass over a fleet came to.
    FleetAction {
        Noop = "noop",
        ScaleUp = "scale_up",
        ScaleDown = "scale_down",
        ScaleUpSkipped = "scale_up_skipped",
        ScaleUpFailed = "scale_up_failed",
        DrainFailed = "drain_failed",
    }
}

open_set! {
    /// How far a fleet's server has come.
    ServerState { Ordered = "ordered", Booting = "booting", Joined = "joined", Deleting = "deleting" }
}
