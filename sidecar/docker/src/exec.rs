//! Docker's own exec, which Davit uses only for its own programs: the guest, and the script that passes a stop signal on.

use crate::fault::{of_docker, within};
use crate::{CHANGE_DEADLINE, DockerNode};
use bollard::container::LogOutput;
use bollard::exec::StartExecResults;
use bollard::models::ExecConfig;
use davit_runtime::{Fault, FaultKind};
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use hyper::body::Bytes;
use std::pin::Pin;
use tokio::io::AsyncWrite;

/// An exec's streams.
pub struct Attached {
    /// Stdout and stderr together. If the engine cannot start the program, it says so here.
    pub output: BoxStream<'static, Result<Bytes, Fault>>,
    pub input: Pin<Box<dyn AsyncWrite + Send>>,
}

impl DockerNode {
    /// With no `user`, the command is run as the container's.
    pub(super) async fn attach(
        &self,
        container: &str,
        command: &[&str],
        user: Option<&str>,
    ) -> Result<Attached, Fault> {
        let config = ExecConfig {
            cmd: Some(command.iter().map(ToString::to_string).collect()),
            user: user.map(Into::into),
            // The container's own working folder may have been removed.
            working_dir: Some("/".into()),
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            ..Default::default()
        };
        let start = async { self.docker.start_exec(&self.docker.create_exec(container, config).await?.id, None).await };
        match within(CHANGE_DEADLINE, start).await? {
            StartExecResults::Attached { output, input } => {
                Ok(Attached { output: output.map_ok(LogOutput::into_bytes).map_err(of_docker).boxed(), input })
            }
            StartExecResults::Detached => Err(Fault::new(FaultKind::Engine, "Docker detached from an exec")),
        }
    }
}
