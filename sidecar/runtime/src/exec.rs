//! The optional part for running commands in a container.

use crate::{Fault, Printed};
use davit_shared::model::id::Id;
use davit_shared::model::spec;
use futures_util::future::BoxFuture;
use std::pin::Pin;
use tokio::io::AsyncWrite;

/// A command that has been handed to a container.
pub struct Process {
    /// The driver's id for the process.
    pub id: String,
    pub output: Printed,
    pub input: Pin<Box<dyn AsyncWrite + Send>>,
    /// The end of the process. Await it once `output` has ended. The caller sets the deadline.
    pub end: BoxFuture<'static, Result<ProcessEnd, Fault>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ProcessEnd {
    Exited(i64),
    /// The process seems to have had SIGKILL, perhaps for lack of memory.
    Killed,
    /// `report` has the engine's own words. It is empty if they were left in the output.
    NotStarted {
        error: StartError,
        report: String,
    },
}

/// Why a command could not be started.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StartError {
    #[error("cannot run {program:?}: {cause}")]
    Program { program: String, cause: String },
    #[error("`workdir`: cannot enter {}: {cause}", folder.as_deref().unwrap_or("the container's working folder"))]
    Workdir { folder: Option<String>, cause: String },
    #[error("`user`: the container has no {}", user.as_deref().unwrap_or("such user"))]
    User { user: Option<String> },
}

/// A process to kill.
pub struct KillTarget<'a> {
    pub container: &'a str,
    pub mark: &'a Id,
    pub user: Option<&'a str>,
    /// The driver's id for the process, if that is known.
    pub process: Option<&'a str>,
}

#[async_trait::async_trait]
pub trait Exec: Send + Sync {
    /// The process and its children carry `mark`, by which they can be killed.
    async fn spawn(&self, container: &str, mark: &Id, exec: &spec::Exec, has_input: bool) -> Result<Process, Fault>;

    /// Whether the kernel killed a process in the container for lack of memory as this process ended. The process must
    /// have only just ended.
    async fn ran_out_of_memory(&self, container: &str, process: &str) -> Result<bool, Fault>;

    /// Succeeds if the process has ended, or its container has.
    async fn kill(&self, target: &KillTarget<'_>) -> Result<(), Fault>;
}
