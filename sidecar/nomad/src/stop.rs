//! Ending a container's allocations, and removing the container.

use crate::Cluster;
use crate::api::Rule;
use crate::container::Container;
use crate::jobs::Change;
use crate::model::{Allocation, ClientStatus};
use crate::task_group::{HOLD, MAIN};
use davit_runtime::{Fault, FaultKind};
use reqwest::Method;
use serde_json::json;
use std::time::Duration;
use tokio::time::Instant;

const KILL_PATIENCE: Duration = Duration::from_secs(10);
/// A task that is only starting cannot be signalled, so the kill is repeated this often.
const BETWEEN_KILLS: Duration = Duration::from_secs(1);

/// Nomad takes only a signal's full name.
fn signal_name(signal: &str) -> String {
    const NAMES: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP TSTP \
        TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";
    let numbered = signal.parse::<usize>().ok().and_then(|number| NAMES.split(' ').nth(number.checked_sub(1)?));
    format!("SIG{}", numbered.unwrap_or(signal.to_uppercase().trim_start_matches("SIG")))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tasks {
    Main,
    /// The task that holds the logs, too.
    All,
}

impl Tasks {
    fn have_ended(self, allocation: &Allocation) -> bool {
        match self {
            Self::Main => allocation.has_ended(),
            Self::All => !matches!(allocation.client_status, ClientStatus::Pending | ClientStatus::Running),
        }
    }
}

impl Cluster {
    async fn signal(&self, allocation: &Allocation, task: &str, signal: &str) -> Result<(), Fault> {
        let call = self.api.call(Method::POST, &format!("client/allocation/{}/signal", allocation.id), Rule::SIGNAL);
        match call.body(&json!({"Task": task, "Signal": signal_name(signal)})).send().await {
            // The task has just ended, or its client cannot be reached. The wait for its end tells which.
            Err(fault) if fault.kind == FaultKind::Cluster => tracing::debug!(%fault, "could not signal a task"),
            sent => drop(sent?),
        }
        Ok(())
    }

    /// Whether the container's instance has ended within `patience`.
    pub(crate) async fn await_end(&self, container: &Container, patience: Duration) -> Result<bool, Fault> {
        let (deadline, mut seen) = (Instant::now() + patience, self.allocations(&container.job).await?);
        while container.running_in(&seen.value).is_some() {
            let left = deadline.saturating_duration_since(Instant::now());
            if left.is_zero() {
                return Ok(false);
            }
            seen = self.allocations_after(&container.job, seen.index, left).await?;
        }
        Ok(true)
    }

    /// Only Docker knows an image's stop signal, and it sends that when Nomad stops the task.
    pub(crate) async fn ask_to_end(
        &self,
        container: &Container,
        signal: Option<&str>,
        patience: Duration,
    ) -> Result<bool, Fault> {
        let allocations = self.allocations(&container.job).await?.value;
        match (container.running_in(&allocations), signal) {
            (Some(allocation), Some(signal)) => self.signal(allocation, MAIN, signal).await?,
            _ => self.change_job(container, Change::Stop).await?,
        }
        self.await_end(container, patience).await
    }

    /// Succeeds once none of these tasks of the container's runs or is about to, unless on a client that is lost.
    pub(crate) async fn kill(&self, container: &Container, tasks: Tasks) -> Result<(), Fault> {
        self.change_job(container, Change::Stop).await?;
        let (deadline, mut seen) = (Instant::now() + KILL_PATIENCE, self.allocations(&container.job).await?);
        loop {
            seen.value.retain(|it| it.task_group == container.name && !tasks.have_ended(it));
            let Some(left) = seen.value.first() else { return Ok(()) };
            if Instant::now() >= deadline {
                return Err(Fault::new(FaultKind::Pending, format!("Nomad's client {} to stop it", left.client_name)));
            }
            for allocation in seen.value.iter().filter(|it| it.is_running() || it.is_holding()) {
                self.signal(allocation, if allocation.is_running() { MAIN } else { HOLD }, "KILL").await?;
            }
            seen = self.allocations_after(&container.job, seen.index, BETWEEN_KILLS).await?;
        }
    }

    pub(crate) async fn destroy(&self, container: &Container) -> Result<(), Fault> {
        // A job that is not Davit's has nothing of the container's.
        if !self.job(container).await.is_err_and(|fault| fault.kind == FaultKind::Rejected) {
            self.kill(container, Tasks::All).await?;
            let allocations = self.allocations(&container.job).await?.value;
            self.change_job(container, Change::Remove).await?;
            let own = allocations.iter().filter(|it| it.task_group == container.name);
            for allocation in own.filter(|allocation| allocation.client_status != ClientStatus::Lost) {
                // A client keeps an ended allocation's folder, with its logs, until it needs the space.
                let collect = self.api.get(&format!("client/allocation/{}/gc", allocation.id), Rule::SUBMIT_JOB);
                if let Err(fault) = collect.send().await {
                    tracing::debug!(%fault, "an allocation's folder is left to its client");
                }
            }
        }
        self.forget(container).await?;
        if let Err(fault) = self.share_names(container).await {
            tracing::debug!(%fault, "a removed container's name is left in its group");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_signal_is_named_as_nomad_takes_it() {
        let names = ["term", "SIGQUIT", "1", "28", "31"].map(super::signal_name);
        assert_eq!(names, ["SIGTERM", "SIGQUIT", "SIGHUP", "SIGWINCH", "SIGSYS"]);
    }
}
