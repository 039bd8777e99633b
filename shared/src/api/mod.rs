//! What the HTTP API answers. The edge writes these, and the CLI reads them.

mod event;
mod job;
mod node;
mod problem;
mod resource;
mod sandbox;
mod schedule;
mod secret;
mod status;
mod webhook;

pub use event::{Event, EventFacts, JobName};
pub use job::{Failure, Job, PhaseEntry, ResourceName};
pub use node::{Disk, Node, NodeDetail, NodeStatus, Quantities};
pub use problem::Problem;
pub use resource::{Detail, Page, Plan, Resource};
pub use sandbox::{CheckResult, CheckStatus, Endpoint, LastExit, Sandbox, SandboxStatus};
pub use schedule::{Schedule, ScheduleRun};
pub use secret::Secret;
pub use status::{Cron, Queue, Sidecar, SidecarIdentity, Status, Task, TaskRun, Warning};
pub use webhook::{Delivery, DeliveryAttempt, DeliveryStatus, Webhook};
