//! What the HTTP API answers. The edge writes these, and the CLI reads them.

mod build;
mod certificate;
mod domain;
mod endpoint;
mod event;
mod fleet;
mod flow;
mod job;
mod node;
mod output;
mod plan;
mod problem;
mod project;
mod resource;
mod rollout;
mod sandbox;
mod schedule;
mod secret;
mod service;
mod snapshot;
mod status;
mod template;
mod usage;
mod volume;
mod webhook;

pub use build::Build;
pub use certificate::Certificate;
pub use davit_guest_protocol::{
    Ending, FileEvent, FileInfo, FileKind, Folder, Listener, MAX_BUFFERED_BYTES, Match, Matches, Position, Process,
    ProcessState, TerminalSize,
};
pub use domain::{DnsRecord, Domain, DomainStatus};
pub use endpoint::{TOKEN_PARAMETER, TOKEN_PREFIX, Token};
pub use event::{Event, EventFacts, JobName};
pub use fleet::{Cost, Decision, Fleet, JoinToken, Joined, Server};
pub use flow::{Flow, FlowStatus, Results, Step, StepEndpoint, StepRun};
pub use job::{Failure, Job, PhaseEntry, ResourceName};
pub use node::{Disk, Firewall, Node, NodeDetail, NodeStatus, Quantities};
pub use output::{Connection, MAX_ARCHIVE_BYTES, MAX_FILE_BYTES, Output, Piece, SocketMessage, Stats, WrittenFile};
pub use plan::{Change, Difference, DryRunResult, Plan, PlannedDeploy, RolloutPlan};
pub use problem::Problem;
pub use project::{Key, Project, Usage};
pub use resource::{Detail, Page, Resource};
pub use rollout::{Rollout, RolloutFailure, RolloutProgress};
pub use sandbox::{CheckResult, CheckStatus, Endpoint, LastExit, Sandbox, SandboxStatus, TemplateRevision};
pub use schedule::{Schedule, ScheduleRun};
pub use secret::Secret;
pub use service::{
    Deployment, Replica, ReplicaStatus, ReplicaTask, Revision, Service, ServiceEndpoint, ServiceStatus, Setback,
    TaskStatus,
};
pub use snapshot::{Consistency, SnapshotContents, SnapshotStatus, Tree, VolumeSnapshot};
pub use status::{
    Cron, Gateway, History, ProjectStatus, Queue, Sample, Sidecar, SidecarIdentity, Status, Task, TaskRun, Warning,
};
pub use template::{Pool, Template, TemplateStatus};
pub use usage::{Bucket, Grouping, UsageItem, UsageReport};
pub use volume::Volume;
pub use webhook::{Delivery, DeliveryAttempt, DeliveryStatus, Webhook};
