//! Runs a probe or a hook in a container, and keeps the end of its output.

use davit_runtime::{Fault, KillTarget, Printed, Process, ProcessEnd};
use davit_shared::model::api;
use davit_shared::model::id::Id;
use davit_shared::model::spec::Exec;
use futures_util::TryStreamExt;
use tokio::time::timeout;

/// The end of some output.
pub struct Tail {
    bytes: Vec<u8>,
    limit: usize,
    seen: usize,
}

impl Tail {
    pub fn of(limit: usize) -> Self {
        Self { bytes: Vec::new(), limit, seen: 0 }
    }

    pub fn push(&mut self, more: &[u8]) {
        self.seen += more.len();
        self.bytes.extend_from_slice(more);
        // The buffer is not trimmed at each push, which would move all the kept bytes each time.
        if self.bytes.len() > 2 * self.limit {
            self.bytes.drain(..self.bytes.len() - self.limit);
        }
    }

    pub fn is_cut(&self) -> bool {
        self.seen > self.limit
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[self.bytes.len().saturating_sub(self.limit)..]
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.bytes()).into_owned()
    }

    /// Reads the output to its end, taking stdout and stderr together.
    pub async fn fill(&mut self, mut output: Printed) -> Result<(), Fault> {
        while let Some(frame) = output.try_next().await? {
            self.push(&frame.data);
        }
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Exited(i64),
    /// The command could not be started. The output is then the engine's reason.
    NotStarted,
    /// The command ran out of time, and was killed.
    TimedOut,
}

pub struct Finished {
    pub ending: Ending,
    pub output: String,
}

pub async fn run(
    node: &dyn davit_runtime::Exec,
    container: &str,
    mark: &Id,
    exec: &Exec,
    output_bytes: usize,
) -> Result<Finished, Fault> {
    // The timeout begins after the start, since a command that is given up while it starts could not be killed.
    let Process { id, output, end, .. } = node.spawn(container, mark, exec, false).await?;
    let (id, mut tail) = (id.as_str(), Tail::of(output_bytes));
    let to_the_end = async {
        tail.fill(output).await?;
        Ok::<_, Fault>(match end.await? {
            ProcessEnd::Exited(code) => Ending::Exited(code),
            ProcessEnd::Killed => Ending::Exited(api::Ending::KILLED),
            ProcessEnd::NotStarted { report, .. } => {
                tail.push(report.as_bytes());
                Ending::NotStarted
            }
        })
    };
    let ending = timeout(exec.timeout.0, to_the_end).await.unwrap_or(Ok(Ending::TimedOut))?;
    if ending == Ending::TimedOut
        && let Err(fault) = node.kill(&KillTarget { container, mark, user: None, process: Some(id) }).await
    {
        tracing::warn!(%fault, "could not kill a command that timed out");
    }
    Ok(Finished { ending, output: tail.text().trim().to_owned() })
}
