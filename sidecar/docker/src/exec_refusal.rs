//! An exec that the engine could not start. The engine reports that as if the command had printed it, with an exit code
//! that differs between its versions.

use crate::READ_DEADLINE;
use crate::fault::within;
use bollard::Docker;
use bollard::models::ExecInspectResponse;
use davit_runtime::{Printed, StartError};
use davit_shared::model::spec::Exec;
use davit_shared::store::Frame;
use futures_util::{StreamExt, stream};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use tokio::time::timeout;

const OPENINGS: [&[u8]; 2] = [b"OCI runtime ", b"unable to find "];
/// How long to wait for the output to end. The engine ends the output straight after its report.
const REPORT_ENDS: Duration = Duration::from_secs(2);

pub fn has_started(exec: &ExecInspectResponse) -> bool {
    exec.pid.is_some_and(|pid| pid > 0)
}

/// Finds which part of the exec the engine's report blames.
pub fn explain(report: &str, exec: &Exec) -> StartError {
    // Docker adds a guess about mounts to "not a directory".
    let words = report.split(": Are you trying").next().unwrap_or_default().trim().trim_end_matches(": unknown");
    let cause = words.rsplit(": ").next().unwrap_or_default().to_owned();
    let program = exec.command.first().cloned().unwrap_or_default();
    if words.contains(&format!("exec: {program:?}")) || !words.contains("chdir") && !words.contains("unable to find") {
        StartError::Program { program, cause }
    } else if words.contains("chdir") {
        StartError::Workdir { folder: exec.workdir.clone(), cause }
    } else {
        StartError::User { user: exec.user.clone() }
    }
}

/// Passes the output on unchanged, unless it is the engine's report, which goes to `report` instead.
pub fn set_apart(output: Printed, docker: Docker, process: String, report: Arc<OnceLock<String>>) -> Printed {
    let sift = async move {
        let mut output = output.fuse();
        let mut held = Vec::from_iter(output.next().await);
        if let [Ok(Frame { data, .. })] = &held[..]
            && OPENINGS.iter().any(|opening| data.starts_with(opening))
        {
            // A command can print those words too, so the engine is asked once there is nothing more to read.
            let inspect = within(READ_DEADLINE, docker.inspect_exec(&process));
            match timeout(REPORT_ENDS, output.next()).await {
                Ok(None) if inspect.await.is_ok_and(|exec| !has_started(&exec)) => {
                    report.get_or_init(|| String::from_utf8_lossy(data).into());
                    held.clear();
                }
                more => held.extend(more.ok().flatten()),
            }
        }
        stream::iter(held).chain(output)
    };
    stream::once(sift).flatten().boxed()
}
