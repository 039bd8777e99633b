//! What the HTTP API answers. The edge writes these, and the CLI reads them.

mod job;
mod node;
mod problem;
mod resource;
mod sandbox;
mod status;

pub use job::{Failure, Job, PhaseEntry, ResourceName};
pub use node::{Node, NodeDetail, NodeStatus, Quantities};
pub use problem::Problem;
pub use resource::{Detail, Page, Plan, Resource};
pub use sandbox::{CheckResult, CheckStatus, Endpoint, LastExit, Sandbox, SandboxStatus};
pub use status::{Cron, Queue, Sidecar, Status, Task, TaskRun, Warning};
