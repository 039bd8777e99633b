//! What Nomad's allocations say of a container. No I/O.

use crate::container::{Container, Instance, Stage};
use crate::model::{Allocation, ClientStatus, DesiredStatus, PlacementMetrics, TaskEvent, TaskStage};
use crate::task_group::{HOLD, MAIN, USER};
use davit_runtime::{ContainerInfo, Fault, FaultKind, Listed, Run};
use davit_shared::model::vocabulary::ExitCause;

/// The exit code of a run whose end Nomad did not see, or has forgotten.
const UNKNOWN_CODE: i64 = -1;
/// The types of the events that say why a task could not be run.
const FAILURES: [&str; 5] = ["Driver Failure", "Setup Failure", "Failed Validation", "Task hook failed", "Killing"];

impl Allocation {
    fn events(&self, task: &str) -> impl DoubleEndedIterator<Item = &TaskEvent> {
        self.task_states.get(task).into_iter().flat_map(|state| &state.events)
    }

    fn main_is(&self, stage: TaskStage) -> bool {
        self.task_states.get(MAIN).is_some_and(|state| state.state == stage)
    }

    /// Whether nothing runs in it, or ever will.
    pub fn has_ended(&self) -> bool {
        !matches!(self.client_status, ClientStatus::Pending | ClientStatus::Running) || self.main_is(TaskStage::Dead)
    }

    /// Whether it runs or is about to, and Nomad is not stopping it.
    pub fn is_wanted(&self) -> bool {
        !self.has_ended() && self.desired_status == DesiredStatus::Run
    }

    pub fn is_running(&self) -> bool {
        !self.has_ended() && self.main_is(TaskStage::Running)
    }

