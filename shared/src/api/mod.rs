//! What the HTTP API answers. The edge writes these, and the CLI reads them.

mod event;
mod fleet;
mod job;
mod node;
mod output;
mod problem;
mod project;
mod resource;
mod sandbox;
mod schedule;
mod secret;
mod status;
mod template;
mod volume;
mod webhook;

pub use event::{Event, EventFacts, JobName};
pub use fleet::{Cost, Decision, Fleet, JoinToken, Joined, Server};
pub use job::{Failure, Job, PhaseEntry, ResourceName};
pub use node::{Disk, Firewall, Node, NodeDetail, NodeStatus, Quantities};
pub use output::{Ending, MAX_BUFFERED_BYTES, MAX_FILE_BYTES, Output, Piece, Stats, WrittenFile};
pub use problem::Problem;
pub use project::{Key, Project, Usage};
pub use resource::{Detail, Page, Plan, Resource};
pub use sandbox::{CheckResult, CheckStatus, Endpoint, LastExit, Sandbox, SandboxStatus, TemplateRevision};
pub use schedule::{Schedule, ScheduleRun};
pub use secret::Secret;
pub use status::{Cron, ProjectStatus, Queue, Sidecar, SidecarIdentity, Status, Task, TaskRun, Warning};
pub use template::{Pool, Template, TemplateStatus};
pub use volume::Volume;
pub use webhook::{Delivery, DeliveryAttempt, DeliveryStatus, Webhook};
