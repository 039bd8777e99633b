//! An exec that the engine could not start. The engine reports that as if the command had printed it, with an exit code
//! that differs between its versions.

use crate::relay::RelayError;
use davit_runtime::{Printed, Runtime};
use davit_shared::model::api::Ending;
use davit_shared::model::spec::Exec;
use davit_shared::store::{Frame, Tag};
use futures_util::{StreamExt, stream};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use tokio::time::timeout;

/// The exit code with which a shell reports a command that it cannot run.
const NOT_STARTED_CODE: i64 = 126;
const OPENINGS: [&[u8]; 2] = [b"OCI runtime ", b"unable to find "];
/// How long to wait for the output to end. The engine ends the output straight after its report.
const REPORT_ENDS: Duration = Duration::from_secs(2);

/// The engine's report of why it could not start the exec.
pub struct Refusal(String);

impl Refusal {
    /// A request that cannot be met is an error. A program that cannot be run is a line on stderr, as in a shell.
    pub fn frames(&self, exec: &Exec) -> Result<Vec<Frame>, RelayError> {
        // Docker adds a guess about mounts to "not a directory".
        let words = self.0.split(": Are you trying").next().unwrap_or_default().trim().trim_end_matches(": unknown");
        let cause = words.rsplit(": ").next().unwrap_or_default();
        let rejected = |message: String| Err(RelayError::new(422, "exec_rejected", message));
        let program = exec.command.first().map_or("", String::as_str);
        if words.contains(&format!("exec: {program:?}"))
            || !words.contains("chdir") && !words.contains("unable to find")
        {
            let line = Frame { tag: Tag::Stderr, data: format!("cannot run {program:?}: {cause}\n").into() };
            Ok(vec![line, Frame::json(Tag::End, &Ending { exit_code: Some(NOT_STARTED_CODE), ..Ending::default() })])
        } else if words.contains("chdir") {
            let folder = exec.workdir.as_deref().unwrap_or("the container's working folder");
            rejected(format!("`workdir`: cannot enter {folder}: {cause}"))
        } else {
            rejected(format!("`user`: the container has no {}", exec.user.as_deref().unwrap_or("such user")))
        }
    }
}

/// Passes the output on unchanged, unless it is the engine's report, which goes to `refusal` instead.
pub fn set_apart(output: Printed, node: Arc<dyn Runtime>, process: String, refusal: Arc<OnceLock<Refusal>>) -> Printed {
    let sift = async move {
        let mut output = output.fuse();
        let mut held = Vec::from_iter(output.next().await);
        if let [Ok(Frame { data, .. })] = &held[..]
            && OPENINGS.iter().any(|opening| data.starts_with(opening))
        {
            // A command can print those words too, so the engine is asked once there is nothing more to read.
            match timeout(REPORT_ENDS, output.next()).await {
                Ok(None) if matches!(node.has_started(&process).await, Ok(false)) => {
                    refusal.get_or_init(|| Refusal(String::from_utf8_lossy(data).into()));
                    held.clear();
                }
                more => held.extend(more.ok().flatten()),
            }
        }
        stream::iter(held).chain(output)
    };
    stream::once(sift).flatten().boxed()
}