    /// When the main task last started. `None` if it never has, or ten later events have pushed that one out.
    pub fn started(&self) -> Option<i64> {
        self.events(MAIN).rfind(|event| event.r#type == "Started").map(|event| event.time)
    }

    /// A client that returns overwrites the status `lost`, and leaves the description.
    fn was_lost(&self) -> bool {
        self.client_status == ClientStatus::Lost || self.desired_description.contains("lost")
    }

    /// Whether Nomad has given it up, and its client has not said that it has ended.
    pub fn is_lost_and_running(&self) -> bool {
        self.was_lost() && self.main_is(TaskStage::Running)
    }

    pub fn is_holding(&self) -> bool {
        self.task_states.get(HOLD).is_some_and(|state| state.state == TaskStage::Running)
    }

    /// Whether it ended through no fault of the container's: its client was lost or drained, or it was preempted.
    pub fn was_taken_away(&self) -> bool {
        self.was_lost() || self.desired_status == DesiredStatus::Evict || self.desired_transition.migrate == Some(true)
    }

    pub fn exit_code(&self) -> Option<i64> {
        self.events(MAIN).rfind(|event| event.r#type == "Terminated").map(|event| event.exit_code)
    }

    /// What Nomad is doing with an allocation that has yet to run.
    pub fn activity(&self) -> String {
        let last = self.events(USER).chain(self.events(MAIN)).max_by_key(|event| event.time);
        let doing = last.map(|event| format!(": {}", event.display_message)).unwrap_or_default();
        format!("Nomad's client {} to start it{doing}", self.client_name)
    }

    /// Why its tasks could not be started. `None` if the main task did start.
    pub fn failure(&self, image: &str) -> Option<Fault> {
        let (task, _) = self
            .task_states
            .iter()
            .find(|(name, state)| state.failed && (*name == USER || *name == MAIN && self.started().is_none()))?;
        let event = self.events(task).find(|event| FAILURES.contains(&&*event.r#type) || event.exit_code != 0)?;
        let said = event.display_message.trim();
        let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| said.contains(phrase));
        let on_client =
            |kind, advice: &str| Fault::new(kind, format!("on Nomad's client {}: {said}{advice}", self.client_name));
        Some(match () {
            () if mentions(&["Failed to pull"]) => {
                Fault::new(davit_registry::kind_of_failed_pull(said), format!("could not pull {image}: {said}"))
            }
            () if mentions(&["does not allow the following capabilities"]) => {
                on_client(FaultKind::Rejected, "; add them to `allow_caps` in its Docker plugin's settings")
            }
            () if mentions(&[
                "unable to find user",
                "unable to find group",
                "Failed to create container configuration",
                "no command specified",
            ]) =>
            {
                on_client(FaultKind::Rejected, "")
            }
            () => on_client(FaultKind::Cluster, ""),
        })
    }
}

impl Instance {
    /// The instance's allocation, if the instance is running in it.
    pub fn running_in<'a>(&self, allocations: &'a [Allocation]) -> Option<&'a Allocation> {
        let is_this_start = |it: &&Allocation| it.started().is_none_or(|started| started == self.started);
        allocations.iter().find(|it| it.id == self.allocation && it.is_running()).filter(is_this_start)
    }

    fn exit(&self, allocations: &[Allocation]) -> Run {
        let Some(allocation) = allocations.iter().find(|it| it.id == self.allocation) else {
            return Run::Exited { code: UNKNOWN_CODE, cause: ExitCause::Exited };
        };
        let since = || allocation.events(MAIN).filter(|event| event.time > self.started);
        // A client that has rebooted finds the container dead, and says so before it reports an exit.
        let is_lost_run = |event: &TaskEvent| matches!(&*event.r#type, "Started" | "Failed Restoring Task");
        let end = since().take_while(|event| !is_lost_run(event)).find(|event| event.r#type == "Terminated");
        let cause = match end {
            Some(end) if end.exit_code != 0 && end.details.get("oom_killed").is_some_and(|it| it == "true") => {
                ExitCause::OomKilled
            }
            Some(_) if !allocation.was_taken_away() => ExitCause::Exited,
            _ => ExitCause::NodeRestarted,
        };
        Run::Exited { code: end.map_or(UNKNOWN_CODE, |end| end.exit_code), cause }
    }
}

pub fn describe(container: &Container, allocations: &[Allocation]) -> ContainerInfo {
    let (instance, last_run) = (container.record.instance.as_ref(), container.record.last_run.as_ref());
    let (run, marked) = match instance.map(|it| (it, it.stage, it.running_in(allocations).is_some())) {
        Some((it, Stage::Launched, true)) => (Run::Running { address: Some(it.address), paused: false }, instance),
        // A launch that may have happened is never repeated in a new allocation.
        Some((it, Stage::Launched | Stage::Launching, false)) => (it.exit(allocations), instance),
        _ => (Run::NotStarted, last_run),
    };
    ContainerInfo {
        image_id: None,
        id: container.name.clone(),
        owner: Some(container.owner()),
        run_mark: marked.map(Instance::mark),
        run,
        published: instance.map(|instance| instance.published.clone()),
    }
}

/// A container that has never run counts as running while it holds an allocation, so that an orphan's is stopped.
pub fn listed(container: &Container, allocations: &[Allocation]) -> Listed {
    let (running, address) = match describe(container, allocations) {
        ContainerInfo { run: Run::Running { address, .. }, .. } => (true, address),
        ContainerInfo { run_mark: None, .. } => {
            (allocations.iter().any(|it| it.task_group == container.name && it.is_wanted()), None)
        }
        _ => (false, None),
    };
    let first = allocations.iter().filter(|it| it.task_group == container.name).map(|it| it.create_time).min();
    Listed {
        id: container.name.clone(),
        owner: container.owner(),
        running,
        paused: false,
        address,
        created_at: first.and_then(|nanoseconds| jiff::Timestamp::from_nanosecond(nanoseconds.into()).ok()),
        volumes: container.record.config.mounts.values().cloned().collect(),
    }
}

/// Nomad's reasons for not placing a task group, much as `nomad job status` gives them.
pub fn reasons(metrics: &PlacementMetrics) -> String {
    let clients = |count: &u32| if *count == 1 { "1 client".into() } else { format!("{count} clients") };
    let exhausted =
        metrics.dimension_exhausted.iter().map(|(what, count)| format!("{what} exhausted on {}", clients(count)));
    let filtered =
        metrics.constraint_filtered.iter().map(|(what, count)| format!("`{what}` ruled out {}", clients(count)));
    let quotas = metrics.quota_exhausted.iter().map(|what| format!("quota reached: {what}"));
    let all: Vec<_> = exhausted.chain(filtered).chain(quotas).collect();
    if all.is_empty() { "no client is ready and eligible".into() } else { all.join("; ") }
}
